"""Calibration metrics, and fitting a temperature, conformal intervals and score thresholds.

`probs` are (R, K) probabilities and `gt` the (R,) ground-truth grades. Whole photos are treated
alike, with their K + 1 levels in place of the grades.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from ..ordinal.metrics import safe_divide
from ..structures.calibration import (
    DEFAULT_TARGET_RECALL,
    Calibration,
    CalibrationData,
    HeldOutCoverage,
    apply_temperature,
    plausibility,
    threshold_for_recall,
)
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import Decoder, decode
from ..structures.wording import format_share
from .box_metrics import box_confusions, threshold_metrics
from .matching import Matches
from .photo_metrics import PhotoLevels
from .scores import to_plain

DEFAULT_COVERAGE = 0.9
MIN_CLASS_BOXES = 10
"""A class with fewer ground-truth boxes gets no score threshold."""

_BINS = 10
_FOLDS = 5
_TEMPERATURE_RANGE = (0.1, 10.0)
_MAX_UNDERCOVERAGE = 0.15
"""A grade whose coverage is further than this below the target gets a warning."""
_CUTOFF_MARGIN = 1e-4
"""A cutoff is lowered by this share: it is fitted on rounded probabilities, and used on exact."""


class CalibrationSet(NamedTuple):
    """The examples that a calibration is fitted on."""

    name: str
    """`matched boxes` or `photos`."""
    grade_names: Sequence[str]
    probs: np.ndarray
    """The network's own, before any temperature."""
    gt: np.ndarray
    vehicle: np.ndarray
    """(R,)"""

    @property
    def counts(self) -> list[int]:
        """The number of examples of each grade."""
        return np.bincount(self.gt, minlength=len(self.grade_names)).tolist()


@dataclass(frozen=True)
class FitQuality:
    """How well a calibration does on its examples."""

    examples: CalibrationSet
    calibration: Calibration
    probabilities: dict[str, dict[str, Any]]
    """The `probability_metrics` before and after."""


@dataclass(frozen=True)
class ClassThreshold:
    """A class's score threshold and its metrics; None with too few boxes, or none found."""

    name: str
    boxes: int
    threshold: float | None = None
    recall: float | None = None
    precision: float | None = None


@dataclass(frozen=True)
class CalibrationFit:
    """The calibration to store in a model, and what to tell the user about it."""

    calibration: Calibration
    quality: list[FitQuality]
    thresholds: list[ClassThreshold]
    warnings: list[str]


def probability_metrics(probs: np.ndarray, gt: np.ndarray) -> dict[str, Any]:
    """Return NLL, the Brier and ranked probability scores, ECE and the reliability diagram."""
    confidence, correct = probs.max(1), probs.argmax(1) == gt
    bin_of = (confidence * _BINS).astype(int).clip(0, _BINS - 1)
    bins = [
        {
            "confidence": float(confidence[bin_of == index].mean()),
            "accuracy": float(correct[bin_of == index].mean()),
            "count": int((bin_of == index).sum()),
        }
        for index in np.unique(bin_of)
    ]
    errors = probs - np.eye(probs.shape[1])[gt]
    return {
        "NLL": float(-np.log(probs[np.arange(len(gt)), gt].clip(1e-12)).mean()),
        "Brier": float((errors**2).sum(1).mean()),
        "RPS": float((errors.cumsum(1)[:, :-1] ** 2).mean()),
        "ECE": sum(b["count"] * abs(b["accuracy"] - b["confidence"]) for b in bins) / len(gt),
        "reliability": bins,
    }


def interval_metrics(intervals: np.ndarray, gt: np.ndarray, num_grades: int) -> dict[str, Any]:
    """Return the coverage of (R, 2) grade intervals, and their mean width in grades."""
    low, high = intervals.T
    covered, counts = (low <= gt) & (gt <= high), np.bincount(gt, minlength=num_grades)
    metrics = {
        "coverage": covered.mean(),
        "mean_width": (high - low + 1).mean(),
        "coverage_by_grade": safe_divide(np.bincount(gt, covered, num_grades), counts),
        "count_by_grade": counts,
    }
    return to_plain(metrics)


def fit_calibration(
    matches: Matches,
    model_classes: Sequence[str | None] | None = None,
    *,
    coverage: float = DEFAULT_COVERAGE,
    target_recall: float = DEFAULT_TARGET_RECALL,
    per_grade: bool = False,
    decoder: Decoder = "median",
    use_boxes: bool = True,
) -> CalibrationFit:
    """Calibrate the grades of boxes and of photos, and choose each class's score threshold.

    Args:
        matches: of a model's uncalibrated predictions.
        model_classes: the model's name for each of the split's classes; None where it lacks one.
        per_grade: reach the coverage for each true grade, and not only on average.
        use_boxes: False if the matched boxes only stand in for the model's whole-photo grade.
    """
    split, boxes, photos = matches.split, box_examples(matches), photo_examples(matches.levels)
    if not use_boxes:
        boxes = boxes._replace(probs=boxes.probs[:0], gt=boxes.gt[:0], vehicle=boxes.vehicle[:0])
    few_boxes, few_photos = (_shortage(each, coverage, per_grade) for each in (boxes, photos))
    quality, warnings = [], list(matches.notes)

    def fit(examples: CalibrationSet, shortage: str, warn: bool = True) -> Calibration:
        fitted = fit_grades(examples.probs, examples.gt, coverage, per_grade)
        if (folds := vehicle_folds(examples, _FOLDS)).any():
            intervals = held_out_intervals(examples, folds, decoder, coverage, per_grade)
            metrics = interval_metrics(intervals, examples.gt, len(examples.grade_names))
            fitted.held_out = HeldOutCoverage(**metrics)
        if len(examples.gt):
            quality.append(_measure_quality(fitted, examples))
        if not shortage:
            warnings.extend(_coverage_warnings(quality[-1]))
        elif warn:
            warnings.append(f"{shortage} Their intervals are rough, and may hold every grade.")
        return fitted

    # Boxes are always fitted, since a conformal interval from few examples is merely wide.
    has_detections = any(photo.detections for photo in matches.levels.photos if photo)
    calibration = fit(boxes, few_boxes, warn=has_detections or len(boxes.gt) > 0)
    calibration.overall = fit(photos, few_photos)

    thresholds = class_thresholds(matches, target_recall) if use_boxes else []
    stored = {
        name: row.threshold
        for name, row in zip(model_classes or split.classes, thresholds, strict=False)
        if name and row.threshold is not None
    }
    calibration.target_recall, calibration.class_thresholds = target_recall, stored
    calibration.fitted_on = CalibrationData.of(split, len(boxes.gt))
    return CalibrationFit(calibration, quality, thresholds, warnings)


def box_examples(matches: Matches) -> CalibrationSet:
    """Gather the detections that match a graded box at IoU 0.5."""
    grades, probs = matches.split.grades, matches.detections.probs
    rows, gt_rows = matches.graded_pairs()
    if probs is None and len(rows):
        raise OrdinalRCNNError("The predictions have no `grade_probs`, so they cannot be fitted.")
    probs = np.zeros((0, len(grades))) if probs is None else probs[rows]
    vehicle = matches.levels.vehicle[matches.gt.photo[gt_rows]]
    return CalibrationSet("matched boxes", grades, probs, matches.gt.grade[gt_rows], vehicle)


def photo_examples(levels: PhotoLevels) -> CalibrationSet:
    """Gather the photos that were read and have a ground-truth level."""
    rows, probs = levels.paired, levels.probs.reshape(-1, len(levels.names))
    return CalibrationSet(
        "photos", levels.names, probs[rows], levels.gt[rows], levels.vehicle[rows]
    )


def examples_needed(coverage: float, per_grade: bool = False) -> int:
    """Return the minimum number of examples, in all or of each grade, for a conformal cutoff.

    The cutoff is a quantile, which needs examples below it: five, or two of each grade.
    """
    return math.ceil((2 if per_grade else 5) / (1 - coverage) - 1e-6)


def fit_grades(
    probs: np.ndarray, gt: np.ndarray, coverage: float, per_grade: bool = False
) -> Calibration:
    """Fit the temperature and the conformal cutoffs to a network's own probabilities.

    With under half the examples needed the temperature stays 1, since only the cutoffs are valid
    at any sample size.
    """
    rows, temperature = np.arange(len(gt)), 1.0

    def nll(log_temperature: float) -> float:
        return -np.log(apply_temperature(probs, math.exp(log_temperature))[rows, gt]).mean()

    if 2 * len(gt) >= examples_needed(coverage):
        best = minimize_scalar(nll, bounds=np.log(_TEMPERATURE_RANGE), method="bounded")
        temperature = round(math.exp(best.x), 4)
    conformity = plausibility(apply_temperature(probs, temperature))[rows, gt]
    cutoffs = [
        _conformal_cutoff(conformity[gt == grade] if per_grade else conformity, coverage)
        for grade in range(probs.shape[1])
    ]
    return Calibration(temperature=temperature, coverage=coverage, cutoffs=cutoffs)


def predict_intervals(calibration: Calibration, probs: np.ndarray, decoder: Decoder) -> np.ndarray:
    """Return the (R, 2) intervals that a calibrated model gives for the network's probabilities."""
    probs = calibration.apply(probs)
    return calibration.intervals(probs, decode(probs, decoder))


def vehicle_folds(examples: CalibrationSet, count: int, seed: int = 0) -> np.ndarray:
    """Split the vehicles at random into at most `count` folds, and return each example's fold."""
    vehicles, inverse = np.unique(examples.vehicle, return_inverse=True)
    return (np.random.default_rng(seed).permutation(len(vehicles)) % count)[inverse]


def held_out_intervals(
    examples: CalibrationSet, folds: np.ndarray, decoder: Decoder, coverage: float, per_grade: bool
) -> np.ndarray:
    """Return each example's interval from a fit on the other folds, of which there must be one."""
    intervals = np.zeros((len(folds), 2), int)
    for fold in np.unique(folds):
        test = folds == fold
        calibration = fit_grades(examples.probs[~test], examples.gt[~test], coverage, per_grade)
        intervals[test] = predict_intervals(calibration, examples.probs[test], decoder)
    return intervals


def class_thresholds(matches: Matches, target_recall: float) -> list[ClassThreshold]:
    """Find each class's highest score threshold that reaches the recall, or comes closest to it."""
    gt, (rows, gt_rows) = matches.gt, matches.true_positives()
    thresholds = []
    for class_id, name in enumerate(matches.split.classes):
        boxes = int(((gt.class_id == class_id) & ~gt.crowd).sum())
        scores = matches.detections.score[rows[gt.class_id[gt_rows] == class_id]]
        if boxes < MIN_CLASS_BOXES or not len(scores):
            thresholds.append(ClassThreshold(name, boxes))
            continue
        threshold = threshold_for_recall(scores, boxes, target_recall)
        metrics = threshold_metrics(box_confusions(matches, threshold, class_id=class_id).sum(0))
        recall, precision = float(metrics["recall"]), float(metrics["precision"])
        thresholds.append(ClassThreshold(name, boxes, threshold, recall, precision))
    return thresholds


def _conformal_cutoff(conformity: np.ndarray, coverage: float) -> float:
    rank = math.floor((1 - coverage) * (len(conformity) + 1) + 1e-9)
    return (1 - _CUTOFF_MARGIN) * float(np.sort(conformity)[rank - 1]) if rank else 0.0


def _shortage(examples: CalibrationSet, coverage: float, per_grade: bool) -> str:
    """Return a sentence on the examples that are lacking; an empty one if there are enough."""
    needed = examples_needed(coverage)
    if len(examples.gt) < needed:
        return (
            f"A coverage of {coverage:g} needs at least {needed} {examples.name}, and there are "
            f"{len(examples.gt)}."
        )
    needed = examples_needed(coverage, per_grade=True)
    counts = zip(examples.grade_names, examples.counts, strict=True)
    few = ", ".join(f"{count} {grade}" for grade, count in counts if count < needed)
    if per_grade and few:
        return f"--per-grade needs at least {needed} {examples.name} of each, and there are {few}."
    return ""


def _measure_quality(calibration: Calibration, examples: CalibrationSet) -> FitQuality:
    gt = examples.gt
    probabilities = {
        "before": probability_metrics(examples.probs, gt),
        "after": probability_metrics(calibration.apply(examples.probs), gt),
    }
    return FitQuality(examples, calibration, probabilities)


def _coverage_warnings(quality: FitQuality) -> Iterator[str]:
    examples, held_out = quality.examples, quality.calibration.held_out
    if held_out is None:
        return
    if held_out.mean_width == 1:
        yield (
            f"Single grades of {examples.name} already reach this coverage, so `decide` will send "
            "hardly any vehicle to review. Raise --coverage to catch more of the doubtful ones."
        )
    rows = zip(examples.grade_names, examples.counts, held_out.coverage_by_grade, strict=True)
    for grade, count, share in rows:
        if count >= MIN_CLASS_BOXES and share < quality.calibration.coverage - _MAX_UNDERCOVERAGE:
            yield (
                f"Intervals hold the true grade for only {format_share(share)} of the {grade} "
                f"{examples.name}. If you act on that grade, add --per-grade."
            )
