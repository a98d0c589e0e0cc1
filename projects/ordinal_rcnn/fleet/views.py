"""Whether one look at a vehicle shows each view that the policy names."""

from collections.abc import Sequence
from datetime import timedelta

from ..structures.copies import distinct
from ..structures.vehicles import name_key
from .evidence import Evidence
from .reasons import Reason, describe_fault

MAX_SPREAD = timedelta(hours=12)
"""A photo that is so much older than the newest does not show its view as it is now."""

Fault = tuple[Evidence | None, Reason]


def view_faults(
    ends: Sequence[Sequence[Evidence]], others: Sequence[Evidence], views: Sequence[str]
) -> list[Fault]:
    """Return a fault for each view that lacks a photo of its own, unless its photo has one already.

    Args:
        ends: the photos of each rental's end, or start, that an upload or a run left as the latest.
        others: those of no rental. Beside a rental they are extra photos, unless they are later.
    """
    photos = [*(photo for end in ends for photo in end), *others]
    if not views or not photos[0].file_name:  # having no photo at all is a fault of its own
        return []
    newest = max((photo.when.earliest for photo in photos if photo.when.earliest), default=None)

    def is_old(photo: Evidence) -> bool:
        taken = max(photo.when.file_time, photo.when.earliest or photo.when.file_time)
        return newest is not None and newest - taken > MAX_SPREAD

    faults = []
    for look in [end for end in ends if not all(map(is_old, end))] or [others]:
        has_new = not all(photo.is_spent for photo in look)
        old = {x for x in look if is_old(x) or (has_new and x.is_spent)}
        faults += _faults_of_look(look, old, views)
    return faults


def _faults_of_look(
    photos: Sequence[Evidence], old: set[Evidence], views: Sequence[str]
) -> list[Fault]:
    wanted = {name_key(view): view for view in views}
    usable = [x for x in photos if x.view in wanted and not x.faults and x not in old]
    shown = {photo.view for photo in distinct(usable)}
    faults: list[Fault] = []
    for key, view in wanted.items():
        own = [photo for photo in photos if photo.view == key]
        if key in shown or any(photo.faults for photo in own):
            continue
        if not own:
            faults.append((None, describe_fault("no_view", "no photo of this view", view=view)))
            continue
        kind, detail = "same_view", "is a copy of another view's photo"
        if own[-1] in old:
            kind, detail = "old_view", "is older than the vehicle's other photos"
        faults.append((own[-1], describe_fault(kind, detail, own[-1].file_name, view)))
    return faults
