"""Inspections, staff's marks and the wash list, kept in a database and a folder of photos."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import Select, case, delete, func, select, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, selectinload, sessionmaker

from ...structures.errors import OrdinalRCNNError, suggest
from ...structures.grades import level_names
from ...structures.tables import fold
from ..wash_list import STATES, TABS, search_key, search_text
from .database import Inspection, ListedVehicle, Setup, StoredPhoto, open_database
from .state import current_inspection, inspection_state

_MAX_HISTORY = 100
"""The number of a vehicle's latest inspections from which its line of the list is derived."""

_WITH_ENTRIES = selectinload(Inspection.photos).undefer(StoredPhoto.entry)


class NotStoredError(OrdinalRCNNError):
    """The store has no such inspection, photo or vehicle."""


class Store:
    """Safe for many threads and processes. A change is on the disk when its method returns.

    Photos lie at `photos/<day>/<inspection>/<number>`, so no part of a path comes from a client.
    They are written before their inspection's rows, and deleted before them too.
    """

    def __init__(self, folder: Path, url: str | None = None) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.engine = open_database(folder, url)
        self.photo_folder = folder / "photos"
        self.photo_folder.mkdir(exist_ok=True)
        self._sessions = sessionmaker(self.engine, expire_on_commit=False)
        self._insert = (sqlite if self.engine.dialect.name == "sqlite" else postgresql).insert

    def close(self) -> None:
        """Close the database's connections."""
        self.engine.dispose()

    def photo_path(self, inspection: Inspection, number: int) -> Path:
        """Return where an inspection's photo lies."""
        return self.photo_folder / _day(inspection.received_at) / inspection.id / str(number)

    def save_photo(self, inspection: Inspection, number: int, content: bytes) -> str:
        """Write a photo durably, and return its SHA-256."""
        path = self.photo_path(inspection, number)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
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
        return hashlib.sha256(content).hexdigest()

    def delete_photos(self, inspection: Inspection) -> None:
        """Delete an inspection's files."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self.photo_path(inspection, 0).parent)

    def add_setup(self, setup: Setup) -> None:
        """Record a model and a policy, unless they are known."""
        values = {column.name: getattr(setup, column.name) for column in Setup.__table__.columns}
        with self._sessions.begin() as session:
            session.execute(self._insert(Setup).values(values).on_conflict_do_nothing())

    def add(
        self,
        inspection: Inspection,
        link_rental: Callable[[Inspection, Sequence[Inspection]], None],
    ) -> Inspection:
        """Store an inspection and return it.

        If its idempotency key is taken, delete its photos and return the one that has the key.

        Args:
            link_rental: is called with an inspection that has a phase, and the others of its
                rental, the latest first. It runs under the vehicle's lock, so two ends that arrive
                together cannot miss each other.
        """
        try:
            with self._lock_vehicle(inspection.vehicle_key) as session:
                inspection.setup = session.get_one(Setup, inspection.setup_id)
                if inspection.phase:
                    query = _select_latest(inspection.vehicle_key, rental=inspection.rental)
                    link_rental(inspection, session.scalars(query.options(_WITH_ENTRIES)).all())
                inspection.state = inspection_state(inspection).status
                session.add(inspection)
        except IntegrityError:
            if first := self.find_by_key(inspection.idempotency_key):
                self.delete_photos(inspection)
                return first
            raise
        return inspection

    def get(self, inspection_id: str, *, entries: bool = False) -> Inspection:
        """Return an inspection. Its photos' entries are large, and are read only on request."""
        with self._sessions() as session:
            return _get(session, inspection_id, entries)

    def find_by_key(self, idempotency_key: str | None) -> Inspection | None:
        """Return the inspection that was stored under a key, if there is one."""
        if not idempotency_key:
            return None
        query = select(Inspection).filter_by(idempotency_key=idempotency_key)
        with self._sessions() as session:
            return session.scalar(query.options(_WITH_ENTRIES))

    def history(self, vehicle: str, limit: int) -> Sequence[Inspection]:
        """Return a vehicle's latest inspections, the latest first, without their entries."""
        with self._sessions() as session:
            return session.scalars(_select_latest(fold(vehicle), limit)).all()

    def find_by_photos(self, vehicle: str, photos_sha256: str) -> Inspection | None:
        """Return the latest inspection of a vehicle that was made on the same photos."""
        with self._sessions() as session:
            return session.scalar(_select_latest(fold(vehicle), 1, photos_sha256=photos_sha256))

    def line(self, vehicle: str) -> ListedVehicle | None:
        """Return a vehicle's line of the wash list."""
        with self._sessions() as session:
            return session.get(ListedVehicle, fold(vehicle))

    def sites(self) -> Sequence[str]:
        """Return the listed vehicles' sites, each in one spelling."""
        key = ListedVehicle.site_key
        query = select(func.min(ListedVehicle.site)).where(key != "").group_by(key).order_by(key)
        with self._sessions() as session:
            return session.scalars(query).all()

    def wash_list(
        self, tab: str, site: str = "", search: str = "", limit: int | None = None
    ) -> tuple[list[tuple[ListedVehicle, Inspection]], dict[str, int]]:
        """Return a tab's vehicles, the most urgent first, and the number in each state.

        Both are filtered by `site` and `search`.
        """
        state = ListedVehicle.state
        wanted = [ListedVehicle.search.contains(search_key(search), autoescape=True)]
        if site:
            wanted.append(ListedVehicle.site_key == _lookup_key(site))
        rank = case({name: place for place, name in enumerate(STATES)}, value=state)
        lines = (
            select(ListedVehicle, Inspection)
            .join(Inspection, Inspection.id == ListedVehicle.inspection_id)
            .where(*wanted, state.in_(TABS[tab]))
            .order_by(rank, ListedVehicle.grade.desc(), ListedVehicle.key)
            .limit(limit)
        )
        counts = select(state, func.count()).where(*wanted).group_by(state)
        with self._sessions() as session:
            return (
                [(line, inspection) for line, inspection in session.execute(lines)],
                {row[0]: row[1] for row in session.execute(counts)},
            )

    def mark_washed(self, inspection_id: str, washed: bool = True) -> None:
        """Mark an inspection as washed, or undo that."""
        with self._edit_inspection(inspection_id) as (_, inspection):
            inspection.washed_at = (inspection.washed_at or datetime.now(UTC)) if washed else None

    def grade(self, inspection_id: str, number: int | None, name: str | None) -> None:
        """Record staff's grade of a photo.

        Args:
            number: the photo's; None stands for every photo that can still be seen.
            name: a grade or `clean`; None takes the grade back.
        """
        with self._edit_inspection(inspection_id) as (session, inspection):
            names = level_names(inspection.setup.grades)
            if name is not None and name not in names:
                raise OrdinalRCNNError(f"There is no grade {name!r}. {suggest(name, names)}")
            photos = [
                photo
                for photo in inspection.photos
                if number in (None, photo.number) and photo.readable and inspection.photos_kept
            ]
            if not photos:
                raise NotStoredError("That photo is not stored, so it cannot be graded.")
            for photo in photos:
                if photo.graded_at:  # a run that was loaded again holds a copy of the grade
                    copies = update(StoredPhoto).filter_by(
                        sha256=photo.sha256, graded_at=photo.graded_at
                    )
                    session.execute(copies.values(staff_level=None, graded_at=None))
                photo.staff_level = None if name is None else names.index(name)
                photo.graded_at = None if name is None else datetime.now(UTC)

    def graded_photos(self) -> list[tuple[Inspection, StoredPhoto]]:
        """Return the photos that staff graded, in the order in which they did."""
        query = (
            select(Inspection, StoredPhoto)
            .join(Inspection.photos)
            .where(StoredPhoto.graded_at.is_not(None))
            .order_by(StoredPhoto.graded_at, Inspection.received_at, StoredPhoto.number)
        )
        with self._sessions() as session:
            return [(inspection, photo) for inspection, photo in session.execute(query)]

    def delete_vehicle(self, vehicle: str, keep_records: bool = False) -> int:
        """Delete a vehicle's photos and inspections, and return the number of the latter."""
        with self._lock_vehicle(_lookup_key(vehicle)) as session:
            query = select(Inspection).filter_by(vehicle_key=_lookup_key(vehicle))
            if not (inspections := session.scalars(query).all()):
                raise NotStoredError(f"There is no vehicle {vehicle!r}. Check its name.")
            for inspection in inspections:
                self.delete_photos(inspection)
                inspection.photos_kept = False
                if not keep_records:
                    session.delete(inspection)
        return len(inspections)

    def expire(self, before: datetime) -> None:
        """Delete the photos that arrived before a time. Their inspections stay."""
        query = select(Inspection.id, Inspection.received_at).limit(500)
        query = query.where(Inspection.photos_kept, Inspection.received_at < before)
        while True:
            with self._sessions.begin() as session:
                if not (expired := session.execute(query).all()):
                    break
                for id_, received_at in expired:
                    self.delete_photos(Inspection(id=id_, received_at=received_at))
                chosen = Inspection.id.in_([id_ for id_, _ in expired])
                session.execute(update(Inspection).where(chosen).values(photos_kept=False))
        # An upload that a crash cut short left photos with no rows. They go with their day.
        for folder in self.photo_folder.glob("????-??-??"):
            if folder.name < _day(before):
                with suppress(FileNotFoundError):
                    shutil.rmtree(folder)

    @contextmanager
    def _lock_vehicle(self, key: str) -> Iterator[Session]:
        """Open a transaction that locks one vehicle, and ends by updating its line of the list."""
        # An upsert locks the row in both databases, whether or not it was there.
        lock = self._insert(ListedVehicle).values(key=key)
        with self._sessions.begin() as session:
            session.execute(lock.on_conflict_do_update(index_elements=["key"], set_={"grade": 0}))
            yield session
            _update_line(session, key)

    @contextmanager
    def _edit_inspection(self, inspection_id: str) -> Iterator[tuple[Session, Inspection]]:
        with self._lock_vehicle(self.get(inspection_id).vehicle_key) as session:
            inspection = _get(session, inspection_id)
            yield session, inspection
            inspection.state = inspection_state(inspection).status


def _day(time: datetime) -> str:
    return time.astimezone(UTC).date().isoformat()


def _lookup_key(name: str) -> str:
    """Fold a name that came in a URL. PostgreSQL would refuse a NUL in it."""
    return fold(name.replace("\0", "")[:1000])


def _select_latest(key: str, limit: int = _MAX_HISTORY, **values: object) -> Select[Inspection]:
    query = select(Inspection).filter_by(vehicle_key=key, **values)
    return query.order_by(Inspection.taken_at.desc(), Inspection.received_at.desc()).limit(limit)


def _get(session: Session, inspection_id: str, entries: bool = False) -> Inspection:
    query = select(Inspection).filter_by(id=inspection_id)
    if entries:
        query = query.options(_WITH_ENTRIES)
    if not inspection_id.isalnum() or not (inspection := session.scalar(query)):
        raise NotStoredError("There is no such inspection. It may have been deleted.")
    return inspection


def _update_line(session: Session, key: str) -> None:
    columns = ("id", "state", "site", "rental", "phase", "comparison")
    query = _select_latest(key).with_only_columns(*(getattr(Inspection, name) for name in columns))
    history = session.execute(query).all()
    if not history:
        session.execute(delete(ListedVehicle).filter_by(key=key))
        return
    inspection = session.get_one(Inspection, current_inspection(history).id)
    state = inspection_state(inspection)

    # A start that arrived after its end holds the comparison that the end could not make.
    same_rental = [each for each in history if each.rental and each.rental == inspection.rental]
    candidates = [inspection.comparison, *(each.comparison for each in same_rental)]
    comparisons = sorted(filter(None, candidates), key=lambda each: each["change"] == "unknown")
    notes = [comparisons[0]["words"]] if comparisons else []
    if history[0].state == "retake" and history[0].id != inspection.id:
        notes.append("Newer photos could not be used")

    line = session.get_one(ListedVehicle, key)
    line.site = next((each.site for each in history if each.site), line.site)
    line.site_key, line.note = fold(line.site), ". ".join(notes)
    line.inspection_id, line.state = inspection.id, state.status
    line.grade = -1 if state.grade is None else state.grade
    line.search = search_text(
        state.status, inspection.vehicle, line.site, state.words, inspection.rental or ""
    )
