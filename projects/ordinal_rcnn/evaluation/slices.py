"""Metrics on slices of a split: by manifest column, and by the boxes' class, grade and size."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .bootstrap import Bootstrap
from .box_metrics import box_confusions, box_metrics, threshold_metrics
from .matching import Matches
from .photo_metrics import PhotoLevels

MAX_VALUES = 30
"""A column's rarer values beyond this many are merged into one slice."""
_BOX_METRICS = ("boxes", "matched", "recall", "MAE", "accuracy", "far_error_share")
_COLUMN_METRICS = ("boxes", "matched", "gAP", "AP50", "recall", "precision", "MAE")
_SIZES = ("small (under 32 px)", "medium (32 to 96 px)", "large (96 px or more)")

Slices = dict[str, dict[str, dict[str, Any]]]
"""The metrics for each key, such as a column, and each of its values."""


def column_masks(columns: Sequence[Mapping[str, str]]) -> dict[str, dict[str, np.ndarray]]:
    """Return an (N,) mask for each value of each manifest column of N photos."""
    masks = {}
    for column in dict.fromkeys(name for row in columns for name in row):
        values = [row.get(column) or "(blank)" for row in columns]
        counts, cells = Counter(values), np.array(values)
        common = sorted(value for value, _ in counts.most_common(MAX_VALUES))
        masks[column] = {value: cells == value for value in common}
        if len(counts) > len(common):
            masks[column][f"({len(counts) - len(common)} other values)"] = ~np.isin(cells, common)
    return masks


def slice_boxes(matches: Matches, threshold: float) -> Slices:
    """Slice the ground-truth boxes by `class`, `grade` and COCO's `size`."""
    gt, split = matches.gt, matches.split
    keys = {"class": (split.classes, gt.class_id), "grade": (split.grades, gt.grade)}
    if not matches.whole_photo:
        keys["size"] = (_SIZES, np.digitize(gt.area, [32**2, 96**2]))
    slices: Slices = {key: {} for key in keys}
    for key, (values, ids) in keys.items():
        for index, value in enumerate(values):
            metrics = threshold_metrics(box_confusions(matches, threshold, ids == index).sum(0))
            slices[key][value] = {name: metrics[name] for name in _BOX_METRICS}
    return slices


def slice_boxes_by_column(matches: Matches, threshold: float) -> Slices:
    """Return the box metrics for each value of each manifest column."""
    vehicle, slices = matches.levels.vehicle, {}
    for column, masks in column_masks([sample.columns for sample in matches.split.samples]).items():
        photos = np.array(list(masks.values())) & matches.boxed
        metrics = box_metrics(matches, _COLUMN_METRICS, weights=photos, threshold=threshold)
        slices[column] = {
            value: {
                "photos": photos[row].sum(),
                "vehicles": len(set(vehicle[photos[row]])),
                **{name: values[row] for name, values in metrics.items()},
            }
            for row, value in enumerate(masks)
        }
    return slices


def slice_photos_by_column(levels: PhotoLevels, bootstrap: Bootstrap) -> Slices:
    """Return the photo metrics, with intervals, for each value of each manifest column."""
    confusions, slices = levels.confusions(), {}
    for column, masks in column_masks([sample.columns for sample in levels.split.samples]).items():
        slices[column] = {
            value: {
                "photos": confusions[photos].sum(),
                "vehicles": bootstrap.count_vehicles(photos),
                "dirty": confusions[photos, 1:].sum(),
                **bootstrap.level_estimates(confusions * photos[:, None, None]),
            }
            for value, photos in masks.items()
        }
    return slices
