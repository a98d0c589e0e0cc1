"""Vehicles' records and the wash list, kept in a database and a folder of photos."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from sqlalchemy import and_, delete, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, lazyload, selectinload, sessionmaker

from ...structures.copies import buckets_of_copies, is_surely_copy
from ...structures.errors import OrdinalRCNNError, suggest
from ...structures.grades import level_names
from ...structures.vehicles import name_key
from ..phrases import Phrase
from . import outbox
from .database import (
    Delivery,
    Inspection,
    ListedVehicle,
    Setup,
    StoredPhoto,
    StoredWash,
    StoreInfo,
    open_database,
)
from .rows import StoredRecord, StoredRental

_WITH_ENTRIES = selectinload(Inspection.photos).undefer(StoredPhoto.entry)


class NotStoredError(OrdinalRCNNError):
    """The store has no such inspection, photo or vehicle."""


class Listed(NamedTuple):
    """A line of the wash list, with the inspection and the photo that show its state."""

    line: ListedVehicle
    inspection: Inspection
    photo: StoredPhoto | None


class Store:
    """Safe for many threads and processes. A change is on the disk when its method returns.

    Photos lie at `photos/<day>/<inspection>/<number>`, so no part of a path comes from a client.
    They are written before their inspection's rows, and deleted before them too.
    """

    def __init__(self, folder: Path, url: str | None = None, create: bool = True) -> None:
        """Open a store. Without `create`, one that `serve` has not made is refused."""
        self.photo_folder = folder / "photos"
        if not (create or self.photo_folder.is_dir()):
            raise OrdinalRCNNError(
                f"--data {folder} is not a folder that `serve` has made. Give that of the service, "
                "or start it once."
            )
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.engine = open_database(folder, url, create)
        self.photo_folder.mkdir(exist_ok=True)
        self.sessions = sessionmaker(self.engine, expire_on_commit=False)
        self._insert = (sqlite if self.engine.dialect.name == "sqlite" else postgresql).insert
        with self.sessions() as session:
            self.id = session.scalars(select(StoreInfo.id)).one()
            stale = session.scalars(select(ListedVehicle.key).filter_by(inspection_id=None)).all()
        for key in stale:  # a migration leaves the lines to be derived, which any edit does
            with self.edit(key):
                pass

    def close(self) -> None:
        """Close the database's connections."""
        self.engine.dispose()

    def new_id(self, key: str) -> str:
        """Return the id for a vehicle's next inspection."""
        return self.id_prefix(key) + uuid4().hex[-16:]

    def id_prefix(self, key: str) -> str:
        """Return how a vehicle's ids begin, so that its files can be found even with no rows."""
        return hashlib.sha256(f"{self.id} {key}".encode()).hexdigest()[:16]

    def photo_path(self, inspection: Inspection, number: int) -> Path:
        """Return where an inspection's photo lies."""
        return self.photo_folder / day_of(inspection.received_at) / inspection.id / str(number)

    def save_photo(self, inspection: Inspection, number: int, content: bytes) -> None:
        """Write a photo durably."""
        path = self.photo_path(inspection, number)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if os.name == "posix":  # a new file survives a power cut only if its new folders do
            for folder in path.parents[:3]:
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def delete_photos(self, inspection: Inspection) -> None:
        """Delete an inspection's files."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self.photo_path(inspection, 0).parent)

    def add_setup(self, setup: Setup) -> None:
        """Record a model and a policy, unless they are known."""
        values = {column.name: getattr(setup, column.name) for column in Setup.__table__.columns}
        with self.sessions.begin() as session:
            session.execute(self._insert(Setup).values(values).on_conflict_do_nothing())

    @contextmanager
    def edit(self, key: str) -> Iterator[tuple[Session, StoredRecord]]:
        """Lock a vehicle and give its rows. Afterwards its line is derived from them again."""
        with self._lock(key) as session:
            yield session, _read_record(session, key)
            _update_line(session, key, _read_record(session, key))

    def add(
        self, new: Sequence[Inspection], shared: Mapping[str, Collection[str]] | None = None
    ) -> Inspection:
        """Add inspections that arrived together, fill in their answers, and return the first.

        If the first's idempotency key is taken, nothing is added: their photos are deleted, and the
        inspection that has the key is returned.

        Args:
            new: an upload's one inspection, or all that a run has of the vehicle.
            shared: by a photo's digest, the keys of the vehicles that this run lists it for. They
                may share it, as they do in `decide`.
        """
        key = new[0].vehicle_key
        try:
            with self._lock(key) as session:
                before = _read_record(session, key)
                arrival = before.inspections[-1].arrival + 1 if before.inspections else 1
                for photo in (photo for each in new for photo in each.photos if photo.width):
                    _trace_origin(session, key, photo, shared or {})
                for part, inspection in enumerate(new):
                    inspection.arrival, inspection.part = arrival, part
                    inspection.rental_key = inspection.rental and name_key(inspection.rental)
                    inspection.setup = session.get_one(Setup, inspection.setup_id)
                stored = StoredRecord([*before.inspections, *new], before.washes)
                for inspection in new:
                    stored.fill_answer(inspection)
                session.add_all(new)
                _update_line(session, key, stored)
        except IntegrityError:
            if first := self.find_by_key(new[0].idempotency_key):
                for inspection in new:
                    self.delete_photos(inspection)
                return first
            raise
        return new[0]

    def get(self, inspection_id: str, *, entries: bool = False) -> Inspection:
        """Return an inspection. Its photos' entries are large, and are read only on request."""
        query = select(Inspection).filter_by(id=inspection_id)
        if entries:
            query = query.options(_WITH_ENTRIES)
        with self.sessions() as session:
            if not inspection_id.isalnum() or not (inspection := session.scalar(query)):
                raise _no_inspection()
        return inspection

    def find_by_key(self, idempotency_key: str | None) -> Inspection | None:
        """Return the inspection that was stored under a key, if there is one."""
        if not idempotency_key:
            return None
        query = select(Inspection).filter_by(idempotency_key=idempotency_key)
        with self.sessions() as session:
            return session.scalar(query.options(_WITH_ENTRIES))

    def record(self, vehicle: str) -> StoredRecord:
        """Return a vehicle's rows, without their entries. An unknown vehicle has none."""
        with self.sessions() as session:
            return _read_record(session, lookup_key(vehicle))

    def rentals(self, name: str) -> list[StoredRental]:
        """Return every rental of that name or number, of any vehicle, the newest first."""
        key, found = lookup_key(name), []
        vehicles = select(Inspection.vehicle_key).filter_by(rental_key=key).distinct()
        with self.sessions() as session:
            records = [_read_record(session, each) for each in session.scalars(vehicles).all()]
        for stored in records:
            visits = stored.state.visits.values() if stored.inspections else ()
            rentals = dict.fromkeys(visit.rental for visit in visits if visit.rental)
            namesakes = (rental for rental in rentals if name_key(rental.name) == key)
            found += [StoredRental(stored, each, use) for use, each in enumerate(namesakes, 1)]
        return sorted(found, key=lambda each: (each.received_at, each.use), reverse=True)

    def line(self, vehicle: str) -> Listed:
        """Return a vehicle's line of the wash list."""
        with self.sessions() as session:
            row = session.execute(LINES.where(ListedVehicle.key == lookup_key(vehicle))).first()
        if row is None:
            raise _no_vehicle(vehicle)
        return Listed(*row)

    def sites(self) -> Sequence[str]:
        """Return the listed vehicles' sites, each in one spelling."""
        key = ListedVehicle.site_key
        query = select(func.min(ListedVehicle.site)).where(key != "").group_by(key).order_by(key)
        with self.sessions() as session:
            return session.scalars(query).all()

    def wash(self, vehicle: str, seen: int | None = None) -> None:
        """Record that a vehicle was washed.

        Args:
            seen: the last arrival that staff had seen; by default, the last of all.
        """
        key = lookup_key(vehicle)
        with self.edit(key) as (session, stored):
            if not stored.inspections:
                raise _no_vehicle(vehicle)
            last = stored.inspections[-1].arrival
            wash = StoredWash(
                vehicle_key=key,
                number=stored.washes[-1].number + 1 if stored.washes else 1,
                at=datetime.now(UTC),
                after=last,
                seen=min(seen or last, last),
            )
            session.add(wash)

    def undo_wash(self, vehicle: str, arrival: int) -> None:
        """Take back the washes that were marked on an arrival's photos, or on later ones.

        If there are none, the photos came late, and the last wash is the one that dealt with them.
        """
        with self.edit(lookup_key(vehicle)) as (session, stored):
            undone = [wash for wash in stored.washes if wash.seen >= arrival]
            if not undone and stored.washes and stored.state.status == "washed":
                undone = [wash for wash in stored.washes if wash.seen == stored.washes[-1].seen]
            for wash in undone:
                session.delete(wash)

    def grade(self, inspection_id: str, number: int | None, name: str | None) -> None:
        """Record staff's grade of a photo.

        Args:
            number: the photo's; None stands for every photo that can still be seen.
            name: a grade or `clean`; None takes the grade back.
        """
        with self.edit(self.get(inspection_id).vehicle_key) as (_, stored):
            if not (inspection := stored.by_id.get(inspection_id)):
                raise _no_inspection()
            names = level_names(inspection.setup.grades)
            if name is not None and name not in names:
                raise OrdinalRCNNError(f"There is no grade {name!r}. {suggest(name, names)}")
            photos = [
                x for x in inspection.photos if number in (None, x.number) and x.file == "kept"
            ]
            if not photos:
                raise NotStoredError(Phrase("That photo is not stored, so it cannot be graded."))

            # Only one copy of a photo holds its grade, and so only that one is kept for good.
            digests = {photo.sha256 for photo in photos}
            for holder in stored.inspections:
                for copy in holder.photos:
                    if copy.graded_at and copy.sha256 in digests:
                        copy.staff_level, copy.graded_at, holder.may_expire = None, None, True
                    if name is not None and copy.sha256 in digests:  # a grade says more
                        copy.needs_wash = copy.settled_after = copy.settled_at = None
            if name is not None:
                for photo in photos:
                    photo.staff_level, photo.graded_at = names.index(name), datetime.now(UTC)

    @contextmanager
    def _lock(self, key: str) -> Iterator[Session]:
        # An upsert locks the row in both databases, whether or not it was there.
        lock = self._insert(ListedVehicle).values(key=key)
        with self.sessions.begin() as session:
            session.execute(lock.on_conflict_do_update(index_elements=["key"], set_={"grade": 0}))
            yield session


LINES = (
    select(ListedVehicle, Inspection, StoredPhoto)
    .select_from(ListedVehicle)
    .join(Inspection, Inspection.id == ListedVehicle.inspection_id)
    .outerjoin(
        StoredPhoto,
        and_(StoredPhoto.inspection_id == Inspection.id, StoredPhoto.number == ListedVehicle.photo),
    )
    .options(lazyload(Inspection.photos))
)


def day_of(time: datetime) -> str:
    """Return the name of the folder for the photos that arrived at a time."""
    return time.astimezone(UTC).date().isoformat()


def lookup_key(name: str) -> str:
    """Return the key of a name that may have come in a URL. PostgreSQL would refuse a NUL."""
    return name_key(name.replace("\0", "")[:1000])


def _no_vehicle(name: str) -> NotStoredError:
    return NotStoredError(Phrase("There is no vehicle {name}. Check its name.", name=repr(name)))


def _no_inspection() -> NotStoredError:
    return NotStoredError(Phrase("There is no such inspection. It may have been deleted."))


def _read_record(session: Session, key: str) -> StoredRecord:
    inspections = select(Inspection).filter_by(vehicle_key=key)
    washes = select(StoredWash).filter_by(vehicle_key=key).order_by(StoredWash.number)
    return StoredRecord(
        session.scalars(inspections.order_by(Inspection.arrival, Inspection.part)).all(),
        session.scalars(washes).all(),
    )


def _update_line(session: Session, key: str, stored: StoredRecord) -> None:
    if not stored.inspections:
        session.execute(delete(Delivery).filter_by(vehicle_key=key))
        session.execute(delete(ListedVehicle).filter_by(key=key))
        return
    line = session.get_one(ListedVehicle, key)
    previous = line.state if line.last_arrival else None  # the lock makes a new vehicle's line
    stored.fill_line(line)
    if line.state != previous:
        outbox.add(session, line, stored.by_id[stored.state.outcome.shown.inspection.id], previous)


def _trace_origin(
    session: Session, key: str, photo: StoredPhoto, shared: Mapping[str, Collection[str]]
) -> None:
    """Note on a new photo whether this vehicle, or else another, had it first."""
    own_digest = photo.sha256 or ""  # so that photos with no digest do not match each other
    wanted = StoredPhoto.sha256 == own_digest
    if photo.bucket and photo.fingerprint:
        wanted |= StoredPhoto.bucket.in_(buckets_of_copies(photo.fingerprint))
    query = (
        select(StoredPhoto.sha256, StoredPhoto.fingerprint, Inspection.vehicle_key)
        .join_from(StoredPhoto, Inspection)
        .where(wanted, ~StoredPhoto.held_elsewhere)
        .order_by(Inspection.arrival)
    )
    held = [
        (digest, holder)
        for digest, fingerprint, holder in session.execute(query)
        if digest == own_digest or is_surely_copy(fingerprint or "", photo.fingerprint or "")
    ]
    if own := [digest for digest, holder in held if holder == key]:
        photo.copy_of = None if own[0] == own_digest else own[0]
    else:
        photo.held_elsewhere = any(
            holder not in shared.get(digest or "", ()) for digest, holder in held
        )
