"""What the Predictor needs of a network."""

from pathlib import Path
from typing import Protocol

import numpy as np

from ..structures.card import ModelCard
from ..structures.detections import Findings


class Backend(Protocol):
    """A network. Images are (H, W, 3) uint8 RGB, and boxes are corners in their pixels."""

    card: ModelCard
    path: Path | None

    def detect(self, rgb: np.ndarray, score_threshold: float) -> Findings:
        """Find the regions that score above the threshold."""

    def grade(self, rgb: np.ndarray, boxes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return the (R, K) grade probabilities of (R, 4) boxes of the (R,) classes."""
