"""Whether photos can be trusted to clear a vehicle."""

from collections.abc import Sequence

from ..core.predictions import PhotoPrediction
from .policy import Policy
from .reasons import Reason, fault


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
        return fault("unreadable", f"is unreadable ({photo.error or 'no reason given'})", name)
    if "detections" not in photo.model_fields_set and photo.overall is None:
        return fault("unchecked", "has no result (its `detections` are missing)", name)
    for measure, least, kind, stated in policy.photo_limits:
        value = getattr(photo, measure)
        if value is not None and value < least:
            return fault(kind, f"is too {kind} ({measure} {value:g}, needs {least:g})", name)
        if value is None and stated:
            return fault("unchecked", f"may be too {kind} (its {measure} was not measured)", name)
    return None
