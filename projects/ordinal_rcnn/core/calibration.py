"""A fitted calibration, and how it is applied to the network's grade probabilities."""

import numpy as np
from pydantic import BaseModel, Field


class Calibration(BaseModel):
    """What `calibrate` stores in a model."""

    temperature: float = Field(gt=0)
    class_thresholds: dict[str, float] = {}

    def apply(self, probs: np.ndarray) -> np.ndarray:
        """Return the network's (R, K) probabilities at the fitted temperature."""
        scaled = np.clip(probs.astype(np.float64), 1e-12, None) ** (1 / self.temperature)
        return scaled / scaled.sum(-1, keepdims=True)
