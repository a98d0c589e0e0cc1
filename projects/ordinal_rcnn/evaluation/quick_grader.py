"""A grader that is fitted in a moment, on features that no label has shaped."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches

FOLDS = 10

_MOST_LABELS = 3000
"""A fit takes the cube of their number, so of more it takes a sample."""
_GAMMA = 0.15
_RIDGE = 0.1
_DOUBTED_RIDGE = 3.0


class QuickGrader:
    """Kernel ridge regression of (N,) grades on (N, D) features.

    Args:
        wary: fit again, with little trust in the grades that the others contradict.

    Attributes:
        spread: the deviation of its error on a grade that is left out.
    """

    def __init__(self, features: np.ndarray, grades: np.ndarray, *, wary: bool = False) -> None:
        rows = np.random.default_rng(0).permutation(len(grades))[:_MOST_LABELS]
        self._scaler = StandardScaler()
        self._known = self._scaler.fit_transform(features[rows].astype(np.float32))
        self._mean = grades[rows].mean()
        kernel, centred = self._kernel(self._known).astype(float), grades[rows] - self._mean
        ridge = np.full(len(rows), _RIDGE)
        for _ in range(1 + wary):
            inverse = np.linalg.inv(kernel + np.diag(ridge))
            self._weights = inverse @ centred
            errors = self._weights / inverse.diagonal()
            self.spread = float(errors.std())
            ridge[np.abs(errors) > max(1, self.spread)] = _DOUBTED_RIDGE

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return (N,) grades, not rounded."""
        parts = (features[rows] for rows in gen_batches(len(features), _MOST_LABELS))
        kernels = (self._kernel(self._scaler.transform(x.astype(np.float32))) for x in parts)
        return self._mean + np.concatenate([kernel @ self._weights for kernel in kernels])

    def _kernel(self, scaled: np.ndarray) -> np.ndarray:
        return rbf_kernel(scaled, self._known, gamma=_GAMMA / scaled.shape[1])


def out_of_fold(features: np.ndarray, grades: np.ndarray, vehicles: Sequence[str]) -> np.ndarray:
    """Estimate each grade from those of other vehicles, of which there must be one."""
    names, numbers = np.unique(vehicles, return_inverse=True)
    folds = np.random.default_rng(0).permutation(len(names))[numbers] % FOLDS
    estimates = np.zeros(len(grades))
    for fold in np.unique(folds):
        held = folds == fold
        estimates[held] = QuickGrader(features[~held], grades[~held], wary=True)(features[held])
    return estimates
