"""Calibration metrics, and fitting a temperature, conformal intervals and score thresholds.

`probs` are (R, K) probabilities and `gt` the (R,) ground-truth grades. Whole photos are treated
alike, with their K + 1 levels in place of the grades.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logit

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
from ..structures.grades import CLEAN, Decoder, at_least, decode
from ..structures.wording import counted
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
_MIN_TO_SHARPEN = 100
"""With fewer examples a model may be right on all by luck, so no temperature is below 1."""
_MISS_SHARE = 0.1
"""Of the risk 1 - coverage, the share that is allowed for dirt above its interval."""
_DISTANCE_QUANTILES = 500
_MIN_DISTANCES = 3
_CUTOFF_MARGIN = 1e-4
"""A cutoff is lowered by this share: it is fitted on rounded probabilities, and used on exact."""


class CalibrationSet(NamedTuple):
    """The examples that a calibration is fitted on."""

    name: str
    """`matched box` or `photo`."""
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

    def plus(self, other: "CalibrationSet") -> Self:
        """Add the examples of other vehicles."""
        vehicle = np.unique(other.vehicle, return_inverse=True)[1] + self.vehicle.max(initial=0) + 1
        return self._replace(
            probs=np.vstack([self.probs, other.probs]),
            gt=np.concatenate([self.gt, other.gt]),
            vehicle=np.concatenate([self.vehicle, vehicle]),
        )

    def as_boxes(self) -> "CalibrationSet":
        """Return the dirty ones of some photos, as a model without a detector grades them."""
        dirty = self.gt > CLEAN
        probs = apply_temperature(self.probs[dirty, 1:], 1)  # normalises
        grades = self.grade_names[1:]
        return CalibrationSet("matched box", grades, probs, self.gt[dirty] - 1, self.vehicle[dirty])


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
    out_of_fold: CalibrationSet | None = None,
    whole_photo: bool = False,
    model_labelled: bool = False,
) -> CalibrationFit:
    """Calibrate the grades of boxes and of photos, and choose each class's score threshold.

    Args:
        matches: of a model's uncalibrated predictions.
        model_classes: the model's name for each of the split's classes; None where it lacks one.
        per_grade: reach the coverage for each true grade, and not only on average.
        use_boxes: False if the matched boxes only stand in for the model's whole-photo grade.
        out_of_fold: cross-validated training photos, which join those of `matches`.
        whole_photo: the model's boxes are whole photos, so those join the boxes too.
        model_labelled: the model learnt from model labels too.
    """
    split, boxes, photos = matches.split, box_examples(matches), photo_examples(matches.levels)
    if not use_boxes:
        boxes = boxes._replace(probs=boxes.probs[:0], gt=boxes.gt[:0], vehicle=boxes.vehicle[:0])
    fitted_on = CalibrationData.of(split, len(boxes.gt))
    if out_of_fold:
        photos = photos.plus(out_of_fold)
        boxes = boxes.plus(out_of_fold.as_boxes()) if whole_photo else boxes
    quality, warnings = [], list(matches.notes)

    def fit(examples: CalibrationSet) -> Calibration:
        fitted = fit_grades(examples.probs, examples.gt, coverage, per_grade)
        if (folds := vehicle_folds(examples.vehicle)).any():
            intervals = held_out_intervals(examples, folds, decoder, coverage, per_grade)
            metrics = interval_metrics(intervals, examples.gt, len(examples.grade_names))
            fitted.held_out = HeldOutCoverage(**metrics)
        if len(examples.gt):
            quality.append(_measure_quality(fitted, examples))
        return fitted

    calibration = fit(boxes)
    calibration.overall = fit(photos)
    if model_labelled:
        _allow_for_few_grades(calibration.overall, photos.gt)
    warnings += _describe_shortage(photos, coverage, per_grade)
    if split.has_boxes and not whole_photo:
        warnings += _describe_shortage(boxes, coverage, per_grade)

    thresholds = class_thresholds(matches, target_recall) if use_boxes else []
    stored = {
        name: row.threshold
        for name, row in zip(model_classes or split.classes, thresholds, strict=False)
        if name and row.threshold is not None
    }
    calibration.target_recall, calibration.class_thresholds = target_recall, stored
    calibration.fitted_on = fitted_on
    return CalibrationFit(calibration, quality, thresholds, warnings)


def box_examples(matches: Matches) -> CalibrationSet:
    """Gather the detections that match a graded box at IoU 0.5."""
    grades, probs = matches.split.grades, matches.detections.probs
    rows, gt_rows = matches.graded_pairs()
    if probs is None and len(rows):
        raise OrdinalRCNNError("The predictions have no `grade_probs`, so they cannot be fitted.")
    probs = np.zeros((0, len(grades))) if probs is None else probs[rows]
    vehicle = matches.levels.vehicle[matches.gt.photo[gt_rows]]
    return CalibrationSet("matched box", grades, probs, matches.gt.grade[gt_rows], vehicle)


def photo_examples(levels: PhotoLevels) -> CalibrationSet:
    """Gather the photos that were read and have a ground-truth level."""
    rows, probs = levels.paired, levels.probs.reshape(-1, len(levels.names))
    return CalibrationSet("photo", levels.names, probs[rows], levels.gt[rows], levels.vehicle[rows])


def fit_grades(
    probs: np.ndarray, gt: np.ndarray, coverage: float, per_grade: bool = False
) -> Calibration:
    """Fit the temperature and the intervals' cutoffs to a network's own probabilities."""
    temperature = _fit_temperature(probs, gt)
    probs, grades = apply_temperature(probs, temperature), range(probs.shape[1])
    conformity = plausibility(probs)[np.arange(len(gt)), gt]
    cutoffs = [
        _conformal_cutoff(conformity[gt == grade] if per_grade else conformity, coverage)
        for grade in grades
    ]
    tails = at_least(probs)
    upper = [_upper_cutoff(tails[:, grade], gt >= grade, 1 - coverage) for grade in grades]
    return Calibration(
        temperature=temperature, coverage=coverage, cutoffs=cutoffs, upper_cutoffs=upper
    )


def _allow_for_few_grades(calibration: Calibration, gt: np.ndarray) -> None:
    """Lower the upper cutoffs of a model that learnt mostly from model labels, in place.

    Those make it confident where no person has checked it. The cutoffs are to miss one dirty photo
    in a hundred or so, which fewer examples cannot show, so they shrink in proportion.
    """
    dirty = (gt > gt.min()).sum() if len(gt) else 0
    share = min(1.0, float(dirty) * _MISS_SHARE * (1 - calibration.coverage))
    calibration.upper_cutoffs = [share * cutoff for cutoff in calibration.upper_cutoffs or ()]


def distance_quantiles(distances: Sequence[float] | np.ndarray) -> list[float]:
    """Return evenly spaced quantiles of a log-logistic distribution fitted to outlier distances.

    The photos' own 99th percentile would rest on the oddest one or two. The fit reaches it from a
    few dozen photos, and its heavy tail keeps an odd one from moving it far.
    """
    if len(distances) < _MIN_DISTANCES:
        return []
    logs = np.log(np.maximum(distances, 1e-4))

    def nll(parameters: np.ndarray) -> float:
        location, log_scale = parameters
        z = (logs - location) / np.exp(log_scale)
        return np.mean(z + 2 * np.logaddexp(0, -z)) + log_scale

    location, log_scale = minimize(nll, [np.median(logs), -2], bounds=[(None, None), (-6, 2)]).x
    shares = (np.arange(_DISTANCE_QUANTILES) + 0.5) / _DISTANCE_QUANTILES
    return np.exp(location + np.exp(log_scale) * logit(shares)).round(4).tolist()


def predict_intervals(calibration: Calibration, probs: np.ndarray, decoder: Decoder) -> np.ndarray:
    """Return the (R, 2) intervals that a calibrated model gives for the network's probabilities."""
    probs = calibration.apply(probs)
    return calibration.intervals(probs, decode(probs, decoder))


def vehicle_folds(vehicle: np.ndarray, count: int = _FOLDS, seed: int = 0) -> np.ndarray:
    """Split the vehicles at random into at most `count` folds, and return each example's fold."""
    vehicles, inverse = np.unique(vehicle, return_inverse=True)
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


def _fit_temperature(probs: np.ndarray, gt: np.ndarray) -> float:
    if not len(gt):
        return 1.0

    def nll(log_temperature: float) -> float:
        scaled = apply_temperature(probs, math.exp(log_temperature))
        return -np.log(scaled[np.arange(len(gt)), gt]).mean()

    best = minimize_scalar(nll, bounds=np.log(_TEMPERATURE_RANGE), method="bounded")
    temperature = round(math.exp(best.x), 4)
    may_sharpen = len(gt) >= _MIN_TO_SHARPEN and len(set(gt)) == probs.shape[1]
    return temperature if may_sharpen else max(temperature, 1.0)


def _upper_cutoff(tails: np.ndarray, reached: np.ndarray, risk: float) -> float:
    """Return the P(grade >= k) from which an interval must reach up to k.

    Coverage on average allows every miss to be dirt that is called clean. So the cutoff is at most
    `risk`, which bounds each example's own risk, and leaves out at most `_MISS_SHARE * risk` of
    the examples that reach k: both as they are labelled, and as their probabilities expect, which
    still tells something where few reach k.

    Args:
        tails: (R,) calibrated P(grade >= k).
        reached: (R,) whether the ground truth is k or above.
    """
    allowed, limits = _MISS_SHARE * risk, [risk]
    if reached.any():
        limits.append(np.quantile(tails[reached], allowed, method="lower"))
    if tails.any():
        limits.append(np.quantile(tails, allowed, weights=tails, method="inverted_cdf"))
    return (1 - _CUTOFF_MARGIN) * float(min(limits))


def _conformal_cutoff(conformity: np.ndarray, coverage: float) -> float:
    rank = math.floor((1 - coverage) * (len(conformity) + 1) + 1e-9)
    return (1 - _CUTOFF_MARGIN) * float(np.sort(conformity)[rank - 1]) if rank else 0.0


def _describe_shortage(examples: CalibrationSet, coverage: float, per_grade: bool) -> list[str]:
    """Return a sentence if the examples are too few for any interval to leave a grade out."""
    needed = math.ceil(1 / (1 - coverage) - 1e-6) - 1
    if len(examples.gt) < needed:
        return [
            f"With {counted(len(examples.gt), examples.name)} to calibrate on, a {examples.name}'s "
            f"interval holds every grade. A coverage of {coverage:g} needs {needed} or more, of "
            "vehicles that the model was not trained on."
        ]
    counts = zip(examples.grade_names, examples.counts, strict=True)
    if per_grade and (few := [grade for grade, count in counts if count < needed]):
        return [
            f"Every {examples.name}'s interval holds {' and '.join(few)}, because --per-grade "
            f"needs {needed} examples of a grade."
        ]
    return []


def _measure_quality(calibration: Calibration, examples: CalibrationSet) -> FitQuality:
    gt = examples.gt
    probabilities = {
        "before": probability_metrics(examples.probs, gt),
        "after": probability_metrics(calibration.apply(examples.probs), gt),
    }
    return FitQuality(examples, calibration, probabilities)
