"""The store's tables. A change here needs a revision in `migrations/versions`."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, DateTime, Dialect, ForeignKey, Index, Text, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


class _Moment(TypeDecorator[datetime]):
    """A time with a zone, stored as UTC, because SQLite keeps no zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    """Holds the tables' metadata."""

    type_annotation_map: ClassVar = {str: Text, datetime: _Moment}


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
    """A line of the work list. It is derived from the vehicle's inspections at every change."""

    __tablename__ = "vehicles"

    key: Mapped[str] = mapped_column(primary_key=True)
    """The folded name."""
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
    """As in a predictions file."""
    width: Mapped[int | None]
    height: Mapped[int | None]
    verdict: Mapped[str]
    words: Mapped[str]
    advice: Mapped[str]
    grade: Mapped[int | None]
    marks: Mapped[list[Any]] = mapped_column(JSON)
    """The box and the grade of each region that shows the verdict's reason."""
    staff_level: Mapped[int | None]
    graded_at: Mapped[datetime | None] = mapped_column(index=True)

    @property
    def readable(self) -> bool:
        """Whether it has pixels, and so a file until its inspection's photos are deleted."""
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
    """A hash of its photos' hashes, in any order."""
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
