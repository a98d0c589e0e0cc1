"""The store's tables, and opening them in SQLite or PostgreSQL."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, Literal

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import (
    JSON,
    URL,
    DateTime,
    Double,
    ForeignKey,
    Index,
    Text,
    TypeDecorator,
    event,
    select,
)
from sqlalchemy.engine import Connection, Dialect, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from ...structures.errors import OrdinalRCNNError, import_extra
from ...structures.migrate import upgrade_photo
from ...structures.photo_prediction import PhotoPrediction
from ...structures.storage import read_text, write_text
from ..phrases import Phrase

SQLITE_NAME = "inspections.db"
ID_NAME = "store.id"
"""The file in the data folder that names its database."""

FileState = Literal["kept", "expired", "deleted", "absent"]


class _UTCDateTime(TypeDecorator[datetime]):
    """A time with a zone, stored as UTC, because SQLite keeps no zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.astimezone(UTC).replace(tzinfo=None) if value else None

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.replace(tzinfo=UTC) if value else None


class _Phrases(TypeDecorator[Any]):
    """A phrase or a list of them, stored with their templates."""

    impl = JSON
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        if isinstance(value, list):
            return [Phrase.load(each).dump() for each in value]
        return Phrase.load(value).dump()

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return list(map(Phrase.load, value)) if isinstance(value, list) else Phrase.load(value)


class Base(DeclarativeBase):
    """Holds the tables' metadata. A change to a table needs a revision in `migrations/versions`."""

    type_annotation_map: ClassVar = {str: Text, FileState: Text, datetime: _UTCDateTime}


class Setup(Base):
    """A model and a policy that inspections were made with."""

    __tablename__ = "setups"

    id: Mapped[str] = mapped_column(primary_key=True)
    """A hash of its model, its policy and its grades."""
    model_file: Mapped[str | None]
    model_sha256: Mapped[str | None]
    policy_file: Mapped[str]
    policy_sha256: Mapped[str]
    policy_text: Mapped[str]
    grades: Mapped[list[str]] = mapped_column(JSON)
    wash_level: Mapped[int]
    """The lowest level that some rule acts on."""
    min_photos: Mapped[int]
    views: Mapped[list[str]] = mapped_column(JSON, default=list)


class StoreInfo(Base):
    """The one row that describes the store itself."""

    __tablename__ = "store"

    id: Mapped[str] = mapped_column(primary_key=True)
    clock: Mapped[datetime]
    """The latest time that is believed. Photos expire by it."""
    webhook_seen_at: Mapped[datetime | None]
    """When a service with a webhook last ran. While it is None, no deliveries are stored."""


class ListedVehicle(Base):
    """A line of the wash list. It is derived from the vehicle's record at every change."""

    __tablename__ = "vehicles"

    key: Mapped[str] = mapped_column(primary_key=True)
    """The `name_key` of the vehicle's name."""
    inspection_id: Mapped[str | None]
    """The inspection whose photo shows the state. A line with none is derived at the next start."""
    photo: Mapped[int] = mapped_column(default=0)
    last_arrival: Mapped[int] = mapped_column(default=0)
    state: Mapped[str] = mapped_column(default="retake", index=True)
    words: Mapped[str] = mapped_column(_Phrases, default="")
    grade: Mapped[int] = mapped_column(default=0)
    """That of the main reason, or else 0."""
    score: Mapped[float] = mapped_column(Double, default=0)
    """Likewise."""
    color: Mapped[str | None]
    boxes: Mapped[list[Any]] = mapped_column(JSON, default=list)
    """The boxes to draw on the photo, each with its colour."""
    areas: Mapped[list[Any]] = mapped_column(JSON, default=list)
    """The areas, likewise."""
    notes: Mapped[list[str]] = mapped_column(_Phrases, default=list)
    comparison: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    site: Mapped[str] = mapped_column(default="")
    site_key: Mapped[str] = mapped_column(default="")
    search: Mapped[str] = mapped_column(default="")


class StoredPhoto(Base):
    """One photo of an inspection. See `record.Photo`."""

    __tablename__ = "photos"

    inspection_id: Mapped[str] = mapped_column(ForeignKey("inspections.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    file_name: Mapped[str]
    file: Mapped[FileState]
    """Whether the store has its file and, if not, why."""
    sha256: Mapped[str | None] = mapped_column(index=True)
    fingerprint: Mapped[str | None]
    bucket: Mapped[str | None] = mapped_column(index=True)
    """The key by which a re-saved copy finds this photo. See `copies.bucket`."""
    copy_of: Mapped[str | None]
    entry: Mapped[dict[str, Any]] = mapped_column(JSON, deferred=True)
    """The photo's entry, as in a predictions file. Its `columns` are the manifest's."""
    width: Mapped[int | None]
    """None if it could not be read."""
    height: Mapped[int | None]
    view: Mapped[str]
    taken_after: Mapped[datetime | None]
    taken_before: Mapped[datetime | None]
    held_elsewhere: Mapped[bool] = mapped_column(default=False)
    judgement: Mapped[dict[str, Any]] = mapped_column(JSON)
    boxes: Mapped[list[Any]] = mapped_column("marks", JSON)
    """The box and the grade of each region that shows the judgement's reason."""
    areas: Mapped[list[Any]] = mapped_column(JSON, default=list)
    """The fields of each `Area` that its picture shows."""
    staff_level: Mapped[int | None]
    """It holds for every copy of the photo in the vehicle's record."""
    graded_at: Mapped[datetime | None] = mapped_column(index=True)
    needs_wash: Mapped[bool | None]
    """Staff's answer to a doubt about it. See `record.Settlement`."""
    settled_after: Mapped[int | None]
    settled_at: Mapped[datetime | None]

    @property
    def prediction(self) -> PhotoPrediction:
        """The stored `entry`, in today's form."""
        return PhotoPrediction.model_validate(upgrade_photo(self.entry))


class Inspection(Base):
    """Photos of a vehicle that arrived together, and their answer. See `record.Inspection`."""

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
    rental_key: Mapped[str | None] = mapped_column(index=True)
    """The `name_key` of `rental`, which `Store.add` sets."""
    phase: Mapped[str | None]
    columns: Mapped[dict[str, str]] = mapped_column("manifest_columns", JSON)
    """The manifest's other values that all its photos share."""
    retakes: Mapped[str | None]
    from_run: Mapped[bool]
    is_history: Mapped[bool]
    arrival: Mapped[int]
    part: Mapped[int]
    """Its place among the inspections of one arrival."""
    taken_at: Mapped[datetime]
    """For people. No order rests on it."""
    received_at: Mapped[datetime]
    photos_sha256: Mapped[str]
    """A hash of its photos' hashes, which does not depend on their order."""
    may_expire: Mapped[bool] = mapped_column("photos_kept")
    """It may still have files that are to expire."""

    # The answer, as it was first given.
    verdict: Mapped[str] = mapped_column(default="")
    reason: Mapped[str] = mapped_column(default="")
    words: Mapped[str] = mapped_column(default="")
    advice: Mapped[str] = mapped_column(default="")
    retake_views: Mapped[list[str]] = mapped_column(JSON, default=list)
    comparison: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    state: Mapped[str] = mapped_column(default="")
    """The vehicle's."""

    setup: Mapped[Setup] = relationship(cascade="", lazy="joined")
    photos: Mapped[list[StoredPhoto]] = relationship(
        cascade="all, delete-orphan", order_by=StoredPhoto.number, lazy="selectin"
    )


class StoredWash(Base):
    """A mark that a vehicle was washed. See `record.Wash`."""

    __tablename__ = "washes"

    vehicle_key: Mapped[str] = mapped_column(ForeignKey("vehicles.key"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime]
    after: Mapped[int]
    seen: Mapped[int]


class Delivery(Base):
    """A change of a vehicle's state that the webhook has not yet accepted."""

    __tablename__ = "deliveries"
    __table_args__ = (Index("ix_deliveries_order", "vehicle_key", "number"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    """Its `webhook-id`, which every attempt repeats."""
    vehicle_key: Mapped[str] = mapped_column(ForeignKey("vehicles.key"))
    number: Mapped[int]
    """Orders the deliveries that are waiting for one vehicle."""
    body: Mapped[str]
    made_at: Mapped[datetime]
    attempts: Mapped[int]
    due_at: Mapped[datetime] = mapped_column(index=True)


class LinkGeneration(Base):
    """How often a vehicle's links and printed codes have been withdrawn."""

    __tablename__ = "link_generations"

    vehicle_hash: Mapped[str] = mapped_column(primary_key=True)
    """Its `Store.id_prefix`, so that the row can outlast the vehicle's record."""
    generation: Mapped[int]


def open_database(folder: Path, url: str | None = None, create: bool = True) -> Engine:
    """Connect to the database at `url`, or else to the SQLite file in `folder`, and migrate it.

    Args:
        create: False refuses a database that has no store's tables yet.
    """
    address = database_url(folder, url)
    is_sqlite = address.get_backend_name() == "sqlite"
    if is_sqlite and not create and not Path(str(address.database)).is_file():
        raise _no_store(address)
    # The parameters of a failed statement would put vehicles' names in the log.
    timeout = {} if is_sqlite else {"connect_timeout": 8}
    engine = create_engine(address, pool_pre_ping=True, hide_parameters=True, connect_args=timeout)
    event.listen(engine, "connect", _configure_sqlite if is_sqlite else _configure_postgresql)
    config = Config()
    config.set_main_option("script_location", f"{__package__}:migrations")
    try:
        with FileLock(folder / ".migration.lock"):
            with engine.begin() as connection:
                if is_sqlite:  # its driver would commit each CREATE on its own
                    connection.exec_driver_sql("BEGIN")
                if not (create or MigrationContext.configure(connection).get_current_revision()):
                    raise _no_store(address)
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
                store_id = check_same_store(connection, folder)
            if not (folder / ID_NAME).exists():
                write_text(folder / ID_NAME, store_id)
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


def database_url(folder: Path, url: str | None) -> URL:
    """Return the address that `--database` gives, or else that of the SQLite file in `folder`."""
    if not url:
        return URL.create("sqlite", database=str(folder / SQLITE_NAME))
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


def _no_store(address: URL) -> OrdinalRCNNError:
    return OrdinalRCNNError(
        f"The database {address} is not one that `serve` has made. Give the --data and --database "
        "of the service, or start it once."
    )


def check_same_store(connection: Connection, folder: Path) -> str:
    """Return the database's id, and refuse a folder whose photos are another database's."""
    store_id = connection.execute(select(StoreInfo.id)).scalar_one()
    if (folder / ID_NAME).exists() and read_text(folder / ID_NAME).strip() != store_id:
        raise OrdinalRCNNError(
            f"--data {folder} holds the photos of another database than {connection.engine.url}. "
            "Give the --data and --database of one service, or a new folder for a new database."
        )
    return store_id


def _configure_postgresql(connection: Any, _: object) -> None:
    connection.execute("SET lock_timeout = '8s'")
    connection.commit()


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
