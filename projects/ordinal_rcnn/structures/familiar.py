"""What a model's training photos look like to its backbone, and how far a photo lies from them."""

import base64
from collections.abc import Iterable
from functools import lru_cache
from typing import Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

_AXES = 31
_MOST_DISTANCES = 500


class Familiar(BaseModel, frozen=True):
    """The flat on which the training photos' embeddings nearly lie.

    A photo's distance is to that flat, and not to the nearest photos: another camera mostly moves
    a vehicle along it, and another kind of thing lies off it. Arrays are little-endian float32 in
    base 64.
    """

    mean: str
    """(D,)"""
    axes: str
    """(A, D) the directions in which the training photos vary most."""
    spread: float = Field(gt=0, allow_inf_nan=False)
    """Their typical distance from the mean, which is the unit of `features`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not all(array.size and np.isfinite(array).all() for array in self._arrays()):
            raise ValueError("it is damaged. Copy the model again")
        return self

    @classmethod
    def fit(cls, embeddings: np.ndarray) -> Self:
        """Describe (N, D) embeddings."""
        mean = embeddings.astype(float).mean(0)
        offsets = embeddings - mean
        count = np.clip(min(offsets.shape) // 4, 1, _AXES)
        axes = np.linalg.svd(offsets, full_matrices=False)[2][:count]
        spread = float(np.linalg.norm(offsets, axis=1).mean()) or 1.0
        return cls(mean=_pack(mean), axes=_pack(axes), spread=spread)

    def features(self, embedding: np.ndarray) -> list[float]:
        """Return a photo's place along the axes and, last, its distance."""
        mean, axes = self._arrays()
        offset = (embedding - mean) / self.spread
        place = axes @ offset
        return np.append(place, np.linalg.norm(offset - place @ axes)).round(4).tolist()

    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        mean, axes = _unpack(self.mean), _unpack(self.axes)
        return mean, axes.reshape(-1, len(mean))


def distance_scale(features: Iterable[list[float]]) -> list[float]:
    """Return the rising distances of held-out photos; of many, an even sample."""
    distances = sorted(photo[-1] for photo in features)
    rows = np.linspace(0, len(distances) - 1, min(len(distances), _MOST_DISTANCES))
    return [distances[round(row)] for row in rows]


def _pack(array: np.ndarray) -> str:
    return base64.b64encode(array.astype("<f4").tobytes()).decode("ascii")


@lru_cache(maxsize=8)
def _unpack(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<f4").astype(float)
