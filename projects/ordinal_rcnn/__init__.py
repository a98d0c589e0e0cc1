"""Ordinal R-CNN: detect regions and give each an ordered grade.

`__all__` and the `ordinal` package are the public API. Names load on first use, so that those that
need no torch work without it.
"""

from importlib import import_module
from typing import Any

from . import ordinal  # noqa: F401  (its names load on first use too)
from .structures.errors import needs_detectron2

__version__ = "0.1.0"

_MODULES = {
    # The commands. Their arguments are their flags.
    "label": "commands.label",
    "train": "commands.train",
    "distill": "commands.distill",
    "calibrate": "commands.calibrate",
    "export": "commands.export",
    "predict": "commands.predict",
    "visualize": "commands.visualize",
    "evaluate": "commands.evaluate",
    "compare": "commands.compare",
    "decide": "commands.decide",
    "drift": "commands.drift",
    # Models and their results.
    "load_predictor": "commands.load_predictor",
    "Predictions": "structures.predictions",
    "OrdinalRCNNError": "structures.errors",
    # For your own Detectron2 code.
    "add_ordinal_rcnn_config": "config",
    "load_config": "config",
    "register_dataset": "register",
    "OrdinalROIHeads": "roi_heads",
    "OrdinalTrainer": "trainer",
    "OrdinalCOCOEvaluator": "evaluator",
    "OrdinalDatasetMapper": "training.mapper",
    "OrdinalMethod": "modeling.methods",
    "register_ordinal_method": "modeling.methods",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_detectron2(name):
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
