"""The metrics of boxes: COCO's AP, graded AP (gAP), and those at one score threshold.

`weights` (B, N) say how many times each of N photos counts in each of B versions of the split.
The default, one row of ones, is the split itself; other rows are bootstrap resamples or slices.
pycocotools cannot weight photos, so the precision-recall curves are accumulated here.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from ..ordinal.metrics import confusion_metrics, nanmean, safe_divide
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import UNGRADED
from .matching import IGNORED, Assignment, Matches

AP_METRICS = ("gAP", "gAP50", "AP", "AP50", "AP75", "APs", "APm", "APl", "AP_strict")
GRADE_METRICS = ("MAE", "macro_MAE", "QWK", "accuracy", "far_error_share")
DEFAULT_THRESHOLD = 0.5
RECALLS = np.linspace(0, 1, 101)
RARE_COUNT = 10
"""In gAP, a grade with fewer ground-truth boxes than this is weighted as if it had this many."""
BACKGROUND = -2
"""The row of a box confusion matrix for false positives, and its column for false negatives."""

_NUM_IOUS = 10


def box_metrics(
    matches: Matches,
    names: Collection[str],
    *,
    weights: np.ndarray | None = None,
    threshold: float | None = None,
    tolerance: float | None = None,
) -> dict[str, np.ndarray]:
    """Return (B,) values of some `AP_METRICS` and `threshold_metrics`; NaN where undefined."""
    weights = unit_weights(matches) if weights is None else weights
    confusions = box_confusions(matches, resolve_threshold(matches, threshold))
    values = threshold_metrics(np.tensordot(weights, confusions, 1))
    for name, by_class in ap_by_class(matches, names, weights, tolerance).items():
        values[name] = nanmean(by_class, (1, 2))
    return {name: values[name] for name in names}


def unit_weights(matches: Matches) -> np.ndarray:
    """Return the (1, N) weights that count each photo once."""
    return np.ones((1, len(matches.split.samples)))


def resolve_threshold(matches: Matches, threshold: float | None) -> float:
    """Check a score threshold, or return the default one."""
    if threshold is None:
        # Where every photo is labelled with every class, there is nothing to detect, only to grade.
        labels = matches.boxed.sum() * len(matches.split.classes)
        if matches.whole_photo and len(matches.gt) == labels:
            return matches.min_score
        return max(DEFAULT_THRESHOLD, matches.min_score)
    if not matches.min_score <= threshold <= 1:
        raise OrdinalRCNNError(
            f"The score threshold {threshold} is not between {matches.min_score}, below which "
            "the predictions kept nothing, and 1. Choose one in that range."
        )
    return threshold


def resolve_tolerance(matches: Matches, tolerance: float | None) -> float:
    """Check the grade error at which a true positive earns no gAP, or return the default one."""
    if tolerance is None:
        return 2 if len(matches.split.grades) > 2 else 1
    if not 0 < tolerance < np.inf:
        raise OrdinalRCNNError(f"The grade tolerance is {tolerance}. Give a number above 0.")
    return tolerance


def box_confusions(
    matches: Matches,
    threshold: float,
    gt_mask: np.ndarray | None = None,
    class_id: int | None = None,
) -> np.ndarray:
    """Return each photo's confusion matrix at IoU 0.5, as (N, K + 2, K + 2).

    Rows are the ground truth. Both axes hold the K grades, then BACKGROUND, then UNGRADED.

    Args:
        gt_mask: (R,) count only these ground-truth boxes.
        class_id: count only this class's boxes and detections.
    """
    gt, detections, size = matches.gt, matches.detections, len(matches.split.grades) + 2
    predicted = np.full(len(gt), BACKGROUND)
    rows, gt_rows = matches.true_positives(threshold)
    predicted[gt_rows] = detections.grade[rows]
    counted = ~gt.crowd if gt_mask is None else ~gt.crowd & gt_mask
    unmatched = matches.false_positives(threshold)
    if class_id is not None:
        counted &= gt.class_id == class_id
        unmatched = unmatched[detections.class_id[unmatched] == class_id]
    confusions = np.zeros((len(matches.split.samples), size, size), int)
    np.add.at(confusions, (gt.photo[counted], gt.grade[counted], predicted[counted]), 1)
    np.add.at(confusions, (detections.photo[unmatched], BACKGROUND, detections.grade[unmatched]), 1)
    return confusions


def threshold_metrics(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Return the metrics and counts of (..., K + 2, K + 2) sums of `box_confusions`."""
    graded = confusion[..., :BACKGROUND, :BACKGROUND]
    false_positives = confusion[..., BACKGROUND, :].sum(-1)
    boxes = confusion.sum((-2, -1)) - false_positives
    true_positives = boxes - confusion[..., BACKGROUND].sum(-1)
    return {
        **confusion_metrics(graded),
        "recall": safe_divide(true_positives, boxes),
        "precision": safe_divide(true_positives, true_positives + false_positives),
        "F1": safe_divide(2 * true_positives, true_positives + false_positives + boxes),
        "boxes": boxes,
        "matched": graded.sum((-2, -1)),
        "false_positives": false_positives,
    }


def ap_by_class(
    matches: Matches, names: Collection[str], weights: np.ndarray, tolerance: float | None = None
) -> dict[str, np.ndarray]:
    """Return the `AP_METRICS` among `names` in percent, before any averaging.

    Returns:
        For each, (B, C, X): the last axis holds the IoU thresholds that it averages over and, for
        `AP_strict`, the grades. A class with no ground truth has NaN.
    """
    wanted = [name for name in names if name in AP_METRICS]
    shape = len(weights), len(matches.split.classes)
    if matches.whole_photo:
        return {name: np.full((*shape, 1), np.nan) for name in wanted}

    aps: dict[str, np.ndarray] = {}
    if {"gAP", "gAP50"}.intersection(wanted):
        gap = np.zeros((*shape, _NUM_IOUS))
        for class_id in range(shape[1]):
            for iou, precision in enumerate(
                graded_pr_curves(matches, class_id, weights, tolerance)
            ):
                gap[:, class_id, iou] = 100 * precision.mean(1)
        aps |= {"gAP": gap, "gAP50": gap[..., :1]}
    if {"AP", "AP50", "AP75"}.intersection(wanted):
        ap = _coco_ap(matches, matches.by_size["all"], weights)
        aps |= {"AP": ap, "AP50": ap[..., :1], "AP75": ap[..., 5:6]}
    for name, size in (("APs", "small"), ("APm", "medium"), ("APl", "large")):
        if name in wanted:
            aps[name] = _coco_ap(matches, matches.by_size[size], weights)
    if "AP_strict" in wanted:
        ap = _coco_ap(matches, matches.strict, weights)
        aps["AP_strict"] = ap.reshape(*shape, len(matches.split.grades) * _NUM_IOUS)
    return {name: aps[name] for name in wanted}


def constant_grade_gaps(matches: Matches, tolerance: float | None) -> dict[str, np.ndarray]:
    """Return the (K,) `gAP` and `gAP50` of giving every detection the same grade."""
    names = ("gAP", "gAP50")
    by_grade = [
        box_metrics(matches.regraded(grade), names, tolerance=tolerance)
        for grade in range(len(matches.split.grades))
    ]
    return {name: np.concatenate([metrics[name] for metrics in by_grade]) for name in names}


def pr_curves(
    matches: Matches, assignment: Assignment, category: int, weights: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield a category's (B, 101) precision at `RECALLS`, for each IoU threshold."""
    photos = matches.gt.photo[assignment.gt_category == category]
    total = weights[:, photos].sum(1, keepdims=True)
    for ranking in _rank(matches, assignment, category, weights):
        recall = ranking.weights.cumsum(1) / np.maximum(total, 1)
        yield np.where(total > 0, ranking.precision_at(recall), np.nan)


def graded_pr_curves(
    matches: Matches, class_id: int, weights: np.ndarray, tolerance: float | None = None
) -> Iterator[np.ndarray]:
    """Yield a class's (B, 101) precision at graded `RECALLS`, for each IoU threshold.

    A true positive adds the weight of its true grade to the recall, times a credit that falls from
    1 for the right grade to 0 at an error of `tolerance`. Grades are weighted by inverse frequency.
    """
    gt, tolerance = matches.gt, resolve_tolerance(matches, tolerance)
    rows = gt.graded & (gt.class_id == class_id)
    counts = weights[:, gt.photo[rows]] @ np.eye(len(matches.split.grades))[gt.grade[rows]]
    grade_weights = 1 / np.maximum(counts, RARE_COUNT)
    total = (counts * grade_weights).sum(1, keepdims=True)
    grade_weights /= np.where(total > 0, total, 1)
    for ranking in _rank(matches, matches.by_size["all"], class_id, weights):
        true, predicted = gt.grade[ranking.gt_rows], matches.detections.grade[ranking.rows]
        credit = (1 - np.abs(predicted - true) / tolerance).clip(0)
        credit[(true == UNGRADED) | (predicted == UNGRADED)] = 0
        gains = ranking.weights * grade_weights.take(true, axis=1) * credit
        recall = gains.cumsum(1) + 1e-9  # or rounding could keep a perfect model just short of 1
        yield np.where(total > 0, ranking.precision_at(recall), np.nan)


def _coco_ap(matches: Matches, assignment: Assignment, weights: np.ndarray) -> np.ndarray:
    ap = np.zeros((len(weights), assignment.num_categories, _NUM_IOUS))
    for category in range(assignment.num_categories):
        for iou, precision in enumerate(pr_curves(matches, assignment, category, weights)):
            ap[:, category, iou] = 100 * precision.mean(1)
    return ap


@dataclass(frozen=True)
class _Ranking:
    """One category's P true positives at one IoU threshold, by falling score."""

    rows: np.ndarray
    """(P,) indices of the detections."""
    gt_rows: np.ndarray
    weights: np.ndarray
    """(B, P)"""
    precision: np.ndarray
    """(B, P + 1) interpolated precision, and a last 0 for a recall that is never reached."""

    def precision_at(self, recall: np.ndarray) -> np.ndarray:
        """Sample the precision at `RECALLS`, given the (B, P) recall after each true positive."""
        ranks = np.array([row.searchsorted(RECALLS) for row in recall])
        return np.take_along_axis(self.precision, ranks, axis=1)


def _rank(
    matches: Matches, assignment: Assignment, category: int, weights: np.ndarray
) -> Iterator[_Ranking]:
    rows = np.flatnonzero(assignment.detection_category == category)
    rows = rows[np.argsort(-matches.detections.score[rows], kind="stable")]
    ranked_weights = weights.take(matches.detections.photo[rows], axis=1)
    all_so_far = ranked_weights.cumsum(1)
    for gt_rows in assignment.matched_gt[:, rows]:
        ignored = gt_rows == IGNORED
        so_far = (ranked_weights * ~ignored).cumsum(1) if ignored.any() else all_so_far
        # Precision peaks and recall rises only at true positives, so the rest can be dropped.
        ranks = np.flatnonzero(gt_rows >= 0)
        kept_weights = ranked_weights.take(ranks, axis=1)
        precision = np.zeros((len(weights), len(ranks) + 1))
        precision[:, :-1] = kept_weights.cumsum(1) / np.maximum(so_far.take(ranks, axis=1), 1)
        np.maximum.accumulate(precision[:, ::-1], axis=1, out=precision[:, ::-1])
        yield _Ranking(rows[ranks], gt_rows[ranks], kept_weights, precision)
