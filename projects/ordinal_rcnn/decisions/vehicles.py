"""Putting every predicted photo under one vehicle."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..core.errors import OrdinalRCNNError, first_few
from ..core.names import Manifest, ManifestRow, photo_name, vehicle_of
from ..core.predictions import PhotoPrediction, Predictions
from ..core.tables import fold


@dataclass
class Vehicle:
    """A vehicle and what was predicted for its photos."""

    name: str
    photos: list[PhotoPrediction] = field(default_factory=list)
    listed: list[ManifestRow] = field(default_factory=list)
    """The manifest's rows for it."""
    absent: list[str] = field(default_factory=list)
    """Photos that the manifest lists and the predictions lack."""

    @property
    def columns(self) -> dict[str, str]:
        """The manifest's values that all the vehicle's photos share, such as its site."""
        first = self.listed[0].columns if self.listed else {}
        return {
            column: value
            for column, value in first.items()
            if value and all(row.columns[column] == value for row in self.listed)
        }


def gather_vehicles(
    predictions: Predictions, manifest: Manifest | None = None, patterns: Sequence[str] = ()
) -> tuple[list[Vehicle], list[str]]:
    """Put every photo under one vehicle; also return warnings.

    A photo's vehicle comes from the first of these that names one: the manifest, the patterns,
    its `group`, its folder. Any other photo is a vehicle of its own. Names that differ only in
    letter case or spacing are one vehicle.
    """
    vehicles: dict[str, Vehicle] = {}

    def vehicle(name: str) -> Vehicle:
        return vehicles.setdefault(fold(name), Vehicle(name))

    rows = _manifest_rows(predictions, manifest) if manifest else {}
    seen = {row.file_name for row in rows.values()}
    for row in (*manifest.rows, *manifest.photoless) if manifest else ():
        vehicle(row.vehicle).listed.append(row)
        if row.file_name and row.file_name not in seen:
            vehicle(row.vehicle).absent.append(row.file_name)

    # A photo that the manifest forgot still counts against the vehicle whose folder it lies in.
    own_names = {photo.file_name: _own_vehicle(photo, patterns) for photo in predictions.images}
    neighbours = defaultdict(set)
    for file_name, row in rows.items():
        neighbours[own_names[file_name]].add(row.vehicle)
    for photo in predictions.images:
        name = own_names[photo.file_name]
        if photo.file_name in rows:
            name = rows[photo.file_name].vehicle
        elif len(neighbours[name]) == 1:
            (name,) = neighbours[name]
        vehicle(name).photos.append(photo)

    unlisted = [name for name in own_names if name not in rows]
    notes = {
        "Photos that the manifest does not list go by their group, folder or name": (
            unlisted if manifest else []
        ),
        "Photos that no pattern matches go by their group, folder or name": [
            name for name in unlisted if patterns and not _matches(name, patterns)
        ],
        "Photos with no vehicle folder, pattern or manifest row are each judged alone": [
            name for name in unlisted if own_names[name] == photo_name(name)
        ],
    }
    return list(vehicles.values()), counted(notes)


def _matches(file_name: str, patterns: Sequence[str]) -> bool:
    name = photo_name(file_name)
    texts = (name.rpartition("/")[2], name)
    return any(re.search(pattern, text) for pattern in patterns for text in texts)


def _own_vehicle(photo: PhotoPrediction, patterns: Sequence[str]) -> str:
    name = photo_name(photo.file_name)
    if _matches(name, patterns):
        return vehicle_of(name, patterns)
    return (photo.group or "").strip() or name.rpartition("/")[0] or vehicle_of(name)


def _manifest_rows(predictions: Predictions, manifest: Manifest) -> dict[str, ManifestRow]:
    """Return the manifest's row for each predicted photo that has one."""
    if nameless := [row.file_name for row in manifest.rows if not row.vehicle]:
        raise OrdinalRCNNError(
            f"{manifest.path} gives no vehicle for {first_few(nameless)}. "
            "Fill in the `vehicle` column on every row."
        )
    rows: dict[str, ManifestRow] = {}
    owners: dict[str, str] = {}
    for photo in predictions.images:
        if row := manifest.find((predictions.root or Path()) / photo.file_name):
            rows[photo.file_name] = row
            if owners.setdefault(row.file_name, photo.file_name) != photo.file_name:
                raise OrdinalRCNNError(
                    f"{manifest.path} lists {row.file_name}, which could be "
                    f"{owners[row.file_name]} or {photo.file_name}. List both, with their folders."
                )
    if predictions.images and not rows:
        raise OrdinalRCNNError(
            f"{manifest.path} lists none of the predicted photos, such as "
            f"{predictions.images[0].file_name}. Give the manifest of this run."
        )
    return rows


def counted(listed: dict[str, list[str]]) -> list[str]:
    return [
        f"{what} ({len(items)}): {first_few(items)}." for what, items in listed.items() if items
    ]
