"""Figures for parts of a split, each with its count."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from .bootstrap import weighted_figures
from .matching import Matches
from .ordinal import confusion_table, grade_figures, number, ratio

MAX_VALUES = 30
"""A column's rarer values beyond this many are pooled."""
COLUMN_FIGURES = ("gAP", "AP50", "recall", "precision", "MAE")
_SIZES = ("small (under 32 px)", "medium (32 to 96 px)", "large (96 px or more)")

Rows = dict[str, dict[str, Any]]


def box_slices(matches: Matches, threshold: float) -> dict[str, Rows]:
    """Slice the true boxes by `class`, `grade` and `size` (the root of the area, as in COCO)."""
    true, split = matches.true, matches.split
    keys = {
        "class": (split.classes, true.class_id),
        "grade": (split.grades, true.grade),
        "size": (_SIZES, np.digitize(true.area, [32**2, 96**2])),
    }
    if split.whole_photo:
        del keys["size"]
    hit = matches.hits(threshold)[1]
    pairs, partners = matches.graded_hits(threshold)

    def row(chosen: np.ndarray) -> dict[str, Any]:
        kept = chosen[partners]
        grades = true.grade[partners[kept]], matches.found.grade[pairs[kept]]
        figures = grade_figures(confusion_table(*grades, len(split.grades)))
        return {
            "boxes": int(chosen.sum()),
            "matched": int(kept.sum()),
            "recall": number(ratio(chosen[hit].sum(), chosen.sum())),
            **{name: figures[name] for name in ("MAE", "accuracy", "far_error_share")},
        }

    return {
        key: {name: row((ids == index) & ~true.crowd) for index, name in enumerate(names)}
        for key, (names, ids) in keys.items()
    }


def column_slices(matches: Matches, threshold: float, tolerance: float | None) -> dict[str, Rows]:
    """Slice the photos by each column of the manifest."""
    samples = matches.split.samples
    boxes = np.bincount(matches.true.photo[~matches.true.crowd], minlength=len(samples))
    matched = np.bincount(
        matches.found.photo[matches.graded_hits(threshold)[0]], None, len(samples)
    )
    vehicles = np.array([sample.group for sample in samples])
    slices = {}
    for column in dict.fromkeys(name for sample in samples for name in sample.columns):
        masks = _masks([sample.columns.get(column) or "(blank)" for sample in samples])
        weights = np.array(list(masks.values()), float)
        figures = weighted_figures(matches, weights, COLUMN_FIGURES, threshold, tolerance)
        slices[column] = {
            value: {
                "photos": int(chosen.sum()),
                "vehicles": len(set(vehicles[chosen])),
                "boxes": int(boxes[chosen].sum()),
                "matched": int(matched[chosen].sum()),
                **{name: number(values[row]) for name, values in figures.items()},
            }
            for row, (value, chosen) in enumerate(masks.items())
        }
    return slices


def _masks(values: list[str]) -> Mapping[str, np.ndarray]:
    counts, cells = Counter(values), np.array(values)
    common = sorted(value for value, _ in counts.most_common(MAX_VALUES))
    masks = {value: cells == value for value in common}
    if len(counts) > len(common):
        masks[f"({len(counts) - len(common)} other values)"] = ~np.isin(cells, common)
    return masks
