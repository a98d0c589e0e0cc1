"""95% intervals that resample vehicles, by reweighting one set of matches.

Photos of one vehicle share their light, dirt and labeller, so resampling boxes or photos gives
intervals that are too narrow. One `Bootstrap` uses the same resamples for every model, so its
draws can be subtracted (a paired difference) or averaged (the mean over seeds).
"""

from collections.abc import Collection, Mapping
from typing import TypedDict

import numpy as np
from scipy.special import ndtr, stdtrit

from ..core.errors import OrdinalRCNNError
from ..core.records import Split
from .gap import graded_precision, plain_precision
from .matching import Matches
from .ordinal import agreement, mean_defined, number, ratio
from .scores import resolve_threshold
from .text import GRADE_FIGURES

RESAMPLES = 1000
FIGURES = ("gAP", "gAP50", "AP", "AP50", "AP_strict", *GRADE_FIGURES, "recall", "precision")
LOWER_IS_BETTER = ("MAE", "macro_MAE", "far_error_share")
_CELLS_AT_ONCE = 1_000_000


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
        self.vehicles = len(names)
        self.resamples = resamples if self.vehicles > 1 else 0
        self._counts = np.ones((1 + self.resamples, self.vehicles), np.uint8)
        rng = np.random.default_rng(seed)
        for row in self._counts[1:]:
            row[:] = np.bincount(rng.integers(len(row), size=len(row)), minlength=len(row))

    def weights(self, rows: slice = slice(None)) -> np.ndarray:
        """Return how often each photo counts, as (1 + resamples, N). Row 0 is the split itself."""
        return self._counts[rows].take(self._vehicle, axis=1).astype(float)

    def draws(
        self,
        matches: Matches,
        figures: Collection[str] = FIGURES,
        *,
        threshold: float | None = None,
        tolerance: float | None = None,
    ) -> dict[str, np.ndarray]:
        """Return each figure as (1 + resamples,) values, the first on the split itself."""
        step = max(1, _CELLS_AT_ONCE // max(1, len(matches.found), len(matches.photos)))
        parts = [
            weighted_figures(
                matches, self.weights(slice(start, start + step)), figures, threshold, tolerance
            )
            for start in range(0, len(self._counts), step)
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in figures}

    def estimate(self, draws: np.ndarray) -> Estimate:
        """Turn one figure's draws into its value and percentile interval."""
        defined = draws[1:][~np.isnan(draws[1:])]
        if np.isnan(draws[0]) or not len(defined):
            return Estimate(value=number(draws[0]), low=None, high=None)
        # Plain percentiles are too narrow for few vehicles; widen them as Student's t does.
        n = self.vehicles
        tail = ndtr(stdtrit(n - 1, 0.025) * np.sqrt(n / (n - 1)))
        low, high = np.quantile(defined, [tail, 1 - tail])
        return Estimate(value=float(draws[0]), low=float(low), high=float(high))

    def estimates(self, draws: Mapping[str, np.ndarray]) -> dict[str, Estimate]:
        """Return the `estimate` of every figure."""
        return {name: self.estimate(values) for name, values in draws.items()}


def verdict(name: str, difference: Estimate) -> str:
    """Say whether a paired difference in the figure `name` is better, worse or not clear."""
    low, high = difference["low"], difference["high"]
    if low is None or high is None or low <= 0 <= high:
        return "no clear difference"
    return "better" if (low > 0) != (name in LOWER_IS_BETTER) else "worse"


def weighted_figures(
    matches: Matches,
    weights: np.ndarray,
    figures: Collection[str] = FIGURES,
    threshold: float | None = None,
    tolerance: float | None = None,
) -> dict[str, np.ndarray]:
    """Return (B,) values of `figures` under (B, N) weights on the photos; NaN where undefined."""
    values = _threshold_figures(matches, weights, resolve_threshold(matches, threshold))
    wanted = set() if matches.split.whole_photo else set(figures)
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


def _threshold_figures(
    matches: Matches, weights: np.ndarray, threshold: float
) -> dict[str, np.ndarray]:
    true, found, k = matches.true, matches.found, len(matches.split.grades)
    pairs, partners = matches.graded_hits(threshold)
    tables = np.zeros((len(matches.photos), k, k))
    np.add.at(tables, (found.photo[pairs], true.grade[partners], found.grade[pairs]), 1)
    hits, alarms, boxes = (
        weights @ np.bincount(photos, minlength=len(matches.photos))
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
