"""From a decision to a stored inspection, for uploads and for `depot load` alike."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from ...structures.errors import OrdinalRCNNError
from ...structures.photo_prediction import PhotoPrediction
from ...structures.photos import MAX_PHOTO_BYTES, locate_photo
from ...structures.predictions import ModelInfo, Predictions
from ...structures.storage import PathLike, as_path, read_bytes, read_text, sha256
from ...structures.tables import fold
from ..policy import Policy
from ..rentals import compare_latest_rental, compare_rental
from ..vehicles import Vehicle, phase_of, time_of
from ..verdicts import Decision, decide_vehicle
from .database import Inspection, Setup, StoredPhoto
from .store import Store


class Recorder:
    """Stores the decisions of one model and policy: `begin`, save the photos, `fill`, `save`."""

    def __init__(self, store: Store, policy: Policy, policy_path: PathLike) -> None:
        self.store, self.policy = store, policy
        model = policy.header.model or ModelInfo()
        wash_grade = min((rule.grade for rule in policy.rules if rule.grade >= 0), default=0)
        columns = {
            "model_file": model.file,
            "model_sha256": model.sha256,
            "policy_file": as_path(policy_path).name,
            "policy_sha256": sha256(policy_path),
            "policy_text": read_text(policy_path),
            "grades": policy.grades,
            "wash_level": wash_grade + 1,
        }
        self.setup = Setup(id=_hash_json(columns), **columns)
        store.add_setup(self.setup)

    def begin(
        self, vehicle: str, site: str | None, rental: str | None, phase: str | None
    ) -> Inspection:
        """Return an inspection with no verdict yet. Its id and time say where its photos go."""
        now = datetime.now(UTC)
        return Inspection(
            id=uuid4().hex,
            setup_id=self.setup.id,
            vehicle_key=fold(vehicle),
            vehicle=vehicle,
            site=site,
            rental=rental,
            phase=phase,
            received_at=now,
            taken_at=now,
            photos_kept=True,
        )

    def fill(self, new: Inspection, decision: Decision, hashes: Sequence[str | None]) -> None:
        """Put a decision into an inspection.

        Args:
            hashes: the SHA-256 of each of the vehicle's photos, or None for one with no file.
        """
        photos = decision.vehicle.photos
        change = compare_latest_rental(decision.vehicle, self.policy)
        new.verdict = decision.verdict
        new.reason = decision.reason.replace("\0", "")  # PostgreSQL refuses NUL
        new.reasons = [x.model_dump(mode="json", exclude={"regions"}) for x in decision.reasons]
        new.comparison = change.model_dump(mode="json") if change else None
        new.shown = photos.index(decision.photo) if decision.photo else 0
        new.photos_sha256 = hash_photo_set(hashes)
        new.photos = [self._photo_row(n, photo, hashes[n]) for n, photo in enumerate(photos)]

    def save(self, new: Inspection) -> Inspection:
        """Store an inspection and return it, or return the one that has its idempotency key."""
        return self.store.add(new, self._link_rental)

    def load_vehicle(
        self, decision: Decision, run: Predictions, default_site: str | None
    ) -> Inspection | None:
        """Store a vehicle of a `predict` run with its photos, or return None if it is there."""
        vehicle, columns = decision.vehicle, decision.vehicle.columns
        phase = phase_of(vehicle.photos[0]) if "rental" in columns and "phase" in columns else None
        site = columns.get("site", default_site)
        new = self.begin(vehicle.name, site, columns.get("rental"), phase)
        hashes, times = self._copy_photos(new, vehicle.photos, run)
        self.fill(new, decision, hashes)

        # Photos are never dated after their run, whose time is rounded down to the second.
        predicted_at = run.predicted_at or new.received_at
        latest = min(predicted_at + timedelta(seconds=1), new.received_at)
        new.taken_at = min(max(times, default=predicted_at), latest)

        # A vehicle whose files cannot be read is recognised by its predictions instead, also when
        # it is loaded again with the files. Stored hashes do not include `error_code`.
        entries = [{k: v for k, v in x.entry.items() if k != "error_code"} for x in new.photos]
        entries_hash = _hash_json(str(run.predicted_at), entries)
        if not any(hashes):
            new.photos_sha256 = entries_hash
        earlier = self.store.find_by_photos(vehicle.name, new.photos_sha256)
        if earlier and _is_same_decision(earlier, new):
            self.store.delete_photos(new)
            return None
        earlier = earlier or self.store.find_by_photos(vehicle.name, entries_hash)
        if earlier:
            self._inherit_marks(new, earlier)

        # Two loads that run at once give the same key, so only one of them stores the vehicle.
        earlier_id = earlier.id if earlier else None
        new.idempotency_key = _hash_json(new.vehicle_key, new.photos_sha256, earlier_id)
        return new if self.save(new) is new else None

    def _photo_row(self, number: int, photo: PhotoPrediction, sha256: str | None) -> StoredPhoto:
        alone = decide_vehicle(Vehicle("", [photo]), replace(self.policy, min_photos=1))
        return StoredPhoto(
            number=number,
            sha256=sha256,
            entry=photo.model_dump(mode="json", by_alias=True),
            width=photo.width if photo.error is None else None,
            height=photo.height if photo.error is None else None,
            verdict=alone.verdict,
            words=alone.words,
            advice=alone.fault_note,
            grade=alone.grade,
            boxes=[[list(box), grade] for box, grade in alone.boxes],
        )

    def _link_rental(self, new: Inspection, others: Sequence[Inspection]) -> None:
        """Compare a rental's two ends once both are in, and date a late start before its end."""
        starts = [each for each in (new, *others) if each.phase == "start"]
        ends = [each for each in (new, *others) if each.phase == "end"]
        if not ends:
            return
        if new.phase == "start":
            first_end = min(each.taken_at for each in ends)
            new.taken_at = min(new.taken_at, first_end - timedelta(microseconds=1))
        if not new.comparison or new.comparison["change"] == "unknown":
            change = compare_rental(self._photos_of(starts), self._photos_of(ends), self.policy)
            new.comparison = change.model_dump(mode="json")

    def _photos_of(self, inspections: Sequence[Inspection]) -> list[PhotoPrediction]:
        """Return the photos of one end of a rental. A retake counts only if there is no other."""
        same_scale = [each for each in inspections if each.setup.grades == self.policy.grades]
        usable = [each for each in same_scale if each.verdict != "retake"]
        return [photo.prediction for each in usable or same_scale[:1] for photo in each.photos]

    def _copy_photos(
        self, new: Inspection, photos: Sequence[PhotoPrediction], run: Predictions
    ) -> tuple[list[str | None], list[datetime]]:
        """Copy the photos that can be read; return each one's hash, and the copied ones' times."""
        hashes: list[str | None] = [None] * len(photos)
        times = []
        for number, photo in enumerate(photos):
            if not run.root or photo.error is not None:
                continue
            path = locate_photo(run.root, photo.file_name)
            try:
                content = read_bytes(path, MAX_PHOTO_BYTES)
            except OrdinalRCNNError:
                continue
            times.append(time_of(photo) or datetime.fromtimestamp(path.stat().st_mtime, UTC))
            hashes[number] = self.store.save_photo(new, number, content)
        return hashes, times

    def _inherit_marks(self, new: Inspection, earlier: Inspection) -> None:
        """Copy staff's marks from an inspection of the same photos by another model or policy."""
        new.taken_at, new.washed_at = earlier.taken_at, earlier.washed_at
        if earlier.setup.grades == self.setup.grades:
            graded = {photo.sha256: photo for photo in earlier.photos if photo.graded_at}
            for photo in new.photos:
                if same := graded.get(photo.sha256):
                    photo.staff_level, photo.graded_at = same.staff_level, same.graded_at


def _is_same_decision(first: Inspection, second: Inspection) -> bool:
    """Compare two inspections of the same photos by their reasons' codes, not by their wording."""

    def codes(inspection: Inspection) -> list[tuple[object, ...]]:
        return [
            (each["kind"], each["class_name"], each["grade"], round(each["score"] or 0, 2))
            for each in inspection.reasons
        ]

    same_verdict = (first.setup_id, first.verdict) == (second.setup_id, second.verdict)
    return same_verdict and codes(first) == codes(second)


def hash_photo_set(hashes: Sequence[str | None]) -> str:
    """Hash a set of photos, given each one's hash."""
    return _hash_json(*sorted(map(str, hashes)))


def _hash_json(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
