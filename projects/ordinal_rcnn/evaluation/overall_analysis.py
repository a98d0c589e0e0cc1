"""What `evaluate` adds to the photo figures: intervals, trivial graders, slices and vehicles."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import binomtest

from ..structures.grades import CLEAN, CLEAN_NAME, UNGRADED
from ..structures.tables import fold
from .bootstrap import Bootstrap, Draws, Estimate
from .overall import PREFIX, UNREAD, Levels
from .probabilities import honesty
from .slices import MAX_VALUES, column_masks

_LEAST_VEHICLES = 5
"""A value with fewer gets no constant of its own, which would only learn the labels by heart."""


def overall_analysis(levels: Levels, bootstrap: Bootstrap) -> dict[str, Any]:
    """Return the keys of scores.json that start with `overall_`."""
    tables, groups = levels.tables(), np.array([sample.group for sample in levels.split.samples])
    ours = bootstrap.level_draws(tables)
    slices = {
        column: {
            value: {
                "photos": int(tables[chosen].sum()),
                "vehicles": len(set(groups[chosen])),
                "dirty": int(tables[chosen, 1:].sum()),
                **level_estimates(tables * chosen[:, None, None], bootstrap, prefix=""),
            }
            for value, chosen in masks.items()
        }
        for column, masks in column_masks([each.columns for each in levels.split.samples]).items()
    }
    rows = np.flatnonzero((levels.true != UNGRADED) & (levels.predicted != UNREAD))
    spans = [each and each.grade_interval for each in levels.overall]
    intervals = np.array([spans[row] for row in rows]) if all(spans[row] for row in rows) else None
    count = len(levels.split.grades) + 1
    return {
        "overall_vehicles": _vehicles(levels, bootstrap),
        "overall_baselines": {
            name: {"description": description, **bootstrap.beside(ours, theirs)}
            for name, (theirs, description) in level_baselines(levels, bootstrap).items()
        },
        "overall_slices": slices,
        "overall_calibration": honesty(
            levels.true[rows], count, levels.probs[rows], intervals, "photos"
        ),
    }


def level_estimates(
    tables: np.ndarray, bootstrap: Bootstrap, prefix: str = PREFIX
) -> dict[str, Estimate]:
    """Return the figures of `Levels.tables` with their intervals.

    Resampling cannot show a mistake that the split lacks, so a share's interval is at least as
    wide as Wilson's for its number of vehicles: none missed of 20 does not prove that none are.
    """
    every, dirty = (bootstrap.vehicles_in(tables[:, least:].any((1, 2))) for least in (0, 1))
    estimates = {
        name.removeprefix(PREFIX): bootstrap.estimate(
            draws, dirty if name.startswith(f"{PREFIX}dirty_") else every
        )
        for name, draws in bootstrap.level_draws(tables).items()
    }
    for level, grade in enumerate(bootstrap.grades, 1):
        for name, rows in (("found", tables[:, level:]), ("clean_called", tables[:, :1])):
            share, count = estimates[f"{name}_{grade}"], bootstrap.vehicles_in(rows.any((1, 2)))
            if (
                share["value"] is not None
                and share["low"] is not None
                and share["high"] is not None
            ):
                least = binomtest(round(share["value"] * count), count).proportion_ci(
                    0.95, "wilson"
                )
                share["low"] = min(share["low"], float(least.low))
                share["high"] = max(share["high"], float(least.high))
    return {prefix + name: estimate for name, estimate in estimates.items()}


def level_baselines(levels: Levels, bootstrap: Bootstrap) -> dict[str, tuple[Draws, str]]:
    """Return the figures and descriptions of graders that never see the photo.

    Each gives the level with the least error on the split itself: one for all photos, or one for
    each value of a manifest column.
    """
    known, names = levels.true != UNGRADED, levels.names
    if not known.any():
        return {}

    def best(chosen: np.ndarray) -> int:
        return int(np.abs(levels.true[chosen, None] - np.arange(len(names))).sum(0).argmin())

    constant = np.full(len(known), best(known))
    graders = {"constant_level": (constant, f"always {names[constant[0]]}, which errs least here")}
    for column, masks in column_masks([each.columns for each in levels.split.samples]).items():
        guess, told = constant.copy(), []
        for value, chosen in list(masks.items())[:MAX_VALUES]:
            if bootstrap.vehicles_in(chosen & known) >= _LEAST_VEHICLES:
                guess[chosen] = best(chosen & known)
                told.append(f"{names[guess[chosen][0]]} for {value}")
        if (guess != constant).any():
            graders[f"constant_level_by_{column}"] = (guess, f"by {column}: {', '.join(told)}")
    return {
        name: (bootstrap.level_draws(levels.regraded(guess).tables()), description)
        for name, (guess, description) in graders.items()
    }


def _vehicles(levels: Levels, bootstrap: Bootstrap) -> dict[str, Any]:
    # A scale's lowest grade may itself be named clean, and nobody washes for that.
    lowest = int(fold(levels.split.grades[0]) == CLEAN_NAME and len(levels.split.grades) > 1)
    true, predicted = (np.where(x == lowest, CLEAN, x) for x in (levels.true, levels.predicted))
    tables = replace(levels, true=true, predicted=predicted).tables(by_vehicle=True)
    table, figures = tables.sum(0).astype(int), level_estimates(tables, bootstrap, prefix="")
    return {
        "vehicles": int(table.sum()),
        "clean": int(table[CLEAN].sum()),
        "unread": bootstrap.vehicles_in(levels.predicted == UNREAD),
        "washed_from": {
            grade: {
                "dirty": int(table[level:].sum()),
                "missed": int(table[level:, :level].sum()),
                "called_clean": int(table[level:, CLEAN].sum()),
                "clean_washed": int(table[CLEAN, level:].sum()),
                "lighter": int(table[1:level].sum()),
                "lighter_washed": int(table[1:level, level:].sum()),
            }
            for level, grade in enumerate(levels.split.grades, 1)
            if level > lowest
        },
        "figures": figures,
        "confusion": table.tolist(),
    }
