"""95% confidence intervals from a cluster bootstrap of vehicles, by reweighting one set of matches.

Photos of one vehicle share their light, dirt and labeller, so resampling boxes or photos gives
intervals that are too narrow. One `Bootstrap` uses the same resamples for every model, so its
draws can be subtracted (a paired difference) or averaged (the mean over seeds).
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypedDict

import numpy as np
from scipy import stats

from ..structures.annotations import Split
from ..structures.errors import OrdinalRCNNError
from .box_metrics import GRADE_METRICS, box_metrics
from .matching import Matches
from .photo_metrics import PHOTO_PREFIX, level_metrics
from .scores import to_plain

RESAMPLES = 1000
BOX_METRICS = ("gAP", "gAP50", "AP", "AP50", "AP_strict", *GRADE_METRICS, "recall", "precision")
_CHUNK_CELLS = 1_000_000

Draws = dict[str, np.ndarray]
"""Each metric's (1 + resamples,) values: on the split itself, then on each resample."""


class Estimate(TypedDict):
    """A metric and its 95% interval; None where undefined."""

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
        groups = [sample.group for sample in split.samples]
        names, self._vehicle = np.unique(groups, return_inverse=True)
        self.vehicles, self._grades = len(names), split.grades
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

    def count_vehicles(self, photos: np.ndarray) -> int:
        """Count the vehicles of the photos in an (N,) mask."""
        return len(np.unique(self._vehicle[photos]))

    def draws(
        self, matches: Matches, names: Collection[str] = BOX_METRICS, threshold: float | None = None
    ) -> Draws:
        """Return the draws of a model's box metrics."""
        chunks = [
            box_metrics(matches, names, weights=weights, threshold=threshold)
            for weights in self._weight_chunks(len(matches.detections))
        ]
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in names}

    def level_draws(self, confusions: np.ndarray, prefix: str = PHOTO_PREFIX) -> Draws:
        """Return the draws of the photo metrics, from `PhotoLevels.confusions`."""
        sums = [np.tensordot(weights, confusions, 1) for weights in self._weight_chunks()]
        metrics = level_metrics(np.concatenate(sums), self._grades)
        return {prefix + name: draws for name, draws in metrics.items()}

    def all_draws(self, matches: Matches, threshold: float) -> Draws:
        """Return the draws of a model's box metrics and photo metrics."""
        boxes = self.draws(matches, threshold=threshold)
        return boxes | self.level_draws(matches.levels.confusions())

    def estimate(self, draws: np.ndarray, vehicles: int | None = None) -> Estimate:
        """Turn one metric's draws into its value and percentile interval.

        Args:
            draws: (1 + resamples,), or one such row for each training seed. The estimate is then
                of their mean, and Student's interval over the seeds is added in quadrature.
            vehicles: how many the metric is computed from, if not all.
        """
        by_seed, n = np.atleast_2d(draws), self.vehicles if vehicles is None else vehicles
        mean = by_seed.mean(0)
        value, resampled = float(mean[0]), mean[1:][~np.isnan(mean[1:])]
        if np.isnan(value) or not len(resampled) or n < 2:
            return Estimate(value=to_plain(value), low=None, high=None)
        # Plain percentiles are too narrow for few vehicles: use the expanded percentile interval.
        tail = stats.norm.cdf(stats.t.ppf(0.025, n - 1) * np.sqrt(n / (n - 1)))
        low, high = np.quantile(resampled, [tail, 1 - tail])
        seeds = len(by_seed)
        if seeds > 1:
            margin = stats.t.ppf(0.975, seeds - 1) * by_seed[:, 0].std(ddof=1) / np.sqrt(seeds)
            low = value - np.hypot(margin, max(value - low, 0))
            high = value + np.hypot(margin, max(high - value, 0))
        return Estimate(value=value, low=float(low), high=float(high))

    def estimates(self, draws: Mapping[str, np.ndarray]) -> dict[str, Estimate]:
        """Return the `estimate` of each box metric and photo metric."""
        estimates = {}
        for name, values in draws.items():
            vehicles = self.vehicles if name.startswith(PHOTO_PREFIX) else self._boxed_vehicles
            estimates[name] = self.estimate(values, vehicles)
        return estimates

    def level_estimates(self, confusions: np.ndarray) -> dict[str, Estimate]:
        """Return the `level_metrics` of `PhotoLevels.confusions`, with their intervals.

        With 0 errors in 20 vehicles, every resample has 0 errors too. So the interval of a
        proportion is widened to Wilson's for its number of vehicles.
        """

        def vehicles(gt_levels: slice) -> int:
            return self.count_vehicles(confusions[:, gt_levels].any((1, 2)))

        total, clean, dirty = vehicles(np.s_[:]), vehicles(np.s_[:1]), vehicles(np.s_[1:])
        estimates = {
            name: self.estimate(draws, dirty if name.startswith("dirty_") else total)
            for name, draws in self.level_draws(confusions, prefix="").items()
        }
        for level, grade in enumerate(self._grades, 1):
            _widen_to_wilson(estimates[f"found_{grade}"], vehicles(np.s_[level:]))
            _widen_to_wilson(estimates[f"clean_called_{grade}"], clean)
        return estimates

    def compare(self, ours: Draws, theirs: Draws) -> dict[str, Any]:
        """Return their estimates, and each metric's paired `difference`: ours minus theirs."""
        paired = self.estimates({name: ours[name] - values for name, values in theirs.items()})
        return {"figures": self.estimates(theirs), "difference": with_verdicts(paired)}

    def _weight_chunks(self, detections: int = 0) -> Iterator[np.ndarray]:
        """Yield `weights` a few rows at a time, so that arrays of rows by detections stay small."""
        rows = max(1, _CHUNK_CELLS // max(1, detections, len(self._vehicle)))
        for start in range(0, len(self._counts), rows):
            yield self.weights(slice(start, start + rows))


def lower_is_better(name: str) -> bool:
    """Say whether a metric measures an error."""
    name = name.removeprefix(PHOTO_PREFIX).removeprefix("dirty_")
    return name in ("MAE", "macro_MAE", "far_error_share") or name.startswith("clean_called_")


def with_verdicts(differences: Mapping[str, Estimate]) -> dict[str, dict[str, Any]]:
    """Add its `verdict` to each paired difference."""
    return {name: {**each, "verdict": verdict(name, each)} for name, each in differences.items()}


def verdict(name: str, difference: Estimate) -> str:
    """Say whether a paired difference in the metric `name` is better, worse or not clear."""
    low, high = difference["low"], difference["high"]
    if low is None or high is None or low <= 0 <= high:
        return "no clear difference"
    improved = high < 0 if lower_is_better(name) else low > 0
    return "better" if improved else "worse"


def _widen_to_wilson(share: Estimate, count: int) -> None:
    if share["value"] is None or share["low"] is None or share["high"] is None:
        return
    wilson = stats.binomtest(round(share["value"] * count), count).proportion_ci(0.95, "wilson")
    share["low"] = min(share["low"], float(wilson.low))
    share["high"] = max(share["high"], float(wilson.high))
