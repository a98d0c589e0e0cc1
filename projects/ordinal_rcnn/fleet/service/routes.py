"""The routes for programs."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, Header, Query, Response, UploadFile
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field

from ...structures.photo_prediction import PhotoPrediction
from ..rentals import RentalChange
from ..verdicts import Verdict
from .intake import LONGEST_NAME, Occasion
from .schema import Inspection
from .standing import decision_of, standing_of
from .web import LimitedRoute, TheInspector, TheStore


class Problem(BaseModel):
    """A refusal."""

    detail: str


class Upload(Occasion):
    """A vehicle's photos."""

    photos: list[UploadFile] = Field(min_length=1)


class Source(BaseModel):
    """A file that a verdict rests on."""

    file: str | None
    sha256: str | None


class Answer(BaseModel):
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
    model: Source
    policy: Source
    photos: list[PhotoPrediction]


class Listed(BaseModel):
    """A vehicle of the work list."""

    vehicle: str
    site: str
    state: Verdict | Literal["washed"]
    words: str
    inspection: str
    taken_at: datetime


health = APIRouter()
router = APIRouter(
    route_class=LimitedRoute,
    # This only documents the token. `Guard` checks it, before the body is read.
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={"4XX": {"model": Problem}},
)


@health.get("/healthz")
async def healthz() -> dict[str, str]:
    """Needs no token. The port opens only once the model has answered."""
    return {"status": "ok"}


@router.post("/v1/predict", response_model=PhotoPrediction)
async def predict(photo: UploadFile, inspector: TheInspector) -> Any:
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
    inspector: TheInspector,
    idempotency_key: Annotated[str | None, Header(max_length=LONGEST_NAME)] = None,
) -> Answer:
    """Give a vehicle its verdict, and put it on the depot's list."""
    return _answer(await inspector.inspect(upload, upload.photos, idempotency_key or None))


@router.get("/v1/inspections/{id}")
def get_inspection(id: str, store: TheStore) -> Answer:
    """Give an inspection's answer again."""
    return _answer(store.get(id, entries=True))


@router.get("/v1/vehicles")
def list_vehicles(
    store: TheStore, site: str = "", limit: Annotated[int, Query(ge=1, le=10**6)] = 1000
) -> list[Listed]:
    """Give each vehicle's state after staff's marks, the most urgent first."""
    return [
        Listed.model_validate(
            {
                "vehicle": inspection.vehicle,
                "site": line.site,
                "state": line.state,
                "words": standing_of(inspection).words,
                "inspection": inspection.id,
                "taken_at": inspection.taken_at,
            }
        )
        for line, inspection in store.work_list("all", site, limit=limit).lines
    ]


@router.delete("/v1/vehicles/{vehicle:path}")
def delete_vehicle(vehicle: str, store: TheStore, keep_records: bool = False) -> dict[str, int]:
    """Delete a vehicle's photos and, without `keep_records`, its inspections and marks."""
    return {"inspections": store.delete_vehicle(vehicle, keep_records)}


@router.get("/metrics", response_class=Response)
def metrics(inspector: TheInspector) -> Response:
    """Give the metrics, for Prometheus."""
    return Response(generate_latest(inspector.monitor.registry), media_type=CONTENT_TYPE_LATEST)


def _answer(inspection: Inspection) -> Answer:
    decision, setup = decision_of(inspection), inspection.setup
    plain = Answer.model_fields.keys() & Inspection.__table__.columns.keys()
    return Answer(
        **{name: getattr(inspection, name) for name in plain},
        words=decision.words,
        advice=decision.advice,
        model=Source(file=setup.model_file, sha256=setup.model_sha256),
        policy=Source(file=setup.policy_file, sha256=setup.policy_sha256),
        photos=[PhotoPrediction.model_validate(photo.entry) for photo in inspection.photos],
    )
