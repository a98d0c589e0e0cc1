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
from ..rentals import RentalChange
from ..verdicts import Verdict
from .database import Inspection
from .inspector import MAX_NAME_LENGTH, Inspector
from .limits import LimitedRoute
from .state import inspection_state, stored_decision
from .store import Store


def _blank_to_none(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return tidy(value) or None


_TIDY = BeforeValidator(_blank_to_none)
_Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f\x7f]+$")]


class ErrorResponse(BaseModel):
    """Why a request was refused."""

    detail: str


class Upload(BaseModel):
    """A vehicle's photos, where they were taken, and at which end of which rental."""

    vehicle: Annotated[_Name, _TIDY]
    site: Annotated[_Name | None, _TIDY] = None
    rental: Annotated[_Name | None, _TIDY] = None
    phase: Annotated[Literal["start", "end"] | None, _TIDY] = None
    photos: list[UploadFile] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_phase(self) -> Self:
        if self.phase and not self.rental:
            raise ValueError("a phase needs its rental. Give both, or neither")
        return self


class FileInfo(BaseModel):
    """A file that a verdict rests on."""

    file: str | None
    sha256: str | None


class InspectionResponse(BaseModel):
    """An inspection, as it was first answered."""

    id: str
    vehicle: str
    verdict: Verdict
    reason: str = Field(description="For engineers, with scores and file names")
    words: str = Field(description="For staff and customers, such as `Heavy mud`")
    advice: str = Field(description="What to do about a photo that cannot be used")
    site: str | None
    rental: str | None
    phase: str | None
    comparison: RentalChange | None = Field(description="The rental's end against its start")
    received_at: datetime
    model: FileInfo
    policy: FileInfo
    photos: list[PhotoPrediction]


class VehicleResponse(BaseModel):
    """A vehicle of the wash list."""

    vehicle: str
    site: str
    state: Verdict | Literal["washed"]
    words: str
    inspection: str
    taken_at: datetime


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
    inspection = inspector.recorder.begin(upload.vehicle, upload.site, upload.rental, upload.phase)
    return _to_response(await inspector.inspect(inspection, upload.photos, idempotency_key or None))


@router.get("/v1/inspections/{id}")
def get_inspection(id: str, store: StoreDep) -> InspectionResponse:
    """Give an inspection's answer again."""
    return _to_response(store.get(id, entries=True))


@router.get("/v1/vehicles")
def list_vehicles(
    store: StoreDep, site: str = "", limit: Annotated[int, Query(ge=1, le=10**6)] = 1000
) -> list[VehicleResponse]:
    """Give each vehicle's state after staff's marks, the most urgent first."""
    lines, _ = store.wash_list("all", site, limit=limit)
    return [
        VehicleResponse.model_validate(
            {
                "vehicle": inspection.vehicle,
                "site": line.site,
                "state": line.state,
                "words": inspection_state(inspection).words,
                "inspection": inspection.id,
                "taken_at": inspection.taken_at,
            }
        )
        for line, inspection in lines
    ]


@router.delete("/v1/vehicles/{vehicle:path}")
def delete_vehicle(vehicle: str, store: StoreDep, keep_records: bool = False) -> dict[str, int]:
    """Delete a vehicle's photos and, without `keep_records`, its inspections and marks."""
    return {"inspections": store.delete_vehicle(vehicle, keep_records)}


@router.get("/metrics", response_class=Response)
def metrics(inspector: InspectorDep) -> Response:
    """Give the metrics, for Prometheus."""
    return Response(generate_latest(inspector.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _to_response(inspection: Inspection) -> InspectionResponse:
    decision, setup = stored_decision(inspection), inspection.setup
    columns = InspectionResponse.model_fields.keys() & Inspection.__table__.columns.keys()
    return InspectionResponse(
        **{name: getattr(inspection, name) for name in columns},
        words=decision.words,
        advice=decision.advice,
        model=FileInfo(file=setup.model_file, sha256=setup.model_sha256),
        policy=FileInfo(file=setup.policy_file, sha256=setup.policy_sha256),
        photos=[photo.prediction for photo in inspection.photos],
    )
