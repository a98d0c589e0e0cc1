"""A fitted calibration, and how it is applied to the network's grade probabilities."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from .grades import CLEAN, decode
from .records import Sample, Split

DEFAULT_TARGET_RECALL = 0.9
_KEPT_HASHES = 32

_Share = Annotated[float, Field(ge=0, le=1)]


class CalibrationData(BaseModel):
    """The data that a calibration was fitted on, with no file name in it."""

    split: str
    boxes: int
    """The number of matched, graded boxes."""
    photo_hashes: list[str]
    """The lowest hashes of the photos: a sample that is recognised in a renamed or merged split."""

    @classmethod
    def of(cls, split: Split, boxes: int) -> Self:
        """Describe the split that gave `boxes` matched boxes."""
        hashes = sorted(_photo_hashes(split))[:_KEPT_HASHES]
        return cls(split=split.name, boxes=boxes, photo_hashes=hashes)

    def share_in(self, split: Split) -> float:
        """Estimate the share of the calibration's photos that are in `split`; 0 is none."""
        shared = _photo_hashes(split).intersection(self.photo_hashes)
        return len(shared) / max(1, len(self.photo_hashes))


class Calibration(BaseModel):
    """What `calibrate` stores in a model."""

    model_config = ConfigDict(allow_inf_nan=False)

    temperature: float = Field(gt=0)
    coverage: float = Field(gt=0, lt=1)
    """The share of found regions whose interval is meant to hold the true grade."""
    cutoffs: list[_Share]
    """For each grade, the least `plausibility` that puts it in an interval."""
    target_recall: _Share | None = None
    """The recall that `class_thresholds` were chosen for."""
    class_thresholds: dict[str, _Share] = {}
    fitted_on: CalibrationData | None = None
    overall: "Calibration | None" = None
    """The same for a photo's K + 1 levels."""
    distances: list[float] = []
    """How far the photos lay from the training photos, in rising order; of many, an even sample."""

    def unfamiliar(self, distance: float) -> float | None:
        """Return the share of the photos that lay closer than this, if they were measured."""
        if not self.distances:
            return None
        return round(float(np.mean(np.array(self.distances) < distance)), 4)

    def apply(self, probs: np.ndarray) -> np.ndarray:
        """Return the network's (R, K) probabilities at the fitted temperature."""
        return temper(probs, self.temperature)

    def intervals(self, probs: np.ndarray, grades: np.ndarray | None = None) -> np.ndarray:
        """Return the (R, 2) lowest and highest plausible grades, inclusive.

        Args:
            probs: (R, K) probabilities from `apply`.
            grades: (R,) grades decoded from them; by default the medians. An interval always
                holds its grade, so it is never empty and never contradicts what is shown.
        """
        inside = plausibility(probs) >= np.asarray(self.cutoffs)
        inside[np.arange(len(probs)), decode(probs) if grades is None else grades] = True
        top = inside.shape[1] - 1
        return np.stack([inside.argmax(1), top - inside[:, ::-1].argmax(1)], axis=1)


def temper(probs: np.ndarray, temperature: float) -> np.ndarray:
    """Flatten (temperature above 1) or sharpen (below 1) some (R, K) probabilities."""
    logits = np.log(np.clip(probs.astype(np.float64), 1e-12, None)) / temperature
    scaled = np.exp(logits - logits.max(-1, keepdims=True))
    return scaled / scaled.sum(-1, keepdims=True)


def plausibility(probs: np.ndarray) -> np.ndarray:
    """Return (R, K) values of min(P(grade <= k), P(grade >= k)).

    They rise to the median and fall after it, even where the probabilities have two peaks.
    """
    return np.minimum(probs.cumsum(-1), probs[:, ::-1].cumsum(-1)[:, ::-1])


def threshold_for_recall(scores: Sequence[float] | np.ndarray, total: int, recall: float) -> float:
    """Return the highest score that keeps `recall` of `total` cases, or else the lowest score.

    Args:
        scores: one for each case that was found at all.
    """
    needed = max(1, math.ceil(recall * total - 1e-9))
    return float(np.sort(scores)[::-1][:needed][-1])


def _photo_hashes(split: Split) -> set[str]:
    # Cameras reuse names and sizes, so the boxes take part, and clean photos do not.
    keys = ((PurePosixPath(each.file_name).name, _boxes(each)) for each in split.samples)
    return {hashlib.sha256(ascii(key).encode()).hexdigest()[:12] for key in keys if key[1]}


def _boxes(sample: Sample) -> list[list[int]]:
    labels = max(len(sample.class_grades), sample.level > CLEAN)
    boxes = sorted([round(float(value)) for value in region.bbox] for region in sample.regions)
    return boxes or [[0, 0, sample.width, sample.height]] * labels
