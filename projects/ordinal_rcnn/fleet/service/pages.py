"""The depot's pages, and the marks that staff make on them."""

import re
import threading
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
from ...structures.grades import CLEAN, level_names
from ...structures.photos import PhotoError
from ...structures.tables import fold
from ..wash_list import TABS, Line, Picture, count_by_tab, grade_color, render
from .access import COOKIE
from .database import Inspection
from .inspector import MAX_NAME_LENGTH
from .limits import LimitedRoute
from .routes import InspectorDep, StoreDep, Upload
from .state import VehicleState, inspection_state, photo_state
from .store import NotStoredError, Store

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
        lines=[
            _build_line(inspection, inspection_state(inspection), "small", line.site, line.note)
            for line, inspection in lines
        ],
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
    """One inspection's verdict and photos, with buttons to grade them."""
    inspection = store.get(id)
    setup, line = inspection.setup, store.line(inspection.vehicle)
    is_current = not line or line.inspection_id == id
    note = line.note if line and is_current else (inspection.comparison or {}).get("words", "")
    fields = {name: getattr(inspection, name) for name in _CAMERA_FIELDS}
    colors = ["#fff", *grade_colors(len(setup.grades))]
    return html_page(
        "inspection",
        inspection=inspection,
        line=_build_line(inspection, inspection_state(inspection), "medium", note=note),
        current=None if is_current else line,
        photos=[
            (photo, _build_line(inspection, photo_state(photo, setup), "medium"))
            for photo in inspection.photos
        ],
        others=[
            _build_line(other, inspection_state(other), "small")
            for other in store.history(inspection.vehicle, 10)
            if other.id != id
        ],
        levels=list(zip(level_names(setup.grades), colors, strict=True)),
        retake_fields={name: value for name, value in fields.items() if value},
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
    if inspection.photos_kept and 0 <= number < len(inspection.photos):
        draw = _draw_jpeg_cached if size == "small" else _draw_jpeg
        with suppress(PhotoError):
            content = draw(store, id, number, _PICTURE_SIDES[size], request.app.state.redact)
            return Response(content, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")
    raise NotStoredError("That photo is not stored.")


@router.post("/inspections/{id}/washed")
def mark_washed(
    id: str, store: StoreDep, washed: Annotated[bool, Form()] = True, back: _FormText = "/"
) -> Response:
    """Mark an inspection's dirt as washed off, or take that back."""
    store.mark_washed(id, washed)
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
        given={name: request.query_params.get(name, "") for name in _CAMERA_FIELDS},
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
    new = inspector.recorder.begin(form.vehicle, form.site, form.rental, form.phase)
    inspection = await inspector.inspect(new, photos, f"camera {form.key}" if form.key else None)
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


def _build_line(
    inspection: Inspection, state: VehicleState, size: str, site: str = "", note: str = ""
) -> Line:
    grades, picture = inspection.setup.grades, None
    photo = inspection.photos[state.photo] if inspection.photos else None
    if photo and photo.readable and inspection.photos_kept:
        # Once staff have graded a photo, the model's colours would contradict them.
        boxes = [
            (box, grade_color(grade if photo.staff_level is None else state.grade, grades))
            for box, grade in photo.boxes
            if photo.staff_level != CLEAN
        ]
        url = f"/inspections/{inspection.id}/photos/{photo.number}"
        width, height = photo.width or 0, photo.height or 0
        picture = Picture(f"{url}/{size}.jpg", width, height, boxes, f"{url}/large.jpg")
    return Line(
        inspection.vehicle,
        state.status,
        state.words,
        color=None if state.grade is None else grade_color(state.grade, grades),
        notes=[text for text in (state.advice, note) if text],
        site=site,
        picture=picture,
        taken_at=inspection.taken_at,
        inspection=inspection.id,
    )


def _draw_jpeg(
    store: Store, inspection_id: str, number: int, side: int, redact: frozenset[str] | None
) -> bytes:
    inspection = store.get(inspection_id, entries=redact is not None)
    stored = inspection.photos[number]
    with _DECODING:
        photo = draw_photo(
            store.photo_path(inspection, number),
            predicted=[] if redact is None else [stored.prediction],
            redact=redact,
            sharp=[box for box, _ in stored.boxes],
            max_side=side,
        )
        return to_jpeg(photo.image, quality=82)


_draw_jpeg_cached = lru_cache(maxsize=512)(_draw_jpeg)
