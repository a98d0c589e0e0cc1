"""Checks of a model as it is loaded. A broken detector does not fail: it finds nothing."""

from collections.abc import Iterable

import numpy as np

from ..structures.errors import ModelError
from .backend import Backend

_LARGEST_WEIGHT = 1e20
"""Its square overflows float32."""


def check_weights(path: object, weights: Iterable[tuple[str, np.ndarray]]) -> None:
    """Refuse weights that are not numbers. A ReLU can turn NaN into 0, so outputs may not tell."""
    for name, values in weights:
        # A mask may hold -inf, and a clamp's one bound may be inf.
        if np.isnan(values).any() or (values.size > 1 and values.max() > _LARGEST_WEIGHT):
            raise ModelError(path, f"its weight {name} is not a number, or is far too large")


def try_out(backend: Backend) -> None:
    """Refuse a network that scores no box at all: Detectron2 drops those that are not numbers."""
    side = backend.card.preprocessing.multiple
    side *= -(-96 // side)
    noise = np.random.default_rng(0).integers(0, 256, (side, side, 3), dtype=np.uint8)
    found = backend.detect(noise, -1e-6)
    if not len(found.detections.scores) or not found.is_finite():
        raise ModelError(backend.path, "it gives no score for any box, however low the threshold")
