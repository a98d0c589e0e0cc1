"""The depot's pages, and the marks that staff make on them."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, Literal
from urllib.parse import urlencode
from uuid import uuid4

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import Field
from starlette.exceptions import HTTPException

from ...report.drawing import draw_photo, grade_colors, to_jpeg
from ...report.redaction import sharp_places
from ...report.tint import Area
from ...structures.annotations import Box
from ...structures.grades import level_names
from ...structures.photos import PhotoError
from ...structures.tables import fold
from ..rentals import compare_visit
from ..state import Outcome, inspection_outcome, photo_outcome
from ..wash_list import TABS, Line, Picture, count_by_tab, render
from .access import COOKIE
from .database import Inspection, StoredPhoto
from .inspector import MAX_NAME_LENGTH
from .limits import LimitedRoute
from .routes import InspectorDep, StoreDep, Upload
from .rows import StoredRecord, color_of
from .store import Listed, NotStoredError, Store

PAGE_LENGTH = 200

_CAMERA_FIELDS = ("vehicle", "site", "rental", "phase")
_PICTURE_SIDES = {"small": 320, "medium": 900, "large": 2000}
_DECODING = threading.Semaphore(2)
"""Bounds memory: a phone asks for many pictures at once, and each is large until it is resized."""

router = APIRouter(route_class=LimitedRoute, include_in_schema=False)

_FormText = Annotated[str, Form()]


class _CameraUpload(Upload):
    key: str = Field(default="", pattern=r"^[\w-]{0,100}$")


def html_page(template: str, status: int = 200, /, **context: Any) -> HTMLResponse:
    """Answer with one of the depot's pages."""
    return HTMLResponse(render(f"{template}.html", **context), status)


@router.get("/")
def wash_list(
    request: Request,
    store: StoreDep,
    show: str = "",
    site: str = "",
    q: str = "",
    limit: Annotated[int, Query(ge=1, le=10**6)] = PAGE_LENGTH,
) -> Response:
    """The vehicles that need work, or those of another tab. The URL holds the filter."""
    if show not in TABS:
        show = "all" if q else "todo"
    lines, by_state = store.wash_list(show, site, q, limit)
    sites = {fold(name): name for name in (site, *store.sites()) if name}
    query = {"show": show, "site": site, "q": q}
    return html_page(
        "live_list",
        lines=[_listed_line(listed, "small") for listed in lines],
        counts=count_by_tab(by_state),
        sites=[sites[key] for key in sorted(sites)],
        show=show,
        site=sites.get(fold(site), ""),
        search=q,
        back=f"/?{urlencode(query)}",
        everything=f"/?{urlencode({**query, 'limit': 10**6})}",
        signed_in=COOKIE in request.cookies,
    )


@router.get("/inspections/{id}")
def inspection_page(id: str, store: StoreDep) -> Response:
    """The vehicle's state, and one inspection's photos with buttons to grade them."""
    vehicle = store.get(id).vehicle
    stored, listed = store.record(vehicle), store.line(vehicle)
    inspection, state = stored.by_id[id], stored.state
    change = compare_visit(state.visits[id])
    fields = {name: getattr(inspection, name) for name in _CAMERA_FIELDS}
    colors = ["#fff", *grade_colors(len(inspection.setup.grades))]
    others = [each.id for each in stored.inspections[-10:] if each.id != id]
    return html_page(
        "inspection",
        inspection=inspection,
        line=_listed_line(listed, "medium"),
        own=_outcome_line(stored, inspection_outcome(state, id)),
        comparison=change.words if change else "",
        washed_at=stored.washes[-1].at if state.status == "washed" else None,
        photos=[
            (row, photo.staff_grade, _outcome_line(stored, photo_outcome(photo)))
            for row, photo in zip(inspection.photos, state.evidence[id], strict=False)
        ],
        others=[
            (stored.by_id[each], _outcome_line(stored, inspection_outcome(state, each)))
            for each in reversed(others)
        ],
        levels=list(zip(level_names(inspection.setup.grades), colors, strict=True)),
        retake_fields={name: value for name, value in fields.items() if value} | {"retakes": id},
    )


@router.get("/inspections/{id}/photos/{number}/{size}.jpg")
def picture(
    request: Request,
    id: str,
    number: int,
    size: Literal["small", "medium", "large"],
    store: StoreDep,
) -> Response:
    """A stored photo, upright and without its EXIF data. No other route gives one."""
    inspection = store.get(id)
    if 0 <= number < len(inspection.photos) and inspection.photos[number].file == "kept":
        draw = _draw_jpeg_cached if size == "small" else _draw_jpeg
        with suppress(PhotoError):
            content = draw(store, id, number, _PICTURE_SIDES[size], request.app.state.redact)
            return Response(content, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")
    raise NotStoredError("That photo is not stored.")


@router.post("/inspections/{id}/washed")
def mark_washed(
    id: str,
    store: StoreDep,
    washed: Annotated[bool, Form()] = True,
    seen: Annotated[int | None, Form(ge=1)] = None,
    back: _FormText = "/",
) -> Response:
    """Mark the vehicle as washed, or take that back. `seen` is the page's last arrival."""
    inspection = store.get(id)
    if not washed:
        store.undo_wash(inspection.vehicle, seen or inspection.arrival)
    elif seen or store.line(inspection.vehicle).inspection.id == id:
        store.wash(inspection.vehicle, seen)
    else:
        store.wash(inspection.vehicle, inspection.arrival)
    return _redirect(back)


@router.post("/inspections/{id}/grade")
def grade(
    id: str, store: StoreDep, photo: Annotated[int | None, Form()] = None, grade: _FormText = ""
) -> Response:
    """Grade one photo, or all. An empty grade takes the earlier one back."""
    store.grade(id, photo, grade or None)
    return _redirect(f"/inspections/{id}")


@router.get("/camera")
def camera(request: Request, inspector: InspectorDep) -> Response:
    """The form that takes photos. The URL can fill in its fields."""
    return html_page(
        "camera",
        given={name: request.query_params.get(name, "") for name in (*_CAMERA_FIELDS, "retakes")},
        sites=inspector.store.sites(),
        min_photos=inspector.policy.min_photos,
        max_length=MAX_NAME_LENGTH,
        key=uuid4().hex,
    )


@router.post("/camera")
async def upload(form: Annotated[_CameraUpload, Form()], inspector: InspectorDep) -> Response:
    """Inspect the photos, and go to the verdict."""
    # A browser sends a file input that was left empty as a file with no name.
    if not (photos := [photo for photo in form.photos if photo.filename or photo.size]):
        raise HTTPException(422, "Take a photo first.")
    key = f"camera {form.key}" if form.key else None
    inspection = await inspector.inspect(form.begin(inspector), photos, form.views, key)
    return _redirect(f"/inspections/{inspection.id}")


@router.get("/sign-in")
async def sign_in_page() -> Response:
    """The form for the staff's password."""
    return html_page("sign_in", problem="", back="/")


@router.post("/sign-in")
async def sign_in(request: Request, password: _FormText = "", back: _FormText = "/") -> Response:
    """Check the password, and set the staff's cookie."""
    response = _redirect(back)
    try:
        request.app.state.access.sign_in(request, password, response)
    except HTTPException as error:
        response = html_page("sign_in", error.status_code, problem=error.detail, back=back)
        response.headers.update(error.headers or {})
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    """End this phone's session, and drop the pictures in its cache."""
    response = _redirect("/")
    request.app.state.access.sign_out(request, response)
    response.headers["Clear-Site-Data"] = '"cache"'
    return response


def _redirect(path: str) -> Response:
    """Redirect within this site only."""
    return RedirectResponse(path if re.fullmatch(r"/([\w?][!-~]*)?", path) else "/", 303)


def _listed_line(listed: Listed, size: str) -> Line:
    line, inspection, photo = listed
    areas = [(Area(*area), color) for area, color in line.areas]
    return Line(
        inspection.vehicle,
        line.state,
        line.words,
        color=line.color,
        notes=line.notes,
        site=line.site,
        details=list(inspection.columns.values()),
        picture=_picture(inspection, photo, line.boxes, areas, size),
        taken_at=inspection.taken_at,
        inspection=inspection.id,
        last_arrival=line.last_arrival,
    )


def _outcome_line(stored: StoredRecord, outcome: Outcome) -> Line:
    shown, decision = outcome.shown, outcome.decision
    inspection = stored.by_id[shown.inspection.id]
    photo = inspection.photos[shown.number] if inspection.photos else None
    return Line(
        inspection.vehicle,
        outcome.verdict,
        decision.words,
        color=color_of(outcome),
        notes=[decision.fault_note] if decision.fault_note else [],
        picture=_picture(inspection, photo, stored.boxes(shown), stored.areas(shown), "medium"),
    )


def _picture(
    inspection: Inspection,
    photo: StoredPhoto | None,
    boxes: Sequence[tuple[Box, str]],
    areas: Sequence[tuple[Area, str]],
    size: str,
) -> Picture | None:
    if not photo or photo.file != "kept":
        return None
    url = f"/inspections/{inspection.id}/photos/{photo.number}"
    width, height = photo.width or 0, photo.height or 0
    return Picture(f"{url}/{size}.jpg", width, height, boxes, areas, f"{url}/large.jpg")


def _draw_jpeg(
    store: Store, inspection_id: str, number: int, side: int, redact: frozenset[str] | None
) -> bytes:
    inspection = store.get(inspection_id, entries=redact is not None)
    stored = inspection.photos[number]
    predicted, sharp = [], []
    if redact is not None:
        predicted = [stored.prediction]
        sharp = sharp_places(predicted[0], stored.boxes, [Area(*each) for each in stored.areas])
    with _DECODING:
        photo = draw_photo(
            store.photo_path(inspection, number),
            predicted=predicted,
            redact=redact,
            sharp=sharp,
            max_side=side,
        )
        return to_jpeg(photo.image, quality=82)


_draw_jpeg_cached = lru_cache(maxsize=512)(_draw_jpeg)
