"""Grouping photos into vehicles and rentals, and choosing those that a verdict rests on."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any, Literal

from ..structures.errors import OrdinalRCNNError
from ..structures.names import photo_name
from ..structures.photo_prediction import PhotoPrediction
from ..structures.predictions import Predictions
from ..structures.tables import fold, read_times
from ..structures.vehicles import Manifest, ManifestRow, assign_prediction_vehicles, name_key
from ..structures.wording import warnings_of

PHASES = ("start", "end")
MAX_VISIT = timedelta(days=2)
"""Photos further apart are not of the same end of one rental: its name was used again."""

_MAX_ZONE_OFFSET = timedelta(hours=14)


@dataclass
class Rental:
    """The photos from the two ends of one rental of a vehicle."""

    name: str
    start: list[PhotoPrediction] = field(default_factory=list)
    end: list[PhotoPrediction] = field(default_factory=list)
    is_latest: bool = True
    """No other rental of the vehicle is known to have followed it."""

    @property
    def last_photos(self) -> list[PhotoPrediction]:
        """The photos of its end or, until there are any, of its start."""
        return self.end or self.start


@dataclass
class Vehicle:
    """A vehicle, and the predictions for its photos."""

    name: str
    photos: list[PhotoPrediction] = field(default_factory=list)
    """The photos that its verdict rests on. A missing one has an entry with an `error`."""
    rentals: list[Rental] = field(default_factory=list)
    """The earliest first."""
    times: dict[str, datetime] = field(default_factory=dict)
    """By file name, each `time` in the manifest that can be read and believed."""

    @property
    def latest_rentals(self) -> list[Rental]:
        """The latest rental, or several if their order is unknown."""
        return [rental for rental in self.rentals if rental.is_latest]

    @property
    def columns(self) -> dict[str, str]:
        """The manifest's values that all its listed photos share, such as its site."""
        rows = [photo.columns for photo in self.photos if photo.columns]
        if not rows:
            return {}
        return {
            column: value
            for column, value in rows[0].items()
            if value and all(row.get(column) == value for row in rows)
        }


def group_vehicles(
    predictions: Predictions, manifest: Manifest | None = None, patterns: Sequence[str] = ()
) -> tuple[list[Vehicle], list[str]]:
    """Return every vehicle of the predictions and of the manifest, and warnings."""
    photos_by_vehicle, row_numbers, notes = _group_photos(predictions, manifest, patterns)
    everything = [photo for photos in photos_by_vehicle.values() for photo in photos]
    times = _read_photo_times(everything, predictions.predicted_at)
    vehicles, ordered_by = [], defaultdict(list)
    for name, photos in photos_by_vehicle.items():
        rentals, basis = _find_rentals(photos, row_numbers, times)
        ordered_by[basis].append(name)
        current = [photo for each in rentals if each.is_latest for photo in each.last_photos]
        current += [photo for photo in photos if not phase_of(photo)]
        own_times = {x.file_name: times[x.file_name] for x in photos if x.file_name in times}
        vehicles.append(Vehicle(name, current, rentals, own_times))

    listed = {
        "Photos whose `time` is no date, could be either of two, or lies in the future count as "
        "undated; write times such as 2026-05-31T18:30": [
            f"{photo.file_name} ({photo.columns['time']})"
            for photo in everything
            if photo.columns.get("time") and photo.file_name not in times
        ],
        "Photos that lack a `rental`, or a `phase` of start or end, count as the latest": [
            photo.file_name
            for vehicle in vehicles
            for photo in vehicle.photos
            if not phase_of(photo) and (vehicle.rentals or _hints_at_rental(photo))
        ],
        "With no `time` column, the rental with the highest number is taken for the latest of "
        "these vehicles": ordered_by["number"],
        "Without a `time` for every photo, the order of rentals is unknown, so the "
        "last photos of each count for these vehicles": ordered_by["unknown"],
        "Folders in which no photo was looked for": [
            f"{each.file_name} ({each.reason})"
            for each in predictions.passed_over
            if each.file_name.endswith("/") and each.code != "empty_folder"
        ],
    }
    return vehicles, notes + warnings_of(listed)


def _group_photos(
    predictions: Predictions, manifest: Manifest | None, patterns: Sequence[str]
) -> tuple[dict[str, list[PhotoPrediction]], dict[str, int], list[str]]:
    """Return each vehicle's photos, each listed photo's row number in the manifest, and warnings.

    A row whose photo was not predicted gives an entry with an error, and an empty folder a vehicle
    with no photos, so that neither can pass as `ok` or drop off the list.
    """
    assigned = assign_prediction_vehicles(predictions, manifest, patterns)
    if manifest and manifest.rows and predictions.images and not assigned.rows:
        raise OrdinalRCNNError(
            f"{manifest.path} lists none of the predicted photos, such as "
            f"{predictions.images[0].file_name}. Give the manifest of this run."
        )

    photos, row_numbers, alone = defaultdict(list), {}, []
    order = {row.file_name: number for number, row in enumerate(manifest.rows if manifest else ())}
    for photo in predictions.images:
        name, vehicle = photo.file_name, assigned.vehicles[photo.file_name]
        if name in assigned.rows:
            photo = photo.model_copy(update={"columns": assigned.columns[name]})
            row_numbers[name] = order[assigned.rows[name].file_name]
        if vehicle == photo_name(name) and not photo.group:
            alone.append(vehicle)
        photos[vehicle].append(photo)
    for row in assigned.absent:
        row_numbers[row.display_name] = order.get(row.file_name, len(order))
        if all(photo.file_name != row.display_name for photo in photos[row.vehicle]):
            photos[row.vehicle].append(_missing_photo(row))

    names = [*assigned.vehicles, *row_numbers]
    known = set(map(name_key, [*photos, *(photo_name(name).partition("/")[0] for name in names)]))
    for each in predictions.passed_over:
        folder = each.file_name.partition("/")[0]
        if each.code == "empty_folder" and name_key(folder) not in known:
            known.add(name_key(folder))
            photos[folder] = []

    heading = "Photos with no vehicle folder, pattern or manifest row are each judged alone"
    return photos, row_numbers, assigned.warnings + warnings_of({heading: alone})


def _missing_photo(row: ManifestRow) -> PhotoPrediction:
    if row.file_name:
        error = "it is in the manifest but not among the predicted photos"
    else:
        error = "its row in the manifest has no file_name"
    return PhotoPrediction(
        file_name=row.display_name, error=error, error_code="missing", columns=dict(row.columns)
    )


def _find_rentals(
    photos: Sequence[PhotoPrediction], row_numbers: Mapping[str, int], times: Mapping[str, datetime]
) -> tuple[list[Rental], Literal["time", "number", "unknown"]]:
    """Return a vehicle's rentals, the earliest first, and what that order rests on."""
    by_name: dict[str, Rental] = {}
    for photo in photos:
        if phase := phase_of(photo):
            name = photo.columns["rental"]
            rental = by_name.setdefault(name_key(name), Rental(name))
            (rental.start if phase == "start" else rental.end).append(photo)
    rentals = [each for named in by_name.values() for each in _split_by_time(named, times)]
    if len(rentals) < 2:
        return rentals, "time"

    last_times = [[times.get(x.file_name) for x in rental.last_photos] for rental in rentals]
    if all(None not in each for each in last_times):
        return _sort_rentals(rentals, [max(filter(None, each)) for each in last_times]), "time"
    if any(photo.columns.get("time") for photo in photos):
        return rentals, "unknown"

    # Names that differ only in their digits are serial numbers, unless the manifest lists another
    # rental after the highest.
    is_serial = len({re.sub(r"\d+", "0", name) for name in by_name}) == 1
    numbers = [tuple(map(int, re.findall(r"\d{1,30}", name))) for name in by_name]
    last_rows = [
        max(row_numbers.get(photo.file_name, 0) for photo in rental.last_photos)
        for rental in rentals
    ]
    if is_serial and last_rows[numbers.index(max(numbers))] == max(last_rows):
        return _sort_rentals(rentals, numbers), "number"
    return rentals, "unknown"


def _split_by_time(named: Rental, times: Mapping[str, datetime]) -> list[Rental]:
    """Return the rentals that share a name. Only the times of all their photos tell them apart."""
    photos = [*named.start, *named.end]
    if any(photo.file_name not in times for photo in photos):
        return [named]
    uses, use_of = 0, {}
    for before, photo in pairwise(sorted(photos, key=lambda each: times[each.file_name])):
        if phase_of(before) == phase_of(photo):
            is_new = times[photo.file_name] - times[before.file_name] >= MAX_VISIT
        else:
            is_new = phase_of(photo) == "start"
        if is_new:
            uses += 1
        use_of[photo.file_name] = uses
    rentals = [Rental(named.name) for _ in range(uses + 1)]
    for photo in photos:
        rental = rentals[use_of.get(photo.file_name, 0)]
        (rental.start if phase_of(photo) == "start" else rental.end).append(photo)
    return rentals


def _sort_rentals(rentals: Sequence[Rental], keys: Sequence[Any]) -> list[Rental]:
    """Sort rentals by their keys. All that tie for the last place stay the latest."""
    pairs = sorted(zip(keys, rentals, strict=True), key=lambda pair: pair[0])
    for key, rental in pairs:
        rental.is_latest = key == pairs[-1][0]
    return [rental for _, rental in pairs]


def phase_of(photo: PhotoPrediction) -> str | None:
    """Return which end of a rental a photo shows, if its columns say."""
    phase = fold(photo.columns.get("phase", ""))
    return phase if phase in PHASES and photo.columns.get("rental") else None


def _hints_at_rental(photo: PhotoPrediction) -> bool:
    """Tell whether a photo has a rental with a mistyped phase, or a phase with no rental."""
    phase = photo.columns.get("phase", "")
    return bool(phase and photo.columns.get("rental")) or fold(phase) in PHASES


def _read_photo_times(
    photos: Sequence[PhotoPrediction], predicted_at: datetime | None
) -> dict[str, datetime]:
    """Return each photo's `time` that is a date, and not after its prediction."""
    cells = {photo.file_name: photo.columns.get("time", "") for photo in photos}
    # A time with no zone is read in this machine's, which may be behind the depot's.
    limit = (predicted_at or datetime.now(UTC)) + _MAX_ZONE_OFFSET
    believed = {}
    for cell, time in read_times(set(cells.values()) - {""}).found.items():
        with suppress(ValueError, OverflowError, OSError):  # the year 1 has no local time
            if (zoned := time if time.tzinfo else time.astimezone()) <= limit:
                believed[cell] = zoned
    return {name: believed[cell] for name, cell in cells.items() if cell in believed}
