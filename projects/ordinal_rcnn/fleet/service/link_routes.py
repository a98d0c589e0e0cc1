"""Giving out links to the camera: to programs as JSON, and to staff as QR codes to print."""

import re
import secrets
import time
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, Self
from urllib.parse import urlencode

import segno
from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, model_validator
from starlette.exceptions import HTTPException

from ...structures.tables import fold, tidy
from ...structures.vehicles import name_key
from ..phrases import Phrase
from . import links, routes
from .access import is_loopback
from .inspector import MAX_NAME_LENGTH
from .limits import LimitedRoute
from .links import Link
from .listing import list_vehicles
from .page_parts import html_page
from .routes import BLANK, TIDY, Name, StoreDep
from .schemas import Described

CODE_LIFE = timedelta(days=365)

router = APIRouter(
    route_class=LimitedRoute,
    dependencies=routes.router.dependencies,
    responses=routes.router.responses,
)

_NAMES = TypeAdapter(list[Name])


class LinkRequest(Described):
    """The one inspection that a link is for."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    vehicle: Annotated[Name, TIDY, BLANK]
    """Its plate or fleet number. It need have no inspection yet."""
    site: Annotated[Name | None, TIDY, BLANK] = None
    """Where the vehicle is."""
    rental: Annotated[Name | None, TIDY, BLANK] = None
    """The rental's number."""
    phase: Annotated[Literal["start", "end"] | None, TIDY, BLANK] = None
    """The end of the rental to photograph. If only the rental is given, the driver is asked."""
    hours: float = Field(default=48, gt=0, le=90 * 24)
    """How long the link lasts."""

    @model_validator(mode="after")
    def _check_phase(self) -> Self:
        if self.phase and not self.rental:
            raise ValueError("a phase needs its rental. Give both, or neither")
        return self


class LinkResponse(Described):
    """A link to send to a driver."""

    url: str
    """Opens the camera with no password. Keep the part after its `#`."""
    expires_at: datetime
    """When it stops working."""


@router.post("/v1/links")
def make_link(request: Request, body: LinkRequest, store: StoreDep) -> LinkResponse:
    """Give a link with which a driver takes one inspection's photos, and sees nothing else."""
    now = int(time.time())
    expires = now + int(body.hours * 3600)
    (generation,) = links.generations(store, [body.vehicle])
    given = (each or "" for each in (body.site, body.rental, body.phase))
    link = Link(body.vehicle, expires, generation, secrets.token_urlsafe(9), now, *given)
    url = request.app.state.access.links.url(request, link)
    return LinkResponse(url=url, expires_at=datetime.fromtimestamp(expires, UTC))


@router.get("/codes", include_in_schema=False)
def codes(
    request: Request,
    store: StoreDep,
    site: str = "",
    vehicles: str = "",
    everything: bool = False,
    withdrawn: bool = False,
) -> Response:
    """QR codes for the vehicles that are named, one on each line, or else for those of a site."""
    names, (site,) = _names(vehicles), _names(site)[:1] or [""]
    is_named = bool(names)
    if not names and (site or everything):
        listed = list_vehicles(store, "all", site)
        names = sorted((each.inspection.vehicle for each in listed), key=fold)
    expires, cards = datetime.now(UTC) + CODE_LIFE, []
    for name, generation in zip(names, links.generations(store, names), strict=True):
        link = Link(name, int(expires.timestamp()), generation, site=site if is_named else "")
        url = request.app.state.access.links.url(request, link)
        # Finding the best of the eight masks would take most of the time.
        code = segno.make_qr(url, error="m", mask=2)
        cards.append((name, url, code.svg_data_uri(omitsize=True, light="#fff")))
    return html_page(
        request,
        "codes",
        cards=cards,
        vehicles="\n".join(names) if is_named else "",
        site=site,
        sites=store.sites(),
        last_day=(expires - timedelta(days=1)).date().isoformat(),
        is_asked=bool(site or everything),
        withdrawn=withdrawn,
        is_local=is_loopback(request.url.hostname or ""),
    )


@router.post("/codes/withdraw", include_in_schema=False)
def withdraw_codes(
    store: StoreDep, vehicles: Annotated[str, Form()], site: Annotated[str, Form()] = ""
) -> Response:
    """End the vehicles' codes and links, and show new codes."""
    for name in _names(vehicles):
        links.withdraw(store, name)
    query = urlencode({"vehicles": vehicles, "site": site, "withdrawn": 1})
    return RedirectResponse(f"/codes?{query}", 303)


def _names(text: str) -> list[str]:
    """Return the different names in some lines of text."""
    names = {name_key(name): name for name in map(tidy, re.split(r"[\r\n]", text)) if name}
    try:
        return _NAMES.validate_python(list(names.values()))
    except ValidationError as error:
        name = error.errors()[0]["input"][:50]
        problem = Phrase(
            "{name} is no name. Put one on each line, of up to {count} letters.",
            name=repr(name),
            count=MAX_NAME_LENGTH,
        )
        raise HTTPException(422, problem) from None
