"""The JSON that programs send and receive. `/docs` shows the docstrings here."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from ...structures.photo_prediction import PhotoPrediction
from ..evidence import Evidence
from ..rentals import RentalChange, compare_ends
from ..state import Visit, photo_outcome, visit_outcome
from ..verdicts import Verdict
from .database import FileState, Inspection, ListedVehicle, Setup
from .rows import StoredRecord, StoredRental

State = Literal["act", "retake", "review", "ok", "washed"]


class Described(BaseModel):
    """A model whose fields' docstrings are their descriptions."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class ErrorResponse(Described):
    """Why a request was refused."""

    detail: str
    """What is wrong, and what to do about it."""


class StaffGrade(Described):
    """How dirty staff find one photo."""

    grade: str | None = Field(examples=[None])
    """A grade's name or `clean`. Null takes the grade back."""


class Deleted(Described):
    """What was deleted."""

    inspections: int
    """The number of the vehicle's inspections."""


class FileInfo(Described):
    """A file that a verdict rests on."""

    file: str | None
    """Its name."""
    sha256: str | None
    """The hash of its contents."""


class InspectionResponse(Described):
    """An inspection, as it was first answered. Only staff's marks change its `comparison`."""

    id: str
    """Names this inspection in other requests."""
    vehicle: str
    """The vehicle's name, as it was sent."""
    verdict: Verdict
    """On these photos, and the usable ones that they retake."""
    state: State
    """The vehicle's, just afterwards. Release it on this, since earlier dirt may still stand."""
    reason: str
    """For engineers, with scores and file names."""
    words: str
    """For staff and customers, such as `Heavy mud, left side`."""
    advice: str
    """What to do about a photo that cannot be used."""
    retake_views: list[str]
    """The views whose photos are missing or unusable."""
    site: str | None
    """Where the photos were taken."""
    rental: str | None
    """The rental's number."""
    phase: str | None
    """The rental's `start` or `end`."""
    retakes: str | None
    """The `id` of the inspection that it completes."""
    columns: dict[str, str]
    """A manifest's other values for these photos."""
    comparison: RentalChange | None
    """The rental's end against its start."""
    received_at: datetime
    """When the photos arrived."""
    model: FileInfo
    """The model that judged them."""
    policy: FileInfo
    """The policy that judged them."""
    photos: list[PhotoPrediction]
    """Each photo's entry, in the order sent."""

    @classmethod
    def of(cls, inspection: Inspection) -> Self:
        """Describe an inspection that was read with its entries."""
        columns = cls.model_fields.keys() & Inspection.__mapper__.columns.keys()
        model, policy = _files_of(inspection.setup)
        return cls(
            **{name: getattr(inspection, name) for name in columns},
            model=model,
            policy=policy,
            photos=[photo.prediction for photo in inspection.photos],
        )


class VehicleResponse(Described):
    """A vehicle of the wash list."""

    vehicle: str
    """Its name."""
    site: str
    """Where it was last photographed, if that is known."""
    state: State
    """A verdict on all its photos and staff's marks, or `washed`."""
    words: str
    """Why, for staff and customers."""
    inspection: str
    """The `id` of the inspection that shows why."""
    taken_at: datetime
    """When that inspection's photos were taken."""
    columns: dict[str, str]
    """A manifest's other values for that inspection."""
    comparison: RentalChange | None
    """That of the latest photos' rental."""

    @classmethod
    def of(cls, line: ListedVehicle, inspection: Inspection) -> Self:
        """Describe a line of the list, given the inspection that it shows."""
        of_line = ("site", "state", "words", "comparison")
        of_inspection = ("vehicle", "taken_at", "columns")
        return cls(
            **{name: getattr(line, name) for name in of_line},
            **{name: getattr(inspection, name) for name in of_inspection},
            inspection=inspection.id,
        )


class RentalPhoto(Described):
    """A photo that counts for one end of a rental. One that was retaken does not."""

    inspection: str
    """The `id` of its inspection, which has its whole entry."""
    number: int
    """Its place in that inspection's `photos`, from 0."""
    file_name: str
    """Its name, as it was sent."""
    view: str | None
    """What it shows, such as `front`."""
    verdict: Verdict
    """On this photo alone, after staff's marks."""
    words: str
    """Why, for staff and customers."""
    staff_grade: str | None
    """The grade that staff put in place of the model's."""
    taken_at: datetime
    """By its manifest or its EXIF data, or else by its inspection."""
    file: FileState
    """`kept` while the store has the picture."""
    model: FileInfo
    """The model that judged its inspection."""
    policy: FileInfo
    """The policy that judged its inspection."""

    @classmethod
    def of(cls, photo: Evidence, inspection: Inspection) -> Self:
        """Describe a photo of an inspection."""
        row, (model, policy) = inspection.photos[photo.number], _files_of(inspection.setup)
        return cls(
            inspection=inspection.id,
            number=photo.number,
            file_name=photo.file_name,
            view=photo.view_name or None,
            verdict=photo.judgement.verdict,
            words=photo_outcome(photo).decision.words,
            staff_grade=photo.staff_grade,
            taken_at=(row.taken_after if photo.when.is_dated else None) or inspection.taken_at,
            file=row.file,
            model=model,
            policy=policy,
        )


class RentalEnd(Described):
    """The start or the end of a rental."""

    inspections: list[str]
    """The `id` of each inspection that brought its photos, the earliest first."""
    verdict: Verdict
    """On its photos together, after staff's marks."""
    words: str
    """Why, for staff and customers."""
    site: str | None
    """Where its photos were taken."""
    received_at: datetime
    """When its last photos arrived."""
    photos: list[RentalPhoto]
    """The photos that count."""

    @classmethod
    def of(cls, visit: Visit, stored: StoredRecord) -> Self | None:
        """Describe a visit, if it has taken place."""
        if not (rows := [stored.by_id[each.id] for each in visit.inspections]):
            return None
        outcome = visit_outcome(visit)
        return cls(
            inspections=[row.id for row in rows],
            verdict=outcome.verdict,
            words=outcome.decision.words,
            site=next((row.site for row in reversed(rows) if row.site), None),
            received_at=rows[-1].received_at,
            photos=[RentalPhoto.of(x, stored.by_id[x.inspection.id]) for x in visit.photos],
        )


class RentalResponse(Described):
    """Both ends of one rental of one vehicle."""

    rental: str
    """Its number, as it was first sent."""
    vehicle: str
    """The vehicle's name."""
    use: int
    """Counts from 1 this vehicle's rentals that have this number."""
    start: RentalEnd | None
    """Null if it has no start photos."""
    end: RentalEnd | None
    """Null until it has end photos."""
    comparison: RentalChange
    """The end against the start, after staff's marks."""

    @classmethod
    def of(cls, found: StoredRental) -> Self:
        """Describe a stored rental."""
        rental = found.rental
        return cls(
            rental=rental.name,
            vehicle=found.vehicle,
            use=found.use,
            start=RentalEnd.of(rental.start, found.stored),
            end=RentalEnd.of(rental.end, found.stored),
            comparison=compare_ends(rental.start, rental.end),
        )


def _files_of(setup: Setup) -> tuple[FileInfo, FileInfo]:
    return (
        FileInfo(file=setup.model_file, sha256=setup.model_sha256),
        FileInfo(file=setup.policy_file, sha256=setup.policy_sha256),
    )
