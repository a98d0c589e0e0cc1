"""The JSON API for programs. The docstrings and models here are what `/docs` shows."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Depends, Form, Header, Query, Request, Response, UploadFile
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from ...structures.photo_prediction import PhotoPrediction
from ...structures.tables import tidy
from ..rentals import RentalChange, compare_visit
from ..verdicts import Verdict
from . import retention
from .database import Inspection
from .inspector import MAX_NAME_LENGTH, Inspector
from .limits import LimitedRoute
from .store import Listed, Store


def _blank_to_none(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return tidy(value) or None


State = Literal["act", "retake", "review", "ok", "washed"]
TIDY = BeforeValidator(_blank_to_none)
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f\x7f]+$")]


class ErrorResponse(BaseModel):
    """Why a request was refused."""

    detail: str


class Upload(BaseModel):
    """A vehicle's photos, where they were taken, and at which end of which rental."""

    vehicle: Annotated[Name, TIDY]
    site: Annotated[Name | None, TIDY] = None
    rental: Annotated[Name | None, TIDY] = None
    phase: Annotated[Literal["start", "end"] | None, TIDY] = None
    photos: list[UploadFile] = Field(min_length=1)
    views: list[Annotated[Name | None, TIDY]] = Field(
        default=[], description="What each photo shows, such as `front`, in the photos' order"
    )
    retakes: Annotated[Name | None, TIDY] = Field(
        default=None, description="The `id` of an inspection whose usable photos these join"
    )

    @model_validator(mode="after")
    def _check_phase(self) -> Self:
        if self.phase and not (self.rental or self.retakes):
            raise ValueError("a phase needs its rental. Give both, or neither")
        return self

    def begin(self, inspector: Inspector) -> Inspection:
        """Return the inspection that this upload begins."""
        new = inspector.recorder.begin(self.vehicle, self.site, self.rental, self.phase)
        new.retakes = self.retakes
        return new


class StaffGrade(BaseModel):
    """How dirty staff find one photo."""

    grade: str | None = Field(description="A grade's name or `clean`; null takes the grade back")


class FileInfo(BaseModel):
    """A file that a verdict rests on."""

    file: str | None
    sha256: str | None


class InspectionResponse(BaseModel):
    """An inspection, as it was first answered. Only staff's grades change its `comparison`."""

    id: str
    vehicle: str
    verdict: Verdict = Field(description="On these photos, and the usable ones that they retake")
    state: State = Field(description="The vehicle's, which earlier dirt may keep from `ok`")
    reason: str = Field(description="For engineers, with scores and file names")
    words: str = Field(description="For staff and customers, such as `Heavy mud`")
    advice: str = Field(description="What to do about a photo that cannot be used")
    site: str | None
    rental: str | None
    phase: str | None
    retakes: str | None
    columns: dict[str, str] = Field(description="A manifest's other values for these photos")
    comparison: RentalChange | None = Field(description="The rental's end against its start")
    received_at: datetime
    model: FileInfo
    policy: FileInfo
    photos: list[PhotoPrediction]


class VehicleResponse(BaseModel):
    """A vehicle of the wash list."""

    vehicle: str
    site: str
    state: State
    words: str
    inspection: str = Field(description="The `id` of the inspection that shows why")
    taken_at: datetime
    columns: dict[str, str] = Field(description="A manifest's other values for that inspection")
    comparison: RentalChange | None = Field(description="Of the latest photos' rental")


# These are coroutines so that FastAPI calls them without a thread.
async def _inspector(request: Request) -> Inspector:
    return request.app.state.inspector


async def _store(request: Request) -> Store:
    return request.app.state.inspector.store


InspectorDep = Annotated[Inspector, Depends(_inspector)]
StoreDep = Annotated[Store, Depends(_store)]

router = APIRouter(
    route_class=LimitedRoute,
    # This only documents the token. `GuardMiddleware` checks it, before the body is read.
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={"4XX": {"model": ErrorResponse}},
)


@router.post("/v1/predict", response_model=PhotoPrediction)
async def predict(photo: UploadFile, inspector: InspectorDep) -> Any:
    """Give one photo's entry, as in `predictions.json`. Nothing is stored."""
    entry = await inspector.predict(photo)
    if entry.error is None:
        return entry
    # With a 200, a client could take the empty `detections` for a clean vehicle.
    detail = f"Cannot read the photo {entry.file_name}: {entry.error}. Send another."
    return JSONResponse({"detail": detail, "file_name": entry.file_name, "error": entry.error}, 422)


@router.post("/v1/inspections")
async def inspect(
    upload: Annotated[Upload, Form(media_type="multipart/form-data")],
    inspector: InspectorDep,
    idempotency_key: Annotated[str | None, Header(max_length=MAX_NAME_LENGTH)] = None,
) -> InspectionResponse:
    """Give a vehicle its verdict, and put it on the depot's list."""
    new, key = upload.begin(inspector), idempotency_key or None
    return _to_response(await inspector.inspect(new, upload.photos, upload.views, key))


@router.get("/v1/inspections/{id}")
def get_inspection(id: str, store: StoreDep) -> InspectionResponse:
    """Give an inspection's answer again."""
    inspection = store.get(id, entries=True)
    response = _to_response(inspection)
    if inspection.comparison and id in (stored := store.record(inspection.vehicle)).by_id:
        visit = stored.state.visits[id]
        ends = (visit.rental.start, visit.rental.end) if visit.rental else ()
        if any(photo.staff_grade for end in ends for photo in end.photos):
            response.comparison = compare_visit(visit)
    return response


@router.put("/v1/inspections/{id}/photos/{number}/grade")
def put_grade(id: str, number: int, body: StaffGrade, store: StoreDep) -> VehicleResponse:
    """Put staff's grade of a photo in place of the model's. Photos count from 0."""
    store.grade(id, number, body.grade)
    return _to_vehicle(store.line(store.get(id).vehicle))


@router.get("/v1/vehicles")
def list_vehicles(
    request: Request,
    response: Response,
    store: StoreDep,
    site: str = "",
    limit: Annotated[int, Query(ge=1, le=10**6)] = 1000,
    after: Annotated[
        str, Query(pattern=r"^(\d,-?\d{1,4},[^\x00]*)?$", description="Set by the `Link` header")
    ] = "",
) -> list[VehicleResponse]:
    """Give each vehicle's state, the most urgent first. A `Link` header names the `next` page."""
    place = None
    if after:
        rank, grade, key = after.split(",", 2)
        place = int(rank), int(grade), key
    lines, _ = store.wash_list("all", site, limit=limit + 1, after=place)
    if len(lines) > limit:
        url = request.url.include_query_params(after=",".join(map(str, lines[limit - 1].place)))
        response.headers["Link"] = f'<{url}>; rel="next"'
    return [_to_vehicle(listed) for listed in lines[:limit]]


@router.post("/v1/vehicles/{vehicle:path}/washed")
def post_wash(vehicle: str, store: StoreDep) -> VehicleResponse:
    """Record that a vehicle has just been washed. Photos taken before now cannot undo it."""
    store.wash(vehicle)
    return _to_vehicle(store.line(vehicle))


@router.delete("/v1/vehicles/{vehicle:path}")
def delete_vehicle(vehicle: str, store: StoreDep, keep_records: bool = False) -> dict[str, int]:
    """Delete a vehicle's photos and, without `keep_records`, its inspections and marks."""
    return {"inspections": retention.delete_vehicle(store, vehicle, keep_records)}


@router.get("/metrics", response_class=Response)
async def metrics(inspector: InspectorDep) -> Response:
    """Give the metrics, for Prometheus."""
    return Response(generate_latest(inspector.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _to_response(inspection: Inspection) -> InspectionResponse:
    setup = inspection.setup
    columns = InspectionResponse.model_fields.keys() & Inspection.__mapper__.columns.keys()
    return InspectionResponse(
        **{name: getattr(inspection, name) for name in columns},
        model=FileInfo(file=setup.model_file, sha256=setup.model_sha256),
        policy=FileInfo(file=setup.policy_file, sha256=setup.policy_sha256),
        photos=[photo.prediction for photo in inspection.photos],
    )


def _to_vehicle(listed: Listed) -> VehicleResponse:
    line, inspection, _ = listed
    return VehicleResponse.model_validate(
        {
            "vehicle": inspection.vehicle,
            "site": line.site,
            "state": line.state,
            "words": line.words,
            "inspection": inspection.id,
            "taken_at": inspection.taken_at,
            "columns": inspection.columns,
            "comparison": line.comparison,
        }
    )
