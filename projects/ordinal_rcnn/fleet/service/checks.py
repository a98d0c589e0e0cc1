"""Doubtful vehicles: the page that shows them one by one, and staff's answers."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Request, Response
from pydantic import Field

from ...structures.errors import OrdinalRCNNError
from ..evidence import Evidence
from ..phrases import Phrase
from ..state import VehicleState, photo_outcome
from .limits import LimitedRoute
from .listing import CURSOR_PATTERN, count_vehicles, cursor_of, list_vehicles
from .page_parts import html_page, listed_line, outcome_line, redirect
from .routes import StoreDep
from .rows import StoredRecord
from .store import Listed, NotStoredError, Store, lookup_key

_ANSWERS = {"wash": True, "fine": False, "undo": None}
_NO_DOUBT = Phrase("That photo is no longer in doubt. Someone else may have dealt with it.")
_NOT_KEPT = Phrase("That photo is no longer stored, so it cannot be found fine. Take a new one.")
_NO_PHOTO = Phrase("There is no such photo. It may have been deleted.")

_PhotoName = Annotated[str, Field(pattern=r"^[0-9a-z]{1,64}/[0-9]{1,6}$")]
"""An inspection's id, and the photo's number in it."""

router = APIRouter(route_class=LimitedRoute, include_in_schema=False)


@router.get("/check")
def check_page(
    request: Request,
    store: StoreDep,
    site: str = "",
    vehicle: str = "",
    after: Annotated[str, Query(pattern=CURSOR_PATTERN)] = "",
) -> Response:
    """A doubtful vehicle with every photo that is in doubt, and buttons to settle them."""
    context = {"site": site, "num_left": count_vehicles(store, site).get("review", 0)}
    if not (listed := _next_vehicle(store, site, vehicle, after)):
        return html_page(request, "check", line=None, **context)
    stored = store.record(listed.inspection.vehicle)
    doubts = _doubts(stored.state)
    # Earlier dirt is in doubt because of the latest photos, so staff must see those too.
    latest = {photo.key: photo for visit in stored.state.latest for photo in visit.photos}
    newer = []
    if any(photo.key not in latest for photo in doubts):
        newer = [photo for photo in latest.values() if photo not in doubts]
    return html_page(
        request,
        "check",
        line=listed_line(listed, "small"),
        seen=stored.inspections[-1].arrival,
        doubts=[
            (f"{photo.inspection.id}/{photo.number}", outcome_line(stored, photo_outcome(photo)))
            for photo in doubts
        ],
        newer=[outcome_line(stored, photo_outcome(photo)) for photo in newer],
        cursor=cursor_of(listed),
        **context,
    )


@router.post("/check")
def settle(
    store: StoreDep,
    vehicle: Annotated[str, Form()],
    photos: Annotated[list[_PhotoName], Form()],
    answer: Annotated[Literal["wash", "fine", "undo"], Form()],
    seen: Annotated[int, Form(ge=1)],
    back: Annotated[str, Form()] = "/check",
) -> Response:
    """Settle the photos that a page showed, and no others. `seen` is its last arrival."""
    with store.edit(lookup_key(vehicle)) as (_, stored):
        _settle(stored, [_find_photo(stored, name) for name in photos], _ANSWERS[answer], seen)
    return redirect(back)


def _next_vehicle(store: Store, site: str, vehicle: str, after: str) -> Listed | None:
    """Return `vehicle` while it is in doubt, else the next after a skipped one, else the first."""
    if vehicle and store.record(vehicle).inspections:
        listed = store.line(vehicle)
        if listed.line.state == "review":
            return listed
    following = list_vehicles(store, "review", site, limit=1, after=after)
    return next(iter(following or list_vehicles(store, "review", site, limit=1)), None)


def _doubts(state: VehicleState) -> list[Evidence]:
    """Return the photos that are in doubt, the one on the list first."""
    photos = () if state.status == "washed" else state.outcome.photos
    doubts = [photo for photo in photos if photo.judgement.verdict == "review"]
    return sorted(doubts, key=lambda photo: photo is not state.outcome.shown)


def _find_photo(stored: StoredRecord, name: str) -> Evidence:
    inspection_id, _, number = name.partition("/")
    inspection = stored.by_id.get(inspection_id)
    if not inspection or int(number) >= len(inspection.photos):
        raise NotStoredError(_NO_PHOTO)
    return stored.state.evidence[inspection_id][int(number)]


def _settle(
    stored: StoredRecord, photos: Sequence[Evidence], needs_wash: bool | None, seen: int
) -> None:
    """Write an answer on some photos' rows, or with None take it back."""
    in_doubt = {photo.key for photo in _doubts(stored.state)}
    for photo in photos:
        row = stored.by_id[photo.inspection.id].photos[photo.number]
        if needs_wash is not None and photo.key not in in_doubt:
            if photo.settlement and photo.settlement.needs_wash == needs_wash:
                continue  # it was sent twice
            raise OrdinalRCNNError(_NO_DOUBT)
        if needs_wash is False and row.file != "kept":
            raise OrdinalRCNNError(_NOT_KEPT)
        for copy in (copy for holder in stored.inspections for copy in holder.photos):
            if copy.sha256 == row.sha256:
                copy.needs_wash = copy.settled_after = copy.settled_at = None
        if needs_wash is not None:
            row.needs_wash, row.settled_at = needs_wash, datetime.now(UTC)
            row.settled_after = min(seen, stored.inspections[-1].arrival)
