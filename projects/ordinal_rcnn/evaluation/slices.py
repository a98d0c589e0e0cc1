"""Figures for parts of a split, each with its count."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .bootstrap import weighted_metrics
from .matching import IGNORED, Matches
from .ordinal import agreement, number, ratio
from .scores import threshold_metrics

MAX_VALUES = 30
"""A column's rarer values beyond this many are pooled."""
BOX_METRICS = ("recall", "MAE", "accuracy", "far_error_share")
COLUMN_METRICS = ("gAP", "AP50", "recall", "precision", "MAE")
_SIZES = ("small (under 32 px)", "medium (32 to 96 px)", "large (96 px or more)")

Rows = dict[str, dict[str, Any]]


def column_masks(columns: Sequence[Mapping[str, str]]) -> dict[str, dict[str, np.ndarray]]:
    """Return for each manifest column of N photos, and each of its values, an (N,) mask."""
    masks = {}
    for column in dict.fromkeys(name for row in columns for name in row):
        values = [row.get(column) or "(blank)" for row in columns]
        counts, cells = Counter(values), np.array(values)
        common = sorted(value for value, _ in counts.most_common(MAX_VALUES))
        masks[column] = {value: cells == value for value in common}
        if len(counts) > len(common):
            masks[column][f"({len(counts) - len(common)} other values)"] = ~np.isin(cells, common)
    return masks


def box_slices(matches: Matches, threshold: float) -> dict[str, Rows]:
    """Slice the true boxes by `class`, `grade` and `size` (the root of the area, as in COCO)."""
    true, split = matches.true, matches.split
    keys = {"class": (split.classes, true.class_id), "grade": (split.grades, true.grade)}
    if not matches.whole_photo:
        keys["size"] = (_SIZES, np.digitize(true.area, [32**2, 96**2]))

    def row(chosen: np.ndarray) -> dict[str, Any]:
        figures = threshold_metrics(matches, threshold, chosen, np.zeros(len(matches.found), bool))
        return {"boxes": int(chosen.sum())} | {n: figures[n] for n in ("matched", *BOX_METRICS)}

    return {
        key: {name: row((ids == index) & ~true.crowd) for index, name in enumerate(names)}
        for key, (names, ids) in keys.items()
    }


def column_slices(matches: Matches, threshold: float, tolerance: float | None) -> dict[str, Rows]:
    """Slice the boxed photos by each column of the manifest."""
    samples, true = matches.split.samples, matches.true
    boxes, matched = true.photo[~true.crowd], true.photo[matches.graded_hits(threshold)[1]]
    vehicles = np.array([sample.group for sample in samples])
    slices = {}
    for column, masks in column_masks([sample.columns for sample in samples]).items():
        chosen = np.array(list(masks.values())) & matches.boxed
        figures = weighted_metrics(matches, 1.0 * chosen, COLUMN_METRICS, threshold, tolerance)
        slices[column] = {
            value: {
                "photos": int(chosen[row].sum()),
                "vehicles": len(set(vehicles[chosen[row]])),
                "boxes": int(chosen[row, boxes].sum()),
                "matched": int(chosen[row, matched].sum()),
                **{name: number(values[row]) for name, values in figures.items()},
            }
            for row, value in enumerate(masks)
        }
    return slices


def worst_grade_metrics(matches: Matches, threshold: float) -> Rows:
    """Judge each `photo` and `vehicle` by its worst box, and by its worst detection."""
    true, found, grades = matches.true, matches.found, matches.split.grades
    worst, predicted = np.zeros((2, len(matches.boxed)), int)
    np.maximum.at(worst, true.photo[true.graded], true.grade[true.graded] + 1)
    unknown = np.append(true.photo[~true.graded & ~true.crowd], np.flatnonzero(~matches.boxed))
    worst[unknown[worst[unknown] < len(grades)]] = -1
    counted = (found.score >= threshold) & (matches.partner != IGNORED)
    np.maximum.at(predicted, found.photo[counted], found.grade[counted] + 1)
    levels = replace(matches.levels, true=worst, predicted=predicted)

    def figures(by_vehicle: bool, units: int) -> dict[str, Any]:
        table = levels.tables(by_vehicle).sum(0).astype(int)
        return {
            "count": int(table.sum()),
            "left_out": units - int(table.sum()),
            **{name: number(agreement(table)[name]) for name in ("QWK", "MAE", "accuracy")},
            "confusion": table.tolist(),
            "at_least": {
                name: {
                    "count": int(table[level:].sum()),
                    "recall": number(ratio(table[level:, level:].sum(), table[level:].sum())),
                    "precision": number(ratio(table[level:, level:].sum(), table[:, level:].sum())),
                }
                for level, name in enumerate(grades, 1)
            },
        }

    vehicles = len({sample.group for sample in matches.split.samples})
    return {"photo": figures(False, len(worst)), "vehicle": figures(True, vehicles)}
