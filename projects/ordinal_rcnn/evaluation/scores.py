"""The figures that training and `evaluate` both write to scores.json."""

from typing import Any

import numpy as np

from ..structures.errors import OrdinalRCNNError
from ..structures.predictions import Predictions
from ..structures.records import Split
from .gap import graded_precision, resolve_tolerance
from .matching import Matches, match
from .ordinal import confusion_table, grade_metrics, mean_defined, number, ratio
from .overall import overall_scores

FORMAT_VERSION = 1
DEFAULT_THRESHOLD = 0.5
AP_METRICS = ("gAP", "gAP50", "AP", "AP50", "AP75", "APs", "APm", "APl", "AP_strict")
GRADE_METRICS = ("MAE", "macro_MAE", "QWK", "accuracy", "far_error_share")


def score(
    truth: Split,
    predictions: Predictions,
    *,
    threshold: float | None = None,
    tolerance: float | None = None,
) -> dict[str, Any]:
    """Score predictions against a split. Box figures rest on its boxed photos alone.

    Args:
        threshold: the least score of the detections whose grades are judged; 0.5 by default.
            The AP figures use every detection.
        tolerance: the grade error at which a hit earns no gAP; min(2, K - 1) by default.

    Returns:
        Plain values, ready for JSON. AP figures are in percent and shares are from 0 to 1. An
        undefined figure is None, as is every AP figure of a split with no box.
    """
    return score_matches(match(truth, predictions), threshold=threshold, tolerance=tolerance)


def score_matches(
    matches: Matches, *, threshold: float | None = None, tolerance: float | None = None
) -> dict[str, Any]:
    """Do the work of `score` on matches that the caller keeps."""
    split, k = matches.split, len(matches.split.grades)
    threshold = resolve_threshold(matches, threshold)
    constants = [np.full(len(matches.found), grade) for grade in range(k)]
    graded = graded_precision(matches, [matches.found.grade, *constants], None, tolerance)[:, 0]
    plain = 100 * matches.by_class.precision.mean(1).transpose(1, 0, 2)
    strict = 100 * matches.by_class_and_grade.precision.mean((0, 1, 3)).reshape(-1, k)
    if matches.whole_photo:
        graded, plain, strict = graded * np.nan, plain * np.nan, strict * np.nan

    def figures(classes: np.ndarray) -> dict[str, Any]:
        chosen = (np.isin(boxes.class_id, classes) for boxes in (matches.true, matches.found))
        return {
            **_ap_metrics(plain[classes], graded[0, classes], AP_strict=strict[classes]),
            **threshold_metrics(matches, threshold, *chosen),
        }

    classes, counts = np.arange(len(split.classes)), split.boxed().counts()
    constant, constant50 = mean_defined(graded[1:], (1, 2)), mean_defined(graded[1:, :, 0], 1)
    best = None if np.isnan(constant).all() else int(constant.argmax())
    return {
        "format_version": FORMAT_VERSION,
        **figures(classes),
        "gAP_constant": None if best is None else float(constant[best]),
        "constant_grade": best,
        "gAP50_constant": None if best is None else float(constant50.max()),
        "constant_grade50": None if best is None else int(constant50.argmax()),
        "masks": _mask_metrics(matches, tolerance),
        "overall": overall_scores(matches.levels),
        "per_class": {name: figures(classes[[index]]) for index, name in enumerate(split.classes)},
        "true_boxes": {
            name: {"by_grade": row[:-1].tolist(), "ungraded": int(row[-1])}
            for name, row in zip(split.classes, counts, strict=True)
        },
        "split": split.name,
        "grades": list(split.grades),
        "whole_photo": matches.whole_photo,
        "photos": len(split.samples),
        "boxed_photos": 0 if matches.whole_photo else int(matches.boxed.sum()),
        "vehicles": len({sample.group for sample in split.samples}),
        "score_threshold": threshold,
        "grade_tolerance": resolve_tolerance(k, tolerance),
        "missing_photos": matches.levels.missing_photos,
        "failed_photos": matches.levels.failed_photos,
        "notes": list(matches.notes),
    }


def resolve_threshold(matches: Matches, threshold: float | None) -> float:
    """Return the least score of the detections that count in the figures that need one."""
    if threshold is None:
        labels = int(matches.boxed.sum()) * len(matches.split.classes)
        nothing_to_find = matches.whole_photo and len(matches.true) == labels
        return max(0.0 if nothing_to_find else DEFAULT_THRESHOLD, matches.score_floor)
    if not matches.score_floor <= threshold <= 1:
        raise OrdinalRCNNError(
            f"The score threshold {threshold} is not between {matches.score_floor}, below which "
            "the predictions kept nothing, and 1. Choose one in that range."
        )
    return threshold


def threshold_metrics(
    matches: Matches, threshold: float, of_true: np.ndarray, of_found: np.ndarray
) -> dict[str, Any]:
    """Return the figures of the true boxes and the false alarms that two masks choose."""
    true, found, k = matches.true, matches.found, len(matches.split.grades)
    hits = of_true[matches.hits(threshold)[1]].sum()
    pairs, partners = matches.graded_hits(threshold)
    wanted = of_true[partners]
    table = confusion_table(true.grade[partners[wanted]], found.grade[pairs[wanted]], k)
    misses, alarms = matches.misses(threshold), matches.false_alarms(threshold)
    missed, raised = true.grade[misses[of_true[misses]]], found.grade[alarms[of_found[alarms]]]
    return {
        **grade_metrics(table),
        "recall": number(ratio(hits, hits + len(missed))),
        "precision": number(ratio(hits, hits + len(raised))),
        "matched": int(table.sum()),
        "confusion": {
            "table": table.tolist(),
            "missed": np.bincount(missed[missed >= 0], minlength=k).tolist(),
            "false_alarms": np.bincount(raised[raised >= 0], minlength=k).tolist(),
        },
    }


def _mask_metrics(matches: Matches, tolerance: float | None) -> dict[str, Any] | None:
    if (outlined := matches.by_masks()) is None:
        return None
    graded = graded_precision(outlined, [outlined.found.grade], None, tolerance)[0, 0]
    return _ap_metrics(100 * outlined.by_class.precision.mean(1).transpose(1, 0, 2), graded)


def _ap_metrics(plain: np.ndarray, graded: np.ndarray, **more: np.ndarray) -> dict[str, Any]:
    parts = {
        "AP": plain[:, :, 0],
        "AP50": plain[:, 0, 0],
        "AP75": plain[:, 5, 0],
        "APs": plain[:, :, 1],
        "APm": plain[:, :, 2],
        "APl": plain[:, :, 3],
        "gAP": graded,
        "gAP50": graded[:, 0],
        **more,
    }
    return {name: number(mean_defined(values)) for name, values in parts.items()}


AP_FIGURES, GRADE_FIGURES = AP_METRICS, GRADE_METRICS  # MOVED
