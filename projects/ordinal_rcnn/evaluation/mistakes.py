"""A model's mistakes: by type, after TIDE (Bolya et al., ECCV 2020), and by photo."""

from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask

from .matching import Matches

MISTAKE_TYPES = ("wrong_grade", "missed", "poor_box", "wrong_class", "duplicate", "background")
_FOREGROUND_IOU, _BACKGROUND_IOU = 0.5, 0.1
_MAX_CHANGED_PHOTOS = 10


class Mistake(NamedTuple):
    """The indices of the photo, the detection and the ground-truth box that are involved."""

    photo: int
    detection: int | None
    gt: int | None


def find_mistakes(matches: Matches, threshold: float) -> dict[str, list[Mistake]]:
    """Return the mistakes of each type at a score threshold, worst first."""
    gt, detections = matches.gt, matches.detections
    mistakes: dict[str, list[Mistake]] = {kind: [] for kind in MISTAKE_TYPES}

    rows, gt_rows = matches.graded_pairs(threshold)
    errors = np.abs(detections.grade[rows] - gt.grade[gt_rows])
    for pair in np.lexsort((-detections.score[rows], -errors)):
        if errors[pair]:
            mistakes["wrong_grade"].append(
                Mistake(gt.photo[gt_rows[pair]], rows[pair], gt_rows[pair])
            )

    rows = matches.false_positives(threshold)
    for row in rows[np.argsort(-detections.score[rows], kind="stable")]:
        kind, gt_row = _classify_false_positive(matches, row)
        mistakes[kind].append(Mistake(detections.photo[row], row, gt_row))

    explained = {mistake.gt for mistake in mistakes["poor_box"] + mistakes["wrong_class"]}
    gt_rows = matches.false_negatives(threshold)
    for gt_row in gt_rows[np.lexsort((-gt.area[gt_rows], -gt.grade[gt_rows]))]:
        if gt_row not in explained:
            mistakes["missed"].append(Mistake(gt.photo[gt_row], None, gt_row))
    return mistakes


def changed_photos(ours: Matches, theirs: Matches, threshold: float) -> dict[str, Any]:
    """Count the photos on which our model does `better` and `worse`, and list the top ones."""
    new, old = (_mistakes_by_photo(matches, threshold) for matches in (ours, theirs))
    changed = {}
    for key, gain in (("better", old - new), ("worse", new - old)):
        count = int((gain > 1e-9).sum())
        top = np.argsort(-gain, kind="stable")[: min(count, _MAX_CHANGED_PHOTOS)]
        photos = [
            {
                "file_name": ours.split.samples[photo].file_name,
                "mistakes": new[photo],
                "other_mistakes": old[photo],
            }
            for photo in top
        ]
        changed[key] = {"count": count, "photos": photos}
    return changed


def _classify_false_positive(matches: Matches, row: int) -> tuple[str, int | None]:
    gt, detections = matches.gt, matches.detections
    candidates = gt.in_photo(detections.photo[row])
    candidates = candidates[~gt.crowd[candidates]]
    if len(candidates):
        ious = mask.iou(detections.bbox[[row]], gt.bbox[candidates], [0] * len(candidates))[0]
        same_class = gt.class_id[candidates] == detections.class_id[row]
        for kind, eligible, min_iou in (
            ("duplicate", same_class, _FOREGROUND_IOU),
            ("wrong_class", ~same_class, _FOREGROUND_IOU),
            ("poor_box", same_class, _BACKGROUND_IOU),
        ):
            overlaps = np.where(eligible, ious, 0)
            if overlaps.max() >= min_iou:
                return kind, candidates[overlaps.argmax()]
    return "background", None


def _mistakes_by_photo(matches: Matches, threshold: float) -> np.ndarray:
    """Count each photo's mistakes, as (N,). A wrong grade counts for the gAP credit that it loses.

    A photo with no box annotations is judged by its level, as if that were one box's grade.
    """
    gt, detections, tolerance = matches.gt, matches.detections, matches.tolerance
    count = len(matches.split.samples)
    photos, gt_levels, predicted = matches.levels.confusions().nonzero()
    level_errors = np.bincount(photos, np.abs(gt_levels - predicted), count)
    rows, gt_rows = matches.graded_pairs(threshold)
    grade_errors = np.abs(detections.grade[rows] - gt.grade[gt_rows])
    return (
        np.where(matches.boxed, 0, (level_errors / tolerance).clip(max=1))
        + np.bincount(gt.photo[gt_rows], (grade_errors / tolerance).clip(max=1), count)
        + np.bincount(gt.photo[matches.false_negatives(threshold)], minlength=count)
        + np.bincount(detections.photo[matches.false_positives(threshold)], minlength=count)
    )
