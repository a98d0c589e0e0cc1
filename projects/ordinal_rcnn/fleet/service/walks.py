"""A walk around a vehicle: which photos it still needs, and which rental it belongs to.

Each photo is an inspection that `retakes` the one before, so dirt counts as soon as it is seen. All
are stored under a setup that requires the walk's views, so half a walk is never `ok`.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from ...structures.copies import distinct
from ...structures.vehicles import name_key
from ..evidence import Evidence, When
from ..policy import Policy
from ..reasons import Reason, describe_fault, view_words
from ..rentals import compare_visit
from ..state import Rental, Visit, faults_of_visits, visit_outcome, with_retaken
from .database import Inspection, Setup
from .recorder import hash_json
from .rows import StoredRecord

DEFAULT_VIEWS = ("front", "rear", "left", "right")
KEY_PREFIX = "camera "
"""How the idempotency keys of the camera's inspections begin."""
PAUSE = timedelta(minutes=30)
"""Photos that follow others within this time are of the same look at the vehicle."""


@dataclass(frozen=True)
class Walk:
    """A walk as it stands after the inspection `last`, or before its first photo."""

    policy: Policy
    stored: StoredRecord
    last: Inspection | None
    is_staff: bool

    @cached_property
    def visit(self) -> Visit:
        """Its photos that count. Those from before a wash do not.

        A walk takes every view itself, also if this end of its rental has been photographed before.
        Only staff go on to mend the other uploads' photos.
        """
        if not self.last:
            return Visit()
        state = self.stored.state
        whole = state.visits[self.last.id]
        standing = next((x for x in state.latest if x.inspections == whole.inspections), whole)
        own, keys = with_retaken(state, self.last.id), {photo.key for photo in standing.photos}
        own = replace(own, photos=[x for x in own.photos if x.key in keys] or own.photos)
        is_walk = is_from(self.stored.by_id[own.inspections[0].id], KEY_PREFIX)
        return standing if self.is_staff and not (is_walk and faults_of_visits([own])) else own

    @cached_property
    def faults(self) -> list[tuple[Evidence | None, Reason]]:
        """What is wrong with its photos, or missing."""
        return faults_of_visits([self.visit]) if self.last else []

    @property
    def views(self) -> Sequence[str]:
        """The views that it needs. Retaking another upload's photo adds none to the policy's."""
        if not any(photo.file_name for photo in self.visit.photos):
            return self.policy.views or DEFAULT_VIEWS
        return list(dict.fromkeys([*self.visit.views, *self.policy.views]))

    @property
    def min_photos(self) -> int:
        """The photos that it needs. One new photo must not stand for several bad ones."""
        if self.last and is_from(self.last, KEY_PREFIX):
            return max(self.policy.min_photos, self.last.setup.min_photos)
        bad = [x for x in self.visit.photos if x.file_name and x.judgement.verdict == "retake"]
        if all(photo.view for photo in bad):
            return self.policy.min_photos
        return max(self.policy.min_photos, self._num_kept + len(bad))

    def setup(self, plain: Setup) -> Setup:
        """Return the service's setup, changed so that it requires what this walk needs."""
        columns = {column.name: getattr(plain, column.name) for column in Setup.__table__.columns}
        needs = {"views": list(self.views), "min_photos": self.min_photos}
        return Setup(**columns | needs | {"id": hash_json(plain.id, needs)})

    @cached_property
    def steps(self) -> list[dict[str, Any]]:
        """Each view, with the number of photos that it still needs. The view "" is any photo."""
        names = {name_key(view): view for view in self.views}
        for photo in self.visit.photos:
            if photo.view:
                names.setdefault(photo.view, photo.view_name)
        steps = [self._view_step(key, view) for key, view in names.items()]
        bad = [x for x in self.visit.photos if not x.view and x.judgement.verdict == "retake"]
        bad = [photo for photo in bad if photo.file_name]
        missing = self.min_photos - self._num_kept - sum(step["needed"] for step in steps)
        if missing > 0 or bad:
            steps.append(_step("", max(missing, 1), bad[-1].faults[0] if bad else None))
        return steps

    @property
    def is_complete(self) -> bool:
        """Whether no photo is left to take."""
        return not any(step["needed"] for step in self.steps)

    @property
    def is_closed(self) -> bool:
        """Whether a driver may add no more. Dirt from a rental must not be added to its start."""
        if not self.last:
            return False
        if self.last.phase == "start" and self.visit.rental and self.visit.rental.end.photos:
            return True
        return self.is_complete and datetime.now(UTC) - self.last.received_at > PAUSE

    def result(self) -> list[str]:
        """Return what a complete walk shows, for people."""
        if not self.last or not self.is_complete:
            return []
        state = self.stored.state
        change = compare_visit(state.visits[self.last.id]) if self.last.phase == "end" else None
        words = visit_outcome(self.visit).decision.words
        return [words, change.words] if change else [words]

    @property
    def _num_kept(self) -> int:
        return len(distinct(x for x in self.visit.photos if x.judgement.verdict != "retake"))

    def _view_step(self, key: str, view: str) -> dict[str, Any]:
        has_usable = any(photo.view == key and not photo.faults for photo in self.visit.photos)
        # A bad photo that shows dirt stays in the record, also once it has been taken again.
        faults = [
            fault
            for photo, fault in self.faults
            if name_key(fault.view) == key
            and not (has_usable and photo and photo.faults and photo.judgement.verdict == "act")
        ]
        if faults and faults[-1].kind != "no_view":
            return _step(view, 1, faults[-1])
        if has_usable:
            return _step(view, 0, None)
        # A photo that is sent again keeps its first view, and so leaves this one missing.
        was_sent = self.last and any(name_key(row.view) == key for row in self.last.photos)
        return _step(view, 1, describe_fault("reused", "") if was_sent else None)


def is_from(row: Inspection, prefix: str) -> bool:
    """Tell by the start of its idempotency key whether the camera made an inspection, and whose."""
    return (row.idempotency_key or "").startswith(prefix)


def _step(view: str, needed: int, fault: Reason | None) -> dict[str, Any]:
    return {
        "view": view,
        "label": view_words(view) if view else "",
        "outline": name_key(view),
        "needed": needed,
        "problem": fault.words if fault else "",
        "advice": fault.advice if fault else "",
    }


def rental_for(stored: StoredRecord, phase: str, taken_at: datetime) -> str:
    """Return the number of the rental that a photo with only a phase belongs to.

    A return ends the vehicle's last rental, if that is still out. A pick-up begins a new one.
    """
    if last := _last_rental(stored, taken_at):
        if phase == "end" and not last.end.photos:
            return last.name
        visit = last.end if last.end.photos else last.start
        since = taken_at - max(photo.when.latest for photo in visit.photos)
        if visit.inspections[-1].phase == phase and since < PAUSE:
            return last.name
    return f"QR-{taken_at:%y%m%d}-{secrets.token_hex(3).upper()}"


def _last_rental(stored: StoredRecord, time: datetime) -> Rental | None:
    """Return the last rental to begin by some time. Photos that waited on a phone arrive late."""
    begun: list[tuple[Rental, When]] = []
    for row in reversed(stored.inspections):
        if rental := stored.state.visits[row.id].rental:
            when = (rental.start.photos or rental.end.photos)[0].when
            if (when.earliest or time) <= time:
                begun.append((rental, when))
    newest = max((when.earliest for _, when in begun if when.earliest), default=None)
    return next((rental for rental, when in begun if not newest or when.latest >= newest), None)
