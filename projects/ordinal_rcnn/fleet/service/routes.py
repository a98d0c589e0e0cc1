"""The JSON API for programs. The docstrings here are what `/docs` shows."""

from typing import Annotated, Any, Literal, Self

from fastapi import (
    APIRouter,
    Depends,
    File,
    Form,
    Header,
    Path,
    Query,
    Request,
    Response,
    UploadFile,
)
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BeforeValidator, Field, model_validator
from starlette.exceptions import HTTPException

from ...structures.errors import first_few
from ...structures.photo_prediction import PhotoPrediction
from ...structures.tables import tidy
from ..rentals import compare_visit
from . import listing, retention
from .database import Inspection
from .inspector import MAX_NAME_LENGTH, Inspector
from .limits import LimitedRoute
from .schemas import (
    Deleted,
    Described,
    ErrorResponse,
    InspectionResponse,
    RentalResponse,
    StaffGrade,
    VehicleResponse,
)
from .store import Listed, NotStoredError, Store, lookup_key


def _blank_to_none(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return tidy(value) or None


TIDY = BeforeValidator(_blank_to_none)
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f\x7f]+$")]
BLANK = Field(examples=[""])
"""Without an example, `/docs` fills a field with made-up text, which would then be stored."""

_InspectionId = Annotated[str, Path(description="The inspection's `id`.")]
_Vehicle = Annotated[str, Path(description="The vehicle's name, in any case and spacing.")]


class Upload(Described):
    """A vehicle's photos, where they were taken, and at which end of which rental."""

    vehicle: Annotated[Name, TIDY, BLANK]
    """Its plate or other name. Case, spacing and Unicode form do not matter."""
    site: Annotated[Name | None, TIDY, BLANK] = None
    """The depot where the photos were taken."""
    rental: Annotated[Name | None, TIDY, BLANK] = None
    """The rental's number, the same at both ends."""
    phase: Annotated[Literal["start", "end"] | None, TIDY, BLANK] = None
    """Which end of the rental the photos show."""
    photos: list[UploadFile] = Field(min_length=1)
    """The photos' files."""
    views: list[Annotated[Name | None, TIDY, BLANK]] = Field(default=[], examples=[[]])
    """What each photo shows, such as `front`, once for each photo and in their order."""
    retakes: Annotated[Name | None, TIDY, BLANK] = None
    """The `id` of an inspection whose usable photos these join."""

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
async def predict(
    photo: Annotated[UploadFile, File(description="The photo's file.")], inspector: InspectorDep
) -> Any:
    """Give one photo's entry, as in `predictions.json`. Nothing is stored."""
    entry = await inspector.predict(photo)
    if entry.error is None:
        return entry
    # With a 200, a client could take the empty `detections` for a clean vehicle.
    detail = f"Cannot read the photo {entry.file_name}: {entry.error}. Send another."
    return JSONResponse({"detail": detail, "file_name": entry.file_name, "error": entry.error}, 422)


# Without this, `/docs` joins the views with commas and sends them as one.
_ONE_PART_EACH = {"multipart/form-data": {"encoding": {"views": {"explode": True}}}}


@router.post("/v1/inspections", openapi_extra={"requestBody": {"content": _ONE_PART_EACH}})
async def inspect(
    upload: Annotated[Upload, Form(media_type="multipart/form-data")],
    inspector: InspectorDep,
    idempotency_key: Annotated[
        str | None,
        Header(
            max_length=MAX_NAME_LENGTH,
            description="A request that repeats it gets the first answer, and stores nothing.",
        ),
    ] = None,
) -> InspectionResponse:
    """Give a vehicle its verdict, and put it on the depot's list."""
    new, key = upload.begin(inspector), idempotency_key or None
    return InspectionResponse.of(await inspector.inspect(new, upload.photos, upload.views, key))


@router.get("/v1/inspections/{id}")
def get_inspection(id: _InspectionId, store: StoreDep) -> InspectionResponse:
    """Give an inspection's answer again."""
    inspection = store.get(id, entries=True)
    response = InspectionResponse.of(inspection)
    if inspection.comparison and id in (stored := store.record(inspection.vehicle)).by_id:
        visit = stored.state.visits[id]
        ends = (visit.rental.start, visit.rental.end) if visit.rental else ()
        if any(photo.staff_grade or photo.settlement for end in ends for photo in end.photos):
            response.comparison = compare_visit(visit)
    return response


@router.put("/v1/inspections/{id}/photos/{number}/grade")
def put_grade(
    id: _InspectionId,
    number: Annotated[int, Path(description="The photo's place in its inspection, from 0.")],
    body: StaffGrade,
    store: StoreDep,
) -> VehicleResponse:
    """Put staff's grade of a photo in place of the model's."""
    store.grade(id, number, body.grade)
    return _to_vehicle(store.line(store.get(id).vehicle))


@router.get("/v1/vehicles")
def list_vehicles(
    request: Request,
    response: Response,
    store: StoreDep,
    site: Annotated[str, Query(description="Give only this site's vehicles.")] = "",
    limit: Annotated[int, Query(ge=1, le=10**6, description="The length of a page.")] = 1000,
    after: Annotated[
        str, Query(pattern=listing.CURSOR_PATTERN, description="Set by the `Link` header.")
    ] = "",
) -> list[VehicleResponse]:
    """Give each vehicle's state, the most urgent first. A `Link` header names the `next` page."""
    lines = listing.list_vehicles(store, "all", site, limit=limit + 1, after=after)
    if len(lines) > limit:
        url = request.url.include_query_params(after=listing.cursor_of(lines[limit - 1]))
        response.headers["Link"] = f'<{url}>; rel="next"'
    return [_to_vehicle(listed) for listed in lines[:limit]]


@router.post("/v1/vehicles/{vehicle:path}/washed")
def post_wash(vehicle: _Vehicle, store: StoreDep) -> VehicleResponse:
    """Record that a vehicle has just been washed. Photos taken before now cannot undo it."""
    store.wash(vehicle)
    return _to_vehicle(store.line(vehicle))


@router.delete("/v1/vehicles/{vehicle:path}")
def delete_vehicle(
    vehicle: _Vehicle,
    store: StoreDep,
    keep_records: Annotated[bool, Query(description="Delete only the photos.")] = False,
) -> Deleted:
    """Delete a vehicle's photos, its inspections and its marks."""
    return Deleted(inspections=retention.delete_vehicle(store, vehicle, keep_records))


@router.get("/v1/rentals/{rental:path}")
def get_rental(
    rental: Annotated[str, Path(description="The rental's number, in any case and spacing.")],
    store: StoreDep,
    vehicle: Annotated[str, Query(description="Needed if several vehicles have the number.")] = "",
    use: Annotated[
        int | None,
        Query(
            ge=1, description="Which of a vehicle's rentals of this number. By default the last."
        ),
    ] = None,
) -> RentalResponse:
    """Give both ends of a rental, however old, and their comparison."""
    found = store.rentals(rental)
    if vehicle:
        found = [each for each in found if lookup_key(each.vehicle) == lookup_key(vehicle)]
    if len(names := sorted({each.vehicle for each in found})) > 1:
        raise HTTPException(
            409, f"Several vehicles have the rental {rental!r}: {first_few(names)}. Give `vehicle`."
        )
    if not (found := [each for each in found if use in (None, each.use)]):
        raise NotStoredError(
            f"There is no such rental {rental!r}. Check its number, and that its photos were sent "
            "with a `phase`."
        )
    return RentalResponse.of(max(found, key=lambda each: each.use))


@router.get("/metrics", response_class=Response)
async def metrics(inspector: InspectorDep) -> Response:
    """Give the metrics, for Prometheus."""
    return Response(generate_latest(inspector.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _to_vehicle(listed: Listed) -> VehicleResponse:
    return VehicleResponse.of(listed.line, listed.inspection)
