"""Whether a vehicle came back from a rental dirtier than it left."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ..structures.grades import at_least, decode, level_names, worst_of
from .evidence import Evidence
from .policy import Policy
from .runs import state_of
from .state import VehicleState, Visit, faults_of_visits
from .vehicles import Vehicle


class RentalChange(BaseModel, frozen=True):
    """A rental's end, compared with its start."""

    change: Literal["dirtier", "same", "cleaner", "unknown"]
    words: str
    """For people, such as `Came back dirtier: clean, then heavy (97% sure)`."""
    probability: float | None = None
    """P(the end's level > the start's)."""
    start_grade: str | None = None
    end_grade: str | None = None
    start_photo: str | None = None
    end_photo: str | None = None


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
    """Compare the vehicle's level at a rental's two ends, which are taken as independent.

    An unusable start photo may hide dirt that was there already, so it leaves the change unknown.
    So does an unusable end photo, unless the others show that the vehicle came back dirtier.
    """
    usable_end = [photo for photo in end.photos if not photo.faults]
    if why := _first_fault(start):
        return _cannot_compare(f"at the start, {why}")
    if not usable_end:
        return _cannot_compare(f"at the end, {_first_fault(end)}")
    photos, grades = [*start.photos, *usable_end], usable_end[-1].standard.grades
    if not any(photo.judgement.levels for photo in photos):
        return _cannot_compare("the model gives no grades")
    if not all(x.judgement.levels and list(x.standard.grades) == list(grades) for x in photos):
        return _cannot_compare("its photos were graded on different scales")

    start_probs, start_photo = _vehicle_level(start.photos)
    end_probs, end_photo = _vehicle_level(usable_end)
    joint = np.outer(start_probs, end_probs)
    dirtier, cleaner = float(np.triu(joint, 1).sum()), float(np.tril(joint, -1).sum())
    if dirtier <= 0.5 and (why := _first_fault(end)):
        return _cannot_compare(f"at the end, {why}")

    names = level_names(grades)
    start_grade, end_grade = names[decode(start_probs)], names[decode(end_probs)]
    change: Literal["dirtier", "same", "cleaner"]
    if max(dirtier, cleaner) > 0.5:
        change = "dirtier" if dirtier > cleaner else "cleaner"
        confidence = min(max(dirtier, cleaner), 0.99)
        words = f"Came back {change}: {start_grade}, then {end_grade} ({confidence:.0%} sure)"
    else:
        change = "same"
        words = f"No clear change ({max(dirtier, 0.01):.0%} chance that it is dirtier)"
    return RentalChange(
        change=change,
        words=words,
        probability=round(dirtier, 4),
        start_grade=start_grade,
        end_grade=end_grade,
        start_photo=start_photo,
        end_photo=end_photo,
    )


def _first_fault(visit: Visit) -> str:
    if not visit.photos:
        return "no photos"
    faults = [fault for _, fault in faults_of_visits([visit]) if fault.kind != "no_end"]
    return faults[0].words.lower() if faults else ""


def _cannot_compare(why: str) -> RentalChange:
    return RentalChange(change="unknown", words=f"Cannot compare: {why}")


def _vehicle_level(photos: Sequence[Evidence]) -> tuple[np.ndarray, str]:
    """Return the (K + 1,) probabilities of the worst photo's level, and the photo to show."""
    probs = np.array([photo.judgement.levels for photo in photos])
    probs /= probs.sum(1, keepdims=True)
    highest_mean = at_least(probs).sum(1).argmax()
    return worst_of(probs), photos[highest_mean].file_name
