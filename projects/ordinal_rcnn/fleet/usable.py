"""Whether photos can be trusted to clear a vehicle."""

from collections.abc import Iterator, Sequence

from ..structures.errors import MISSING
from ..structures.photo_prediction import NO_FILE_NAME, PhotoPrediction
from .policy import PhotoLimit, Policy
from .reasons import Reason, fault
from .rules import OverallRule

NOT_PREDICTED = "it is in the manifest but not among the predicted photos"


def faults_of(photos: Sequence[PhotoPrediction], policy: Policy) -> list[Reason]:
    """Return each reason why a vehicle's photos cannot clear it."""
    faults = [reason for photo in photos if (reason := photo_fault(photo, policy))]
    if len(photos) < policy.min_photos:
        needed = f"only {len(photos)} of the {policy.min_photos} photos needed"
        faults.append(fault("too_few", needed) if photos else fault("missing", "no photos"))
    return faults


def photo_fault(photo: PhotoPrediction, policy: Policy) -> Reason | None:
    """Return why a photo is not usable, if it is not."""
    name = photo.file_name
    if photo.error is not None:
        kind = "missing" if photo.error in (NOT_PREDICTED, NO_FILE_NAME, MISSING) else "unreadable"
        return fault(kind, f"is {kind} ({photo.error or 'no reason given'})", name)
    if "detections" not in photo.model_fields_set and not (
        photo.overall and all(isinstance(rule, OverallRule) for rule in policy.rules)
    ):
        return fault("unchecked", "has no result (its `detections` are missing)", name)
    for limit, value in measured(photo, policy):
        if value is None and limit.stated:
            detail = f"may be too {limit.fault} (its {limit.measure} was not measured)"
            return fault("unchecked", detail, name)
        if value is not None and not limit.allows(value):
            needs = "needs" if limit.key.startswith("min") else "at most"
            detail = f"is too {limit.fault} ({limit.measure} {value:g}, {needs} {limit.bound:g})"
            return fault(limit.fault.split()[-1], detail, name)
    return None


def measured(photo: PhotoPrediction, policy: Policy) -> Iterator[tuple[PhotoLimit, float | None]]:
    """Yield the limits that apply to a photo, each with the photo's measure.

    Unless the policy says otherwise, blur goes by crispness, and by sharpness only in a photo that
    lacks it: a close-up of smooth paint is crisp and not sharp.
    """
    unused = "crispness" if photo.crispness is None else "sharpness"
    for limit in policy.photo_limits:
        if limit.stated or limit.measure != unused:
            yield limit, limit.value(photo)
