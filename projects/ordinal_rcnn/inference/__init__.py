"""From photos to predictions. `predictor.py` is the way in, and nothing here needs torch."""

from .backends import Backend
from .predictor import Predictor

__all__ = ["Backend", "Predictor"]
