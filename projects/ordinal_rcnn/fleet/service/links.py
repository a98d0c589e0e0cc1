"""Signed, expiring links that open the camera for one vehicle, and how they are withdrawn.

A link's token follows the `#` of its address. Browsers keep that part out of requests and of
`Referer`, so it reaches no proxy's log. The page sends it as `Authorization: Link TOKEN`.
"""

import hashlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from itsdangerous import BadData, URLSafeSerializer
from sqlalchemy import select
from starlette.exceptions import HTTPException
from starlette.requests import Request

from ...structures.vehicles import name_key
from ..phrases import Phrase
from .database import LinkGeneration
from .store import Store

DRIVER_PATH = "/driver"


class Link(NamedTuple):
    """What a token allows. Its holder can read these fields, and cannot change them."""

    vehicle: str
    expires: int
    """In seconds since 1970."""
    generation: int
    """How often the vehicle's links had been withdrawn when it was made."""
    id: str = ""
    """Names its one inspection. A printed code has none, and serves for many."""
    made: int = 0
    site: str = ""
    rental: str = ""
    phase: str = ""


class LinkSigner:
    """Makes and reads tokens. They hold for one store, and until the service's token changes."""

    def __init__(self, token: str, store_id: str) -> None:
        # The hash is slow, so that the token cannot be guessed offline from a printed code.
        key = hashlib.scrypt(token.encode(), salt=f"links {store_id}".encode(), n=2**14, r=8, p=1)
        self._serializer = URLSafeSerializer(key, signer_kwargs={"digest_method": hashlib.sha256})

    def url(self, request: Request, link: Link) -> str:
        """Return a link's address, on the host that the request came to."""
        return f"{str(request.base_url).rstrip('/')}{DRIVER_PATH}#{self._serializer.dumps(link)}"

    def read(self, token: str) -> Link:
        """Return a token's link, unless it is forged or has expired."""
        try:
            link = Link(*self._serializer.loads(token))
        except BadData:
            raise HTTPException(403, Phrase("This link is not valid. Ask for a new one.")) from None
        if link.expires < time.time():
            raise _ended()
        return link


def generations(store: Store, vehicles: Sequence[str]) -> list[int]:
    """Return the generation that each vehicle's valid links have."""
    hashes = [store.id_prefix(name_key(vehicle)) for vehicle in vehicles]
    query = select(LinkGeneration)
    if len(hashes) == 1:
        query = query.filter_by(vehicle_hash=hashes[0])
    with store.sessions() as session:
        known = {row.vehicle_hash: row.generation for row in session.scalars(query)}
    return [known.get(each, 0) for each in hashes]


def check_not_withdrawn(store: Store, link: Link) -> None:
    """Refuse a link that has been withdrawn."""
    if [link.generation] != generations(store, [link.vehicle]):
        raise _ended()


def withdraw(store: Store, vehicle: str) -> None:
    """End all the links and printed codes that a vehicle has now."""
    key = name_key(vehicle)
    with store.edit(key) as (session, _):
        row = session.get(LinkGeneration, store.id_prefix(key))
        row = row or LinkGeneration(vehicle_hash=store.id_prefix(key), generation=0)
        row.generation += 1
        session.add(row)


def _ended() -> HTTPException:
    return HTTPException(410, Phrase("This link has expired or was withdrawn. Ask for a new one."))
