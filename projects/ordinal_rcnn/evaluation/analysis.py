"""What `evaluate` adds to `score` from predictions alone: intervals, baselines, slices and more."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..datasets.grade_words import lowest_dirty_grade
from ..ordinal.metrics import confusion_metrics, safe_divide
from ..structures.annotations import Split
from ..structures.calibration import Calibration
from ..structures.grades import CLEAN, UNGRADED
from .baselines import box_baselines, level_baselines
from .bootstrap import Bootstrap, Draws
from .box_metrics import GRADE_METRICS, box_confusions, resolve_threshold, threshold_metrics
from .calibration import interval_metrics, probability_metrics
from .matching import IGNORED, Matches
from .mistakes import changed_photos, find_mistakes
from .photo_metrics import UNREAD, PhotoLevels, share_at_least
from .scores import score_matches, to_plain
from .slices import slice_boxes, slice_boxes_by_column, slice_photos_by_column

_BASELINE_METRICS = ("gAP", "gAP50", *GRADE_METRICS)


def analyse(
    matches: Matches,
    bootstrap: Bootstrap,
    *,
    other: Matches | None = None,
    training: Split | None = None,
    threshold: float | None = None,
) -> dict[str, Any]:
    """Return all of scores.json that does not need the model itself.

    Args:
        other: a second model's matches on the same split, to compare with.
        training: the split to fit the size-only baseline on.
    """
    levels, threshold = matches.levels, resolve_threshold(matches, threshold)
    scores = score_matches(matches, threshold)
    draws = bootstrap.all_draws(matches, threshold)

    intervals = bootstrap.estimates(draws)
    constant = bootstrap.draws(matches.regraded(scores["constant_grade50"] or 0), ["gAP50"])
    intervals["gAP50_constant"] = bootstrap.estimates(constant)["gAP50"]
    intervals["gAP50_over_constant"] = bootstrap.estimates(draws - constant)["gAP50"]

    baselines = {}
    for name, (regraded, description) in box_baselines(matches, training).items():
        theirs = bootstrap.draws(regraded, _BASELINE_METRICS, threshold)
        baselines[name] = {"description": description, **bootstrap.compare(draws, theirs)}

    scores |= {
        "intervals": intervals,
        "resamples": bootstrap.resamples,
        "overall_vehicles": _vehicle_scores(levels, bootstrap),
        "overall_baselines": {
            name: {"description": description, **bootstrap.compare(draws, theirs)}
            for name, (theirs, description) in level_baselines(levels, bootstrap).items()
        },
        "overall_slices": slice_photos_by_column(levels, bootstrap),
        "overall_calibration": _photo_calibration(levels),
        "baselines": baselines,
        **_box_calibration(matches),
        "errors": {kind: len(found) for kind, found in find_mistakes(matches, threshold).items()},
        "sweep": sweep_thresholds(matches),
        "worst_grade": worst_box_scores(matches, threshold),
        "slices": {
            **slice_boxes(matches, threshold),
            "columns": slice_boxes_by_column(matches, threshold),
        },
        "against": None,
    }
    if other is not None:
        scores["against"] = _compare_models(matches, other, bootstrap, draws, threshold)
    return to_plain(scores)


def use_held_out_coverage(scores: dict[str, Any], calibration: Calibration) -> None:
    """Replace the grade intervals' coverage with the calibration's own, which is cross-validated.

    Measured on the photos that the intervals were fitted on, it would only repeat their target.
    """
    for part, fitted in (
        (scores, calibration),
        (scores["overall_calibration"], calibration.overall),
    ):
        if part["grade_intervals"] and fitted and fitted.held_out:
            part["grade_intervals"] = {**fitted.held_out.model_dump(), "cross_validated": True}
        else:
            part["grade_intervals"] = None


def sweep_thresholds(matches: Matches) -> dict[str, Any]:
    """Return the metrics at thresholds 0.01 apart, and the `recommended` one, with the best F1."""
    points: list[dict[str, Any]] = []
    for threshold in np.unique((np.arange(100) / 100).clip(matches.min_score)):
        metrics = threshold_metrics(box_confusions(matches, threshold).sum(0))
        per_photo = safe_divide(metrics["false_positives"], matches.boxed.sum())
        point = {name: metrics[name] for name in ("precision", "recall", "F1", "MAE")}
        points.append({"threshold": threshold, **point, "false_alarms_per_photo": per_photo})
    best_f1 = np.nan_to_num([point["F1"] for point in points]).max()
    ties = [point for point in points if point["F1"] == best_f1]
    return {"points": points, "recommended": ties[len(ties) // 2] if best_f1 > 0 else None}


def worst_box_scores(matches: Matches, threshold: float) -> dict[str, Any]:
    """Score each `photo` and `vehicle` by its worst ground-truth box and its worst detection."""
    gt, detections, grades = matches.gt, matches.detections, matches.split.grades
    gt_levels, predicted = np.zeros((2, len(matches.boxed)), int)
    np.maximum.at(gt_levels, gt.photo[gt.graded], gt.grade[gt.graded] + 1)
    # An ungraded or undrawn box could be the photo's worst, unless another has the top grade.
    incomplete = ~matches.boxed
    incomplete[gt.photo[~gt.graded & ~gt.crowd]] = True
    gt_levels[incomplete & (gt_levels < len(grades))] = UNGRADED
    kept = (detections.score >= threshold) & (matches.matched_gt != IGNORED)
    np.maximum.at(predicted, detections.photo[kept], detections.grade[kept] + 1)
    levels = replace(matches.levels, gt=gt_levels, predicted=predicted)

    scores = {}
    for unit, total in (("photo", len(gt_levels)), ("vehicle", len(set(levels.vehicle)))):
        confusion = levels.confusions(by_vehicle=unit == "vehicle").sum(0)
        metrics = confusion_metrics(confusion)
        scores[unit] = {
            "count": confusion.sum(),
            "left_out": total - confusion.sum(),
            **{name: metrics[name] for name in ("QWK", "MAE", "accuracy")},
            "confusion": confusion,
            "at_least": {
                grade: {
                    "count": confusion[level:].sum(),
                    "recall": share_at_least(confusion[level:], level),
                    "precision": share_at_least(confusion.T[level:], level),
                }
                for level, grade in enumerate(grades, 1)
            },
        }
    return scores


def _vehicle_scores(levels: PhotoLevels, bootstrap: Bootstrap) -> dict[str, Any]:
    """Return the vehicles' metrics, and what washing from each predicted grade up gets wrong."""
    grades = levels.split.grades
    clean_level = lowest_dirty_grade(grades)  # the highest level that means clean
    gt = np.where(levels.gt == clean_level, CLEAN, levels.gt)
    predicted = np.where(levels.predicted == clean_level, CLEAN, levels.predicted)
    confusions = replace(levels, gt=gt, predicted=predicted).confusions(by_vehicle=True)
    confusion = confusions.sum(0)
    # The metrics hold an unread photo against the model, but nobody washes a vehicle for one.
    read = replace(levels, gt=gt, predicted=np.where(predicted == UNREAD, CLEAN, predicted))
    washed = read.confusions(by_vehicle=True).sum(0)
    return {
        "vehicles": confusion.sum(),
        "clean": confusion[CLEAN].sum(),
        "unread": bootstrap.count_vehicles(levels.predicted == UNREAD),
        "washed_from": {
            grade: {
                "dirty": confusion[level:].sum(),
                "missed": confusion[level:, :level].sum(),
                "called_clean": confusion[level:, CLEAN].sum(),
                "clean_washed": washed[CLEAN, level:].sum(),
                "lighter": confusion[1:level].sum(),
                "lighter_washed": confusion[1:level, level:].sum(),
            }
            for level, grade in enumerate(grades, 1)
            if level > clean_level
        },
        "figures": bootstrap.level_estimates(confusions),
        "confusion": confusion,
    }


def _box_calibration(matches: Matches) -> dict[str, Any]:
    # Every matched box takes part, whatever its score, as it does when a calibration is fitted.
    detections, (rows, gt_rows) = matches.detections, matches.graded_pairs()
    gt, scores = matches.gt.grade[gt_rows], dict.fromkeys(("probabilities", "grade_intervals"))
    if len(gt) and detections.probs is not None:
        scores["probabilities"] = {
            "boxes": len(gt),
            **probability_metrics(detections.probs[rows], gt),
        }
    if len(gt) and detections.interval is not None:
        num_grades = len(matches.split.grades)
        scores["grade_intervals"] = interval_metrics(detections.interval[rows], gt, num_grades)
    return scores


def _photo_calibration(levels: PhotoLevels) -> dict[str, Any]:
    gt, scores = levels.gt[levels.paired], dict.fromkeys(("probabilities", "grade_intervals"))
    if not len(gt):
        return scores
    probs = levels.probs[levels.paired]
    scores["probabilities"] = {"photos": len(gt), **probability_metrics(probs, gt)}
    pairs = zip(levels.overall, levels.paired, strict=True)
    intervals = [overall.grade_interval for overall, paired in pairs if overall and paired]
    if all(intervals):
        scores["grade_intervals"] = interval_metrics(np.array(intervals), gt, len(levels.names))
    return scores


def _compare_models(
    ours: Matches, theirs: Matches, bootstrap: Bootstrap, our_draws: Draws, threshold: float
) -> dict[str, Any]:
    if theirs.min_score > threshold:  # their predictions were saved without the lower scores
        threshold = theirs.min_score
        our_draws = bootstrap.all_draws(ours, threshold)
    return {
        "score_threshold": threshold,
        "own_figures": bootstrap.estimates(our_draws),
        **bootstrap.compare(our_draws, bootstrap.all_draws(theirs, threshold)),
        "changed_photos": changed_photos(ours, theirs, threshold),
    }
