"""Finds label noise: ranks grades by their distance from out-of-fold estimates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches

from ..structures.annotations import Region, Sample
from ..structures.grades import CLEAN, UNGRADED
from ..structures.vehicles import name_key

MIN_GRADES = 20
MIN_VEHICLES = 3

_FOLDS = 10
_MAX_FIT_SIZE = 3000  # the cost is cubic, so a larger training set is subsampled
_GAMMA = 0.15
_RIDGE, _OUTLIER_RIDGE = 0.1, 3.0


class KernelRidgeGrader:
    """Kernel ridge regression of (N,) grades on (N, D) features, with an RBF kernel.

    Args:
        robust: fit a second time, with less weight on grades that have a large leave-one-out error.

    Attributes:
        error_std: the standard deviation of the leave-one-out errors.
    """

    def __init__(self, features: np.ndarray, grades: np.ndarray, *, robust: bool = False) -> None:
        rows = np.random.default_rng(0).permutation(len(grades))[:_MAX_FIT_SIZE]
        self._scaler = StandardScaler()
        self._support = self._scaler.fit_transform(features[rows].astype(np.float32))
        self._mean = grades[rows].mean()
        kernel, centred = self._kernel(self._support).astype(float), grades[rows] - self._mean
        ridge = np.full(len(rows), _RIDGE)
        for _ in range(2 if robust else 1):
            inverse = np.linalg.inv(kernel + np.diag(ridge))
            self._weights = inverse @ centred
            errors = self._weights / inverse.diagonal()  # leave-one-out, in closed form
            self.error_std = float(errors.std())
            ridge[np.abs(errors) > max(1, self.error_std)] = _OUTLIER_RIDGE

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return (N,) grades, not rounded."""
        estimates = []
        for rows in gen_batches(len(features), _MAX_FIT_SIZE):
            scaled = self._scaler.transform(features[rows].astype(np.float32))
            estimates.append(self._kernel(scaled) @ self._weights)
        return self._mean + np.concatenate(estimates)

    def _kernel(self, scaled: np.ndarray) -> np.ndarray:
        return rbf_kernel(scaled, self._support, gamma=_GAMMA / scaled.shape[1])


def predict_out_of_fold(
    features: np.ndarray, grades: np.ndarray, vehicles: Sequence[str]
) -> np.ndarray:
    """Estimate each grade by cross-validation grouped by vehicle. It needs two vehicles or more."""
    names, vehicle_ids = np.unique(vehicles, return_inverse=True)
    folds = np.random.default_rng(0).permutation(len(names))[vehicle_ids] % _FOLDS
    estimates = np.zeros(len(grades))
    for number in np.unique(folds):
        held_out = folds == number
        grader = KernelRidgeGrader(features[~held_out], grades[~held_out], robust=True)
        estimates[held_out] = grader(features[held_out])
    return estimates


class PhotoFeatures(NamedTuple):
    """A labelled photo with its (D,) features, and the (R, D) features of its regions."""

    split: str
    sample: Sample
    whole: np.ndarray
    regions: np.ndarray


class Label(NamedTuple):
    """A box's grade or, with no `region`, a photo's. `value` indexes `level_names`."""

    split: str
    sample: Sample
    region: Region | None
    value: int


class Suspect(NamedTuple):
    """A label, and the out-of-fold estimate of its value."""

    label: Label
    estimate: float

    @property
    def gap(self) -> float:
        """The absolute error, in grades."""
        return abs(self.estimate - self.label.value)


@dataclass(frozen=True)
class Ranking:
    """Labels of one kind, largest gap first. `suspects` is empty if there are too few to rank."""

    num_labels: int
    suspects: list[Suspect]

    @property
    def r_squared(self) -> float:
        """The share of the labels' variance that the estimates explain. Near 0 they are noise."""
        variance = np.var([each.label.value for each in self.suspects])
        squared_error = np.mean([each.gap**2 for each in self.suspects])
        return max(0.0, float(1 - squared_error / variance)) if variance else 0.0


def rank_photo_grades(photos: Sequence[PhotoFeatures], num_grades: int) -> Ranking:
    """Rank the photos' levels. One that only follows from boxes is fitted on, but not ranked."""
    graded = [photo for photo in photos if photo.sample.level != UNGRADED]
    labels = [Label(x.split, x.sample, None, x.sample.level) for x in graded]

    def is_stated(label: Label) -> bool:
        return label.sample.stated_level > CLEAN or not label.sample.regions

    ranked = _rank(labels, [photo.whole for photo in graded], CLEAN, num_grades)
    return Ranking(sum(map(is_stated, labels)), [each for each in ranked if is_stated(each.label)])


def rank_box_grades(photos: Sequence[PhotoFeatures], num_grades: int) -> Ranking:
    """Rank the grades of the boxes, except crowd regions."""
    labels, features = [], []
    for split, sample, _, rows in photos:
        for region, row in zip(sample.regions, rows, strict=True):
            if region.grade != UNGRADED and not region.crowd:
                labels.append(Label(split, sample, region, region.grade + 1))
                features.append(row)
    return Ranking(len(labels), _rank(labels, features, CLEAN + 1, num_grades))


def _rank(labels: list[Label], features: list[np.ndarray], low: int, high: int) -> list[Suspect]:
    vehicles = [name_key(x.sample.vehicle or "") or str(x.sample.path) for x in labels]
    if len(labels) < MIN_GRADES or len(set(vehicles)) < MIN_VEHICLES:
        return []
    values = np.array([label.value for label in labels])
    estimates = predict_out_of_fold(np.stack(features), values, vehicles).clip(low, high)
    return sorted(map(Suspect, labels, estimates.tolist()), key=lambda each: -each.gap)
