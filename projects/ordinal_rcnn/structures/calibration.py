"""What a model stores to make its outputs trustworthy: a calibration and an outlier model."""

import base64
import hashlib
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from .annotations import Sample, Split
from .grades import CLEAN, at_least, decode

DEFAULT_TARGET_RECALL = 0.9
_MAX_HASHES = 32
_MAX_COMPONENTS = 31

_Share = Annotated[float, Field(ge=0, le=1)]


class CalibrationData(BaseModel):
    """A fingerprint of the split that a calibration was fitted on. It holds no file name."""

    split: str
    boxes: int
    """The number of matched, graded boxes."""
    photo_hashes: list[str]
    """A bottom-k MinHash of the photos, which recognises them in a renamed or merged split."""

    @classmethod
    def of(cls, split: Split, boxes: int) -> Self:
        """Describe the split that gave `boxes` matched boxes."""
        hashes = sorted(_photo_hashes(split))[:_MAX_HASHES]
        return cls(split=split.name, boxes=boxes, photo_hashes=hashes)

    def share_in(self, split: Split) -> float:
        """Estimate the share of the calibration's photos that are in `split`."""
        shared = _photo_hashes(split).intersection(self.photo_hashes)
        return len(shared) / max(1, len(self.photo_hashes))


class HeldOutCoverage(BaseModel):
    """How grade intervals did on vehicles that they were not fitted on, by cross-validation."""

    coverage: _Share
    mean_width: float
    """The mean number of grades in an interval."""
    coverage_by_grade: list[_Share | None]
    """None for a grade with no example."""
    count_by_grade: list[int]

    @property
    def count(self) -> int:
        """The number of examples."""
        return sum(self.count_by_grade)


class Calibration(BaseModel):
    """Temperature scaling, conformal grade intervals and score thresholds, from `calibrate`."""

    model_config = ConfigDict(allow_inf_nan=False)

    temperature: float = Field(gt=0)
    coverage: float = Field(gt=0, lt=1)
    """The target coverage: the minimum share of intervals that hold the true grade."""
    cutoffs: list[_Share]
    """For each grade, the minimum `plausibility` that puts it in an interval."""
    upper_cutoffs: list[_Share] | None = None
    """For each grade k, a P(grade >= k) from which an interval reaches up to k in any case."""
    target_recall: _Share | None = None
    """The recall that `class_thresholds` were chosen for."""
    class_thresholds: dict[str, _Share] = {}
    fitted_on: CalibrationData | None = None
    held_out: HeldOutCoverage | None = None
    """None if there were not two vehicles to cross-validate with."""
    overall: "Calibration | None" = None
    """The calibration of a photo's K + 1 levels."""
    distances: list[float] = []
    """Evenly spaced quantiles of the outlier model's distance, among sound photos."""

    def unfamiliar(self, distance: float) -> float | None:
        """Return an outlier score: the share of sound photos with a smaller distance."""
        if not self.distances:
            return None
        return round(float(np.mean(np.array(self.distances) < distance)), 4)

    def apply(self, probs: np.ndarray) -> np.ndarray:
        """Return the network's (R, K) probabilities at the fitted temperature."""
        return apply_temperature(probs, self.temperature)

    def intervals(self, probs: np.ndarray, grades: np.ndarray | None = None) -> np.ndarray:
        """Return the (R, 2) lowest and highest plausible grades, inclusive.

        Args:
            probs: (R, K) probabilities from `apply`.
            grades: (R,) grades decoded from them; by default the medians. An interval always
                holds its grade, so it is never empty and never contradicts what is shown.
        """
        inside = plausibility(probs) >= np.asarray(self.cutoffs)
        inside[np.arange(len(probs)), decode(probs) if grades is None else grades] = True
        low = inside.argmax(1)
        if self.upper_cutoffs:
            inside |= at_least(probs) >= np.asarray(self.upper_cutoffs)
        return np.stack([low, inside.shape[1] - 1 - inside[:, ::-1].argmax(1)], axis=1)


class OutlierModel(BaseModel, frozen=True):
    """The PCA subspace of the training photos' embeddings.

    A photo's distance is its PCA reconstruction error, and not the distance to its nearest
    neighbours: another camera mostly moves a vehicle within the subspace, while another kind of
    object lies outside it. Arrays are stored as little-endian float32 in base 64.
    """

    mean: str
    """(D,) the mean embedding."""
    axes: str
    """(A, D) the principal components."""
    spread: float = Field(gt=0, allow_inf_nan=False)
    """The embeddings' average distance from their mean, which is the unit of `features`."""
    normalized: bool = False
    """Whether an embedding is `_normalize`d first."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not all(array.size and np.isfinite(array).all() for array in self._arrays()):
            raise ValueError("it is damaged. Copy the model again")
        return self

    @classmethod
    def fit(cls, embeddings: np.ndarray, normalized: bool = True) -> Self:
        """Fit the PCA to (N, D) embeddings."""
        embeddings = _normalize(embeddings) if normalized else embeddings.astype(float)
        mean = embeddings.mean(0)
        centred = embeddings - mean
        count = np.clip(min(centred.shape) // 4, 1, _MAX_COMPONENTS)
        components = np.linalg.svd(centred, full_matrices=False).Vh[:count]
        spread = float(np.linalg.norm(centred, axis=1).mean()) or 1.0
        return cls(mean=_pack(mean), axes=_pack(components), spread=spread, normalized=normalized)

    def features(self, embedding: np.ndarray) -> list[float]:
        """Return a (D,) embedding's A PCA coordinates, followed by its distance."""
        mean, components = self._arrays()
        centred = ((_normalize(embedding) if self.normalized else embedding) - mean) / self.spread
        coordinates = components @ centred
        distance = np.linalg.norm(centred - coordinates @ components)
        return np.append(coordinates, distance).round(4).tolist()

    def out_of_fold_distances(self, embeddings: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Return the distance that each training photo would have if its fold were new."""
        distances = np.zeros(len(folds))
        for fold in np.unique(folds):
            refit = self.fit(embeddings[folds != fold], self.normalized)
            refit = refit.model_copy(update={"spread": self.spread})
            distances[folds == fold] = [refit.features(x)[-1] for x in embeddings[folds == fold]]
        return distances

    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        mean, components = _unpack(self.mean), _unpack(self.axes)
        return mean, components.reshape(-1, len(mean))


def apply_temperature(probs: np.ndarray, temperature: float) -> np.ndarray:
    """Flatten (temperature above 1) or sharpen (below 1) some (R, K) probabilities."""
    logits = np.log(np.clip(probs.astype(np.float64), 1e-12, None)) / temperature
    scaled = np.exp(logits - logits.max(-1, keepdims=True))
    return scaled / scaled.sum(-1, keepdims=True)


def plausibility(probs: np.ndarray) -> np.ndarray:
    """Return the (R, K) conformity scores min(P(grade <= k), P(grade >= k)).

    They rise to the median and fall after it, even where the probabilities have two peaks.
    """
    return np.minimum(probs.cumsum(-1), at_least(probs))


def threshold_for_recall(scores: Sequence[float] | np.ndarray, total: int, recall: float) -> float:
    """Return the highest threshold that keeps `recall` of `total` cases, or the lowest score.

    Args:
        scores: one for each case that was found at all.
    """
    needed = max(1, math.ceil(recall * total - 1e-9))
    return float(np.sort(scores)[::-1][:needed][-1])


def _normalize(embeddings: np.ndarray) -> np.ndarray:
    """Take signed square roots, so that no few channels dominate, and scale to unit length."""
    roots = np.sign(embeddings) * np.sqrt(np.abs(embeddings.astype(float)))
    return roots / np.linalg.norm(roots, axis=-1, keepdims=True).clip(1e-12)


def _photo_hashes(split: Split) -> set[str]:
    # Cameras reuse names and sizes, so a hash covers the boxes, and clean photos get none.
    hashes = set()
    for sample in split.samples:
        if boxes := _rounded_boxes(sample):
            key = ascii((PurePosixPath(sample.file_name).name, boxes))
            hashes.add(hashlib.sha256(key.encode()).hexdigest()[:12])
    return hashes


def _rounded_boxes(sample: Sample) -> list[list[int]]:
    if sample.regions:
        return sorted([round(float(value)) for value in region.bbox] for region in sample.regions)
    photo_labels = len(sample.class_grades) or int(sample.level > CLEAN)
    return [[0, 0, sample.width, sample.height]] * photo_labels


def _pack(array: np.ndarray) -> str:
    return base64.b64encode(array.astype("<f4").tobytes()).decode("ascii")


@lru_cache(maxsize=8)
def _unpack(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<f4").astype(float)
