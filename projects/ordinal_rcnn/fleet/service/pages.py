"""The depot's pages, and the marks that staff make on them."""

import threading
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Query, Request, Response
from starlette.exceptions import HTTPException

from ...report.drawing import draw_photo, grade_colors, to_jpeg
from ...report.redaction import sharp_places
from ...report.tint import Area
from ...structures.grades import level_names
from ...structures.photos import PhotoError
from ...structures.tables import fold
from ..phrases import Phrase
from ..reasons import view_words
from ..rentals import compare_visit
from ..state import faults_of_visits, photo_outcome, visit_outcome
from ..wash_list import TABS, count_by_tab, site_choices
from . import checks, disputes
from .access import COOKIE
from .languages import language_of
from .limits import LimitedRoute
from .listing import Search, count_vehicles, found_elsewhere, list_vehicles
from .page_parts import html_page, listed_line, outcome_line, redirect
from .routes import StoreDep
from .store import NotStoredError, Store

PAGE_LENGTH = 200
_MAX_ELSEWHERE = 5
_MAX_HISTORY = 10

_PICTURE_SIDES = {"small": 320, "medium": 900, "large": 2000}
_DECODING = threading.Semaphore(2)
"""Bounds memory: a phone asks for many pictures at once, and each is large until it is resized."""

router = APIRouter(route_class=LimitedRoute, include_in_schema=False)
router.include_router(checks.router)
router.include_router(disputes.router)

_FormText = Annotated[str, Form()]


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
    sites = site_choices(store.sites())
    if site:  # a bookmark's site may have no vehicle today
        site = sites.setdefault(fold(site), site)
    search = Search.in_language(store, q, language_of(request))
    elsewhere = found_elsewhere(store, site, search, _MAX_ELSEWHERE)
    lines = list_vehicles(store, show, site, search, limit)
    query = {"show": show, "site": site, "q": q}
    return html_page(
        request,
        "live_list",
        lines=[listed_line(each, "small") for each in lines],
        counts=count_by_tab(count_vehicles(store, site, search)),
        elsewhere=[listed_line(each, "small") for each in elsewhere],
        rentals=store.rentals(q) if q else [],
        sites=sites,
        show=show,
        site=site,
        search=q,
        back=f"/?{urlencode(query)}",
        everything=f"/?{urlencode({**query, 'limit': 10**6})}",
        signed_in=COOKIE in request.cookies,
    )


@router.get("/inspections/{id}")
def inspection_page(request: Request, id: str, store: StoreDep) -> Response:
    """The vehicle's state, and the photos of an inspection's visit with buttons to grade them."""
    vehicle = store.get(id).vehicle
    stored, listed = store.record(vehicle), store.line(vehicle)
    state = stored.state
    visit = state.visits[id]
    last, change = stored.by_id[visit.inspections[-1].id], compare_visit(visit)
    newest_first = dict.fromkeys(state.visits[each.id] for each in reversed(stored.inspections))
    others = [each for each in newest_first if each is not visit]
    photos = []
    for photo in visit.photos:
        if (holder := stored.by_id[photo.inspection.id]).photos:
            colors = ["#fff", *grade_colors(len(holder.setup.grades))]
            levels = list(zip(level_names(holder.setup.grades), colors, strict=True))
            card = outcome_line(stored, photo_outcome(photo))
            photos.append((holder.photos[photo.number], photo, card, levels))
    return html_page(
        request,
        "inspection",
        inspection=last,
        line=listed_line(listed, "medium"),
        own=outcome_line(stored, visit_outcome(visit)),
        rests_on_others=state.visits[listed.inspection.id] is not visit,
        needs_retake=bool(faults_of_visits([visit])),
        comparison=change.words if change else "",
        washed_at=stored.washes[-1].at if state.status == "washed" else None,
        photos=photos,
        view_words=view_words,
        others=[
            (stored.by_id[each.inspections[-1].id], outcome_line(stored, visit_outcome(each)))
            for each in others[:_MAX_HISTORY]
        ],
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
    raise NotStoredError(Phrase("That photo is not stored."))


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
    return redirect(back)


@router.post("/inspections/{id}/grade")
def grade(
    id: str,
    store: StoreDep,
    photo: Annotated[int | None, Form()] = None,
    grade: _FormText = "",
    back: _FormText = "",
) -> Response:
    """Grade one photo, or all. An empty grade takes the earlier one back."""
    store.grade(id, photo, grade or None)
    return redirect(back or f"/inspections/{id}")


@router.get("/sign-in")
async def sign_in_page(request: Request) -> Response:
    """The form for the staff's password."""
    return html_page(request, "sign_in", problem="", back="/")


@router.post("/sign-in")
async def sign_in(request: Request, password: _FormText = "", back: _FormText = "/") -> Response:
    """Check the password, and set the staff's cookie."""
    response = redirect(back)
    try:
        request.app.state.access.sign_in(request, password, response)
    except HTTPException as error:
        response = html_page(request, "sign_in", error.status_code, problem=error.detail, back=back)
        response.headers.update(error.headers or {})
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    """End this phone's session, and drop the pictures in its cache."""
    response = redirect("/")
    request.app.state.access.sign_out(request, response)
    response.headers["Clear-Site-Data"] = '"cache"'
    return response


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
