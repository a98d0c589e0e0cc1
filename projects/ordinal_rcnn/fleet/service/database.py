"""The store's tables, and opening them in SQLite or PostgreSQL."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import JSON, URL, DateTime, ForeignKey, Index, Text, TypeDecorator, event
from sqlalchemy.engine import Dialect, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from ...structures.errors import OrdinalRCNNError, import_extra
from ...structures.migrate import upgrade_photo
from ...structures.photo_prediction import PhotoPrediction

SQLITE_NAME = "inspections.db"


class _UTCDateTime(TypeDecorator[datetime]):
    """A time with a zone, stored as UTC, because SQLite keeps no zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.astimezone(UTC).replace(tzinfo=None) if value else None

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.replace(tzinfo=UTC) if value else None


class Base(DeclarativeBase):
    """Holds the tables' metadata. A change to a table needs a revision in `migrations/versions`."""

    type_annotation_map: ClassVar = {str: Text, datetime: _UTCDateTime}


class Setup(Base):
    """A model and a policy that inspections were made with."""

    __tablename__ = "setups"

    id: Mapped[str] = mapped_column(primary_key=True)
    """A hash of the other columns."""
    model_file: Mapped[str | None]
    model_sha256: Mapped[str | None]
    policy_file: Mapped[str]
    policy_sha256: Mapped[str]
    policy_text: Mapped[str]
    grades: Mapped[list[str]] = mapped_column(JSON)
    wash_level: Mapped[int]
    """The lowest level that some rule acts on."""


class ListedVehicle(Base):
    """A line of the wash list. It is derived from the vehicle's inspections at every change."""

    __tablename__ = "vehicles"

    key: Mapped[str] = mapped_column(primary_key=True)
    """The vehicle's name, with its letter case and spacing normalised."""
    inspection_id: Mapped[str | None]
    state: Mapped[str] = mapped_column(default="retake", index=True)
    grade: Mapped[int] = mapped_column(default=0)
    site: Mapped[str] = mapped_column(default="")
    site_key: Mapped[str] = mapped_column(default="")
    note: Mapped[str] = mapped_column(default="")
    search: Mapped[str] = mapped_column(default="")


class StoredPhoto(Base):
    """One photo of an inspection, with the verdict that it would get alone."""

    __tablename__ = "photos"

    inspection_id: Mapped[str] = mapped_column(ForeignKey("inspections.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    sha256: Mapped[str | None]
    entry: Mapped[dict[str, Any]] = mapped_column(JSON, deferred=True)
    """The photo's entry, as in a predictions file."""
    width: Mapped[int | None]
    height: Mapped[int | None]
    verdict: Mapped[str]
    words: Mapped[str]
    advice: Mapped[str]
    grade: Mapped[int | None]
    boxes: Mapped[list[Any]] = mapped_column("marks", JSON)
    """The box and the grade of each region that shows the verdict's reason."""
    staff_level: Mapped[int | None]
    graded_at: Mapped[datetime | None] = mapped_column(index=True)

    @property
    def prediction(self) -> PhotoPrediction:
        """The stored `entry`, in today's form."""
        return PhotoPrediction.model_validate(upgrade_photo(self.entry))

    @property
    def readable(self) -> bool:
        """Whether it was decoded and copied. Only such a photo has a file, until it expires."""
        return bool(self.sha256 and self.width and self.height)


class Inspection(Base):
    """One set of photos of a vehicle, and its verdict. Only staff's marks ever change."""

    __tablename__ = "inspections"
    __table_args__ = (
        Index("ix_inspections_history", "vehicle_key", "taken_at"),
        Index("ix_inspections_expiry", "photos_kept", "received_at"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    vehicle_key: Mapped[str] = mapped_column(ForeignKey("vehicles.key"))
    setup_id: Mapped[str] = mapped_column(ForeignKey("setups.id"))
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    vehicle: Mapped[str]
    site: Mapped[str | None]
    rental: Mapped[str | None]
    phase: Mapped[str | None]
    taken_at: Mapped[datetime]
    received_at: Mapped[datetime]
    photos_sha256: Mapped[str]
    """A hash of its photos' hashes, which does not depend on their order."""
    photos_kept: Mapped[bool]
    verdict: Mapped[str]
    reason: Mapped[str]
    reasons: Mapped[list[dict[str, Any]]] = mapped_column(JSON)
    shown: Mapped[int]
    """The number of the photo that shows the main reason, or else 0."""
    comparison: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    washed_at: Mapped[datetime | None]
    state: Mapped[str]
    """The verdict after staff's marks, or `washed`."""

    setup: Mapped[Setup] = relationship(cascade="", lazy="joined")
    photos: Mapped[list[StoredPhoto]] = relationship(
        cascade="all, delete-orphan", order_by=StoredPhoto.number, lazy="selectin"
    )


def open_database(folder: Path, url: str | None = None) -> Engine:
    """Connect to the database at `url`, or else to the SQLite file in `folder`, and migrate it."""
    address = _parse_url(url) if url else URL.create("sqlite", database=str(folder / SQLITE_NAME))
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


def _parse_url(url: str) -> URL:
    try:
        address = make_url(url)
        name = address.get_backend_name()
        if name in ("postgresql", "postgres"):
            import_extra("psycopg", "serve,postgres")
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
