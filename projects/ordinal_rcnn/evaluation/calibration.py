"""Fitting a calibration to the matches of a model's raw predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from ..core.calibration import Calibration, CalibrationData, plausibility, temper
from ..core.errors import OrdinalRCNNError
from ..core.grades import Decoder, decode
from .matching import Matches

DEFAULT_COVERAGE = 0.9
DEFAULT_TARGET_RECALL = 0.9
MIN_CLASS_BOXES = 10
"""A class with fewer true boxes gets no score threshold."""

_TEMPERATURES = (0.1, 10.0)
_ROUNDING = 1e-4
"""A cutoff is lowered by this share: it is fitted on rounded probabilities, and used on exact."""


class GradedBoxes(NamedTuple):
    """Detections that match a graded true box."""

    probs: np.ndarray
    """(R, K) the network's probabilities, before any temperature."""
    grades: np.ndarray
    """(R,) the true grades."""
    vehicle: np.ndarray
    """(R,) the names of their vehicles."""


@dataclass(frozen=True)
class ClassThreshold:
    """A class's score threshold and what it gives; None with too few true boxes, or no hit."""

    name: str
    boxes: int
    threshold: float | None = None
    recall: float | None = None
    precision: float | None = None


def graded_boxes(matches: Matches) -> GradedBoxes:
    """Gather the detections that match a graded box at IoU 0.5."""
    found, true = matches.graded_hits()
    probs = matches.found.probs
    if probs is None and len(found):
        raise OrdinalRCNNError("The predictions have no `grade_probs`, so they cannot be fitted.")
    probs = np.zeros((0, len(matches.split.grades))) if probs is None else probs[found]
    vehicles = np.array([sample.group for sample in matches.split.samples])
    return GradedBoxes(probs, matches.true.grade[true], vehicles[matches.true.photo[true]])


def boxes_needed(coverage: float, per_grade: bool = False) -> int:
    """Return the fewest boxes, in all or of each grade, that place a cutoff.

    The cutoff is read off the boxes that it leaves uncovered: five of them, or two of each grade.
    """
    return math.ceil((2 if per_grade else 5) / (1 - coverage) - 1e-6)


def calibrate(
    matches: Matches,
    classes: Sequence[str] | None = None,
    *,
    coverage: float = DEFAULT_COVERAGE,
    target_recall: float = DEFAULT_TARGET_RECALL,
    per_grade: bool = False,
) -> Calibration:
    """Fit a temperature, grade intervals and class thresholds.

    Args:
        matches: of a model's uncalibrated predictions.
        classes: the model's spelling of each of the split's classes, if it has its own.
        per_grade: hold the coverage for each true grade, and not only over all boxes.

    Raises:
        OrdinalRCNNError: too few boxes match.
    """
    boxes = graded_boxes(matches)
    _require_boxes(matches, boxes.grades, coverage, per_grade)
    rows = zip(
        classes or matches.split.classes, class_thresholds(matches, target_recall), strict=True
    )
    return fit_grades(boxes.probs, boxes.grades, coverage, per_grade).model_copy(
        update={
            "target_recall": target_recall,
            "class_thresholds": {
                name: row.threshold for name, row in rows if row.threshold is not None
            },
            "fitted_on": CalibrationData.of(matches.split, len(boxes.grades)),
        }
    )


def fit_grades(
    probs: np.ndarray, grades: np.ndarray, coverage: float, per_grade: bool = False
) -> Calibration:
    """Fit the temperature and the cutoffs to (R, K) raw probabilities and (R,) true grades."""
    rows = np.arange(len(grades))

    def nll(log_temperature: float) -> float:
        return -np.log(temper(probs, math.exp(log_temperature))[rows, grades]).mean()

    best = scipy.optimize.minimize_scalar(nll, bounds=np.log(_TEMPERATURES), method="bounded")
    temperature = round(math.exp(best.x), 4)
    of_truth = plausibility(temper(probs, temperature))[rows, grades]
    cutoffs = [
        _conformal_cutoff(of_truth[grades == grade] if per_grade else of_truth, coverage)
        for grade in range(probs.shape[1])
    ]
    return Calibration(temperature=temperature, coverage=coverage, cutoffs=cutoffs)


def fitted_intervals(calibration: Calibration, probs: np.ndarray, decoder: Decoder) -> np.ndarray:
    """Return the (R, 2) intervals that the calibrated model gives for (R, K) raw probabilities."""
    probs = calibration.apply(probs)
    return calibration.intervals(probs, decode(probs, decoder))


def vehicle_folds(boxes: GradedBoxes, count: int, seed: int = 0) -> np.ndarray:
    """Deal the vehicles at random into at most `count` folds, and return each box's, as (R,)."""
    vehicles, inverse = np.unique(boxes.vehicle, return_inverse=True)
    return (np.random.default_rng(seed).permutation(len(vehicles)) % count)[inverse]


def held_out_intervals(
    boxes: GradedBoxes, folds: np.ndarray, decoder: Decoder, coverage: float, per_grade: bool
) -> np.ndarray:
    """Return each box's interval from a fit on the other folds, of which there must be one."""
    intervals = np.zeros((len(folds), 2), int)
    for fold in np.unique(folds):
        out = folds == fold
        calibration = fit_grades(boxes.probs[~out], boxes.grades[~out], coverage, per_grade)
        intervals[out] = fitted_intervals(calibration, boxes.probs[out], decoder)
    return intervals


def class_thresholds(matches: Matches, target_recall: float) -> list[ClassThreshold]:
    """Find for each class the highest score that gives the recall or, failing that, the most."""
    true, found = matches.true, matches.found
    hits, alarms = matches.hits()[0], matches.false_alarms()
    rows = []
    for class_id, name in enumerate(matches.split.classes):
        boxes = int(((true.class_id == class_id) & ~true.crowd).sum())
        right, wrong = (found.score[at[found.class_id[at] == class_id]] for at in (hits, alarms))
        if boxes < MIN_CLASS_BOXES or not len(right):
            rows.append(ClassThreshold(name, boxes))
            continue
        threshold = threshold_for_recall(right, boxes, target_recall)
        kept = int((right >= threshold).sum())
        precision = kept / (kept + int((wrong >= threshold).sum()))
        rows.append(ClassThreshold(name, boxes, threshold, kept / boxes, precision))
    return rows


def threshold_for_recall(scores: Sequence[float] | np.ndarray, total: int, recall: float) -> float:
    """Return the highest score that keeps `recall` of `total` cases, or else the lowest score.

    Args:
        scores: one for each case that was found at all.
    """
    needed = max(1, math.ceil(recall * total - 1e-9))
    return float(np.sort(scores)[::-1][:needed][-1])


def _conformal_cutoff(of_truth: np.ndarray, coverage: float) -> float:
    rank = math.floor((1 - coverage) * (len(of_truth) + 1) + 1e-9)
    return (1 - _ROUNDING) * float(np.sort(of_truth)[rank - 1]) if rank else 0.0


def _require_boxes(matches: Matches, grades: np.ndarray, coverage: float, per_grade: bool) -> None:
    split, needed = matches.split, boxes_needed(coverage)
    if len(grades) < needed:
        labelled = int(matches.true.graded.sum())
        fix = "Label more photos" if labelled < needed else "Train longer, label more photos"
        raise OrdinalRCNNError(
            f"The model finds {len(grades)} of the {labelled} graded boxes of {split.name}, and "
            f"a coverage of {coverage:g} needs at least {needed}. {fix}, or lower --coverage."
        )
    counts, needed = np.bincount(grades, minlength=len(split.grades)), boxes_needed(coverage, True)
    short = [f"{n} {name}" for name, n in zip(split.grades, counts, strict=True) if n < needed]
    if per_grade and short:
        raise OrdinalRCNNError(
            f"--per-grade needs at least {needed} found boxes of each grade, and {split.name} "
            f"gives {', '.join(short)}. Label more photos, lower --coverage or leave the flag out."
        )
