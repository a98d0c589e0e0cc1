"""The part of scores.json that training and `evaluate` both write."""

import math
from typing import Any

import numpy as np

from ..ordinal.metrics import confusion_metrics, nanmean, share_within
from ..structures.annotations import Split
from ..structures.grades import UNGRADED
from ..structures.predictions import Predictions
from .box_metrics import (
    AP_METRICS,
    BACKGROUND,
    ap_by_class,
    box_confusions,
    box_metrics,
    resolve_threshold,
    score_constant_grades,
    threshold_metrics,
    unit_weights,
)
from .matching import Matches, match
from .photo_metrics import UNREAD, PhotoLevels, level_metrics

FORMAT_VERSION = 1


def score(
    split: Split,
    predictions: Predictions,
    *,
    threshold: float | None = None,
    tolerance: float | None = None,
) -> dict[str, Any]:
    """Score predictions against a split. Box metrics use only its boxed photos.

    Args:
        threshold: the score threshold for recall, precision and the boxes' grade metrics; 0.5 by
            default. The AP metrics use every detection.
        tolerance: the grade error at which a true positive earns no gAP; min(2, K - 1) by default.

    Returns:
        Plain values, ready for JSON. AP metrics are in percent and shares are from 0 to 1. An
        undefined metric is None, as is every AP metric of a split with no boxes.
    """
    return score_matches(match(split, predictions, tolerance), threshold)


def score_matches(matches: Matches, threshold: float | None = None) -> dict[str, Any]:
    """Return what `score` does, from matches that the caller goes on to use."""
    split = matches.split
    threshold = resolve_threshold(matches, threshold)
    aps = ap_by_class(matches, AP_METRICS, unit_weights(matches))
    constant = score_constant_grades(matches, "gAP")
    constant50 = score_constant_grades(matches, "gAP50")
    has_gap = not np.isnan(constant).all()
    scores = {
        "format_version": FORMAT_VERSION,
        **_box_scores(matches, aps, threshold),
        "gAP_constant": constant.max(),
        "constant_grade": constant.argmax() if has_gap else None,
        "gAP50_constant": constant50.max(),
        "constant_grade50": constant50.argmax() if has_gap else None,
        "masks": _mask_scores(matches),
        "overall": _photo_scores(matches.levels),
        "per_class": {
            name: _box_scores(matches, aps, threshold, class_id)
            for class_id, name in enumerate(split.classes)
        },
        "true_boxes": {
            name: {"by_grade": counts[:-1], "ungraded": counts[-1]}
            for name, counts in zip(split.classes, split.boxed().counts(), strict=True)
        },
        "split": split.name,
        "grades": split.grades,
        "whole_photo": matches.whole_photo,
        "photos": len(split.samples),
        "boxed_photos": 0 if matches.whole_photo else matches.boxed.sum(),
        "vehicles": len(set(matches.levels.vehicle)),
        "score_threshold": threshold,
        "grade_tolerance": matches.tolerance,
        "missing_photos": matches.levels.missing_photos,
        "failed_photos": matches.levels.failed_photos,
        "notes": matches.notes,
    }
    return to_plain(scores)


def grade_scores(confusion: np.ndarray) -> dict[str, Any]:
    """Return the ordinal metrics of a (K, K) confusion matrix, with accuracy within each k."""
    within = {str(k): share_within(confusion, k) for k in range(1, len(confusion))}
    return {**confusion_metrics(confusion), "accuracy_within": within}


def to_plain(value: Any) -> Any:
    """Convert nested NumPy values to those of strict JSON. NaN becomes None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def _box_scores(
    matches: Matches, aps: dict[str, np.ndarray], threshold: float, class_id: int | None = None
) -> dict[str, Any]:
    classes = slice(None) if class_id is None else class_id
    confusion = box_confusions(matches, threshold, class_id=class_id).sum(0)
    metrics, k = threshold_metrics(confusion), len(matches.split.grades)
    return {
        **{name: nanmean(values[0, classes]) for name, values in aps.items()},
        **grade_scores(confusion[:k, :k]),
        **{name: metrics[name] for name in ("recall", "precision", "matched")},
        "confusion": {
            "table": confusion[:k, :k],
            "missed": confusion[:k, BACKGROUND],
            "false_alarms": confusion[BACKGROUND, :k],
        },
    }


def _mask_scores(matches: Matches) -> dict[str, Any] | None:
    mask_matches = matches.by_masks()
    if mask_matches is None:
        return None
    names = ("AP", "AP50", "AP75", "APs", "APm", "APl", "gAP", "gAP50")
    return {name: values[0] for name, values in box_metrics(mask_matches, names).items()}


def _photo_scores(levels: PhotoLevels) -> dict[str, Any]:
    confusion = levels.confusions().sum(0)
    return {
        "photos": confusion.sum(),
        "dirty": confusion[1:].sum(),
        "left_out": (levels.gt == UNGRADED).sum(),
        "unread": (levels.predicted == UNREAD).sum(),
        "from_boxes": levels.from_boxes,
        "levels": levels.names,
        **level_metrics(confusion, levels.split.grades),
        "confusion": confusion,
    }
