"""95% confidence intervals from a cluster bootstrap of vehicles, by reweighting one set of matches.

Photos of one vehicle share their light, dirt and labeller, so resampling boxes or photos gives
intervals that are too narrow. One `Bootstrap` uses the same resamples for every model, so its
draws can be subtracted (a paired difference) or averaged (the mean over seeds).

Resampling cannot show a mistake that the split lacks: with no error in 3 vehicles, every resample
has none. So an interval also allows for a kind of vehicle that the split may have missed.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict

import numpy as np
from scipy.special import ndtr, stdtrit  # scipy.stats would slow the start of every command

from ..ordinal.metrics import safe_divide
from ..structures.annotations import Split
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import CLEAN
from .box_metrics import BACKGROUND, GRADE_METRICS, box_confusions, box_metrics, resolve_threshold
from .matching import Matches
from .photo_metrics import PHOTO_PREFIX, level_metrics
from .scores import to_plain

RESAMPLES = 1000
BOX_METRICS = ("gAP", "gAP50", "AP", "AP50", "AP_strict", *GRADE_METRICS, "recall", "precision")
WASH_PREFIX = "wash_"
"""The prefix of the shares of vehicles that get a wrong or a doubtful verdict."""
_CHUNK_CELLS = 1_000_000
_TAIL = 0.025
_SHARES = ("accuracy", "far_error_share", "recall", "precision", "coverage")
_FEW_VEHICLES = 10


@dataclass(frozen=True)
class Draws:
    """Some metrics of one model, on the split itself and then on each resample."""

    values: dict[str, np.ndarray]
    """Each (1 + resamples,), or one such row for each training seed."""
    vehicles: dict[str, float]
    """How many vehicles each metric rests on. For a rare grade, that is far fewer than all."""
    paired: bool = False
    """The values are differences between two models."""

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[name]

    def __or__(self, other: "Draws") -> "Draws":
        return Draws(self.values | other.values, self.vehicles | other.vehicles, self.paired)

    def __sub__(self, other: "Draws") -> "Draws":
        """Return the paired differences in the metrics that both have."""
        names = [name for name in self.values if name in other.values]
        values = {name: self[name] - other[name] for name in names}
        vehicles = {name: min(self.vehicles[name], other.vehicles[name]) for name in names}
        return Draws(values, vehicles, paired=True)

    @classmethod
    def of_seeds(cls, seeds: Sequence["Draws"]) -> Self:
        """Stack the draws of several training seeds."""
        names = seeds[0].values
        values = {name: np.stack([each[name] for each in seeds]) for name in names}
        vehicles = {name: min(each.vehicles[name] for each in seeds) for name in names}
        return cls(values, vehicles)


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
        gain = bootstrap.estimates(new - old)["gAP"]
    """

    def __init__(self, split: Split, resamples: int = RESAMPLES, seed: int = 0) -> None:
        if resamples != 0 and not 100 <= resamples <= 100_000:
            raise OrdinalRCNNError(
                f"Cannot make intervals from {resamples} resamples. Give 100 to 100000, or 0 for "
                "no intervals."
            )
        groups = [sample.group for sample in split.samples]
        self._names, self._vehicle = np.unique(groups, return_inverse=True)
        self.vehicles, self._grades = len(self._names), split.grades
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
        values = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in names}
        confusions = box_confusions(matches, resolve_threshold(matches, threshold))
        total, graded = confusions.sum((1, 2)), confusions[:, :BACKGROUND, :BACKGROUND]
        cases = {
            "recall": total - confusions[:, BACKGROUND].sum(1),
            "precision": total - confusions[:, :, BACKGROUND].sum(1),
            **dict.fromkeys(GRADE_METRICS, graded.sum((1, 2))),
            **dict.fromkeys(("QWK", "macro_MAE"), _outside_commonest(graded)),
        }
        vehicles = {name: self._effective_vehicles(counts) for name, counts in cases.items()}
        with_boxes = self.count_vehicles(cases["recall"] > 0)
        return Draws(values, {name: vehicles.get(name, with_boxes) for name in names})

    def level_draws(self, confusions: np.ndarray, prefix: str = PHOTO_PREFIX) -> Draws:
        """Return the draws of the photo metrics, from `PhotoLevels.confusions`."""
        sums = [np.tensordot(weights, confusions, 1) for weights in self._weight_chunks()]
        metrics = level_metrics(np.concatenate(sums), self._grades)
        dirty = confusions[:, 1:]
        cases = {
            **dict.fromkeys(("MAE", "accuracy"), confusions.sum((1, 2))),
            "dirty_MAE": dirty.sum((1, 2)),
            "QWK": _outside_commonest(confusions),
            "dirty_QWK": _outside_commonest(dirty),
        }
        for level, grade in enumerate(self._grades, 1):
            cases[f"found_{grade}"] = confusions[:, level:].sum((1, 2))
            cases[f"clean_called_{grade}"] = confusions[:, CLEAN].sum(1)
        return Draws(
            {prefix + name: values for name, values in metrics.items()},
            {prefix + name: self._effective_vehicles(cases[name]) for name in metrics},
        )

    def share_draws(self, name: str, these: Collection[str], among: Collection[str]) -> Draws:
        """Return the draws of the share of the vehicles `among` that are in `these`."""
        counted = np.isin(self._names, list(among))
        hits = counted & np.isin(self._names, list(these))
        shares = safe_divide(self._counts[:, hits].sum(1), self._counts[:, counted].sum(1))
        return Draws({name: shares}, {name: int(counted.sum())})

    def all_draws(self, matches: Matches, threshold: float) -> Draws:
        """Return the draws of a model's box metrics and photo metrics."""
        boxes = self.draws(matches, threshold=threshold)
        return boxes | self.level_draws(matches.levels.confusions())

    def estimates(self, draws: Draws) -> dict[str, Estimate]:
        """Return each metric's value and interval.

        With several seeds the value is their mean, and the interval covers their spread too.
        """
        return {name: self._estimate(draws, name) for name in draws.values}

    def level_estimates(self, confusions: np.ndarray) -> dict[str, Estimate]:
        """Return the `level_metrics` of `PhotoLevels.confusions`, with their intervals."""
        return self.estimates(self.level_draws(confusions, prefix=""))

    def compare(self, ours: Draws, theirs: Draws) -> dict[str, Any]:
        """Return their estimates, and each metric's paired `difference`: ours minus theirs."""
        paired = self.estimates(ours - theirs)
        return {"figures": self.estimates(theirs), "difference": with_verdicts(paired)}

    def _estimate(self, draws: Draws, name: str) -> Estimate:
        by_seed, n = np.atleast_2d(draws[name]), max(draws.vehicles[name], 1)
        mean = by_seed.mean(0)
        value, resampled = float(mean[0]), mean[1:][~np.isnan(mean[1:])]
        if np.isnan(value) or not len(resampled):
            return Estimate(value=to_plain(value), low=None, high=None)

        # Plain percentiles are too narrow for few vehicles: use the expanded percentile interval.
        tail = ndtr(stdtrit(n - 1, _TAIL) * np.sqrt(n / (n - 1))) if n > 2 else 0
        low, high = np.quantile(resampled, [tail, 1 - tail])
        margins = np.array([value - low, high - value]).clip(0)

        lowest, highest = self._range(name)
        if draws.paired:
            lowest, highest = lowest - highest, highest - lowest
        room = np.array([value - lowest, highest - value])
        # A kind of vehicle that makes up this share of a fleet is absent from 2.5% of splits.
        unseen = 1 - _TAIL ** (1 / n)
        if is_share(name):
            # With no error this is Clopper and Pearson's interval; between models, the sign test.
            margins = np.hypot(margins, unseen * room)
        elif n < _FEW_VEHICLES or np.isclose(low, high):
            # Other metrics vary from vehicle to vehicle, which enough resampled vehicles show.
            margins = np.maximum(margins, unseen * room)

        if (seeds := len(by_seed)) > 1:
            error = by_seed[:, 0].std(ddof=1) / np.sqrt(seeds)
            margins = np.hypot(margins, stdtrit(seeds - 1, 1 - _TAIL) * error)
        below, above = np.minimum(margins, room.clip(0)).tolist()
        return Estimate(value=value, low=value - below, high=value + above)

    def _range(self, name: str) -> tuple[float, float]:
        """Return the lowest and the highest value that a metric can have."""
        if is_share(name):
            return 0, 1
        if name.endswith("QWK"):
            return -1, 1
        return (0, len(self._grades)) if name.endswith("MAE") else (0, 100)

    def _effective_vehicles(self, cases: np.ndarray) -> float:
        """Return Kish's effective number of vehicles, from each photo's (N,) number of cases.

        It is lower than their count where a few vehicles hold most of the cases.
        """
        by_vehicle = np.bincount(self._vehicle, cases)
        return float(by_vehicle.sum() ** 2 / max((by_vehicle**2).sum(), 1))

    def _weight_chunks(self, detections: int = 0) -> Iterator[np.ndarray]:
        """Yield `weights` a few rows at a time, so that arrays of rows by detections stay small."""
        rows = max(1, _CHUNK_CELLS // max(1, detections, len(self._vehicle)))
        for start in range(0, len(self._counts), rows):
            yield self.weights(slice(start, start + rows))


def is_share(name: str) -> bool:
    """Say whether a metric is a share, from 0 to 1."""
    name = name.removeprefix(PHOTO_PREFIX)
    return name in _SHARES or name.startswith(("found_", "clean_called_", WASH_PREFIX))


def lower_is_better(name: str) -> bool:
    """Say whether a metric measures an error."""
    name = name.removeprefix(PHOTO_PREFIX).removeprefix("dirty_")
    return name in ("MAE", "macro_MAE", "far_error_share") or name.startswith(
        ("clean_called_", WASH_PREFIX)
    )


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


def _outside_commonest(confusions: np.ndarray) -> np.ndarray:
    """Count each photo's cases whose true grade is not the commonest, from (N, rows, columns).

    Kappa rests on these: among 40 clean vehicles, a single dirty one decides it.
    """
    by_grade = confusions.sum(2)
    return by_grade.sum(1) - by_grade[:, by_grade.sum(0).argmax()]
