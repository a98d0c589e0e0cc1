"""Where a vehicle stands, after what staff said and what later photos showed."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, cast

from ...structures.grades import CLEAN, level_names
from ..reasons import Reason
from ..vehicles import Vehicle
from ..verdicts import VERDICTS, Decision, Verdict
from ..wash_list import advice_of
from .schema import Inspection, Setup, StoredPhoto


class Standing(NamedTuple):
    """What the list says of an inspection or of one photo."""

    state: str
    """A verdict, or `washed`."""
    words: str
    grade: int | None = None
    photo: int = 0
    """The number of the photo that shows it."""
    advice: str = ""


def decision_of(inspection: Inspection) -> Decision:
    """Return the policy's own decision, without the photos."""
    reasons = tuple(map(Reason.model_validate, inspection.reasons))
    return Decision(Vehicle(inspection.vehicle), cast(Verdict, inspection.verdict), reasons)


def standing_of(inspection: Inspection) -> Standing:
    """Return the inspection's verdict as staff's marks leave it.

    A photo that staff graded counts at their grade, and the others keep their own verdicts. No
    grade makes up for a photo that is missing or unusable.
    """
    decision = decision_of(inspection)
    standing = Standing(decision.verdict, decision.words, decision.grade, inspection.shown)
    if any(photo.staff_level is not None for photo in inspection.photos):
        photos = sorted(inspection.photos, key=lambda photo: photo.staff_level is None)
        found = [photo_standing(photo, inspection.setup) for photo in photos]
        found += [
            Standing("retake", each.words) for each in decision.reasons if not each.is_finding
        ]
        standing = min(found, key=_urgency)
    if inspection.washed_at:
        return standing._replace(state="washed", advice="")
    return standing._replace(advice=advice_of(decision))


def photo_standing(photo: StoredPhoto, setup: Setup) -> Standing:
    """Return one photo's verdict, which is that of staff's grade if it has one."""
    level = photo.staff_level
    # A grade says nothing of a class that has none, such as litter. Only `clean` does.
    if level is None or (level != CLEAN and photo.verdict == "act" and photo.grade is None):
        return Standing(photo.verdict, photo.words, photo.grade, photo.number, photo.advice)
    name = level_names(setup.grades)[level]
    return Standing(
        "act" if level >= setup.wash_level else "ok",
        f"{name[:1].upper()}{name[1:]}, as graded by staff",
        None if level == CLEAN else level - 1,
        photo.number,
    )


def in_force(history: Sequence[Any]) -> Any:
    """Choose the inspection that speaks for a vehicle: the latest, unless that would hide dirt.

    Photos that cannot be used do not clear earlier dirt, and neither do more photos from the same
    end of the same rental.

    Args:
        history: the `state`, `rental` and `phase` of its inspections, the latest first.
    """
    latest = history[0]
    for newer, older in pairwise(history):
        together = newer.phase and (newer.rental, newer.phase) == (older.rental, older.phase)
        if newer.state in ("act", "washed") or not (together or newer.state == "retake"):
            break
        if older.state == "act":
            return older
        if older.state == "review" and latest.state == "ok":
            latest = older
    return latest


def _urgency(standing: Standing) -> tuple[int, int]:
    rank = [*map(str, VERDICTS)].index(standing.state)
    return rank, 1 if standing.grade is None else -standing.grade
