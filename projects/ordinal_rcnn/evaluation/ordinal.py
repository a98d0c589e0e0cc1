"""How well grades agree, from a confusion table with the truth in rows."""

from typing import Any

import numpy as np

FAR_ERROR = 2
"""An error of this many grades or more is a far error."""


def confusion_table(true: np.ndarray, predicted: np.ndarray, levels: int) -> np.ndarray:
    """Count the pairs of true and predicted grades, as (levels, levels)."""
    return np.bincount(true * levels + predicted, minlength=levels**2).reshape(levels, levels)


def agreement(table: np.ndarray) -> dict[str, np.ndarray]:
    """Return the ordinal figures of (..., K, K) tables, each as (...); NaN where undefined."""
    distance = _distances(table.shape[-1])
    cells = (-2, -1)
    count, true, predicted = table.sum(cells), table.sum(-1), table.sum(-2)
    chance = ratio((true[..., :, None] * predicted[..., None, :] * distance**2).sum(cells), count)
    return {
        "MAE": ratio((table * distance).sum(cells), count),
        "macro_MAE": mean_defined(ratio((table * distance).sum(-1), true), -1),
        "QWK": 1 - ratio((table * distance**2).sum(cells), chance),
        "accuracy": ratio((table * (distance == 0)).sum(cells), count),
        "far_error_share": ratio((table * (distance >= FAR_ERROR)).sum(cells), count),
    }


def grade_metrics(table: np.ndarray) -> dict[str, Any]:
    """Return the ordinal figures of one table as plain values, with accuracy within k grades."""
    distance = _distances(len(table))
    figures: dict[str, Any] = {name: number(value) for name, value in agreement(table).items()}
    figures["accuracy_within"] = {
        str(k): number(ratio(table[distance <= k].sum(), table.sum())) for k in range(1, len(table))
    }
    return figures


def number(value: Any) -> float | None:
    """Return a plain float, or None for NaN."""
    return None if np.isnan(value) else float(value)


def mean_defined(values: np.ndarray, axis: int | tuple[int, ...] | None = None) -> np.ndarray:
    """Average what is not NaN, and give NaN, without a warning, where nothing is left."""
    return ratio(np.nansum(values, axis), (~np.isnan(values)).sum(axis))


def ratio(part: np.ndarray | float, whole: np.ndarray | float) -> np.ndarray:
    """Divide, with NaN for a share of nothing."""
    return np.divide(part, np.where(np.equal(whole, 0), np.nan, whole))


def _distances(levels: int) -> np.ndarray:
    return np.abs(np.subtract.outer(np.arange(levels), np.arange(levels)))
