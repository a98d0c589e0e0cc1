"""The changes of state that wait for the webhook, in the database. `webhook.py` posts them.

A delivery is stored in the transaction of its change, and deleted once it is accepted. Only a
vehicle's first delivery can be claimed, by one service at a time, so its changes arrive in order.
"""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from sqlalchemy import ColumnElement, delete, exists, func, or_, select, update
from sqlalchemy.orm import Session, aliased

from .database import Delivery, Inspection, ListedVehicle, StoreInfo
from .schemas import VehicleResponse

LEASE = timedelta(seconds=9)
"""A claimed delivery is due again after this, in case its service was killed."""
FIRST_DELAY = timedelta(seconds=3)
MAX_DELAY = timedelta(minutes=15)
MAX_WAIT = timedelta(days=3)
"""A delivery is given up after this, unless it is its vehicle's last."""
SILENCE = timedelta(seconds=30)
"""A service with a webhook reports to the store more often than this."""

_other = aliased(Delivery)
_SAME_VEHICLE = _other.vehicle_key == Delivery.vehicle_key


def add(session: Session, line: ListedVehicle, shown: Inspection, previous: str | None) -> None:
    """Store a change, if the store has a webhook. The caller holds the vehicle's lock."""
    if not session.scalar(select(StoreInfo.webhook_seen_at)):
        return
    now = datetime.now(UTC)
    data = VehicleResponse.of(line, shown).model_dump(mode="json") | {"previous_state": previous}
    body = {"type": "vehicle.state_changed", "timestamp": now.isoformat(), "data": data}
    last = session.scalar(select(func.max(Delivery.number)).filter_by(vehicle_key=line.key))
    delivery = Delivery(
        id=f"msg_{uuid4().hex}",
        vehicle_key=line.key,
        number=(last or 0) + 1,
        body=json.dumps(body),
        made_at=now,
        attempts=0,
        due_at=now,
    )
    session.add(delivery)


def claim(session: Session, count: int) -> Sequence[Delivery]:
    """Take up to `count` deliveries that are due, each for one attempt."""
    now = datetime.now(UTC)
    is_first = ~exists().where(_SAME_VEHICLE, _other.number < Delivery.number)
    query = select(Delivery.id).where(_is_due(now), is_first).order_by(Delivery.due_at).limit(count)
    if not (ids := session.scalars(query.with_for_update(skip_locked=True)).all()):
        return []
    # SQLite locks no rows, so another process may have claimed them meanwhile.
    claimed = update(Delivery).where(Delivery.id.in_(ids), _is_due(now))
    claimed = claimed.values(attempts=Delivery.attempts + 1, due_at=now + LEASE)
    return session.scalars(claimed.returning(Delivery)).all()


def finish(session: Session, delivery: Delivery, is_accepted: bool) -> None:
    """Delete a claimed delivery, or set the time of its next attempt."""
    if is_accepted:
        session.execute(delete(Delivery).filter_by(id=delivery.id))
        return
    delay = min(FIRST_DELAY * 2 ** min(delivery.attempts - 1, 20), MAX_DELAY)
    still_ours = update(Delivery).filter_by(id=delivery.id, attempts=delivery.attempts)
    session.execute(still_ours.values(due_at=datetime.now(UTC) + delay))


def report_webhook(session: Session, is_running: bool) -> None:
    """Have changes stored from now on, by every process, and also while no service runs."""
    seen_at = datetime.now(UTC) if is_running else datetime.now(UTC) - SILENCE
    session.execute(update(StoreInfo).values(webhook_seen_at=seen_at))


def report_no_webhook(session: Session) -> bool:
    """Stop storing changes, unless a service with a webhook is running. Tell whether that did."""
    now, seen_at = datetime.now(UTC), StoreInfo.webhook_seen_at
    stop = update(StoreInfo).where(or_(seen_at <= now - SILENCE, seen_at > now + SILENCE))
    return bool(session.scalar(stop.values(webhook_seen_at=None).returning(StoreInfo.id)))


def drop_old(session: Session, now: datetime) -> int:
    """Delete the deliveries that have waited too long, and return their number.

    While there is a webhook, each vehicle's last one stays, so its present state is never lost.
    """
    old = delete(Delivery).where(Delivery.made_at < now - MAX_WAIT)
    if session.scalar(select(StoreInfo.webhook_seen_at)):
        old = old.where(exists().where(_SAME_VEHICLE, _other.number > Delivery.number))
    return len(session.scalars(old.returning(Delivery.id)).all())


def _is_due(now: datetime) -> ColumnElement[bool]:
    """A time that is further ahead than any delay was set by a wrong clock."""
    return or_(Delivery.due_at <= now, Delivery.due_at > now + 2 * MAX_DELAY)
