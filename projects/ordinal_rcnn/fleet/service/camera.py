"""The guided camera, for staff at `/camera` and for the holder of a link at `/driver`."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Query, Request, Response, UploadFile
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from ...structures.vehicles import name_key
from ..language import Language
from ..phrases import Phrase
from .database import Inspection
from .inspector import MAX_NAME_LENGTH, Inspector
from .languages import language_of
from .limits import LimitedRoute
from .links import DRIVER_PATH, Link, check_not_withdrawn
from .page_parts import html_page
from .routes import TIDY, InspectorDep, Name
from .rows import StoredRecord
from .store import NotStoredError
from .walks import KEY_PREFIX, Walk, is_from, rental_for

MAX_DRIVERS_PHOTOS = 100
"""Of one vehicle in a day. It bounds what a stranger can store with a printed code."""

_SHORT_WAIT_SECONDS = 60

router = APIRouter(route_class=LimitedRoute, include_in_schema=False)

_OptionalName = Annotated[Name | None, TIDY]


class _Subject(BaseModel):
    """What a walk is of. A link overrules it."""

    vehicle: _OptionalName = None
    site: _OptionalName = None
    rental: _OptionalName = None
    phase: Annotated[Literal["start", "end"] | None, TIDY] = None
    retakes: _OptionalName = None


class _Photos(_Subject):
    photos: list[UploadFile] = Field(min_length=1)
    views: list[_OptionalName] = []
    key: str = Field(default="", pattern=r"^[\w-]{0,100}$")
    waited: float = Field(default=0, ge=0, le=10**9)
    """The seconds for which the photo has lain on the phone."""

    def taken_at(self) -> datetime | None:
        """Return when the photo was taken, if that was not just now."""
        is_late = self.waited > _SHORT_WAIT_SECONDS
        return datetime.now(UTC) - timedelta(seconds=self.waited) if is_late else None


@dataclass(frozen=True)
class _Camera:
    """One request's walk, and whose it is."""

    link: Link | None
    subject: _Subject
    walk: Walk


@router.get("/camera")
def staff_page(
    request: Request, subject: Annotated[_Subject, Query()], inspector: InspectorDep
) -> Response:
    """Ask which vehicle it is, unless the address says so, and then for its photos."""
    if subject.vehicle or subject.retakes:
        return _camera_page(request, inspector, "/camera")
    sites = inspector.store.sites()
    return html_page(
        request, "camera_start", given=subject, sites=sites, max_length=MAX_NAME_LENGTH
    )


@router.get(DRIVER_PATH)
async def driver_page(request: Request, inspector: InspectorDep) -> Response:
    """The page is open to all, and the same for all. Its script shows the link's token."""
    return _camera_page(request, inspector, DRIVER_PATH)


@router.get("/camera/walk")
@router.get(f"{DRIVER_PATH}/walk")
def get_walk(
    request: Request, subject: Annotated[_Subject, Query()], inspector: InspectorDep
) -> dict[str, Any]:
    """Say which photos are still to be taken."""
    return _describe(_open(inspector, request.state.link, subject), language_of(request))


@router.post("/camera")
@router.post(DRIVER_PATH)
async def add_photo(
    request: Request, form: Annotated[_Photos, Form()], inspector: InspectorDep
) -> dict[str, Any]:
    """Check and store a photo, and say which are still to be taken."""
    link = request.state.link
    if link and (len(form.photos) > 1 or not form.key):
        raise HTTPException(422, "Send one photo at a time, with its key.")
    key = _key_prefix(link) + form.key if form.key else None
    new = await run_in_threadpool(_begin, inspector, link, form, key)
    added = await inspector.inspect(new, form.photos, form.views, key, form.taken_at())
    after = _Subject(retakes=added.id)
    language = language_of(request)
    return await run_in_threadpool(lambda: _describe(_open(inspector, link, after), language))


def _camera_page(request: Request, inspector: Inspector, address: str) -> Response:
    sizes = inspector.predictor.card.preprocessing
    return html_page(
        request, "camera", address=address, is_staff=address != DRIVER_PATH, sizes=sizes
    )


def _key_prefix(link: Link | None) -> str:
    """Return how the keys begin of the inspections that staff, a printed code or a link make."""
    return f"{KEY_PREFIX}{(link.id or 'code') if link else 'staff'} "


def _open(inspector: Inspector, link: Link | None, subject: _Subject) -> _Camera:
    """Find the walk that a request goes on with, or begins."""
    if link:
        check_not_withdrawn(inspector.store, link)
        stored = inspector.store.record(link.vehicle)
        subject = _within_link(link, stored, subject)
    elif subject.retakes:
        vehicle = inspector.store.get(subject.retakes).vehicle
        stored = inspector.store.record(vehicle)
        subject = subject.model_copy(update={"vehicle": subject.vehicle or vehicle})
    elif subject.vehicle:
        stored = inspector.store.record(subject.vehicle)
    else:
        raise HTTPException(422, Phrase("Give the vehicle's plate or fleet number."))
    last = stored.by_id.get(subject.retakes or "")
    if subject.retakes and not last:
        raise NotStoredError(Phrase("There is no such inspection. It may have been deleted."))
    if last and not link:  # the page that offered the retake may have been out of date
        last = stored.by_id[stored.state.visits[last.id].inspections[-1].id]
    walk = Walk(inspector.policy, stored, last, is_staff=not link)
    if last:
        known = {"rental": last.rental, "phase": last.phase, "retakes": last.id}
        subject = subject.model_copy(update=known)
    # What a run's rental lacks, if it has only a start, is its end.
    if not link and any(fault.kind == "no_end" for _, fault in walk.faults):
        subject = subject.model_copy(update={"phase": "end", "retakes": None})
        walk = Walk(inspector.policy, stored, None, is_staff=True)
    return _Camera(link, subject, walk)


def _within_link(link: Link, stored: StoredRecord, asked: _Subject) -> _Subject:
    """Keep of a request only what its link allows: its own inspections, and a phase left open."""
    own = [row.id for row in stored.inspections if is_from(row, _key_prefix(link))]
    retakes, site = asked.retakes, link.site
    if link.id:
        retakes = own[-1] if own else None
    elif retakes and retakes not in own:
        raise NotStoredError(Phrase("There is no such inspection. It may have been deleted."))
    elif any(row.site for row in stored.inspections):
        site = ""  # the vehicle may have moved since its code was printed
    phase = link.phase or (asked.phase if link.rental or not link.id else None)
    fields = {"vehicle": link.vehicle, "site": site, "rental": link.rental, "phase": phase}
    return _Subject.model_validate(fields | {"retakes": retakes})


def _begin(inspector: Inspector, link: Link | None, form: _Photos, key: str | None) -> Inspection:
    """Return the inspection that a photo is to become."""
    camera = _open(inspector, link, form)
    subject, walk = camera.subject, camera.walk
    rental, phase, retakes = subject.rental, subject.phase, subject.retakes
    if first := inspector.store.find_by_key(key):  # its answer was lost, so it comes again
        rental, phase, retakes = first.rental, first.phase, first.retakes  # type: ignore[assignment]
    elif link:
        _check_may_add(link, walk, phase)
    if phase and not rental:
        rental = rental_for(walk.stored, phase, form.taken_at() or datetime.now(UTC))
    new = inspector.recorder.begin(subject.vehicle or "", subject.site, rental, phase)
    setup = walk.setup(inspector.recorder.setup)
    inspector.store.add_setup(setup)
    new.retakes, new.setup_id = retakes, setup.id
    return new


def _check_may_add(link: Link, walk: Walk, phase: str | None) -> None:
    rows, since = walk.stored.inspections, datetime.now(UTC) - timedelta(days=1)
    # A start that follows its own end would begin a new rental under the same number.
    has_ended = phase == "start" and any(
        name_key(row.rental or "") == name_key(link.rental)
        for row in rows
        if row.phase == "end" and row.received_at.timestamp() >= link.made
    )
    if walk.is_closed or has_ended:
        raise HTTPException(409, Phrase("This inspection is finished, and takes no more photos."))
    recent = [row for row in rows if row.received_at > since and is_from(row, KEY_PREFIX)]
    if sum(not is_from(row, _key_prefix(None)) for row in recent) >= MAX_DRIVERS_PHOTOS:
        raise HTTPException(
            422, Phrase("This vehicle has had too many photos today. Tell the depot.")
        )


def _describe(camera: _Camera, language: Language) -> dict[str, Any]:
    """Return what the page shows. A driver learns nothing but their own walk."""
    subject, walk, link = camera.subject, camera.walk, camera.link
    phases: list[str] = []
    if link and not walk.last and not link.phase and (link.rental or not link.id):
        phases = ["start", "end"] if link.rental else ["start", "end", ""]
    return {
        "vehicle": subject.vehicle,
        "rental": subject.rental or "",
        "phase": subject.phase or "",
        "phases": phases,
        "last": subject.retakes or "",
        "steps": [
            step | {key: language.say(step[key]) for key in ("label", "problem", "advice")}
            for step in walk.steps
        ],
        "result": list(map(language.say, walk.result())),
        "pictures": [] if link else _bad_pictures(walk),
    }


def _bad_pictures(walk: Walk) -> list[str]:
    """Return the addresses of the bad photos with no view, so that staff see what to take again."""
    rows = [walk.stored.by_id[each.id] for each in walk.visit.inspections]
    row = next((each for each in reversed(rows) if not is_from(each, KEY_PREFIX)), None)
    return [
        f"/inspections/{row.id}/photos/{photo.number}/medium.jpg"
        for photo in (row.photos if row else ())
        if row
        and photo.file == "kept"
        and not photo.view
        and photo.judgement["verdict"] == "retake"
    ]
