"""The ordered scale, and the arithmetic on distributions over it.

A region's grade is 0..K-1, low to high. A whole photo's level is 0..K: level 0 is clean, and level
k + 1 is grade k. The functions here serve both.
"""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np

UNGRADED = -1
"""A grade or a level that is not known."""

CLEAN = 0
CLEAN_NAME = "clean"

Decoder = Literal["median", "mode", "mean"]
DECODERS: tuple[str, ...] = get_args(Decoder)


def level_names(grades: Sequence[str]) -> list[str]:
    """Return the names of a photo's K + 1 levels."""
    return [CLEAN_NAME, *grades]


def at_least(probs: Any) -> Any:
    """Return P(grade >= k) for each k, from (..., K) probabilities in an array or a tensor."""
    if isinstance(probs, np.ndarray):
        return np.flip(np.flip(probs, -1).cumsum(-1), -1)
    return probs.flip(-1).cumsum(-1).flip(-1)


def worst_of(probs: np.ndarray) -> np.ndarray:
    """Return the (K,) distribution of the worst of some things, from their (N, K) distributions.

    For each k, its P(grade >= k) is the maximum of theirs. The row with the highest mean would not
    do: another row may be likelier to reach the grade that a policy asks about.
    """
    return worst_of_tails(at_least(probs)[:, 1:])


def worst_of_tails(tails: np.ndarray) -> np.ndarray:
    """Return `worst_of` from the (N, K - 1) values of P(grade >= k) for k from 1. N may be 0."""
    worst = np.concatenate([[1], tails.max(0, initial=0), [0]])
    return (worst[:-1] - worst[1:]).clip(0, 1)


def decode(probs: Any, decoder: Decoder = "median") -> Any:
    """Choose one grade for each region.

    Args:
        probs: (R, K) probabilities, as a NumPy array or a torch tensor.
        decoder: "median" minimises absolute error, "mode" the error rate, and "mean" (rounded
            to the nearest grade) squared error.

    Returns:
        (R,) integer grades, of the same kind as `probs`.
    """
    if decoder == "mode":
        return probs.argmax(-1)
    above = 1 - probs.cumsum(-1)[..., :-1]  # P(grade > k); unlike `at_least`, it needs no flip
    if decoder == "median":
        return (above > 0.5).sum(-1)
    mean = above.sum(-1)
    return sum(mean > cut + 0.5 for cut in range(above.shape[-1]))
