"""Adding the vehicles of a `predict` run to their records, with their photos."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from ...structures.errors import OrdinalRCNNError
from ...structures.photo_prediction import PhotoPrediction
from ...structures.photos import MAX_PHOTO_BYTES, locate_photo, photo_size
from ...structures.predictions import Predictions
from ...structures.storage import read_bytes
from ...structures.vehicles import name_key
from ..runs import Part, end_of, split_vehicle
from ..vehicles import Vehicle
from ..wash_list import OWN_COLUMNS
from .database import Inspection, StoredPhoto
from .recorder import Recorder, exif_periods, hash_json, hash_photo_set

_RESULT_KEYS = ("error", "brightness", "overall", "detections")
"""The keys of a photo's entry that tell one model's result from another's."""


class Loader:
    """Loads one run. What the store has already is only corrected.

    Attributes:
        without_file: the photos that are gone, or are no longer the files that were predicted.
    """

    def __init__(self, recorder: Recorder, run: Predictions, default_site: str | None) -> None:
        self._recorder, self._store = recorder, recorder.store
        self._run, self._default_site = run, default_site
        self._listed_for: dict[str, set[str]] = defaultdict(set)
        self.without_file: list[str] = []

    def load(self, vehicle: Vehicle) -> bool:
        """Store a vehicle's photos, and tell whether that added to its record."""
        parts = split_vehicle(vehicle)
        made = [self._make_inspection(vehicle, part) for part in parts]
        stored = self._store.record(vehicle.name).inspections
        known = [self._find_again(each, stored) for each in made]
        # The latest photos are judged together, so if one part of them is new they all are.
        is_changed = any(not (old or new.is_history) for new, old in zip(made, known, strict=True))

        added = []
        for part, new, old in zip(parts, made, known, strict=True):
            if old and (new.is_history or not is_changed):
                self._correct(old.id, new, part)
                continue
            for row, photo in zip(new.photos, part.photos, strict=True):
                self._copy_file(new, row, photo)
            added.append(new)
        if not added:
            return False
        # Two loads that run at once give the same key, so only one of them stores the vehicle.
        sets, last = [each.photos_sha256 for each in added], stored[-1].id if stored else None
        added[0].idempotency_key = hash_json(added[0].vehicle_key, sets, last, added[0].setup_id)
        return self._store.add(added, self._listed_for) is added[0]

    def _make_inspection(self, vehicle: Vehicle, part: Part) -> Inspection:
        columns = Vehicle(vehicle.name, list(part.photos)).columns
        site = columns.get("site") or vehicle.columns.get("site") or self._default_site
        rental = part.rental or columns.get("rental")
        new = self._recorder.begin(vehicle.name, site, rental, part.phase)
        new.from_run, new.is_history = True, part.is_history
        new.columns = {key: value for key, value in columns.items() if key not in OWN_COLUMNS}

        predicted_at, times = self._run.predicted_at or new.received_at, []
        for number, photo in enumerate(part.photos):
            content, time = self._read(photo), vehicle.times.get(photo.file_name)
            periods = exif_periods(content) if content else []
            if time:
                periods.append((time, end_of(time)))
            digest = hashlib.sha256(content).hexdigest() if content else photo.sha256
            row = self._recorder.photo_row(number, photo, None if photo.error else digest, periods)
            if content and not periods and not photo.columns.get("time"):
                row.taken_before = self._file_time(photo)
            if row.sha256:
                self._listed_for[row.sha256].add(new.vehicle_key)
            if shown := row.taken_after or row.taken_before:
                times.append(shown)
            new.photos.append(row)

        # A photo that is missing is as old as the others. None is newer than its prediction.
        latest = max((x.taken_before for x in new.photos if x.taken_before), default=None)
        for row in new.photos:
            limit = end_of(predicted_at)
            row.taken_before = min(
                row.taken_before or (None if row.width else latest) or limit, limit
            )
        new.taken_at = min(max(times, default=predicted_at), end_of(predicted_at), new.received_at)
        new.photos_sha256 = hash_photo_set([row.sha256 for row in new.photos])
        if not any(row.sha256 for row in new.photos):
            new.photos_sha256 = self._hash_entries(new)
        return new

    def _read(self, photo: PhotoPrediction) -> bytes | None:
        """Return a photo's file, if it is still the one that was predicted."""
        if not self._run.root or photo.error is not None:
            return None
        try:
            content = read_bytes(locate_photo(self._run.root, photo.file_name), MAX_PHOTO_BYTES)
            if photo.sha256:
                is_same = hashlib.sha256(content).hexdigest() == photo.sha256
            else:
                is_same = photo_size(content) == (photo.width, photo.height)
        except OrdinalRCNNError:
            return None
        return content if is_same else None

    def _file_time(self, photo: PhotoPrediction) -> datetime:
        assert self._run.root
        path = locate_photo(self._run.root, photo.file_name)
        return datetime.fromtimestamp(path.stat().st_mtime, UTC)

    def _copy_file(self, inspection: Inspection, row: StoredPhoto, photo: PhotoPrediction) -> None:
        if content := self._read(photo):
            self._store.save_photo(inspection, row.number, content)
            row.file, row.sha256 = "kept", hashlib.sha256(content).hexdigest()
            inspection.may_expire = True
        elif photo.error is None:
            self.without_file.append(photo.file_name)

    def _hash_entries(self, new: Inspection) -> str:
        """Recognise photos that have no digests by their run and their predictions."""
        ignored = ("error_code", "sha256", "fingerprint")
        entries = [{k: v for k, v in x.entry.items() if k not in ignored} for x in new.photos]
        return hash_json(str(self._run.predicted_at), entries)

    def _find_again(self, new: Inspection, stored: Sequence[Inspection]) -> Inspection | None:
        """Return the last inspection of the same photos, if it has the same results too."""
        hashes = new.photos_sha256, self._hash_entries(new)
        for old in reversed(stored):
            if old.from_run and old.photos_sha256 in hashes and _end(old) == _end(new):
                old = self._store.get(old.id, entries=True)
                is_same = old.setup_id == new.setup_id and _results(old) == _results(new)
                is_promoted = new.phase and old.is_history and not new.is_history
                return old if is_same and not is_promoted else None
        return None

    def _correct(self, old_id: str, new: Inspection, part: Part) -> None:
        """Give a stored inspection this load's site and columns, and the files that it lacks."""
        with self._store.edit(new.vehicle_key) as (_, stored):
            if not (old := stored.by_id.get(old_id)):
                return
            old.site, old.photos_sha256 = new.site or old.site, new.photos_sha256
            old.columns = new.columns or old.columns
            for row, fresh, photo in zip(old.photos, new.photos, part.photos, strict=True):
                columns = row.entry.get("columns", {})
                if photo.columns and photo.columns != columns:
                    if photo.columns.get("time") != columns.get("time"):
                        row.taken_after, row.taken_before = fresh.taken_after, fresh.taken_before
                        old.taken_at = new.taken_at
                    row.entry, row.view = row.entry | {"columns": photo.columns}, fresh.view
                if row.file == "absent":
                    self._copy_file(old, row, photo)


def _end(inspection: Inspection) -> tuple[str, str | None]:
    return name_key(inspection.rental or "") if inspection.phase else "", inspection.phase


def _results(inspection: Inspection) -> list[dict[str, Any]]:
    return [{key: row.entry.get(key) for key in _RESULT_KEYS} for row in inspection.photos]
