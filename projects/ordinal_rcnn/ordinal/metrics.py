"""Ordinal metrics, in NumPy alone. Each is computed from a confusion matrix.

Grades are integers from 0, in a list, an array or a torch tensor. A pair whose true grade is -1
(ungraded) is ignored, and a metric that is undefined is NaN.
"""

from typing import Any

import numpy as np

_UNGRADED = -1


def mean_absolute_error(y_true: Any, y_pred: Any) -> float:
    """Return the mean distance between the true and the predicted grades."""
    return float(confusion_metrics(confusion_matrix(y_true, y_pred))["MAE"])


def quadratic_weighted_kappa(y_true: Any, y_pred: Any) -> float:
    """Return Cohen's kappa with quadratic weights: 1 is perfect agreement and 0 is chance.

    Grades 0 and 2 are two apart even if grade 1 never occurs. In scikit-learn that takes
    `labels=range(K)`.
    """
    return float(confusion_metrics(confusion_matrix(y_true, y_pred))["QWK"])


def accuracy_within_k(y_true: Any, y_pred: Any, k: int = 1) -> float:
    """Return the share of predictions that are at most `k` grades off."""
    return float(share_within(confusion_matrix(y_true, y_pred), k))


def confusion_matrix(y_true: Any, y_pred: Any, num_grades: int | None = None) -> np.ndarray:
    """Count the pairs of grades as (K, K), with the true grade in rows.

    Args:
        num_grades: K; by default one more than the highest grade.
    """
    true, predicted = _as_grades(y_true, "y_true"), _as_grades(y_pred, "y_pred")
    if len(true) != len(predicted):
        raise ValueError(f"y_true has {len(true)} grades, but y_pred has {len(predicted)}.")
    pairs = np.stack([true, predicted])[:, true != _UNGRADED]
    if (pairs < 0).any():
        raise ValueError(f"Grades count from 0, but one is {pairs.min()}.")
    size = num_grades or pairs.max(initial=0) + 1
    matrix = np.zeros((size, size), int)
    np.add.at(matrix, tuple(pairs), 1)
    return matrix


def confusion_metrics(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Return the ordinal metrics of (..., K, K) confusion matrices, each as (...).

    `macro_MAE` averages the MAE of each true grade that occurs, and `far_error_share` is the share
    of errors of two grades or more.
    """
    distance, cells = _distances(matrix), (-2, -1)
    total, true, predicted = matrix.sum(cells), matrix.sum(-1), matrix.sum(-2)
    independent = true[..., :, None] * predicted[..., None, :]
    chance_error = safe_divide((independent * distance**2).sum(cells), total)
    return {
        "MAE": safe_divide((matrix * distance).sum(cells), total),
        "macro_MAE": nanmean(safe_divide((matrix * distance).sum(-1), true), -1),
        "QWK": 1 - safe_divide((matrix * distance**2).sum(cells), chance_error),
        "accuracy": share_within(matrix, 0),
        "far_error_share": safe_divide((matrix * (distance >= 2)).sum(cells), total),
    }


def share_within(matrix: np.ndarray, k: int) -> np.ndarray:
    """Return the share of (..., K, K) confusion matrices that is at most `k` grades off."""
    near = matrix * (_distances(matrix) <= k)
    return safe_divide(near.sum((-2, -1)), matrix.sum((-2, -1)))


def safe_divide(numerator: np.ndarray | float, denominator: np.ndarray | float) -> np.ndarray:
    """Divide, with NaN and no warning where the denominator is 0."""
    return np.divide(numerator, np.where(np.equal(denominator, 0), np.nan, denominator))


def nanmean(values: np.ndarray, axis: int | tuple[int, ...] | None = None) -> np.ndarray:
    """Return `np.nanmean`, with no warning where all values are NaN."""
    return safe_divide(np.nansum(values, axis), (~np.isnan(values)).sum(axis))


def _distances(matrix: np.ndarray) -> np.ndarray:
    grades = np.arange(matrix.shape[-1])
    return np.abs(grades[:, None] - grades)


def _as_grades(values: Any, name: str) -> np.ndarray:
    # `tolist` also reads a tensor that needs gradients, is on a GPU or is bfloat16.
    array = np.array(values.tolist() if hasattr(values, "tolist") else values, float).ravel()
    fractional = ~np.isfinite(array) | (array != array.round())
    if fractional.any():
        raise ValueError(f"{name} holds {array[fractional][0]:g}. Give whole grades, not scores.")
    return array.astype(int)
