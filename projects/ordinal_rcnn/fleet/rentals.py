"""Whether a vehicle came back from a rental dirtier than it left, and where."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from ..structures.grades import at_least, decode, level_names, worst_of
from ..structures.vehicles import name_key
from .evidence import Evidence
from .phrases import Phrase, translatable
from .policy import Policy
from .reasons import view_words
from .runs import state_of
from .state import VehicleState, Visit, faults_of_visits
from .vehicles import Vehicle

_DIRTIER = translatable("Came back dirtier: {start}, then {end} ({percent}% sure)")
_DIRTIER_IN_VIEW = translatable("Came back dirtier, {view}: {start}, then {end} ({percent}% sure)")
_CLEANER = translatable("Came back cleaner: {start}, then {end} ({percent}% sure)")
_SAME = translatable("No clear change ({percent}% chance that it is dirtier)")
_NOT_SHOWN = translatable("Cannot compare: it may be dirtier, but no photo shows clearly where")
_NO_START = translatable("Cannot compare: at the start, no photos")
_NO_END = translatable("Cannot compare: at the end, no photos")
_START_FAULT = translatable("Cannot compare: at the start, {fault}")
_END_FAULT = translatable("Cannot compare: at the end, {fault}")
_NO_GRADES = translatable("Cannot compare: the model gives no grades")
_OTHER_SCALES = translatable("Cannot compare: its photos were graded on different scales")
_OTHER_VIEWS = translatable("Cannot compare: the start and the end show different views")


class RentalChange(BaseModel, frozen=True):
    """A rental's end, compared with its start."""

    change: Literal["dirtier", "same", "cleaner", "unknown"] = Field(
        description="`dirtier` only if `end_photo` shows dirt that the start's same view lacks"
    )
    words: Phrase = Field(description="Such as `Came back dirtier: clean, then heavy (97% sure)`")
    probability: float | None = Field(default=None, description="That the end is the dirtier")
    start_grade: str | None = Field(
        default=None, description="The start's, in `view` if there is one"
    )
    end_grade: str | None = Field(default=None, description="The end's, likewise")
    start_photo: str | None = Field(
        default=None, description="The `file_name` of the start's photo"
    )
    end_photo: str | None = Field(
        default=None, description="That of the end's photo to set beside it"
    )
    view: str | None = Field(
        default=None, description="Where it is dirtier, if the photos have views"
    )


class _Difference(NamedTuple):
    """Some end photos against some start photos, which are taken as independent."""

    dirtier: float
    """P(the end's level > the start's)."""
    cleaner: float
    start_level: int
    end_level: int
    start_photo: Evidence
    end_photo: Evidence
    is_marked: bool
    """`end_photo` marks worse dirt than any start photo has."""

    def as_change(self, change: str, template: str, probability: float = 0) -> RentalChange:
        names = level_names(self.end_photo.standard.grades)
        start, end = names[self.start_level], names[self.end_level]
        percent = min(max(round(100 * probability), 1), 99)
        places: dict[str, Any] = {"start": start, "end": end, "percent": percent}
        if view := self.end_photo.view_name if change == "dirtier" else "":
            places["view"] = view_words(view)
        return RentalChange.model_validate(
            {
                "change": change,
                "words": Phrase(template, **places),
                "probability": round(self.dirtier, 4),
                "start_grade": start,
                "end_grade": end,
                "start_photo": self.start_photo.file_name,
                "end_photo": self.end_photo.file_name,
                "view": view or None,
            }
        )


def compare_rentals(
    vehicles: Iterable[Vehicle], policy: Policy
) -> dict[tuple[str, str], RentalChange]:
    """Compare every rental of a run, by vehicle and name. A name's second use is `R-1 (2)`."""
    changes = {}
    for vehicle in vehicles:
        if not vehicle.rentals:
            continue
        uses = Counter[str]()
        visits = state_of(vehicle, policy).visits.values()
        for rental in dict.fromkeys(visit.rental for visit in visits if visit.rental):
            uses[rental.name] += 1
            name = rental.name if uses[rental.name] == 1 else f"{rental.name} ({uses[rental.name]})"
            changes[vehicle.name, name] = compare_ends(rental.start, rental.end)
    return changes


def compare_latest_rental(state: VehicleState) -> RentalChange | None:
    """Compare the ends of the rental that a vehicle's latest photos are of, if there is one."""
    visits = [visit for visit in state.latest if visit.rental]
    return compare_visit(visits[0]) if len(visits) == 1 else None


def compare_visit(visit: Visit) -> RentalChange | None:
    """Compare the ends of a visit's rental. An uploaded start is not yet expected to have one."""
    if not visit.rental or not (visit.rental.end.photos or visit.inspections[-1].from_run):
        return None
    return compare_ends(visit.rental.start, visit.rental.end)


def compare_ends(start: Visit, end: Visit) -> RentalChange:
    """Compare a rental's two ends. It came back dirtier only if one of `dirtier_photos` shows it.

    An unusable start photo may hide dirt that was there already, so it leaves the change unknown.
    So does an unusable end photo, unless the others show that the vehicle came back dirtier.
    """
    if why := _obstacle(start, end):
        return RentalChange(change="unknown", words=why)
    by_view = _compare_views(start, end)
    if shown := _clearly_dirtier(by_view, end):
        worst = max(shown, key=lambda each: (each.end_level - each.start_level, each.dirtier))
        template = _DIRTIER_IN_VIEW if worst.end_photo.view else _DIRTIER
        return worst.as_change("dirtier", template, worst.dirtier)
    if fault := _first_fault(end):
        return RentalChange(change="unknown", words=Phrase(_END_FAULT, fault=fault))
    if not by_view:
        return RentalChange(change="unknown", words=Phrase(_OTHER_VIEWS))

    # A view that only the start has cannot have become cleaner.
    seen_again = [x for x in start.photos if any(may_match(x, y) for y in end.photos)]
    whole = _compare(seen_again, end.photos)
    likeliest = max([whole, *by_view], key=lambda each: each.dirtier)
    if likeliest.dirtier > 0.5:
        return likeliest.as_change("unknown", _NOT_SHOWN)
    if whole.cleaner > 0.5 and whole.end_level < whole.start_level:
        return whole.as_change("cleaner", _CLEANER, whole.cleaner)
    return whole._replace(dirtier=likeliest.dirtier).as_change("same", _SAME, likeliest.dirtier)


def dirtier_photos(start: Visit, end: Visit) -> list[Evidence]:
    """Return the end photo that shows it, for each view in which a vehicle came back dirtier."""
    if _obstacle(start, end):
        return []
    return [each.end_photo for each in _clearly_dirtier(_compare_views(start, end), end)]


def _obstacle(start: Visit, end: Visit) -> Phrase | None:
    """Return why no view can be compared, if that is so."""
    if not start.photos:
        return Phrase(_NO_START)
    if fault := _first_fault(start):
        return Phrase(_START_FAULT, fault=fault)
    if not end.photos:
        return Phrase(_NO_END)
    if not (usable := [photo for photo in end.photos if not photo.faults]):
        return Phrase(_END_FAULT, fault=_first_fault(end))
    photos, grades = [*start.photos, *usable], list(usable[-1].standard.grades)
    if not any(photo.judgement.levels for photo in photos):
        return Phrase(_NO_GRADES)
    if not all(x.judgement.levels and list(x.standard.grades) == grades for x in photos):
        return Phrase(_OTHER_SCALES)
    return None


def _first_fault(visit: Visit) -> str:
    faults = (fault for _, fault in faults_of_visits([visit]) if fault.kind != "no_end")
    return next((fault.sentence for fault in faults), "")


def _compare_views(start: Visit, end: Visit) -> list[_Difference]:
    """Compare each view of the end's usable photos that the start has too."""
    usable, differences = [photo for photo in end.photos if not photo.faults], []
    for view in dict.fromkeys(photo.view for photo in usable):
        after = [photo for photo in usable if photo.view == view]
        if before := [photo for photo in start.photos if may_match(photo, after[0])]:
            differences.append(_compare(before, after))
    return differences


def _clearly_dirtier(views: Sequence[_Difference], end: Visit) -> list[_Difference]:
    """Return the views that show new dirt.

    Each view is another chance of a false claim, so the bar rises with their number, by the Sidak
    correction: 50% for one view, and 84% for four. Views that are still to come count too, or a
    walk's first photo would make a claim that its last one takes back.
    """
    count = max(len(views), len(set(map(name_key, end.views))))
    return [each for each in views if each.is_marked and each.dirtier**count > 0.5]


def may_match(first: Evidence, second: Evidence) -> bool:
    """Tell whether two photos may be of one view. One with no view may be of any."""
    return not (first.view and second.view) or first.view == second.view


def _compare(start: Sequence[Evidence], end: Sequence[Evidence]) -> _Difference:
    start_probs, end_probs = worst_of(_levels(start)), worst_of(_levels(end))
    joint = np.outer(start_probs, end_probs)
    dirtier, cleaner = float(np.triu(joint, 1).sum()), float(np.tril(joint, -1).sum())
    start_level, end_level = int(decode(start_probs)), int(decode(end_probs))
    before = max(start_level, *map(_shown_level, start))
    showing = [x for x in end if min(_shown_level(x), decode(_levels([x])[0])) > before]
    return _Difference(
        dirtier,
        cleaner,
        start_level,
        end_level,
        _dirtiest(start),
        _dirtiest(showing or end),
        is_marked=bool(showing),
    )


def _levels(photos: Sequence[Evidence]) -> np.ndarray:
    """Return the (N, K + 1) probabilities of each photo's level."""
    probs = np.array([photo.judgement.levels for photo in photos])
    return probs / probs.sum(1, keepdims=True)


def _dirtiest(photos: Sequence[Evidence]) -> Evidence:
    return photos[at_least(_levels(photos)).sum(1).argmax()]


def _shown_level(photo: Evidence) -> int:
    """Return the highest level that a photo's marks show, or that staff have seen in it."""
    possible = [level for level, probability in enumerate(photo.judgement.levels) if probability]
    if photo.staff_grade or photo.settlement:  # they have ruled the other levels out
        return min(max(photo.marked_level, possible[0]), possible[-1])
    return photo.marked_level
