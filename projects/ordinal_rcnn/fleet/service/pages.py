"""The depot's pages, and the marks that staff make on them."""

import io
import re
import threading
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self
from urllib.parse import urlencode
from uuid import uuid4

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import Field
from starlette.exceptions import HTTPException

from ...report.drawing import grade_colors, open_photo
from ...report.redaction import known_boxes, redacted
from ...structures.grades import level_names
from ...structures.photo_prediction import PhotoPrediction
from ...structures.photos import PhotoError
from ...structures.records import Box
from ...structures.tables import fold
from ..wash_list import STATES, VIEWS, Line, Picture, grade_color, tabs
from .access import COOKIE
from .intake import LONGEST_NAME
from .routes import Upload
from .schema import Inspection, StoredPhoto
from .standing import Standing, photo_standing, standing_of
from .store import NotStoredError
from .web import LimitedRoute, TheInspector, TheStore, page

PAGE_LENGTH = 200

_SIDES = {"small": 320, "medium": 900, "large": 2000}
_DECODING = threading.Semaphore(2)
"""A phone asks for many pictures at once, and each is large in memory until it has shrunk."""

router = APIRouter(route_class=LimitedRoute, include_in_schema=False)

_Text = Annotated[str, Form()]


class _CameraUpload(Upload):
    key: str = Field(default="", pattern=r"^[\w-]{0,100}$")


class _Redaction(NamedTuple):
    """The arguments of `redacted`, in a form that a cache can take as a key."""

    findings: tuple[Box, ...]
    found: tuple[tuple[str, Box], ...]
    classes: frozenset[str]

    @classmethod
    def of(cls, photo: StoredPhoto, classes: frozenset[str]) -> Self:
        found = known_boxes(PhotoPrediction.model_validate(photo.entry))
        return cls(tuple(tuple(box) for box, _ in photo.marks), tuple(found), classes)


@router.get("/")
def work_list(
    request: Request,
    store: TheStore,
    show: str = "",
    site: str = "",
    q: str = "",
    limit: Annotated[int, Query(ge=1, le=10**6)] = PAGE_LENGTH,
) -> Response:
    """The vehicles that need work, or those of another tab. The address holds the filter."""
    show = show if show in VIEWS else "all" if q else "todo"
    lines, counts = store.work_list(show, site, q, limit)
    sites = {fold(name): name for name in (site, *store.sites()) if name}
    query = {"show": show, "site": site, "q": q}
    return page(
        "work",
        lines=[
            _line(inspection, standing_of(inspection), "small", line.site, line.note)
            for line, inspection in lines
        ],
        states=STATES,
        tabs=tabs(counts),
        total=sum(counts.get(state, 0) for state in VIEWS[show].states),
        sites=[sites[key] for key in sorted(sites)],
        show=show,
        site=sites.get(fold(site), ""),
        search=q,
        back=f"/?{urlencode(query)}",
        everything=f"/?{urlencode({**query, 'limit': 10**6})}",
        now=datetime.now(UTC),
        signed_in=COOKIE in request.cookies,
    )


@router.get("/inspections/{id}")
def inspection_page(id: str, store: TheStore) -> Response:
    """One inspection's verdict and photos, with buttons to grade them."""
    inspection = store.get(id)
    setup, line = inspection.setup, store.line(inspection.vehicle)
    is_current = not line or line.inspection_id == id
    note = line.note if line and is_current else (inspection.comparison or {}).get("words", "")
    again = {name: getattr(inspection, name) for name in ("vehicle", "site", "rental", "phase")}
    return page(
        "inspection",
        inspection=inspection,
        line=_line(inspection, standing_of(inspection), "medium", note=note),
        current=None if is_current else line,
        photos=[
            (photo, _line(inspection, photo_standing(photo, setup), "medium"))
            for photo in inspection.photos
        ],
        others=[
            _line(other, standing_of(other), "small")
            for other in store.history(inspection.vehicle, 10)
            if other.id != id
        ],
        levels=list(
            zip(level_names(setup.grades), ["#fff", *grade_colors(len(setup.grades))], strict=True)
        ),
        again={name: value for name, value in again.items() if value},
        states=STATES,
    )


@router.get("/inspections/{id}/photos/{number}/{size}.jpg")
def picture(
    request: Request,
    id: str,
    number: int,
    size: Literal["small", "medium", "large"],
    store: TheStore,
) -> Response:
    """A stored photo, upright and without its EXIF data. No other route gives one."""
    hidden = request.app.state.hidden
    inspection = store.get(id, entries=hidden is not None)
    shrink = _thumbnail if size == "small" else _shrunk
    try:
        if inspection.photos_kept and 0 <= number < len(inspection.photos):
            redaction = None if hidden is None else _Redaction.of(inspection.photos[number], hidden)
            content = shrink(store.files.path(inspection, number), _SIDES[size], redaction)
            return Response(content, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")
    except PhotoError:
        pass
    raise NotStoredError("That photo is not stored.")


@router.post("/inspections/{id}/washed")
def mark_washed(
    id: str, store: TheStore, washed: Annotated[bool, Form()] = True, back: _Text = "/"
) -> Response:
    """Mark an inspection's dirt as washed off, or take that back."""
    store.mark_washed(id, washed)
    return _go(back)


@router.post("/inspections/{id}/grade")
def grade(
    id: str, store: TheStore, photo: Annotated[int | None, Form()] = None, grade: _Text = ""
) -> Response:
    """Grade one photo, or all. An empty grade takes the earlier one back."""
    store.grade(id, photo, grade or None)
    return _go(f"/inspections/{id}")


@router.get("/camera")
def camera(request: Request, inspector: TheInspector) -> Response:
    """The form that takes photos. The address can fill in its fields."""
    fields = ("vehicle", "site", "rental", "phase")
    return page(
        "camera",
        given={name: request.query_params.get(name, "") for name in fields},
        sites=inspector.store.sites(),
        min_photos=inspector.policy.min_photos,
        longest=LONGEST_NAME,
        key=uuid4().hex,
    )


@router.post("/camera")
async def upload(form: Annotated[_CameraUpload, Form()], inspector: TheInspector) -> Response:
    """Inspect the photos, and go to the verdict."""
    # A browser sends a file input that was left empty as a file with no name.
    if not (photos := [photo for photo in form.photos if photo.filename or photo.size]):
        raise HTTPException(422, "Take a photo first.")
    inspection = await inspector.inspect(form, photos, f"camera {form.key}" if form.key else None)
    return _go(f"/inspections/{inspection.id}")


@router.get("/sign-in")
async def sign_in_page() -> Response:
    """The form for the staff's password."""
    return page("sign_in", problem="", back="/")


@router.post("/sign-in")
async def sign_in(request: Request, password: _Text = "", back: _Text = "/") -> Response:
    """Trade the password for a cookie."""
    response = _go(back)
    try:
        request.app.state.access.sign_in(request, password, response)
    except HTTPException as refusal:
        response = page("sign_in", refusal.status_code, problem=refusal.detail, back=back)
        response.headers.update(refusal.headers or {})
    return response


@router.post("/sign-out")
async def sign_out() -> Response:
    """Drop this phone's cookie, and the pictures in its cache."""
    response = _go("/")
    response.delete_cookie(COOKIE)
    response.headers["Clear-Site-Data"] = '"cache"'
    return response


def _go(path: str) -> Response:
    """Redirect within this site only."""
    return RedirectResponse(path if re.fullmatch(r"/([\w?][!-~]*)?", path) else "/", 303)


def _line(
    inspection: Inspection, standing: Standing, size: str, site: str = "", note: str = ""
) -> Line:
    grades, shown = inspection.setup.grades, None
    photo = inspection.photos[standing.photo] if inspection.photos else None
    if photo and photo.readable and inspection.photos_kept:
        address = f"/inspections/{inspection.id}/photos/{photo.number}"
        # Once staff have graded a photo, the model's colours would contradict them.
        marks = [
            (box, grade_color(grade if photo.staff_level is None else standing.grade, grades))
            for box, grade in photo.marks
            if photo.staff_level != 0
        ]
        width, height = photo.width or 0, photo.height or 0
        shown = Picture(f"{address}/{size}.jpg", width, height, marks, f"{address}/large.jpg")
    return Line(
        inspection.vehicle,
        standing.state,
        standing.words,
        color=None if standing.grade is None else grade_color(standing.grade, grades),
        notes=[text for text in (standing.advice, note) if text],
        site=site,
        picture=shown,
        taken_at=inspection.taken_at,
        inspection=inspection.id,
    )


def _shrunk(path: Path, side: int, redaction: _Redaction | None) -> bytes:
    buffer = io.BytesIO()
    with _DECODING:
        photo = open_photo(path, side)
        photo = redacted(photo, *redaction) if redaction else photo
        photo.image.save(buffer, "JPEG", quality=82)
    return buffer.getvalue()


_thumbnail = lru_cache(maxsize=512)(_shrunk)
