"""Copies a store, which may be in use, to a folder with an SQLite file."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.util import CommandError
from sqlalchemy import (
    JSON,
    Connection,
    Engine,
    MetaData,
    NullPool,
    Table,
    Text,
    cast,
    create_engine,
    func,
    inspect,
    select,
)
from sqlalchemy.exc import DBAPIError
from tqdm import tqdm

from ...structures.errors import OrdinalRCNNError
from ...structures.storage import reason_of
from ..default_policy import POLICY_NAME
from .database import ID_NAME, SQLITE_NAME, Inspection, StoreInfo, check_same_store, database_url

_OTHER_FILES = (ID_NAME, POLICY_NAME)
_BATCH_ROWS = 500


def copy_store(source: Path, url: str | None, target: Path) -> tuple[int, int]:
    """Fill an empty folder with the store as it was at one moment, and leave the store as it is.

    Returns:
        The numbers of inspections and of photos.
    """
    address = database_url(source, url)
    is_sqlite = address.drivername == "sqlite"
    is_missing = is_sqlite and not Path(str(address.database)).is_file()
    if is_missing or not (source / "photos").is_dir():
        raise OrdinalRCNNError(
            f"{source} holds no store. Give the --data and --database of `serve`."
        )
    timeout = {} if is_sqlite else {"connect_timeout": 8}
    engine = create_engine(address, poolclass=NullPool, hide_parameters=True, connect_args=timeout)
    copy = create_engine(database_url(target, None), poolclass=NullPool)
    try:
        with engine.connect() as connection:  # to refuse a wrong database before the long part
            _revision(connection)
            if inspect(connection).has_table(StoreInfo.__tablename__):
                check_same_store(connection, source)
        # Most photos are copied first, so that few can expire between the snapshot and their copy.
        _copy_new_files(source / "photos", target / "photos")
        _drop_deleted_files(source / "photos", target / "photos")
        with engine.connect() as connection:
            if is_sqlite:
                connection.exec_driver_sql("VACUUM INTO ?", (str(target / SQLITE_NAME),))
            else:
                _copy_postgresql(connection, copy)
        with copy.connect() as connection:
            inspections = connection.execute(select(func.count(Inspection.id))).scalar_one()
    except (DBAPIError, CommandError) as error:
        reason = reason_of(getattr(error, "orig", error))
        raise OrdinalRCNNError(
            f"Cannot copy the database {address}: {reason}. Check --database, the free space at "
            "--output, and that the service is of this release or an earlier one."
        ) from None
    # A photo is written before its row, so this brings all that the snapshot names.
    _copy_new_files(source / "photos", target / "photos")
    for name in _OTHER_FILES:
        _copy_file(source / name, target / name)
    return inspections, sum(len(names) for _, _, names in os.walk(target / "photos"))


def _revision(connection: Connection) -> str:
    if revision := MigrationContext.configure(connection).get_current_revision():
        return revision
    raise OrdinalRCNNError(
        f"The database {connection.engine.url} holds no store. Give the --database of `serve`."
    )


def _copy_postgresql(source: Connection, copy: Engine) -> None:
    """Copy every table in one read transaction.

    The copy has the source's revision, so an earlier release's service can be backed up too.
    """
    source.execution_options(isolation_level="REPEATABLE READ")
    with copy.begin() as target:
        config = Config()
        config.set_main_option("script_location", f"{__package__}:migrations")
        config.attributes["connection"] = target
        command.upgrade(config, _revision(source))
        tables = MetaData()
        tables.reflect(target)
        for table in tables.tables.values():
            _copy_table(table, source, target)


def _copy_table(table: Table, source: Connection, target: Connection) -> None:
    for column in table.columns:
        if isinstance(column.type, JSON):  # as text, `null` and NULL stay apart
            column.type = Text()
    columns = [cast(each, Text) if isinstance(each.type, Text) else each for each in table.columns]
    target.execute(table.delete())
    for rows in source.execute(
        select(*columns).execution_options(yield_per=_BATCH_ROWS)
    ).partitions():
        target.execute(
            table.insert(), [dict(zip(table.c.keys(), row, strict=True)) for row in rows]
        )


def _copy_new_files(source: Path, target: Path) -> None:
    """Copy the files that the target lacks, or that were still being written at their copy."""

    def fail_unless_deleted(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    target.mkdir(exist_ok=True)
    folders = os.walk(source, onerror=fail_unless_deleted, followlinks=True)
    paths = (Path(folder, name) for folder, _, names in folders for name in names)
    for path in tqdm(paths, unit="photo", leave=False, disable=None):
        _copy_file(path, target / path.relative_to(source))


def _copy_file(source: Path, target: Path) -> None:
    with suppress(FileNotFoundError):  # it has expired, or its vehicle was deleted
        size = source.stat().st_size
        if not target.exists() or target.stat().st_size != size:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
            with target.open("r+b") as file:
                os.fsync(file.fileno())


def _drop_deleted_files(source: Path, target: Path) -> None:
    for path in target.iterdir():
        is_deleted = not (source / path.name).exists()
        if path.is_dir():
            _drop_deleted_files(source / path.name, path)
            if is_deleted:
                path.rmdir()
        elif is_deleted:
            path.unlink()
