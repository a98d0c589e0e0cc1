"""Do two batches differ? A permutation test that moves whole vehicles between them.

Several measures are tested at once by the largest of their standardised statistics, so that the
chance of any false alarm is that of one (Westfall and Young's max-T).
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

_CELLS_AT_ONCE = 4_000_000


def p_values(
    measures: Sequence[np.ndarray], vehicle: np.ndarray, is_new: np.ndarray, rounds: int
) -> np.ndarray:
    """Return each measure's p-value, adjusted for all the measures.

    Args:
        measures: (N, D) numbers for N photos, with NaN where a photo has none. D may differ.
        vehicle: (N,) ids. No id occurs in both batches.
        is_new: (N,) which photos are in the second batch.
    """
    _, first, owner = np.unique(vehicle, return_index=True, return_inverse=True)
    member = csr_array((np.ones(len(owner)), (owner, np.arange(len(owner)))))
    values = np.hstack(measures)
    known = ~np.isnan(values)
    centre = np.nansum(values, 0) / known.sum(0).clip(1)
    means = member @ np.where(known, values - centre, 0) / (member @ (1.0 * known)).clip(1)
    means = (means - means.mean(0)) / means.std(0).clip(1e-9)

    rng, labels = np.random.default_rng(0), 1.0 * is_new[first]
    step = max(1, _CELLS_AT_ONCE // len(labels))
    sums = [labels[None] @ means] + [
        rng.permuted(np.tile(labels, (min(step, rounds - done), 1)), axis=1) @ means
        for done in range(0, rounds, step)
    ]
    starts = np.cumsum([0, *(each.shape[1] for each in measures[:-1])])
    lengths = np.sqrt(np.add.reduceat(np.concatenate(sums) ** 2, starts, axis=1)).round(6)
    standard = (lengths - lengths.mean(0)) / lengths.std(0).clip(1e-6)
    return (standard.max(1)[:, None] >= standard[0] - 1e-9).mean(0)
