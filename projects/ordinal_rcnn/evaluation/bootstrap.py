"""95% intervals that resample vehicles, by reweighting one set of matches.

Photos of one vehicle share their light, dirt and labeller, so resampling boxes or photos gives
intervals that are too narrow. One `Bootstrap` uses the same resamples for every model, so its
draws can be subtracted (a paired difference) or averaged (the mean over seeds).
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypedDict

import numpy as np
from scipy.special import ndtr, stdtrit

from ..structures.errors import OrdinalRCNNError
from ..structures.records import Split
from .gap import graded_precision, plain_precision
from .matching import Matches
from .ordinal import agreement, mean_defined, number, ratio
from .overall import PREFIX, level_metrics
from .scores import GRADE_METRICS, resolve_threshold

RESAMPLES = 1000
METRICS = ("gAP", "gAP50", "AP", "AP50", "AP_strict", *GRADE_METRICS, "recall", "precision")
_CELLS_AT_ONCE = 1_000_000

Draws = dict[str, np.ndarray]
"""Figures as (1 + resamples,) values each, the first on the split itself."""


class Estimate(TypedDict):
    """A figure and its 95% interval; None where undefined."""

    value: float | None
    low: float | None
    high: float | None


class Bootstrap:
    """Resamples of one split's vehicles.

    Example:
        bootstrap = Bootstrap(split)
        new, old = bootstrap.draws(match(split, a)), bootstrap.draws(match(split, b))
        gain = bootstrap.estimate(new["gAP"] - old["gAP"])
    """

    def __init__(self, split: Split, resamples: int = RESAMPLES, seed: int = 0) -> None:
        if resamples != 0 and not 100 <= resamples <= 100_000:
            raise OrdinalRCNNError(
                f"Cannot make intervals from {resamples} resamples. Give 100 to 100000, or 0 for "
                "no intervals."
            )
        names, self._vehicle = np.unique([s.group for s in split.samples], return_inverse=True)
        self.vehicles, self.grades = len(names), split.grades
        boxed = split.boxed() if split.has_boxes else split
        self._boxed_vehicles = len({sample.group for sample in boxed.samples})
        self.resamples = resamples if self.vehicles > 1 else 0
        self._counts = np.ones((1 + self.resamples, self.vehicles), np.uint8)
        rng = np.random.default_rng(seed)
        for row in self._counts[1:]:
            row[:] = np.bincount(rng.integers(len(row), size=len(row)), minlength=len(row))

    def weights(self, rows: slice = slice(None)) -> np.ndarray:
        """Return how often each photo counts, as (1 + resamples, N). Row 0 is the split itself."""
        return self._counts[rows].take(self._vehicle, axis=1).astype(float)

    def vehicles_in(self, photos: np.ndarray) -> int:
        """Count the vehicles of the photos that an (N,) mask chooses."""
        return len(np.unique(self._vehicle[photos]))

    def draws(
        self,
        matches: Matches,
        figures: Collection[str] = METRICS,
        *,
        threshold: float | None = None,
        tolerance: float | None = None,
    ) -> Draws:
        """Return a model's box figures on the split and on each resample."""
        parts = [
            weighted_metrics(matches, weights, figures, threshold, tolerance)
            for weights in self._in_parts(len(matches.found))
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in figures}

    def level_draws(self, tables: np.ndarray) -> Draws:
        """Return the photo figures of `Levels.tables` likewise, with `PREFIX` before each name."""
        sums = np.concatenate([np.tensordot(weights, tables, 1) for weights in self._in_parts()])
        return {PREFIX + name: draws for name, draws in level_metrics(sums, self.grades).items()}

    def all_draws(
        self, matches: Matches, threshold: float, tolerance: float | None = None
    ) -> Draws:
        """Return a model's box figures and its photo figures."""
        boxes = self.draws(matches, threshold=threshold, tolerance=tolerance)
        return boxes | self.level_draws(matches.levels.tables())

    def _in_parts(self, width: int = 1) -> Iterator[np.ndarray]:
        step = max(1, _CELLS_AT_ONCE // max(1, width, len(self._vehicle)))
        return (self.weights(slice(row, row + step)) for row in range(0, len(self._counts), step))

    def estimate(self, draws: np.ndarray, vehicles: int | None = None) -> Estimate:
        """Turn one figure's draws into its value and percentile interval.

        Args:
            draws: (1 + resamples,), or one such row for each seed of a training. The interval of
                their mean then adds, as a second leg, Student's interval of the seeds' values.
            vehicles: how many the figure rests on, if not all.
        """
        seeds, n = np.atleast_2d(draws), self.vehicles if vehicles is None else vehicles
        draws = seeds.mean(0)
        value, defined = float(draws[0]), draws[1:][~np.isnan(draws[1:])]
        if np.isnan(value) or not len(defined) or n < 2:
            return Estimate(value=number(value), low=None, high=None)
        # Plain percentiles are too narrow for few vehicles; widen them as Student's t does.
        tail = ndtr(stdtrit(n - 1, 0.025) * np.sqrt(n / (n - 1)))
        ends = np.quantile(defined, [tail, 1 - tail])
        if (count := len(seeds)) > 1:
            luck = stdtrit(count - 1, 0.975) * seeds[:, 0].std(ddof=1) / np.sqrt(count)
            ends = value + np.hypot(luck, (ends - value).clip([-np.inf, 0], [0, np.inf])) * [-1, 1]
        return Estimate(value=value, low=float(ends[0]), high=float(ends[1]))

    def estimates(self, draws: Mapping[str, np.ndarray]) -> dict[str, Estimate]:
        """Return the `estimate` of every figure."""
        return {
            name: self.estimate(values, None if name.startswith(PREFIX) else self._boxed_vehicles)
            for name, values in draws.items()
        }

    def beside(self, ours: Draws, theirs: Draws) -> dict[str, Any]:
        """Return their `figures`, and the `difference` of each: ours less theirs."""
        paired = self.estimates({name: ours[name] - values for name, values in theirs.items()})
        return {"figures": self.estimates(theirs), "difference": with_verdicts(paired)}


def lower_is_better(name: str) -> bool:
    """Say whether a figure measures an error."""
    name = name.removeprefix(PREFIX).removeprefix("dirty_")
    return name in ("MAE", "macro_MAE", "far_error_share") or name.startswith("clean_called_")


def with_verdicts(differences: Mapping[str, Estimate]) -> dict[str, dict[str, Any]]:
    """Add its `verdict` to each paired difference."""
    return {name: {**each, "verdict": verdict(name, each)} for name, each in differences.items()}


def verdict(name: str, difference: Estimate) -> str:
    """Say whether a paired difference in the figure `name` is better, worse or not clear."""
    low, high = difference["low"], difference["high"]
    if low is None or high is None or low <= 0 <= high:
        return "no clear difference"
    return "better" if (low > 0) != lower_is_better(name) else "worse"


def weighted_metrics(
    matches: Matches,
    weights: np.ndarray,
    figures: Collection[str] = METRICS,
    threshold: float | None = None,
    tolerance: float | None = None,
) -> dict[str, np.ndarray]:
    """Return (B,) values of `figures` under (B, N) weights on the photos; NaN where undefined."""
    values = _threshold_metrics(matches, weights, resolve_threshold(matches, threshold))
    wanted = set() if matches.whole_photo else set(figures)
    curves = {}
    if wanted & {"gAP", "gAP50"}:
        curves["gAP"] = graded_precision(matches, [matches.found.grade], weights, tolerance)[0]
    if wanted & {"AP", "AP50"}:
        curves["AP"] = plain_precision(matches, matches.by_class, weights)
    if "AP_strict" in wanted:
        curves["AP_strict"] = plain_precision(matches, matches.by_class_and_grade, weights)
    for name, precision in curves.items():
        values[name] = mean_defined(precision, (1, 2))
        values[f"{name}50"] = mean_defined(precision[..., 0], 1)
    return {name: values.get(name, np.full(len(weights), np.nan)) for name in figures}


def _threshold_metrics(
    matches: Matches, weights: np.ndarray, threshold: float
) -> dict[str, np.ndarray]:
    true, found, k = matches.true, matches.found, len(matches.split.grades)
    pairs, partners = matches.graded_hits(threshold)
    tables = np.zeros((len(matches.boxed), k, k))
    np.add.at(tables, (found.photo[pairs], true.grade[partners], found.grade[pairs]), 1)
    hits, alarms, boxes = (
        weights @ np.bincount(photos, minlength=len(matches.boxed))
        for photos in (
            found.photo[matches.hits(threshold)[0]],
            found.photo[matches.false_alarms(threshold)],
            true.photo[~true.crowd],
        )
    )
    return {
        **agreement(np.tensordot(weights, tables, 1)),
        "recall": ratio(hits, boxes),
        "precision": ratio(hits, hits + alarms),
    }
