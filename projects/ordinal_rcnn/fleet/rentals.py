"""Whether a vehicle came back from a rental dirtier than it left."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ..structures.grades import at_least, decode, level_names, worst_of
from ..structures.photo_prediction import PhotoPrediction
from .policy import Policy
from .rules import grades_photos, grades_regions
from .vehicles import Vehicle
from .verdicts import photo_fault, photo_set_faults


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


def compare_latest_rental(vehicle: Vehicle, policy: Policy) -> RentalChange | None:
    """Compare the ends of a vehicle's latest rental, if it is known which that is."""
    if len(vehicle.latest_rentals) != 1:
        return None
    (rental,) = vehicle.latest_rentals
    return compare_rental(rental.start, rental.end, policy)


def compare_rental(
    start: Sequence[PhotoPrediction], end: Sequence[PhotoPrediction], policy: Policy
) -> RentalChange:
    """Compare the vehicle's level at a rental's two ends, which are taken as independent.

    An unusable start photo may hide dirt that was there already, so it leaves the change unknown.
    So does an unusable end photo, unless the others show that the vehicle came back dirtier.
    """
    if not (grades_regions(policy.header) or grades_photos(policy.header)):
        return RentalChange(change="unknown", words="Cannot compare: the model gives no grades")
    if photo_set_faults(start, policy):
        return _cannot_compare("start", start, policy)
    usable_end = [photo for photo in end if not photo_fault(photo, policy)]
    if not usable_end:
        return _cannot_compare("end", end, policy)

    start_probs, start_photo = _vehicle_level(start, policy)
    end_probs, end_photo = _vehicle_level(usable_end, policy)
    joint = np.outer(start_probs, end_probs)
    dirtier, cleaner = float(np.triu(joint, 1).sum()), float(np.tril(joint, -1).sum())
    if dirtier <= 0.5 and photo_set_faults(end, policy):
        return _cannot_compare("end", end, policy)

    names = level_names(policy.grades)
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


def _cannot_compare(phase: str, photos: Sequence[PhotoPrediction], policy: Policy) -> RentalChange:
    why = photo_set_faults(photos, policy)[0].words.lower() if photos else "no photos"
    return RentalChange(change="unknown", words=f"Cannot compare: at the {phase}, {why}")


def _vehicle_level(photos: Sequence[PhotoPrediction], policy: Policy) -> tuple[np.ndarray, str]:
    """Return the (K + 1,) probabilities of the worst photo's level, and the photo to show."""
    overalls = [policy.header.overall_of(photo) for photo in photos]
    probs = np.array([overall.probs for overall in overalls if overall])
    probs /= probs.sum(1, keepdims=True)
    highest_mean = at_least(probs).sum(1).argmax()
    return worst_of(probs), photos[highest_mean].file_name
