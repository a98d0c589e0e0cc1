"""What a policy costs on labelled vehicles, and the thresholds at which it costs least.

`act` costs a wash, and a dirty vehicle that is `ok` costs `missed`. `review` and `retake` cost a
person's look, which is taken to be right, and so a wash too if the vehicle is dirty.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .policy import Costs, Policy
from .thresholds import HIGHEST_SCORE, Cases

RESAMPLES = 500
_MAX_ROUNDS = 10


def price_policy(cases: Cases, policy: Policy, costs: Costs) -> dict[str, Any] | None:
    """Return the `costs` of `decision_scores.json`, or None with under two labelled vehicles.

    Costs are for one vehicle, with 95% intervals that resample the vehicles.
    """
    count = len(cases.dirty)
    if count < 2:
        return None
    own = [rule.min_score for rule in policy.rules]
    search = _Search(cases, costs, own, policy.model.score_threshold)
    cheapest = search.cheapest(np.ones(count))
    everyone, nobody = np.ones(count, bool), np.zeros(count, bool)
    options = {
        "policy": cases.verdicts(own),
        "cheapest": cases.verdicts(cheapest),
        "wash_all": (everyone, nobody),
        "wash_none": (nobody, everyone),
    }
    spent = np.array([search.spent(*verdicts) for verdicts in options.values()])

    rng = np.random.default_rng(0)
    means, fitted, unseen, left_out = [], [], 0.0, 0
    for _ in range(RESAMPLES):
        weights = np.bincount(rng.integers(count, size=count), minlength=count)
        means.append(spent @ weights / count)
        scores = search.cheapest(weights)
        fitted.append(search.as_cheap(weights, scores))
        unseen += search.spent(*cases.verdicts(scores))[weights == 0].sum()
        left_out += int((weights == 0).sum())

    figures: dict[str, Any] = {"prices": costs.model_dump(), "vehicles": count}
    for row, (name, verdicts) in enumerate(options.items()):
        cost = _estimate(spent[row].mean(), np.array(means)[:, row])
        figures[name] = {**_counts(cases, *verdicts), "cost": cost}
    figures["cheapest"]["unseen_cost"] = unseen / left_out
    figures["cheapest"]["min_scores"] = list(map(_estimate, cheapest, np.swapaxes(fitted, 0, 1)))
    figures["curve"] = [
        {"min_score": score, **_counts(cases, *verdicts), "cost": search.spent(*verdicts).mean()}
        for score in search.grid.tolist()
        for verdicts in [cases.verdicts([score])]
    ]
    return figures


class _Search:
    """Finds cheap scores among the hundredths, one rule at a time. With one rule it is exact."""

    def __init__(self, cases: Cases, costs: Costs, own: Sequence[float], floor: float) -> None:
        hundredths = np.arange(1, round(100 * HIGHEST_SCORE) + 1) / 100
        self.grid = np.union1d(hundredths[hundredths >= floor], own)
        self._own = np.searchsorted(self.grid, own)
        # (V, R) numbers of the grid's scores at which a rule acts on a vehicle, or holds it.
        self._acts = np.searchsorted(self.grid, cases.act_at, "right")
        self._holds = np.searchsorted(self.grid, cases.held_at, "right")
        self._wash = costs.wash
        self._held = costs.review + costs.wash * cases.dirty
        self._ok = costs.missed * cases.dirty

    def spent(self, act: np.ndarray, ok: np.ndarray) -> np.ndarray:
        """Return what each of the (V,) vehicles costs."""
        return np.where(act, self._wash, np.where(ok, self._ok, self._held))

    def cheapest(self, weights: np.ndarray) -> np.ndarray:
        """Return (R,) scores for vehicles that count (V,) times, no dearer than the policy's."""
        shared = _middle(self._best(weights, self._own, np.ones(len(self._own), bool))[0])
        ends = [self._descend(weights, at) for at in (self._own, np.full_like(self._own, shared))]
        return self.grid[min(ends, key=lambda end: end[1])[0]]

    def as_cheap(self, weights: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the (R, 2) lowest and highest score that each rule could have at no more cost."""
        steps, rules = np.searchsorted(self.grid, scores), np.eye(len(scores), dtype=bool)
        return self.grid[[self._best(weights, steps, free)[0][[0, -1]] for free in rules]]

    def _descend(self, weights: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, float]:
        steps, last = start.copy(), np.inf
        for _ in range(_MAX_ROUNDS):
            for free in np.eye(len(steps), dtype=bool):
                tied, total = self._best(weights, steps, free)
                steps[free] = _middle(tied)
            if total >= last or len(steps) == 1:
                break
            last = total
        return steps, total

    def _best(
        self, weights: np.ndarray, steps: np.ndarray, free: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Return the cheapest steps of the grid for the `free` rules, and the total cost there."""
        size = len(self.grid)

        def total(reach: np.ndarray, extra: np.ndarray) -> np.ndarray:
            ends = np.where(free, reach, size * (reach > steps)).max(1)
            return np.bincount(ends, weights * extra, size + 1)[:0:-1].cumsum()[::-1]

        totals = weights @ self._ok + total(self._holds, self._held - self._ok)
        totals += total(self._acts, self._wash - self._held)
        tied = np.flatnonzero(np.isclose(totals, totals.min(), rtol=1e-9, atol=0))
        return tied, float(totals.min())


def _middle(steps: np.ndarray) -> int:
    return int(steps[len(steps) // 2])


def _counts(cases: Cases, act: np.ndarray, ok: np.ndarray) -> dict[str, int]:
    return {
        "missed": int((ok & cases.dirty).sum()),
        "needless": int((act & ~cases.dirty).sum()),
        "looked_at": int((~act & ~ok).sum()),
    }


def _estimate(value: float, draws: np.ndarray) -> dict[str, float]:
    """Give a figure its interval. Each draw is a value, or the two ends of a range."""
    ends = draws.reshape(len(draws), -1)
    low = np.quantile(ends[:, 0], 0.025, method="nearest")
    high = np.quantile(ends[:, -1], 0.975, method="nearest")
    return {"value": float(value), "low": float(min(low, value)), "high": float(max(high, value))}
