"""Connecting to SQLite or PostgreSQL, and bringing the tables up to date."""

from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from ...structures.errors import OrdinalRCNNError

SQLITE_NAME = "inspections.db"


def open_database(folder: Path, url: str | None = None) -> Engine:
    """Connect to the database at `url`, or else to the SQLite file in `folder`, and migrate it."""
    address = _parse(url) if url else URL.create("sqlite", database=str(folder / SQLITE_NAME))
    # The parameters of a failed statement would put vehicles' names in the log.
    engine = create_engine(address, pool_pre_ping=True, hide_parameters=True)
    is_sqlite = engine.dialect.name == "sqlite"
    if is_sqlite:
        event.listen(engine, "connect", _configure_sqlite)
    config = Config()
    config.set_main_option("script_location", f"{__package__}:migrations")
    try:
        with FileLock(folder / ".migration.lock"), engine.begin() as connection:
            if is_sqlite:  # its driver would commit each CREATE on its own
                connection.exec_driver_sql("BEGIN")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except DBAPIError as error:
        reason = str(error.orig).partition("\n")[0]
        raise OrdinalRCNNError(
            f"Cannot open the database {address}: {reason}. Check --data and --database."
        ) from None
    except CommandError as error:
        raise OrdinalRCNNError(
            f"The database {address} belongs to a newer release or another program ({error}). "
            "Upgrade Ordinal R-CNN, or give it a database of its own."
        ) from None
    return engine


def _parse(url: str) -> URL:
    try:
        address = make_url(url)
        if (name := address.get_backend_name()) in ("postgresql", "postgres"):
            return address.set(drivername="postgresql+psycopg")
        if name == "sqlite" and address.database not in (None, "", ":memory:"):
            return address.set(drivername="sqlite")
    except (ArgumentError, ValueError):
        pass
    raise OrdinalRCNNError(
        "--database is not the URL of a PostgreSQL database or a SQLite file. "
        "Give one such as postgresql://user:password@host/name."
    )


def _configure_sqlite(connection: Any, _: object) -> None:
    # A commit is on the disk when it returns, and what is deleted is overwritten.
    for pragma in (
        "busy_timeout = 30000",
        "journal_mode = WAL",
        "synchronous = FULL",
        "foreign_keys = ON",
        "secure_delete = ON",
    ):
        connection.execute(f"PRAGMA {pragma}")
