"""Two batches of predictions, with no labels: have the photos or what is found in them changed?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import ks_2samp

from ..structures.photo_prediction import PhotoPrediction
from ..structures.predictions import Predictions
from .permutation import p_values
from .slices import MAX_VALUES, column_masks

FORMAT_VERSION = 1
MIN_SHIFT = 0.05
LEAST_VEHICLES = 5
_ALARM = 0.02
"""The chance of a false alarm over the whole batch, and again over all its parts together."""
_ROUNDS = 1999
_CUTS = (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)
_QUALITY = ("brightness", "sharpness", "crispness", "overexposure", "glare")
_MEASURES_SHOWN, _PHOTOS_SHOWN = 3, 6


@dataclass(frozen=True)
class Batch:
    """Predictions, with each photo's vehicle and manifest columns."""

    predictions: Predictions
    vehicles: Sequence[str]
    columns: Sequence[Mapping[str, str]]


def compare_batches(new: Batch, old: Batch, min_shift: float = MIN_SHIFT) -> dict[str, Any]:
    """Return the contents of drift.json, as docs/drift.md describes them."""
    photos = [*old.predictions.images, *new.predictions.images]
    is_new = np.arange(len(photos)) >= len(old.vehicles)
    # A vehicle in both batches counts as two, which only makes an alarm less likely.
    vehicle = 2 * np.unique([*old.vehicles, *new.vehicles], return_inverse=True)[1] + is_new
    same_model = _model(new.predictions) == _model(old.predictions)
    measures = _of_photos(photos)
    if same_model:
        measures |= _of_model(old.predictions, new.predictions)

    def counts(rows: np.ndarray) -> list[int]:
        return [len(set(vehicle[rows & side])) for side in (~is_new, is_new)]

    def test(rows: np.ndarray, alarm: float) -> dict[str, Any]:
        chosen = {name: values[rows] for name, values in measures.items()}
        found = _test(chosen, vehicle[rows], is_new[rows], alarm, min_shift)
        drifted = any(each["drifted"] for each in found.values())
        return {"drifted": drifted, "vehicles": counts(rows), "measures": found}

    whole = test(np.ones(len(photos), bool), _ALARM)
    parts = [
        (column, value, rows)
        for column, masks in column_masks([*old.columns, *new.columns]).items()
        for value, rows in list(masks.items())[:MAX_VALUES]
        if min(counts(rows)) >= LEAST_VEHICLES and not rows.all()
    ]
    columns: dict[str, dict[str, Any]] = {}
    for column, value, rows in parts:
        columns.setdefault(column, {})[value] = test(rows, _ALARM / len(parts))
    tests = [whole, *(part for values in columns.values() for part in values.values())]

    warnings = []
    if not same_model:
        warnings.append(
            "The batches were predicted by different models, so only the photos' quality is "
            "compared. Predict both with one model to compare grades and findings."
        )
    if min(whole["vehicles"]) < LEAST_VEHICLES:
        warnings.append(f"With under {LEAST_VEHICLES} vehicles in a batch, a change can go unseen.")
    ranked = [name for name in whole["measures"] if name != "unread"][:_MEASURES_SHOWN]
    return {
        "format_version": FORMAT_VERSION,
        **whole,
        "drifted": any(each["drifted"] for each in tests),
        "photos": [len(old.vehicles), len(new.vehicles)],
        "min_shift": min_shift,
        "columns": columns,
        "most_changed": {x: _extremes(measures[x], photos, vehicle, is_new) for x in ranked},
        "warnings": warnings,
    }


def _model(predictions: Predictions) -> tuple[object, ...]:
    return predictions.model and predictions.model.sha256, predictions.classes, predictions.grades


def _of_photos(photos: Sequence[PhotoPrediction]) -> dict[str, np.ndarray]:
    columns: dict[str, list[float | None]] = {
        "unread": [photo.error is not None for photo in photos],
        "megapixels": [(photo.width or 0) * (photo.height or 0) / 1e6 or None for photo in photos],
        **{name: [getattr(photo, name) for photo in photos] for name in _QUALITY},
    }
    return {name: np.array(values, float) for name, values in columns.items()}


def _of_model(old: Predictions, new: Predictions) -> dict[str, np.ndarray]:
    photos, floor = [*old.images, *new.images], max(old.score_threshold, new.score_threshold)
    grades = [batch.overall_of(photo) for batch in (old, new) for photo in batch.images]
    columns: dict[str, list[Any]] = {
        "level": [each and np.arange(len(each.probs)) @ each.probs for each in grades],
        "unfamiliar": [photo.unfamiliar for photo in photos],
    }
    for name in new.classes:
        best = (max([0, *(d.score for d in x.detections if d.class_name == name)]) for x in photos)
        columns[f"finding: {name}"] = [
            score * (score >= floor) if read else None
            for score, read in zip(best, grades, strict=True)
        ]
    if len(lengths := {len(photo.features) for photo in photos if photo.features}) == 1:
        columns["features"] = [photo.features or [None] * min(lengths) for photo in photos]
    return {name: np.array(values, float) for name, values in columns.items()}


def _test(
    measures: Mapping[str, np.ndarray],
    vehicle: np.ndarray,
    is_new: np.ndarray,
    alarm: float,
    min_shift: float,
) -> dict[str, dict[str, Any]]:
    """Return what changed in each measure that both batches have, the largest change first."""
    found, tested = {}, []
    for name, values in measures.items():
        known = ~np.isnan(values.reshape(len(values), -1)[:, 0])
        if not ((known & is_new).any() and (known & ~is_new).any()):
            continue
        line = _on_a_line(values, is_new)
        before, after = line[known & ~is_new], line[known & is_new]
        found[name] = {
            "before": float(before.mean()),
            "after": float(after.mean()),
            "shift": float(ks_2samp(before, after, method="asymp").statistic),
        }
        # The shares of photos above several cuts show a change in spread too, and ignore outliers.
        cuts = np.unique([*np.quantile(line[known], _CUTS), line[known].min()])
        above = np.where(known[:, None], line[:, None] > cuts, np.nan)
        tested.append(values if values.ndim == 2 else above)
    chances = p_values(tested, vehicle, is_new, max(_ROUNDS, math.ceil(4 / alarm)))
    for row, chance in zip(found.values(), chances.tolist(), strict=True):
        row |= {"p": chance, "drifted": chance <= alarm and row["shift"] >= min_shift}
    return dict(sorted(found.items(), key=lambda item: (not item[1]["drifted"], -item[1]["shift"])))


def _on_a_line(values: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """Return a measure as one number a photo: a vector's place between the batches' means."""
    if values.ndim == 1:
        return values
    before, after = (np.nanmean(values[side], 0) for side in (~is_new, is_new))
    return (values - before) @ (after - before) / max(np.linalg.norm(after - before), 1e-9)


def _extremes(
    values: np.ndarray, photos: Sequence[PhotoPrediction], vehicle: np.ndarray, is_new: np.ndarray
) -> dict[str, list[dict[str, Any]]]:
    """Return `usual` photos of the earlier batch, and the `changed` ones furthest from them."""
    line = _on_a_line(values, is_new)
    usual = np.nanmedian(line[~is_new])
    way = 1 if np.nanmean(line[is_new]) >= np.nanmean(line[~is_new]) else -1

    def first(side: np.ndarray, key: np.ndarray) -> list[dict[str, Any]]:
        rows = np.flatnonzero(side & ~np.isnan(line))
        rows = rows[np.argsort(key[rows], kind="stable")]
        rows = rows[np.sort(np.unique(vehicle[rows], return_index=True)[1])][:_PHOTOS_SHOWN]
        return [
            {"file_name": photos[row].file_name, "value": float(line[row])} for row in rows.tolist()
        ]

    return {"usual": first(~is_new, np.abs(line - usual)), "changed": first(is_new, -way * line)}
