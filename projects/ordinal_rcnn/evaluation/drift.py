"""Drift between two batches of predictions, by a permutation test that needs no labels.

A measure is a number, or a vector, for each photo: its brightness, say, or its expected level.
It is NaN where a photo has none.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import ks_2samp, mannwhitneyu

from ..structures.photo_prediction import PhotoPrediction
from ..structures.predictions import Predictions
from .slices import MAX_VALUES, column_masks

FORMAT_VERSION = 1
MIN_SHIFT = 0.05
_MIN_VEHICLES = 5
_ALPHA = 0.02
"""The significance level for the whole batch, and again for all its slices together."""
_MIN_PERMUTATIONS = 1999
_CHUNK_CELLS = 4_000_000
_QUANTILES = (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)
_QUALITY = ("brightness", "sharpness", "crispness", "overexposure", "glare")
_CHANGES_SHOWN, _PHOTOS_SHOWN = 3, 6
_DARK_CUTS = (0.6, 0.4)
"""A photo is dark if its brightness is under one of these shares of the earlier batch's median."""
_DARK_ALPHA = 0.01
_MIN_DARK_VEHICLES = 3


@dataclass(frozen=True)
class Batch:
    """Predictions, with each photo's vehicle and manifest columns."""

    predictions: Predictions
    vehicles: Sequence[str]
    columns: Sequence[Mapping[str, str]]


class _Change(NamedTuple):
    """A slice that has drifted or, with no column, the whole batch."""

    column: str | None
    value: str | None
    rows: np.ndarray
    results: Mapping[str, Mapping[str, Any]]

    @property
    def lead(self) -> tuple[str, Mapping[str, Any]]:
        """The measure that describes it best, and that measure's result."""
        return next(iter(self.results.items()))


def compare_batches(new: Batch, old: Batch, min_shift: float = MIN_SHIFT) -> dict[str, Any]:
    """Test the whole batch and each manifest value for drift, and return drift.json's contents."""
    photos = [*old.predictions.images, *new.predictions.images]
    is_new = np.arange(len(photos)) >= len(old.vehicles)
    # A vehicle in both batches counts as two, which only makes an alarm less likely.
    vehicle = 2 * np.unique([*old.vehicles, *new.vehicles], return_inverse=True)[1] + is_new
    measures, warnings = _photo_measures(photos), []
    if _model_identity(new.predictions) == _model_identity(old.predictions):
        measures |= _model_measures(old.predictions, new.predictions)
    else:
        warnings.append(
            "The batches were predicted by different models, so only the photos' quality is "
            "compared. Predict both with one model to compare grades and findings."
        )

    def count_vehicles(rows: np.ndarray) -> list[int]:
        return [len(set(vehicle[rows & side])) for side in (~is_new, is_new)]

    def test(rows: np.ndarray, alpha: float, for_darkening: bool) -> dict[str, Any]:
        subset = {name: values[rows] for name, values in measures.items()}
        batches = vehicle[rows], is_new[rows]
        results = _test_measures(subset, *batches, alpha, min_shift)
        for_darkening |= any(result["drifted"] for result in results.values())
        if for_darkening and "brightness" in results:
            _test_darkening(results["brightness"], subset["brightness"], *batches, min_shift)
        drifted = any(result["drifted"] for result in results.values())
        return {"drifted": drifted, "vehicles": count_vehicles(rows), "measures": _ranked(results)}

    everything = np.ones(len(photos), bool)
    whole = test(everything, _ALPHA, for_darkening=True)
    if min(whole["vehicles"]) < _MIN_VEHICLES:
        warnings.append(f"With under {_MIN_VEHICLES} vehicles in a batch, a change can go unseen.")
    slices = [
        (column, value, rows)
        for column, masks in column_masks([*old.columns, *new.columns]).items()
        for value, rows in list(masks.items())[:MAX_VALUES]
        if min(count_vehicles(rows)) >= _MIN_VEHICLES and not rows.all()
    ]
    columns: dict[str, dict[str, Any]] = {}
    changes = []
    # Slices are tested for darkening only once there is an alarm, so they add no false alarms.
    darkened = "dark_share" in whole["measures"].get("brightness", ())
    for column, value, rows in slices:
        result = test(rows, _ALPHA / len(slices), darkened)  # Bonferroni's correction
        columns.setdefault(column, {})[value] = result
        if result["drifted"]:
            changes.append(_Change(column, value, rows, result["measures"]))
    changes.sort(key=lambda change: -change.lead[1]["shift"])
    if whole["drifted"] and not _is_confined(changes, measures, is_new):
        changes.insert(0, _Change(None, None, everything, whole["measures"]))

    def examples(change: _Change, name: str) -> dict[str, list[dict[str, Any]]]:
        values = measures[name].copy()
        values[~change.rows] = np.nan
        rose = change.results[name]["direction"] == "up"
        return _example_photos(values, photos, vehicle, is_new, rose)

    first = changes[0] if changes else _Change(None, None, everything, whole["measures"])
    shown = [name for name in first.results if name != "unread"][:_CHANGES_SHOWN]
    return {
        "format_version": FORMAT_VERSION,
        **whole,
        "drifted": bool(changes),
        "photos": [len(old.vehicles), len(new.vehicles)],
        "min_shift": min_shift,
        "columns": columns,
        "changes": [
            {
                "column": change.column,
                "value": change.value,
                "measure": change.lead[0],
                "photos": examples(change, change.lead[0]) if rank < _CHANGES_SHOWN else None,
            }
            for rank, change in enumerate(changes)
        ],
        "most_changed": {name: examples(first, name) for name in shown},
        "warnings": warnings,
    }


def permutation_p_values(
    measures: Sequence[np.ndarray], vehicle: np.ndarray, is_new: np.ndarray, permutations: int
) -> np.ndarray:
    """Return each measure's p-value, from moving whole vehicles between the batches.

    They are adjusted for testing all the measures at once, by Westfall and Young's max-T.

    Args:
        measures: each (N, D) for N photos. D may differ.
        vehicle: (N,) ids. No id occurs in both batches.
        is_new: (N,) which photos are in the second batch.
    """
    _, first_photo, index = np.unique(vehicle, return_index=True, return_inverse=True)
    membership = csr_array((np.ones(len(index)), (index, np.arange(len(index)))))
    values = np.hstack(measures)
    known = ~np.isnan(values)
    centred = np.where(known, values - np.nansum(values, 0) / known.sum(0).clip(1), 0)
    vehicle_means = membership @ centred / (membership @ known.astype(float)).clip(1)
    vehicle_means = (vehicle_means - vehicle_means.mean(0)) / vehicle_means.std(0).clip(1e-9)

    # A measure's statistic is the norm of the sum over the new vehicles. Row 0 is the observed one.
    rng, labels = np.random.default_rng(0), is_new[first_photo].astype(float)
    sums, chunk = [labels[None] @ vehicle_means], max(1, _CHUNK_CELLS // len(labels))
    for done in range(0, permutations, chunk):
        copies = np.tile(labels, (min(chunk, permutations - done), 1))
        sums.append(rng.permuted(copies, axis=1) @ vehicle_means)
    starts = np.cumsum([0, *(each.shape[1] for each in measures[:-1])])
    norms = np.sqrt(np.add.reduceat(np.concatenate(sums) ** 2, starts, axis=1)).round(6)
    z_scores = (norms - norms.mean(0)) / norms.std(0).clip(1e-6)
    return (z_scores.max(1)[:, None] >= z_scores[0] - 1e-9).mean(0)


def _model_identity(predictions: Predictions) -> tuple[object, ...]:
    sha256 = predictions.model.sha256 if predictions.model else None
    return sha256, predictions.classes, predictions.grades


def _photo_measures(photos: Sequence[PhotoPrediction]) -> dict[str, np.ndarray]:
    measures: dict[str, list[Any]] = {
        "unread": [photo.error is not None for photo in photos],
        "megapixels": [
            photo.width * photo.height / 1e6 if photo.width and photo.height else None
            for photo in photos
        ],
        **{name: [getattr(photo, name) for photo in photos] for name in _QUALITY},
    }
    return {name: np.array(values, float) for name, values in measures.items()}


def _model_measures(old: Predictions, new: Predictions) -> dict[str, np.ndarray]:
    photos, min_score = [*old.images, *new.images], max(old.score_threshold, new.score_threshold)

    def expected_level(photo: PhotoPrediction) -> float | None:
        overall = new.overall_of(photo)
        return float(np.arange(len(overall.probs)) @ overall.probs) if overall else None

    def best_score(photo: PhotoPrediction, class_name: str) -> float | None:
        if photo.error is not None:
            return None
        scores = [each.score for each in photo.detections if each.class_name == class_name]
        return max((score for score in scores if score >= min_score), default=0)

    measures: dict[str, list[Any]] = {
        "level": [expected_level(photo) for photo in photos],
        "unfamiliar": [photo.unfamiliar for photo in photos],
    }
    for name in new.classes:
        measures[f"finding: {name}"] = [best_score(photo, name) for photo in photos]
    lengths = {len(photo.features) for photo in photos if photo.features}
    if len(lengths) == 1:
        missing = [None] * lengths.pop()
        measures["features"] = [photo.features or missing for photo in photos]
    return {name: np.array(values, float) for name, values in measures.items()}


def _test_measures(
    measures: Mapping[str, np.ndarray],
    vehicle: np.ndarray,
    is_new: np.ndarray,
    alpha: float,
    min_shift: float,
) -> dict[str, dict[str, Any]]:
    """Test each measure that both batches have."""
    results: dict[str, dict[str, Any]] = {}
    tested = []
    for name, values in measures.items():
        known = ~np.isnan(values.reshape(len(values), -1)[:, 0])
        if not (known & is_new).any() or not (known & ~is_new).any():
            continue
        scalars = _to_scalars(values, is_new)
        before, after = scalars[known & ~is_new], scalars[known & is_new]
        results[name] = {
            "before": float(before.mean()),
            "after": float(after.mean()),
            "direction": _direction(before, after),
            "shift": float(ks_2samp(before, after, method="asymp").statistic),
        }
        if values.ndim == 2:
            tested.append(values)
        else:
            # Indicators of exceeding some quantiles show a change in spread too, and are robust.
            cuts = np.unique([*np.quantile(values[known], _QUANTILES), values[known].min()])
            tested.append(np.where(known[:, None], values[:, None] > cuts, np.nan))
    permutations = max(_MIN_PERMUTATIONS, math.ceil(4 / alpha))
    p_values = permutation_p_values(tested, vehicle, is_new, permutations).tolist()
    for result, p in zip(results.values(), p_values, strict=True):
        result.update(p=p, drifted=p <= alpha and result["shift"] >= min_shift)
    return results


def _test_darkening(
    result: dict[str, Any],
    brightness: np.ndarray,
    vehicle: np.ndarray,
    is_new: np.ndarray,
    min_shift: float,
) -> None:
    """Test whether more vehicles have dark photos, and update the brightness's `result`.

    A failed lamp darkens only a part of a batch, which hardly moves the bulk of any measure. It is
    the commonest fault, so it gets a one-sided test of its own.
    """
    known = ~np.isnan(brightness)
    brightness, is_new = brightness[known], is_new[known]
    _, first_photo, index = np.unique(vehicle[known], return_index=True, return_inverse=True)
    for cut in _DARK_CUTS:
        is_dark = brightness < cut * np.median(brightness[~is_new])
        shares = np.bincount(index, is_dark) / np.bincount(index)
        before, after = shares[~is_new[first_photo]], shares[is_new[first_photo]]
        if (
            np.count_nonzero(after) < _MIN_DARK_VEHICLES
            or after.mean() - before.mean() <= min_shift
        ):
            continue
        p = mannwhitneyu(after, before, False, alternative="greater", method="asymptotic").pvalue
        if p <= _DARK_ALPHA:
            result.update(p=min(result["p"], float(p)), drifted=True, direction="down")
            result["dark_share"] = [float(is_dark[side].mean()) for side in (~is_new, is_new)]
            return


def _direction(before: np.ndarray, after: np.ndarray) -> str:
    """Say whether a measure went `up` or `down`, or changed mostly in its `spread`."""
    if abs(after.mean() - before.mean()) < abs(after.std() - before.std()) / 4:
        return "spread"
    return "up" if after.mean() >= before.mean() else "down"


def _ranked(results: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Put the measures that drifted first, and then the largest shifts.

    Dark photos also lose glare and sharpness, and mislead the model. So brightness comes before
    those, unless it has moved far less.
    """

    def key(name: str) -> tuple[bool, float]:
        result = results[name]
        if name == "brightness" and result["drifted"]:
            return False, -math.inf if "dark_share" in result else -2 * result["shift"]
        return not result["drifted"], -result["shift"]

    return {name: results[name] for name in sorted(results, key=key)}


def _is_confined(
    changes: Sequence[_Change], measures: Mapping[str, np.ndarray], is_new: np.ndarray
) -> bool:
    """Tell whether the first change leaves its column's other values much as they were."""
    if not changes:
        return False
    name, result = changes[0].lead
    inside = np.any([each.rows for each in changes if each.column == changes[0].column], 0)
    scalars = _to_scalars(measures[name], is_new)
    others = ~inside & ~np.isnan(scalars)
    before, after = scalars[others & ~is_new], scalars[others & is_new]
    if not (len(before) and len(after)):
        return False
    return ks_2samp(before, after, method="asymp").statistic < result["shift"] / 2


def _to_scalars(values: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """Project a vector measure on the direction from the old batch's mean to the new one's."""
    if values.ndim == 1:
        return values
    before, after = np.nanmean(values[~is_new], 0), np.nanmean(values[is_new], 0)
    return (values - before) @ (after - before) / max(np.linalg.norm(after - before), 1e-9)


def _example_photos(
    values: np.ndarray,
    photos: Sequence[PhotoPrediction],
    vehicle: np.ndarray,
    is_new: np.ndarray,
    rose: bool,
) -> dict[str, list[dict[str, Any]]]:
    """Return `usual` photos of the old batch, and the new batch's most `changed` ones."""
    scalars = _to_scalars(values, is_new)
    rank = -scalars if rose else scalars
    # Where few photos have changed, the list must not be filled up with ordinary ones.
    unusual = is_new & (rank < np.nanquantile(rank[~is_new], 0.05))

    def lowest(batch: np.ndarray, key: np.ndarray) -> list[dict[str, Any]]:
        rows = np.flatnonzero(batch & ~np.isnan(scalars))
        rows = rows[np.argsort(key[rows], kind="stable")]
        one_per_vehicle = rows[np.sort(np.unique(vehicle[rows], return_index=True)[1])]
        return [
            {"file_name": photos[row].file_name, "value": float(scalars[row])}
            for row in one_per_vehicle[:_PHOTOS_SHOWN]
        ]

    return {
        "usual": lowest(~is_new, np.abs(scalars - np.nanmedian(scalars[~is_new]))),
        "changed": lowest(unusual if unusual.any() else is_new, rank),
    }
