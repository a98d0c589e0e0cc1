"""Each photo's level, from the words and a few grades, and the order in which to grade the rest.

It is Bayesian linear regression. The prior is that the level rises with the words' score, and the
grades correct that line and add what the rest of the embedding shows. Levels are scaled to run
from 0 to 1, so that the constants suit any number of them.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.special import ndtr

_PRIOR_SLOPE = 0.25
"""How far the level rises with one standard deviation of the words' score."""
# The standard deviations of the prior's terms, and of a grade about its estimate.
_OFFSET_STD, _SLOPE_STD, _EMBEDDING_STD, _NOISE_STD = 0.35, 0.12, 0.28, 0.13
_STRETCH = 1.3
"""Regression pulls toward the mean, and a model that learnt that would shun the outer levels."""
_BINS = 4
_MAX_ORDERED = 1000


class Estimator:
    """Estimates the levels of N photos.

    Args:
        embeddings: (N, D).
        scores: (N,) that rise with the level, on any scale.
        levels: the levels that occur, lowest first.
        usable: the rows that give the means and spreads; with none, all do.
    """

    def __init__(
        self, embeddings: np.ndarray, scores: np.ndarray, levels: range, usable: Sequence[int] = ()
    ) -> None:
        self._usable = rows = list(usable) or list(range(len(scores)))
        scores = (scores - scores[rows].mean()) / (scores[rows].std() or 1)
        centred = embeddings - embeddings[rows].mean(0)
        centred /= np.sqrt(np.square(centred[rows]).sum(1).mean()) or 1
        terms = np.full(len(scores), _OFFSET_STD), _SLOPE_STD * scores, _EMBEDDING_STD * centred
        self._features, self._prior = np.column_stack(terms), 0.5 + _PRIOR_SLOPE * scores
        self._levels = levels

    def estimate(self, graded: np.ndarray) -> np.ndarray:
        """Return (N,) real-valued levels, given (N,) levels that are -1 where there is no grade."""
        rows, low, span = np.flatnonzero(graded >= 0), self._levels[0], len(self._levels) - 1
        known, errors = self._features[rows], (graded[rows] - low) / span - self._prior[rows]
        precision = known.T @ known + _NOISE_STD**2 * np.eye(known.shape[1])
        means = self._prior + self._features @ np.linalg.solve(precision, known.T @ errors)
        centre = means[self._usable].mean()
        return low + span * (centre + _STRETCH * (means - centre))

    def probs(self, graded: np.ndarray) -> np.ndarray:
        """Return the (N, K + 1) soft labels of the `estimate`."""
        cuts, std = np.array(self._levels[:-1]) + 0.5, _NOISE_STD * (len(self._levels) - 1)
        below = ndtr((cuts - self.estimate(graded)[:, None]) / std)
        return np.pad(np.diff(below, prepend=0, append=1), ((0, 0), (self._levels[0], 0)))


def choose(scores: np.ndarray, vehicles: Sequence[Hashable], is_graded: np.ndarray) -> list[int]:
    """Return the ungraded photos, the most useful first. Give the photos in a random order.

    Each turn takes a vehicle with the fewest grades so far, from the part of the range that has
    the fewest. Within that the choice is random: the most uncertain or the most typical photos
    would teach no more, and could not stand for the rest in calibration.
    """
    low, high = np.quantile(scores, [0.02, 0.98])
    bins = np.digitize(scores, np.linspace(low, high, _BINS + 1)[1:-1])
    numbers = {vehicle: number for number, vehicle in enumerate(dict.fromkeys(vehicles))}
    owners = np.array([numbers[vehicle] for vehicle in vehicles])
    of_bin = np.bincount(bins[is_graded], minlength=_BINS)
    of_vehicle = np.bincount(owners[is_graded], minlength=len(numbers))
    order: list[int] = []
    left = np.flatnonzero(~is_graded)
    while len(left) and len(order) < _MAX_ORDERED:
        place = (of_vehicle[owners[left]] * len(scores) + of_bin[bins[left]]).argmin()
        order.append(row := int(left[place]))
        of_bin[bins[row]] += 1
        of_vehicle[owners[row]] += 1
        left = np.delete(left, place)
    return order + left.tolist()
