"""Fitting a calibration to the matches of a model's raw predictions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy

from ..structures.calibration import (
    DEFAULT_TARGET_RECALL,
    Calibration,
    CalibrationData,
    apply_temperature,
    plausibility,
    threshold_for_recall,
)
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import UNGRADED, Decoder, decode
from ..structures.wording import format_share
from .matching import Matches
from .overall import UNREAD, Levels
from .probabilities import interval_metrics, probability_metrics

DEFAULT_COVERAGE = 0.9
MIN_CLASS_BOXES = 10
"""A class with fewer true boxes gets no score threshold."""

_FOLDS = 5
_NEGLECTED = 0.15
"""A grade that is covered this much less often than promised gets a warning."""
_TEMPERATURES = (0.1, 10.0)
_ROUNDING = 1e-4
"""A cutoff is lowered by this share: it is fitted on rounded probabilities, and used on exact."""


class Cases(NamedTuple):
    """Matched boxes with their grades, or photos with their levels."""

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


@dataclass(frozen=True)
class Fit:
    """The calibration of `matched boxes` or of `photos`, and how well it does."""

    name: str
    calibration: Calibration
    grades: list[str]
    counts: list[int]
    """The number of cases of each true grade."""
    vehicles: int
    probabilities: dict[str, dict[str, Any]]
    """Their figures `before` and `after`."""
    intervals: dict[str, dict[str, Any]]
    """Their figures on the fitted cases, and on held-out vehicles."""


@dataclass(frozen=True)
class Calibrated:
    """What is stored in the model, and what a user should know of it."""

    calibration: Calibration
    fits: list[Fit]
    thresholds: list[ClassThreshold]
    warnings: list[str]
    failed_photos: dict[str, str]


def graded_boxes(matches: Matches) -> Cases:
    """Gather the detections that match a graded box at IoU 0.5."""
    found, true = matches.graded_hits()
    probs = matches.found.probs
    if probs is None and len(found):
        raise OrdinalRCNNError("The predictions have no `grade_probs`, so they cannot be fitted.")
    probs = np.zeros((0, len(matches.split.grades))) if probs is None else probs[found]
    vehicles = np.array([sample.group for sample in matches.split.samples])
    return Cases(probs, matches.true.grade[true], vehicles[matches.true.photo[true]])


def graded_photos(levels: Levels) -> Cases:
    """Gather the photos that were read and have a level."""
    rows = (levels.true != UNGRADED) & (levels.predicted != UNREAD)
    vehicles = np.array([sample.group for sample in levels.split.samples])
    return Cases(levels.probs[rows], levels.true[rows], vehicles[rows])


def cases_needed(coverage: float, per_grade: bool = False) -> int:
    """Return the fewest cases, in all or of each grade, that place a cutoff.

    The cutoff is read off the cases that it leaves uncovered: five of them, or two of each grade.
    """
    return math.ceil((2 if per_grade else 5) / (1 - coverage) - 1e-6)


def calibrate(
    matches: Matches,
    classes: Sequence[str | None] | None = None,
    *,
    coverage: float = DEFAULT_COVERAGE,
    target_recall: float = DEFAULT_TARGET_RECALL,
    per_grade: bool = False,
    decoder: Decoder = "median",
    boxes: bool = True,
) -> Calibrated:
    """Fit a temperature and intervals to the boxes and to the photos, and class thresholds.

    Args:
        matches: of a model's uncalibrated predictions.
        classes: the model's spelling of each of the split's classes; None for one that it lacks.
        per_grade: hold the coverage for each true grade, and not only on average.
        boxes: the matched boxes are the model's own, and not its overall grade in their place.

    Raises:
        OrdinalRCNNError: there are too few boxes and too few photos.
    """
    split, matched = matches.split, graded_boxes(matches)
    if not boxes:
        matched = Cases(*(part[:0] for part in matched))
    parts = {
        "matched boxes": (matched, list(split.grades)),
        "photos": (graded_photos(matches.levels), matches.levels.names),
    }
    short = {name: _shortage(name, *part, coverage, per_grade) for name, part in parts.items()}
    if all(short.values()):
        raise OrdinalRCNNError(
            f"{split.name} is too small. {' '.join(short.values())} Label more photos, or lower "
            f"--coverage{' or leave out --per-grade' * per_grade}."
        )
    warnings = list(matches.notes)
    fits, fitted = [], []
    for name, (cases, grades) in parts.items():
        fitted.append(fit_grades(cases.probs, cases.grades, coverage, per_grade))
        if name == "photos" and len(cases.grades) < cases_needed(coverage):
            fitted.pop()
            warnings.append(f"{short[name]} The overall grade is left as it was.")
            continue
        if len(cases.grades):
            fits.append(_judge(name, fitted[-1], cases, grades, decoder, per_grade))
        elif not any(photo and photo.detections for photo in matches.levels.photos):
            continue
        if short[name]:
            warnings.append(f"{short[name]} Their intervals are rough, and may hold every grade.")
        else:
            warnings += _doubts(fits[-1])

    thresholds = class_thresholds(matches, target_recall) if boxes else []
    rows = zip(classes or split.classes, thresholds, strict=False)
    stored = {
        "target_recall": target_recall,
        "class_thresholds": {
            x: row.threshold for x, row in rows if x and row.threshold is not None
        },
        "fitted_on": CalibrationData.of(split, len(matched.grades)),
        "overall": fitted[1] if fitted[1:] else None,
    }
    calibration = fitted[0].model_copy(update=stored)
    return Calibrated(calibration, fits, thresholds, warnings, matches.levels.failed_photos)


def fit_grades(
    probs: np.ndarray, grades: np.ndarray, coverage: float, per_grade: bool = False
) -> Calibration:
    """Fit the temperature and the cutoffs to (R, K) raw probabilities and (R,) true grades.

    With under half the cases needed, the temperature stays 1: the cutoffs alone hold at any size.
    """
    rows, temperature = np.arange(len(grades)), 1.0

    def nll(log_temperature: float) -> float:
        return -np.log(apply_temperature(probs, math.exp(log_temperature))[rows, grades]).mean()

    if 2 * len(grades) >= cases_needed(coverage):
        best = scipy.optimize.minimize_scalar(nll, bounds=np.log(_TEMPERATURES), method="bounded")
        temperature = round(math.exp(best.x), 4)
    of_truth = plausibility(apply_temperature(probs, temperature))[rows, grades]
    cutoffs = [
        _conformal_cutoff(of_truth[grades == grade] if per_grade else of_truth, coverage)
        for grade in range(probs.shape[1])
    ]
    return Calibration(temperature=temperature, coverage=coverage, cutoffs=cutoffs)


def fitted_intervals(calibration: Calibration, probs: np.ndarray, decoder: Decoder) -> np.ndarray:
    """Return the (R, 2) intervals that the calibrated model gives for (R, K) raw probabilities."""
    probs = calibration.apply(probs)
    return calibration.intervals(probs, decode(probs, decoder))


def vehicle_folds(cases: Cases, count: int, seed: int = 0) -> np.ndarray:
    """Deal the vehicles at random into at most `count` folds, and return each case's, as (R,)."""
    vehicles, inverse = np.unique(cases.vehicle, return_inverse=True)
    return (np.random.default_rng(seed).permutation(len(vehicles)) % count)[inverse]


def held_out_intervals(
    cases: Cases, folds: np.ndarray, decoder: Decoder, coverage: float, per_grade: bool
) -> np.ndarray:
    """Return each case's interval from a fit on the other folds, of which there must be one."""
    intervals = np.zeros((len(folds), 2), int)
    for fold in np.unique(folds):
        out = folds == fold
        calibration = fit_grades(cases.probs[~out], cases.grades[~out], coverage, per_grade)
        intervals[out] = fitted_intervals(calibration, cases.probs[out], decoder)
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


def _conformal_cutoff(of_truth: np.ndarray, coverage: float) -> float:
    rank = math.floor((1 - coverage) * (len(of_truth) + 1) + 1e-9)
    return (1 - _ROUNDING) * float(np.sort(of_truth)[rank - 1]) if rank else 0.0


def _shortage(name: str, cases: Cases, grades: list[str], coverage: float, per_grade: bool) -> str:
    if len(cases.grades) < (needed := cases_needed(coverage)):
        return (
            f"A coverage of {coverage:g} needs at least {needed} {name}, and there are "
            f"{len(cases.grades)}."
        )
    counts, needed = np.bincount(cases.grades, minlength=len(grades)), cases_needed(coverage, True)
    few = [f"{n} {grade}" for grade, n in zip(grades, counts, strict=True) if n < needed]
    if per_grade and few:
        return (
            f"--per-grade needs at least {needed} {name} of each, and there are {', '.join(few)}."
        )
    return ""


def _judge(
    name: str, fitted: Calibration, cases: Cases, grades: list[str], decoder: Decoder, each: bool
) -> Fit:
    probs = {"before": cases.probs, "after": fitted.apply(cases.probs)}
    intervals = {f"on these {name}": fitted_intervals(fitted, cases.probs, decoder)}
    if (folds := vehicle_folds(cases, _FOLDS)).any():
        held_out = held_out_intervals(cases, folds, decoder, fitted.coverage, each)
        intervals["on held-out vehicles"] = held_out
    return Fit(
        name,
        fitted,
        grades,
        np.bincount(cases.grades, minlength=len(grades)).tolist(),
        len(set(cases.vehicle)),
        {arm: probability_metrics(rows, cases.grades) for arm, rows in probs.items()},
        {arm: interval_metrics(rows, cases.grades, len(grades)) for arm, rows in intervals.items()},
    )


def _doubts(fit: Fit) -> Iterator[str]:
    held = next(iter(fit.intervals.values()))
    if held["mean_width"] == 1:
        yield (
            f"Single grades of {fit.name} already reach this coverage, so `decide` will send "
            "hardly any vehicle to review. Raise --coverage to catch more of the doubtful ones."
        )
    for grade, count, share in zip(fit.grades, fit.counts, held["coverage_by_grade"], strict=True):
        if count >= MIN_CLASS_BOXES and share < fit.calibration.coverage - _NEGLECTED:
            yield (
                f"Intervals hold the truth for only {format_share(share)} of the {grade} "
                f"{fit.name}. If you act on that grade, add --per-grade."
            )
