"""Ordinal heads, losses and metrics for any PyTorch model. They need torch and NumPy alone.

N is the batch size and K the number of grades, which count from 0::

    from ordinal_rcnn.ordinal import CORNHead, CORNLoss, mean_absolute_error

    head = CORNHead(in_features=512, num_grades=4)
    logits = head(features)            # (N, 512) to (N, K - 1)
    loss = CORNLoss()(logits, grades)  # grades are (N,) integers; -1 is ignored
    probs = head.probs(logits)         # (N, K)
    mean_absolute_error(grades, head.decode(logits))

`CLMHead` pairs with `OrdinalCrossEntropyLoss` in the same way. `SORDLoss` takes the (N, K) logits
of any classifier.
"""

from importlib import import_module
from typing import Any

# Names load on first use, because the packages that run without torch import `metrics`.
_MODULES = {
    "CLMHead": "clm",
    "CORNHead": "corn",
    "CORNLoss": "corn",
    "OrdinalCrossEntropyLoss": "clm",
    "SORDLoss": "sord",
    "accuracy_within_k": "metrics",
    "mean_absolute_error": "metrics",
    "quadratic_weighted_kappa": "metrics",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
