"""Labelled vehicles as arrays, on which any `min_score`s can be tried without deciding again."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from ..structures.calibration import threshold_for_recall
from .policy import Policy
from .vehicles import Vehicle
from .verdicts import vehicle_faults

HIGHEST_SCORE = 0.99
"""No higher `min_score` is proposed."""


class Cases(NamedTuple):
    """V vehicles that are known to be dirty or clean, under R rules."""

    act_at: np.ndarray
    """(V, R) the highest `min_score` at which the rule gives `act`, or -1."""
    held_at: np.ndarray
    """(V, R) the same for any verdict but `ok`; infinite for a vehicle that is never `ok`."""
    covered: np.ndarray
    """(V, R) whether the rule covers the vehicle's labels."""

    @classmethod
    def of(
        cls, vehicles: Sequence[Vehicle], policy: Policy, known: Mapping[str, Collection[int]]
    ) -> Self:
        """Gather the vehicles that `known` maps to the rules that cover their labels."""
        shape = len(known), len(policy.rules)
        cases = cls(np.full(shape, -1.0), np.full(shape, -1.0), np.zeros(shape, bool))
        by_name = {vehicle.name: vehicle for vehicle in vehicles}
        for row, name in enumerate(sorted(known)):
            cases.covered[row, list(known[name])] = True
            if vehicle := by_name.get(name):
                for column, rule in enumerate(policy.rules):
                    seen = [
                        m for photo in vehicle.photos for m in rule.matches(photo, policy.model)
                    ]
                    cases.act_at[row, column] = max((m.act_at for m in seen), default=-1)
                    cases.held_at[row, column] = max((m.review_at for m in seen), default=-1)
                    for photo in vehicle.photos if policy.reviews_outside else ():
                        whole = rule.matches(photo.with_outside(), policy.model)
                        held = max((m.act_at for m in whole), default=-1)
                        cases.held_at[row, column] = max(cases.held_at[row, column], held)
                if vehicle_faults(vehicle, policy):
                    cases.held_at[row] = math.inf
        return cases

    @property
    def dirty(self) -> np.ndarray:
        """(V,) whether any rule covers the vehicle's labels."""
        return self.covered.any(1)

    def verdicts(self, scores: Sequence[float] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which of the (V,) vehicles get `act` at these scores, and which get `ok`."""
        return (self.act_at >= scores).any(1), (self.held_at < scores).all(1)


def for_recall(cases: Cases, policy: Policy, recall: float) -> list[float]:
    """Return the `min_score`s that keep a share of the dirty vehicles from `ok`.

    Each rule gets the highest score at which it holds that share of the vehicles that it makes
    dirty. The rules can miss different vehicles, so all are then capped by the one score at which
    together they hold the share. A target out of reach gives the scores that come closest.
    """

    def highest(held_at: np.ndarray, otherwise: float) -> float:
        held = held_at[held_at >= 0]
        score = threshold_for_recall(held, len(held_at), recall) if len(held) else math.inf
        if math.isinf(score):
            return otherwise
        score = math.floor(round(score * 1000, 6)) / 1000
        return max(policy.model.score_threshold, min(HIGHEST_SCORE, score))

    scores = [
        highest(cases.held_at[cases.covered[:, column], column], rule.min_score)
        for column, rule in enumerate(policy.rules)
    ]
    missed = cases.verdicts(scores)[1][cases.dirty]
    if not len(missed) or 1 - missed.mean() >= recall - 1e-9:
        return scores
    return [min(score, highest(cases.held_at[cases.dirty].max(1), score)) for score in scores]
