"""Deleting what the store must no longer hold: old photos and deliveries, and all of a vehicle."""

import logging
import shutil
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

from sqlalchemy import delete, select, update

from . import outbox
from .database import Inspection, StoredPhoto, StoredWash, StoreInfo
from .store import NotStoredError, Store, day_of, lookup_key

logger = logging.getLogger(__name__)

MAX_PAUSE = timedelta(days=7)
"""A clock that is further ahead of the store's last run than this may simply be wrong."""

_BATCH = 200
_MAX_VACUUM_BYTES = 100 * 10**6
"""Rewriting a larger database would keep uploads waiting for more than a few seconds."""
_UPLOAD_SECONDS = 3600
"""Photos are written before their rows. A folder with none after so long will never get any."""


class Expiry:
    """Deletes photos as they grow old, by a clock that cannot leap ahead."""

    def __init__(self, store: Store, keep: timedelta) -> None:
        self._store, self._keep, self._last_run = store, keep, time.monotonic()

    def run(self) -> None:
        """Delete the photos that are due. Call it every few minutes."""
        now, elapsed = datetime.now(UTC), time.monotonic() - self._last_run
        self._last_run += elapsed
        with self._store.sessions.begin() as session:
            info = session.scalars(select(StoreInfo)).one()
            if now - info.clock < MAX_PAUSE:
                info.clock = max(info.clock, now)
            else:  # if the pause was real, this catches up with it
                info.clock += timedelta(seconds=2 * elapsed)
        expire(self._store, min(now, info.clock) - self._keep)
        with self._store.sessions.begin() as session:
            if count := outbox.drop_old(session, min(now, info.clock)):
                logger.warning("Changes that no webhook accepted were given up: %d.", count)
        _empty_write_ahead_log(self._store)  # in case a deletion could not


def expire(store: Store, before: datetime) -> None:
    """Delete the photos that arrived before a time, unless staff graded them. Records stay."""
    query = select(Inspection.id, Inspection.received_at).limit(_BATCH)
    query = query.where(Inspection.may_expire, Inspection.received_at < before)
    while True:
        with store.sessions.begin() as session:
            if not (due := {row.id: row.received_at for row in session.execute(query)}):
                break
            ungraded = update(StoredPhoto).filter_by(file="kept", graded_at=None)
            ungraded = ungraded.where(StoredPhoto.inspection_id.in_(due)).values(file="expired")
            expired = ungraded.returning(StoredPhoto.inspection_id, StoredPhoto.number)
            for id_, number in session.execute(expired).all():
                path = store.photo_path(Inspection(id=id_, received_at=due[id_]), number)
                path.unlink(missing_ok=True)
                with suppress(OSError):  # it still holds other photos
                    path.parent.rmdir()
            done = update(Inspection).where(Inspection.id.in_(due)).values(may_expire=False)
            session.execute(done)
    for day in store.photo_folder.glob("????-??-??"):
        if day.name < day_of(before):
            _delete_orphans(store, day.glob("*"))
            with suppress(OSError):
                day.rmdir()


def delete_vehicle(store: Store, vehicle: str, keep_records: bool = False) -> int:
    """Delete a vehicle's photos and its record, and return the number of its inspections."""
    key = lookup_key(vehicle)
    with store.edit(key) as (session, stored):
        for inspection in stored.inspections:
            store.delete_photos(inspection)
            for photo in inspection.photos:
                if photo.file != "absent":
                    photo.file = "deleted"
            if not keep_records:
                session.delete(inspection)
        if not keep_records:
            session.execute(delete(StoredWash).filter_by(vehicle_key=key))

    # An outage leaves photos with no rows. Those of this vehicle go however new they are.
    prefix, limit = store.id_prefix(key), time.time() - _UPLOAD_SECONDS

    def is_due(folder: Path) -> bool:
        with suppress(FileNotFoundError):
            return folder.name.startswith(prefix) or folder.stat().st_mtime < limit
        return False

    _delete_orphans(store, filter(is_due, store.photo_folder.glob("????-??-??/*")))
    if stored.inspections:
        _rewrite_sqlite(store)
    if not _empty_write_ahead_log(store):
        raise OSError("a backup or an export is reading the database, so its log was not emptied")
    if not stored.inspections:
        raise NotStoredError(f"There is no vehicle {vehicle!r}. Check its name.")
    return len(stored.inspections)


def _delete_orphans(store: Store, folders: Iterable[Path]) -> None:
    """Delete those of some folders that belong to no stored inspection."""
    folders = iter(folders)
    while batch := {folder.name: folder for folder in islice(folders, _BATCH)}:
        with store.sessions() as session:
            stored = set(session.scalars(select(Inspection.id).where(Inspection.id.in_(batch))))
        for name in batch.keys() - stored:
            with suppress(FileNotFoundError, NotADirectoryError):
                shutil.rmtree(batch[name])


def _rewrite_sqlite(store: Store) -> None:
    """`secure_delete` misses the copies of a row that were left behind when its page was split."""
    if store.engine.dialect.name == "sqlite":
        size = Path(str(store.engine.url.database)).stat().st_size
        if size < _MAX_VACUUM_BYTES:
            with store.engine.connect() as connection:
                connection.exec_driver_sql("VACUUM")


def _empty_write_ahead_log(store: Store) -> bool:
    """Empty SQLite's log, which keeps old copies of deleted rows. A long reader prevents that."""
    if store.engine.dialect.name != "sqlite":
        return True
    # Every writer waits while this does, so it gets a connection with a short timeout.
    with closing(sqlite3.connect(str(store.engine.url.database), timeout=3)) as connection:
        is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not is_busy
