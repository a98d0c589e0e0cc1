"""Ordinal R-CNN: detect regions and give each an ordered grade.

`__all__` is the whole public API. Names load on first use, so that those that need no torch
work without it.
"""

from importlib import import_module
from typing import Any

from .structures.errors import OrdinalRCNNError, needs_detectron2

__version__ = "0.1.0"

__all__ = [
    "OrdinalCOCOEvaluator",
    "OrdinalDatasetMapper",
    "OrdinalMethod",
    "OrdinalRCNNError",
    "OrdinalROIHeads",
    "OrdinalTrainer",
    "Predictions",
    "add_ordinal_rcnn_config",
    "decide",
    "evaluate",
    "load_predictor",
    "register_dataset",
    "register_ordinal_method",
]

_MODULES = {
    "OrdinalCOCOEvaluator": "evaluator",
    "OrdinalDatasetMapper": "training.mapper",
    "OrdinalMethod": "modeling.methods",
    "OrdinalROIHeads": "roi_heads",
    "OrdinalTrainer": "trainer",
    "Predictions": "structures.predictions",
    "add_ordinal_rcnn_config": "config",
    "decide": "api",
    "evaluate": "api",
    "load_predictor": "api",
    "register_dataset": "register",
    "register_ordinal_method": "modeling.methods",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_detectron2(name):
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
