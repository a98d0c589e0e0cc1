"""Inspections, staff's marks and the work list, kept in a database and a folder of photos."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Select, case, delete, func, select, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, selectinload, sessionmaker

from ...structures.errors import OrdinalRCNNError, suggest
from ...structures.grades import level_names
from ...structures.storage import PathLike
from ...structures.tables import fold
from ..wash_list import STATES, VIEWS, search_key, search_text
from .database import open_database
from .photo_files import PhotoFiles
from .schema import Inspection, ListedVehicle, Setup, StoredPhoto
from .standing import in_force, standing_of

_LOOKED_BACK = 100
"""So many of a vehicle's latest inspections can bear on its line of the list."""

_WITH_ENTRIES = selectinload(Inspection.photos).undefer(StoredPhoto.entry)


class NotStoredError(OrdinalRCNNError):
    """The store has no such inspection, photo or vehicle."""


class WorkList(NamedTuple):
    """The vehicles that a filter leaves."""

    lines: Sequence[tuple[ListedVehicle, Inspection]]
    counts: dict[str, int]
    """The vehicles in each state, of those that the site and the search leave."""


class Store:
    """Safe for many threads and processes. Whatever a method returns from is on the disk."""

    def __init__(self, folder: PathLike, url: str | None = None) -> None:
        folder = Path(folder)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.engine = open_database(folder, url)
        self.files = PhotoFiles(folder / "photos")
        self._sessions = sessionmaker(self.engine, expire_on_commit=False)
        self._insert = (sqlite if self.engine.dialect.name == "sqlite" else postgresql).insert

    def close(self) -> None:
        """Close the database's connections."""
        self.engine.dispose()

    def register(self, setup: Setup) -> None:
        """Record a model and a policy, unless they are known."""
        values = {column.name: getattr(setup, column.name) for column in Setup.__table__.columns}
        with self._sessions.begin() as session:
            session.execute(self._insert(Setup).values(values).on_conflict_do_nothing())

    def add(
        self, inspection: Inspection, relate: Callable[[Sequence[Inspection]], None]
    ) -> Inspection:
        """Store an inspection and return it, or return the one that has its idempotency key.

        Args:
            relate: if the inspection has a phase, this is given the vehicle's others of the same
                rental, the latest first, and may change the new one.
        """
        try:
            with self._changing(inspection.vehicle_key) as session:
                inspection.setup = session.get_one(Setup, inspection.setup_id)
                if inspection.phase:
                    query = _latest(inspection.vehicle_key, rental=inspection.rental)
                    relate(session.scalars(query.options(_WITH_ENTRIES)).all())
                inspection.state = standing_of(inspection).state
                session.add(inspection)
        except IntegrityError:
            if first := self.with_key(inspection.idempotency_key):
                return first
            raise
        return inspection

    def get(self, inspection_id: str, *, entries: bool = False) -> Inspection:
        """Return an inspection. Its photos' entries are large, and are read only on request."""
        with self._sessions() as session:
            return _get(session, inspection_id, entries)

    def with_key(self, idempotency_key: str | None) -> Inspection | None:
        """Return the inspection that was stored under a key, if there is one."""
        if not idempotency_key:
            return None
        query = select(Inspection).filter_by(idempotency_key=idempotency_key)
        with self._sessions() as session:
            return session.scalar(query.options(_WITH_ENTRIES))

    def history(self, vehicle: str, limit: int) -> Sequence[Inspection]:
        """Return a vehicle's latest inspections, the latest first, without their entries."""
        with self._sessions() as session:
            return session.scalars(_latest(fold(vehicle), limit)).all()

    def with_photos(self, vehicle: str, photos_sha256: str) -> Inspection | None:
        """Return the latest inspection of a vehicle that was made on the same photos."""
        with self._sessions() as session:
            return session.scalar(_latest(fold(vehicle), 1, photos_sha256=photos_sha256))

    def line(self, vehicle: str) -> ListedVehicle | None:
        """Return a vehicle's line of the work list."""
        with self._sessions() as session:
            return session.get(ListedVehicle, fold(vehicle))

    def sites(self) -> Sequence[str]:
        """Return the listed vehicles' sites, each in one spelling."""
        key = ListedVehicle.site_key
        query = select(func.min(ListedVehicle.site)).where(key != "").group_by(key).order_by(key)
        with self._sessions() as session:
            return session.scalars(query).all()

    def work_list(
        self, view: str = "todo", site: str = "", search: str = "", limit: int | None = None
    ) -> WorkList:
        """Return the vehicles of one of the `VIEWS`, the most urgent first."""
        state = ListedVehicle.state
        wanted = [ListedVehicle.search.contains(search_key(search), autoescape=True)]
        if site:
            wanted.append(ListedVehicle.site_key == _key(site))
        rank = case({name: place for place, name in enumerate(STATES)}, value=state)
        lines = (
            select(ListedVehicle, Inspection)
            .join(Inspection, Inspection.id == ListedVehicle.inspection_id)
            .where(*wanted, state.in_(VIEWS[view].states))
            .order_by(rank, ListedVehicle.grade.desc(), ListedVehicle.key)
            .limit(limit)
        )
        counts = select(state, func.count()).where(*wanted).group_by(state)
        with self._sessions() as session:
            return WorkList(
                [(line, inspection) for line, inspection in session.execute(lines)],
                {row[0]: row[1] for row in session.execute(counts)},
            )

    def mark_washed(self, inspection_id: str, washed: bool = True) -> None:
        """Say that the dirt of one inspection is gone, or take that back."""
        with self._marking(inspection_id) as (_, inspection):
            inspection.washed_at = (inspection.washed_at or datetime.now(UTC)) if washed else None

    def grade(self, inspection_id: str, number: int | None, name: str | None) -> None:
        """Record staff's grade of a photo.

        Args:
            number: the photo's; None stands for every photo that can still be seen.
            name: a grade or `clean`; None takes the grade back.
        """
        with self._marking(inspection_id) as (session, inspection):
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

    def graded(self) -> Sequence[Inspection]:
        """Return the inspections in which staff graded a photo."""
        ids = select(StoredPhoto.inspection_id).where(StoredPhoto.graded_at.is_not(None))
        with self._sessions() as session:
            return session.scalars(select(Inspection).where(Inspection.id.in_(ids))).all()

    def delete_vehicle(self, vehicle: str, keep_records: bool = False) -> int:
        """Delete a vehicle's photos and inspections, and return the number of the latter."""
        with self._changing(_key(vehicle)) as session:
            query = select(Inspection).filter_by(vehicle_key=_key(vehicle))
            if not (inspections := session.scalars(query).all()):
                raise NotStoredError(f"There is no vehicle {vehicle!r}. Check its name.")
            for inspection in inspections:
                self.files.delete(inspection)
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
                    self.files.delete(Inspection(id=id_, received_at=received_at))
                chosen = Inspection.id.in_([id_ for id_, _ in expired])
                session.execute(update(Inspection).where(chosen).values(photos_kept=False))
        self.files.delete_days_before(before)

    @contextmanager
    def _changing(self, key: str) -> Iterator[Session]:
        """Hold one vehicle against other writers, and afterwards derive its line of the list."""
        lock = self._insert(ListedVehicle).values(key=key)
        with self._sessions.begin() as session:
            session.execute(lock.on_conflict_do_update(index_elements=["key"], set_={"grade": 0}))
            yield session
            _derive_line(session, key)

    @contextmanager
    def _marking(self, inspection_id: str) -> Iterator[tuple[Session, Inspection]]:
        with self._changing(self.get(inspection_id).vehicle_key) as session:
            inspection = _get(session, inspection_id)
            yield session, inspection
            inspection.state = standing_of(inspection).state


def _key(name: str) -> str:
    """Fold a name from an address. PostgreSQL would refuse a NUL in it."""
    return fold(name.replace("\0", "")[:1000])


def _latest(key: str, limit: int = _LOOKED_BACK, **values: object) -> Select[Inspection]:
    query = select(Inspection).filter_by(vehicle_key=key, **values)
    return query.order_by(Inspection.taken_at.desc(), Inspection.received_at.desc()).limit(limit)


def _get(session: Session, inspection_id: str, entries: bool = False) -> Inspection:
    query = select(Inspection).filter_by(id=inspection_id).options(*[_WITH_ENTRIES] * entries)
    if not inspection_id.isalnum() or not (inspection := session.scalar(query)):
        raise NotStoredError("There is no such inspection. It may have been deleted.")
    return inspection


def _derive_line(session: Session, key: str) -> None:
    columns = ("id", "state", "site", "rental", "phase", "comparison")
    query = _latest(key).with_only_columns(*(getattr(Inspection, name) for name in columns))
    history = session.execute(query).all()
    if not history:
        session.execute(delete(ListedVehicle).filter_by(key=key))
        return
    inspection = session.get_one(Inspection, in_force(history).id)
    standing = standing_of(inspection)
    # A start that came in after its end holds the comparison that the end could not make.
    same = [each for each in history if inspection.rental and each.rental == inspection.rental]
    changes = list(filter(None, [inspection.comparison, *(each.comparison for each in same)]))
    notes = [
        each["words"] for each in sorted(changes, key=lambda it: it["change"] == "unknown")[:1]
    ]
    if history[0].state == "retake" and history[0].id != inspection.id:
        notes.append("Newer photos could not be used")
    site = next((each.site for each in history if each.site), None)
    line = session.get_one(ListedVehicle, key)
    line.site = site or line.site
    line.site_key, line.note = fold(line.site), ". ".join(notes)
    line.inspection_id, line.state = inspection.id, standing.state
    line.grade = -1 if standing.grade is None else standing.grade
    line.search = search_text(
        standing.state, inspection.vehicle, line.site, standing.words, inspection.rental or ""
    )
