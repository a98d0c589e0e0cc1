"""The metrics of boxes: COCO's AP, graded AP (gAP), and those at one score threshold.

`weights` (B, N) say how many times each of N photos counts in each of B versions of the split.
The default, one row of ones, is the split itself; other rows are bootstrap resamples or slices.
pycocotools cannot weight photos, so the precision-recall curves are accumulated here.
"""

from collections.abc import Collection, Iterator

import numpy as np

from ..ordinal.metrics import confusion_metrics, nanmean, safe_divide
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import UNGRADED
from .matching import IGNORED, Matches

_NUM_IOUS = 10
_ALL_IOUS, _IOU_50, _IOU_75 = np.s_[:], np.s_[:1], np.s_[5:6]
# Each AP metric is the area under one kind of `pr_curves`, averaged over some IoU thresholds.
_AP_DEFINITIONS = {
    "gAP": ("graded", _ALL_IOUS),
    "gAP50": ("graded", _IOU_50),
    "AP": ("all", _ALL_IOUS),
    "AP50": ("all", _IOU_50),
    "AP75": ("all", _IOU_75),
    "APs": ("small", _ALL_IOUS),
    "APm": ("medium", _ALL_IOUS),
    "APl": ("large", _ALL_IOUS),
    "AP_strict": ("strict", _ALL_IOUS),
}

AP_METRICS = tuple(_AP_DEFINITIONS)
GRADE_METRICS = ("MAE", "macro_MAE", "QWK", "accuracy", "far_error_share")
DEFAULT_THRESHOLD = 0.5
RECALLS = np.linspace(0, 1, 101)
RARE_COUNT = 10
"""In gAP, a grade with fewer ground-truth boxes than this is weighted as if it had this many."""
BACKGROUND = -2
"""The row of a box confusion matrix for false positives, and its column for false negatives."""


def box_metrics(
    matches: Matches,
    names: Collection[str],
    *,
    weights: np.ndarray | None = None,
    threshold: float | None = None,
) -> dict[str, np.ndarray]:
    """Return (B,) values of some `AP_METRICS` and `threshold_metrics`; NaN where undefined."""
    weights = unit_weights(matches) if weights is None else weights
    confusions = box_confusions(matches, resolve_threshold(matches, threshold))
    values = threshold_metrics(np.tensordot(weights, confusions, 1))
    for name, by_class in ap_by_class(matches, names, weights).items():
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
    matches: Matches, names: Collection[str], weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the `AP_METRICS` among `names` in percent, before any averaging.

    Returns:
        For each, (B, C, X): the last axis holds the IoU thresholds that it averages over and, for
        `AP_strict`, the grades. A class with no ground truth has NaN.
    """
    wanted = {name: _AP_DEFINITIONS[name] for name in names if name in AP_METRICS}
    kinds = {kind for kind, _ in wanted.values()}
    aps = {kind: _average_precision(matches, kind, weights) for kind in kinds}
    return {name: aps[kind][..., ious] for name, (kind, ious) in wanted.items()}


def score_constant_grades(matches: Matches, name: str) -> np.ndarray:
    """Return the (K,) values of a metric when every detection is given the same grade."""
    grades = range(len(matches.split.grades))
    return np.concatenate([box_metrics(matches.regraded(grade), [name])[name] for grade in grades])


def pr_curves(
    matches: Matches, kind: str, category: int, weights: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield a category's (B, 101) interpolated precision at `RECALLS`, for each IoU threshold.

    Args:
        kind: a size range of `Matches.by_size`; "strict", whose categories are (class, grade)
            pairs and not classes; or "graded", for gAP. There a true positive adds its true grade's
            weight to the recall, times a credit that falls to 0 at an error of `Matches.tolerance`.
    """
    gt, detections, graded = matches.gt, matches.detections, kind == "graded"
    assignment = matches.strict if kind == "strict" else matches.by_size["all" if graded else kind]
    counted = assignment.gt_category == category
    if graded:
        counted = gt.graded & (gt.class_id == category)
        grade_weights = _grade_weights(matches, counted, weights)
    total = weights[:, gt.photo[counted]].sum(1, keepdims=True)

    rows = np.flatnonzero(assignment.detection_category == category)
    rows = rows[np.argsort(-detections.score[rows], kind="stable")]
    ranked_weights = weights.take(detections.photo[rows], axis=1)
    all_so_far = ranked_weights.cumsum(1)
    for gt_rows in assignment.matched_gt[:, rows]:
        ignored = gt_rows == IGNORED
        so_far = (ranked_weights * ~ignored).cumsum(1) if ignored.any() else all_so_far
        # Precision peaks and recall rises only at true positives, so the rest can be dropped.
        hits = np.flatnonzero(gt_rows >= 0)
        hit_weights = ranked_weights.take(hits, axis=1)
        # The last column stays 0, for a recall that is never reached.
        precision = np.zeros((len(weights), len(hits) + 1))
        precision[:, :-1] = hit_weights.cumsum(1) / np.maximum(so_far.take(hits, axis=1), 1)
        np.maximum.accumulate(precision[:, ::-1], axis=1, out=precision[:, ::-1])
        if graded:
            true, predicted = gt.grade[gt_rows[hits]], detections.grade[rows[hits]]
            credit = (1 - np.abs(predicted - true) / matches.tolerance).clip(0)
            credit[(true == UNGRADED) | (predicted == UNGRADED)] = 0
            gains = hit_weights * grade_weights.take(true, axis=1) * credit
            recall = gains.cumsum(1) + 1e-9  # or rounding could keep a perfect model short of 1
        else:
            recall = hit_weights.cumsum(1) / np.maximum(total, 1)
        reached_at = np.array([row.searchsorted(RECALLS) for row in recall])
        yield np.where(total > 0, np.take_along_axis(precision, reached_at, axis=1), np.nan)


def _average_precision(matches: Matches, kind: str, weights: np.ndarray) -> np.ndarray:
    classes = len(matches.split.classes)
    per_class = len(matches.split.grades) if kind == "strict" else 1
    ap = np.full((len(weights), classes * per_class, _NUM_IOUS), np.nan)
    if not matches.whole_photo:
        for category in range(classes * per_class):
            for iou, precision in enumerate(pr_curves(matches, kind, category, weights)):
                ap[:, category, iou] = 100 * precision.mean(1)
    return ap.reshape(len(weights), classes, per_class * _NUM_IOUS)


def _grade_weights(matches: Matches, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the (B, K) graded recall that one box of each grade is worth, by inverse frequency.

    The weights of the ground-truth boxes in the (R,) mask `rows` add up to 1.
    """
    gt = matches.gt
    counts = weights[:, gt.photo[rows]] @ np.eye(len(matches.split.grades))[gt.grade[rows]]
    inverse = 1 / np.maximum(counts, RARE_COUNT)
    total = (counts * inverse).sum(1, keepdims=True)
    return inverse / np.where(total > 0, total, 1)
