"""Putting every photo under one vehicle, and choosing those that its verdict rests on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..structures.errors import OrdinalRCNNError
from ..structures.folders import EMPTY_FOLDER
from ..structures.manifest import Manifest
from ..structures.names import photo_name
from ..structures.photo_prediction import NO_FILE_NAME, PhotoPrediction
from ..structures.predictions import Predictions
from ..structures.tables import fold
from ..structures.vehicle_names import assign_vehicles
from ..structures.wording import warnings_of
from .rentals import Rental, find_rentals, phase_of
from .usable import NOT_PREDICTED


@dataclass
class Vehicle:
    """A vehicle and what was predicted for its photos."""

    name: str
    photos: list[PhotoPrediction] = field(default_factory=list)
    """Those that show it as it is now. One that is missing has an `error`."""
    rentals: list[Rental] = field(default_factory=list)
    """The earliest first."""

    @property
    def columns(self) -> dict[str, str]:
        """The manifest's values that all its listed photos share, such as its site."""
        first, *others = [photo.columns for photo in self.photos if photo.columns] or [{}]
        return {
            column: value
            for column, value in first.items()
            if value and all(other.get(column) == value for other in others)
        }


def gather_vehicles(
    predictions: Predictions, manifest: Manifest | None = None, patterns: Sequence[str] = ()
) -> tuple[list[Vehicle], list[str]]:
    """Return the vehicles of the predicted photos and of the manifest, and warnings."""
    keys = [photo_name(photo.file_name) for photo in predictions.images]
    pairs = list(zip(keys, predictions.images, strict=True))
    in_rentals = {key for key, each in pairs if each.columns.get("rental") in key.split("/")[1:2]}
    found = assign_vehicles(
        keys,
        root=predictions.root,
        manifest=manifest,
        patterns=patterns,
        recorded={key: photo.group for key, photo in pairs},
        nested=in_rentals,
    )
    if manifest and manifest.rows and keys and not found.rows:
        raise OrdinalRCNNError(
            f"{manifest.path} lists none of the predicted photos, such as {keys[0]}. Give the "
            "manifest of this run."
        )

    photos, lines = defaultdict(list), {}
    order = {row.file_name: line for line, row in enumerate(manifest.rows if manifest else ())}
    for key, photo in pairs:
        if row := found.rows.get(key):
            photo = photo.model_copy(update={"columns": {**photo.columns, **row.columns}})
            lines[photo.file_name] = order[row.file_name]
        photos[found.vehicles[key]].append(photo)
    for row in found.absent:
        name = row.file_name or f"{row.vehicle} (no photo)"
        error = NOT_PREDICTED if row.file_name else NO_FILE_NAME
        lines[name] = order.get(row.file_name, len(order))
        if all(photo.file_name != name for photo in photos[row.vehicle]):
            absent = PhotoPrediction(file_name=name, error=error, columns=dict(row.columns))
            photos[row.vehicle].append(absent)

    known = {fold(name) for name in photos}
    known |= {fold(photo_name(name).partition("/")[0]) for name in (*keys, *lines)}
    for each in predictions.passed_over:
        folder = each.file_name.partition("/")[0]
        if each.reason == EMPTY_FOLDER and fold(folder) not in known:
            photos[folder] = []

    vehicles, ordered_by = [], defaultdict(list)
    for name, own in photos.items():
        rentals, basis = find_rentals(own, lines)
        ordered_by[basis].append(name)
        latest = [photo for each in rentals if each.latest for photo in each.end or each.start]
        vehicles.append(Vehicle(name, latest + [p for p in own if not phase_of(p)], rentals))
    notes = {
        "Photos with no vehicle folder, pattern or manifest row are each judged alone": [
            key for key, photo in pairs if found.vehicles[key] == key and not photo.group
        ],
        "Photos that lack a `rental`, or a `phase` of start or end, count as the latest": [
            photo.file_name
            for vehicle in vehicles
            for photo in vehicle.photos
            if not phase_of(photo) and (vehicle.rentals or _half_given(photo))
        ],
        "With no `time` column, the rental with the highest number is taken for the latest of "
        "these vehicles": ordered_by["number"],
        "Without a `time` such as 2026-05-31T18:30 for every photo, the order of rentals is "
        "unknown, so the last photos of each count for these vehicles": ordered_by["unknown"],
        "Folders in which no photo was looked for": [
            f"{each.file_name} ({each.reason})"
            for each in predictions.passed_over
            if each.file_name.endswith("/") and each.reason != EMPTY_FOLDER
        ],
    }
    return vehicles, found.notes + warnings_of(notes)


def _half_given(photo: PhotoPrediction) -> bool:
    phase = photo.columns.get("phase", "")
    return bool(phase and photo.columns.get("rental")) or fold(phase) in ("start", "end")
