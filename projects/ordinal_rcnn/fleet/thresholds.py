"""Choosing the rules' `min_score` on labelled vehicles: for a target recall, or the lowest cost.

V is the number of vehicles and R of rules. `act` costs a wash, and a dirty vehicle that is `ok`
costs `missed`. `review` and `retake` cost a review, which is taken to be right, and so a wash too
if the vehicle is dirty.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..structures.calibration import threshold_for_recall
from .policy import Costs, Policy
from .rules import NEVER
from .runs import vehicle_faults
from .vehicles import Vehicle

MAX_THRESHOLD = 0.99
RESAMPLES = 500
_MAX_ROUNDS = 10


class VehicleScores(NamedTuple):
    """Labelled vehicles as arrays, so that thresholds can be tried without deciding again."""

    act: np.ndarray
    """(V, R) the highest threshold at which the rule gives `act`, or NEVER."""
    not_ok: np.ndarray
    """(V, R) the highest at which it gives any verdict but `ok`; infinite with unusable photos."""
    gt: np.ndarray
    """(V, R) whether the rule covers the vehicle's ground truth."""

    @property
    def dirty(self) -> np.ndarray:
        """(V,) whether any rule covers the vehicle's ground truth."""
        return self.gt.any(1)

    def verdicts(self, thresholds: Sequence[float] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (V,) masks of the vehicles that get `act`, and of those that get `ok`."""
        return (self.act >= thresholds).any(1), (self.not_ok < thresholds).all(1)


def score_vehicles(
    vehicles: Sequence[Vehicle], policy: Policy, gt_rules: Mapping[str, Collection[int]]
) -> VehicleScores:
    """Score the vehicles that `gt_rules` maps to the indices of the rules that make them dirty."""
    shape = len(gt_rules), len(policy.rules)
    act, not_ok, gt = np.full(shape, NEVER), np.full(shape, NEVER), np.zeros(shape, bool)
    by_name = {vehicle.name: vehicle for vehicle in vehicles}
    for row, name in enumerate(sorted(gt_rules)):
        gt[row, list(gt_rules[name])] = True
        if name not in by_name:  # none of its photos was predicted, so it is missed
            continue
        for column, rule in enumerate(policy.rules):
            for photo in filter(policy.can_judge, by_name[name].photos):
                for match in rule.match(photo, policy.header):
                    act[row, column] = max(act[row, column], match.act_score)
                    not_ok[row, column] = max(not_ok[row, column], match.review_score)
                if policy.review_off_subject:
                    for match in rule.match(photo.with_outside(), policy.header):
                        not_ok[row, column] = max(not_ok[row, column], match.act_score)
        if vehicle_faults(by_name[name], policy):
            not_ok[row] = math.inf
    return VehicleScores(act, not_ok, gt)


def thresholds_for_recall(scores: VehicleScores, policy: Policy, recall: float) -> list[float]:
    """Return the thresholds that keep a share of the dirty vehicles from `ok`.

    Each rule gets the highest threshold that reaches that recall on the vehicles that it makes
    dirty. The rules can miss different vehicles, so all are then capped by the one threshold at
    which they reach it together. A target out of reach gives the thresholds that come closest.
    """

    def highest(not_ok: np.ndarray, default: float) -> float:
        found = not_ok[not_ok >= 0]
        threshold = threshold_for_recall(found, len(not_ok), recall) if len(found) else math.inf
        if math.isinf(threshold):
            return default
        rounded_down = math.floor(round(threshold * 1000, 6)) / 1000
        return max(policy.header.score_threshold, min(MAX_THRESHOLD, rounded_down))

    thresholds = [
        highest(scores.not_ok[scores.gt[:, column], column], rule.min_score)
        for column, rule in enumerate(policy.rules)
    ]
    _, ok = scores.verdicts(thresholds)
    if not scores.dirty.any() or 1 - ok[scores.dirty].mean() >= recall - 1e-9:
        return thresholds
    by_any_rule = scores.not_ok[scores.dirty].max(1)
    return [min(each, highest(by_any_rule, each)) for each in thresholds]


def estimate_costs(scores: VehicleScores, policy: Policy, costs: Costs) -> dict[str, Any] | None:
    """Return the `costs` of `decision_scores.json`, or None with under two labelled vehicles.

    Costs are per vehicle, with 95% bootstrap intervals over the vehicles.
    """
    count = len(scores.dirty)
    if count < 2:
        return None
    current = [rule.min_score for rule in policy.rules]
    search = _CostSearch(scores, costs, current, policy.header.score_threshold)
    cheapest = search.cheapest(np.ones(count))
    everyone, nobody = np.ones(count, bool), np.zeros(count, bool)
    options = {
        "policy": scores.verdicts(current),
        "cheapest": scores.verdicts(cheapest),
        "wash_all": (everyone, nobody),
        "wash_none": (nobody, everyone),
    }
    option_costs = np.array([search.vehicle_costs(*verdicts) for verdicts in options.values()])

    rng = np.random.default_rng(0)
    means, ranges, out_of_bag = [], [], []
    for _ in range(RESAMPLES):
        weights = np.bincount(rng.integers(count, size=count), minlength=count)
        means.append(option_costs @ weights / count)
        fitted = search.cheapest(weights)
        ranges.append(search.tied_ranges(weights, fitted))
        out_of_bag.append(search.vehicle_costs(*scores.verdicts(fitted))[weights == 0])

    def count_errors(act: np.ndarray, ok: np.ndarray) -> dict[str, int]:
        return {
            "missed": int((ok & scores.dirty).sum()),
            "needless": int((act & ~scores.dirty).sum()),
            "looked_at": int((~act & ~ok).sum()),
        }

    result: dict[str, Any] = {"prices": costs.model_dump(), "vehicles": count}
    for row, (name, verdicts) in enumerate(options.items()):
        draws = np.array(means)[:, row]
        cost = _with_interval(option_costs[row].mean(), draws, draws)
        result[name] = {**count_errors(*verdicts), "cost": cost}
    unseen_total = sum(each.sum() for each in out_of_bag)
    result["cheapest"]["unseen_cost"] = unseen_total / sum(map(len, out_of_bag))
    lows, highs = np.transpose(ranges)  # each (R, RESAMPLES)
    result["cheapest"]["min_scores"] = list(map(_with_interval, cheapest, lows, highs))
    result["curve"] = []
    for threshold in search.grid.tolist():
        verdicts = scores.verdicts([threshold])
        mean = search.vehicle_costs(*verdicts).mean()
        result["curve"].append({"min_score": threshold, **count_errors(*verdicts), "cost": mean})
    return result


class _CostSearch:
    """Coordinate descent over a grid of thresholds, one rule at a time. For one rule it is exact.

    `weights` are (V,) counts of each vehicle in a resample, and `indices` (R,) places in the grid.
    """

    def __init__(
        self, scores: VehicleScores, costs: Costs, current: Sequence[float], minimum: float
    ) -> None:
        hundredths = np.arange(1, round(100 * MAX_THRESHOLD) + 1) / 100
        self.grid = np.union1d(hundredths[hundredths >= minimum], current)
        self._current = np.searchsorted(self.grid, current)
        # (V, R): a rule gives the verdict at every index below these.
        self._act_below = np.searchsorted(self.grid, scores.act, "right")
        self._not_ok_below = np.searchsorted(self.grid, scores.not_ok, "right")
        self._act_cost = costs.wash
        self._review_cost = costs.review + costs.wash * scores.dirty
        self._ok_cost = costs.missed * scores.dirty

    def vehicle_costs(self, act: np.ndarray, ok: np.ndarray) -> np.ndarray:
        """Return the (V,) cost of each vehicle under these verdicts."""
        return np.where(act, self._act_cost, np.where(ok, self._ok_cost, self._review_cost))

    def cheapest(self, weights: np.ndarray) -> np.ndarray:
        """Return (R,) thresholds, searched from the policy's own and from the best shared one."""
        tied, _ = self._line_search(weights, self._current, np.ones(len(self._current), bool))
        shared = np.full_like(self._current, tied[len(tied) // 2])
        results = [self._descend(weights, start) for start in (self._current, shared)]
        indices, _ = min(results, key=lambda result: result[1])
        return self.grid[indices]

    def tied_ranges(self, weights: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Return the (R, 2) lowest and highest threshold that each rule could have at that cost."""
        indices, ranges = np.searchsorted(self.grid, thresholds), []
        for free in np.eye(len(indices), dtype=bool):
            tied, _ = self._line_search(weights, indices, free)
            ranges.append((tied[0], tied[-1]))
        return self.grid[np.array(ranges)]

    def _descend(self, weights: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, float]:
        indices, previous = start.copy(), np.inf
        for _ in range(_MAX_ROUNDS):
            for free in np.eye(len(indices), dtype=bool):
                tied, total = self._line_search(weights, indices, free)
                indices[free] = tied[len(tied) // 2]
            if total >= previous or len(indices) == 1:
                break
            previous = total
        return indices, total

    def _line_search(
        self, weights: np.ndarray, indices: np.ndarray, free: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Move the `free` rules along the grid together; return the cheapest indices, and the cost.

        A vehicle's verdict changes at one index, so a cumulative sum gives the cost at every index.
        """
        size = len(self.grid)

        def added_cost(below: np.ndarray, extra: np.ndarray) -> np.ndarray:
            # A fixed rule gives the verdict at every index of the free ones, or at none.
            ends = np.where(free, below, np.where(below > indices, size, 0)).max(1)
            return np.bincount(ends, weights * extra, size + 1)[:0:-1].cumsum()[::-1]

        totals = weights @ self._ok_cost
        totals = totals + added_cost(self._not_ok_below, self._review_cost - self._ok_cost)
        totals += added_cost(self._act_below, self._act_cost - self._review_cost)
        tied = np.flatnonzero(np.isclose(totals, totals.min(), rtol=1e-9, atol=0))
        return tied, float(totals.min())


def _with_interval(value: float, lows: np.ndarray, highs: np.ndarray) -> dict[str, float]:
    """Give a value its 95% interval, from the two ends of its range in each resample."""
    low = np.quantile(lows, 0.025, method="nearest")
    high = np.quantile(highs, 0.975, method="nearest")
    return {"value": float(value), "low": float(min(low, value)), "high": float(max(high, value))}
