"""A vehicle's state on the wash list: its stored verdicts, as staff's marks change them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, cast

from ...structures.grades import CLEAN, level_names
from ..reasons import Reason, capitalize
from ..vehicles import Vehicle
from ..verdicts import Decision, Verdict
from ..wash_list import STATES
from .database import Inspection, Setup, StoredPhoto


class VehicleState(NamedTuple):
    """What the list says of a vehicle, going by one inspection or by one of its photos."""

    status: str
    """A verdict, or `washed`."""
    words: str
    grade: int | None = None
    photo: int = 0
    """The number of the photo that shows it."""
    advice: str = ""


def current_inspection(history: Sequence[Any]) -> Any:
    """Choose the inspection that the list shows: the latest, unless that would hide dirt.

    Unusable photos do not clear earlier dirt, and neither do more photos from the same end of the
    same rental.

    Args:
        history: rows with the `state`, `rental` and `phase` of its inspections, the latest first.
    """
    current = history[0]
    for newer, older in pairwise(history):
        same_end = bool(newer.phase) and (newer.rental, newer.phase) == (older.rental, older.phase)
        if newer.state in ("act", "washed") or not (same_end or newer.state == "retake"):
            break
        if older.state == "act":
            return older
        if older.state == "review" and current.state == "ok":
            current = older
    return current


def inspection_state(inspection: Inspection) -> VehicleState:
    """Return an inspection's verdict after staff's marks.

    A photo that staff graded counts at their grade, and the others keep their own verdicts. No
    grade makes up for a photo that is missing or unusable.
    """
    decision = stored_decision(inspection)
    state = VehicleState(decision.verdict, decision.words, decision.grade, inspection.shown)
    if any(photo.staff_level is not None for photo in inspection.photos):
        graded_first = sorted(inspection.photos, key=lambda photo: photo.staff_level is None)
        states = [photo_state(photo, inspection.setup) for photo in graded_first]
        faults = [reason for reason in decision.reasons if not reason.is_finding]
        states += [VehicleState("retake", fault.words) for fault in faults]
        state = min(states, key=_most_urgent_first)
    if inspection.washed_at:
        return state._replace(status="washed", advice="")
    return state._replace(advice=decision.fault_note)


def photo_state(photo: StoredPhoto, setup: Setup) -> VehicleState:
    """Return one photo's verdict, which goes by staff's grade if it has one."""
    level = photo.staff_level
    # A grade says nothing of a class that has none, such as litter. Only `clean` overrules that.
    has_ungraded_finding = photo.verdict == "act" and photo.grade is None
    if level is None or (has_ungraded_finding and level != CLEAN):
        return VehicleState(photo.verdict, photo.words, photo.grade, photo.number, photo.advice)
    return VehicleState(
        "act" if level >= setup.wash_level else "ok",
        f"{capitalize(level_names(setup.grades)[level])}, as graded by staff",
        None if level == CLEAN else level - 1,
        photo.number,
    )


def stored_decision(inspection: Inspection) -> Decision:
    """Return the decision that was stored, before any marks. Its vehicle has no photos."""
    reasons = tuple(map(Reason.model_validate, inspection.reasons))
    return Decision(Vehicle(inspection.vehicle), cast(Verdict, inspection.verdict), reasons)


def _most_urgent_first(state: VehicleState) -> tuple[int, int]:
    return list(STATES).index(state.status), 1 if state.grade is None else -state.grade
