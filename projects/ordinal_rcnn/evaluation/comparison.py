"""Several models on one split, each over its seeds, against a baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..core.predictions import Predictions
from ..core.records import Split
from .against import differences
from .baselines import baselines
from .bootstrap import Bootstrap
from .matching import match
from .ordinal import number
from .scores import resolve_threshold
from .text import format_estimate, format_figure, format_table

FORMAT_VERSION = 1
GRADERS = ("size_only", "constant")
COSTS = {  # key: heading, unit, decimals
    "parameters": ("parameters (M)", 1e6, 2),
    "flops": ("GFLOPs a photo", 1e9, 2),
    "milliseconds": ("ms a photo", 1, 0),
    "training_seconds": ("training (s)", 1, 0),
}

Draws = dict[str, np.ndarray]


@dataclass
class Entry:
    """One row of a comparison.

    Attributes:
        predictions: each seed's predictions file. All rows have the same seeds.
        settings: the method, and the swept config keys with their values.
        cost: values for the keys of `COSTS`, where known.
    """

    name: str
    predictions: dict[int, Path]
    settings: dict[str, Any] = field(default_factory=dict)
    cost: Mapping[str, float | None] = field(default_factory=dict)


def compare_entries(
    truth: Split,
    entries: Sequence[Entry],
    baseline: str,
    *,
    training: Split | None = None,
    threshold: float | None = None,
) -> dict[str, Any]:
    """Return the contents of `comparison.json`, as docs/comparing.md describes them.

    Args:
        baseline: the entry that the others are measured against. The size-only and constant
            graders regrade its boxes.
        training: the split to fit the size-only grader on.
        threshold: the least score of the boxes that count in the grade figures.
    """
    bootstrap = Bootstrap(truth)
    draws: dict[str, list[Draws]] = {entry.name: [] for entry in entries}
    described: dict[str, dict[str, None]] = {}
    for entry in entries:
        for path in entry.predictions.values():
            matches = match(truth, Predictions.load(path))
            threshold = resolve_threshold(matches, threshold)
            draws[entry.name].append(bootstrap.draws(matches, threshold=threshold))
            if entry.name == baseline:
                for name, grader in baselines(matches, training).items():
                    regraded = bootstrap.draws(grader.matches, threshold=threshold)
                    draws.setdefault(name, []).append(regraded)
                    described.setdefault(name, {})[grader.description] = None

    means = {name: mean_over_seeds(runs) for name, runs in draws.items()}
    rows = [
        {
            "name": entry.name,
            "settings": entry.settings,
            "figures": _figures(bootstrap, means[entry.name], draws[entry.name]),
            "difference": None
            if entry.name == baseline
            else differences(bootstrap, means[entry.name], means[baseline]),
            "cost": {key: entry.cost.get(key) for key in COSTS},
        }
        for entry in (*entries, *(Entry(name, {}) for name in described))
    ]
    seeds = list(entries[0].predictions)
    return {
        "format_version": FORMAT_VERSION,
        "split": truth.name,
        "photos": len(truth.samples),
        "vehicles": bootstrap.vehicles,
        "whole_photo": truth.whole_photo,
        "seeds": seeds,
        "baseline": baseline,
        "score_threshold": threshold,
        "rows": rows,
        "notes": [
            _interval_note(bootstrap, len(seeds)),
            f"MAE and far_error_share (errors of two grades or more) rest on the matched boxes "
            f"that score at least {threshold:g}, so read them with the recall.",
            *(
                f"{name} regrades the boxes of {baseline}: {'; or '.join(descriptions)}."
                for name, descriptions in described.items()
            ),
        ],
    }


def mean_over_seeds(runs: Sequence[Draws]) -> Draws:
    """Average the runs' draws. Each resample of the vehicles also resamples the seeds.

    Every row gets the same resamples of its seeds, so differences stay paired. A figure that one
    of the runs leaves undefined is undefined.
    """
    count = len(next(iter(runs[0].values())))
    picks = np.random.default_rng(1).integers(len(runs), size=(len(runs), count))
    picks[:, 0] = np.arange(len(runs))
    return {
        name: np.take_along_axis(np.stack([run[name] for run in runs]), picks, 0).mean(0)
        for name in runs[0]
    }


def _figures(bootstrap: Bootstrap, mean: Draws, runs: Sequence[Draws]) -> dict[str, Any]:
    figures = {}
    for name, estimate in bootstrap.estimates(mean).items():
        values = [run[name][0] for run in runs]
        figures[name] = {
            **estimate,
            "deviation": number(np.std(values, ddof=1)) if len(runs) > 1 else None,
            "by_seed": [number(value) for value in values],
        }
    return figures


def _interval_note(bootstrap: Bootstrap, seeds: int) -> str:
    if not bootstrap.resamples:
        return "The split holds one vehicle, so there are no intervals and no clear differences."
    if seeds == 1:
        return (
            "The 95% intervals resample vehicles. With one seed they leave out the luck of "
            "training, so a clear difference may not repeat."
        )
    return (
        "Figures are means over the seeds, with their standard deviation. The 95% intervals "
        "resample vehicles and seeds, in the same way for every row."
    )


def judged_figures(comparison: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the figures whose differences are shown; the first ranks the rows."""
    if comparison["whole_photo"]:
        return "MAE", "QWK", "far_error_share"
    return "gAP", "AP_strict", "MAE", "far_error_share"


def figure_table(comparison: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the cells of the means and their deviations."""
    ranks = (
        ("QWK", "accuracy") if comparison["whole_photo"] else ("gAP", "gAP50", "AP", "AP_strict")
    )
    names = [*ranks, "MAE", "far_error_share", "recall"]

    def cell(name: str, figure: Mapping[str, Any]) -> str:
        mean, deviation = format_figure(name, figure["value"]), figure["deviation"]
        return mean if deviation is None else f"{mean} ± {format_figure(name, deviation)}"

    return ["method", *names], [
        [row["name"], *(cell(name, row["figures"][name]) for name in names)]
        for row in comparison["rows"]
    ]


def cost_table(comparison: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the cells of what each model costs."""
    rows = [
        [row["name"]]
        + [
            "-" if row["cost"][key] is None else f"{row['cost'][key] / unit:.{decimals}f}"
            for key, (_, unit, decimals) in COSTS.items()
        ]
        for row in comparison["rows"]
        if row["name"] not in GRADERS
    ]
    return ["method", *(heading for heading, _, _ in COSTS.values())], rows


def headline(comparison: Mapping[str, Any]) -> str:
    """Say which rows beat the baseline in the ranking figure, and which lose to it."""
    figure, groups = judged_figures(comparison)[0], dict[str, list[str]]()
    for row in comparison["rows"]:
        if row["difference"]:
            groups.setdefault(row["difference"][figure]["verdict"], []).append(row["name"])
    parts = [
        f"{verdict.capitalize()}: {'; '.join(groups[verdict])}."
        for verdict in ("better", "no clear difference", "worse")
        if verdict in groups
    ]
    return " ".join([f"{figure} against {comparison['baseline']}.", *parts])


def format_comparison(comparison: Mapping[str, Any]) -> str:
    """Lay out what `compare_entries` returned, for a terminal."""
    seeds, judged = comparison["seeds"], judged_figures(comparison)
    parts = [
        f"{comparison['split']}: {comparison['photos']} photos of {comparison['vehicles']} "
        f"vehicles; seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}",
        format_table(*figure_table(comparison)),
    ]
    for names in (judged[:2], judged[2:]):  # two figures fill a terminal's width
        header = [f"less {comparison['baseline']}", *(c for name in names for c in (name, ""))]
        rows = [
            [row["name"], *(c for name in names for c in _verdict_cells(name, row["difference"]))]
            for row in comparison["rows"]
            if row["difference"]
        ]
        parts.append(format_table(header, rows))
    parts += [format_table(*cost_table(comparison)), "\n".join(comparison["notes"])]
    return "\n\n".join([*parts, headline(comparison)])


def _verdict_cells(name: str, difference: Mapping[str, Any]) -> tuple[str, str]:
    return format_estimate(name, difference[name], signed=True), difference[name]["verdict"]
