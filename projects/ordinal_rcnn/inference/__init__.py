"""From photos to predictions: the one Predictor, and all that needs no torch."""

from .backend import Backend
from .predictor import Predictor
from .tiling import detect_in_tiles

__all__ = ["Backend", "Predictor", "detect_in_tiles"]
