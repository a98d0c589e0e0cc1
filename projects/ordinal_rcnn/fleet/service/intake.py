"""From a decision to the rows that record it, for uploads and for loaded runs alike."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from ...structures.photo_prediction import PhotoPrediction
from ...structures.predictions import ModelInfo
from ...structures.storage import PathLike, as_path, read_text, sha256
from ...structures.tables import fold, tidy
from ..policy import Policy
from ..rentals import compare_rental
from ..vehicles import Vehicle
from ..verdicts import Decision, decide_vehicle
from ..wash_list import advice_of
from .photo_files import Receipt
from .schema import Inspection, Setup, StoredPhoto

LONGEST_NAME = 200

_Tidied = BeforeValidator(lambda text: tidy(text) or None if isinstance(text, str) else text)
_Name = Annotated[str, Field(max_length=LONGEST_NAME, pattern=r"^[^\x00-\x1f\x7f]+$")]


class Occasion(BaseModel):
    """Which vehicle was photographed, where, and at which end of which rental."""

    vehicle: Annotated[_Name, _Tidied]
    site: Annotated[_Name | None, _Tidied] = None
    rental: Annotated[_Name | None, _Tidied] = None
    phase: Annotated[Literal["start", "end"] | None, _Tidied] = None

    @model_validator(mode="after")
    def _phase_of_a_rental(self) -> Self:
        if self.phase and not self.rental:
            raise ValueError("a phase needs its rental. Give both, or neither")
        return self


def digest(*values: object) -> str:
    """Hash some plain values."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def photos_digest(hashes: Sequence[str | None]) -> str:
    """Hash a set of photos, given each one's hash."""
    return digest(*sorted(map(str, hashes)))


def describe_setup(policy: Policy, policy_path: PathLike) -> Setup:
    """Return the record of a policy and of the model that it was resolved against."""
    model = policy.model.model or ModelInfo()
    columns = {
        "model_file": model.file,
        "model_sha256": model.sha256,
        "policy_file": as_path(policy_path).name,
        "policy_sha256": sha256(policy_path),
        "policy_text": read_text(policy_path),
        "grades": list(policy.grades),
        "wash_level": 1 + min((rule.grade for rule in policy.rules if rule.grade >= 0), default=0),
    }
    return Setup(id=digest(columns), **columns)


def new_inspection(
    receipt: Receipt,
    occasion: Occasion,
    decision: Decision,
    hashes: Sequence[str | None],
    policy: Policy,
    setup: Setup,
) -> Inspection:
    """Record a decision.

    Args:
        hashes: the SHA-256 of each of the vehicle's photos, or None for one that is out of reach.
    """
    photos = decision.vehicle.photos
    alone = replace(policy, min_photos=1)
    return Inspection(
        id=receipt.id,
        received_at=receipt.received_at,
        taken_at=receipt.received_at,
        setup_id=setup.id,
        vehicle_key=fold(occasion.vehicle),
        **{name: getattr(occasion, name) for name in Occasion.model_fields},
        verdict=decision.verdict,
        reason=decision.reason.replace("\0", ""),
        reasons=[each.model_dump(mode="json", exclude={"regions"}) for each in decision.reasons],
        comparison=decision.rental and decision.rental.model_dump(mode="json"),
        shown=next((number for number, each in enumerate(photos) if each is decision.photo), 0),
        photos_sha256=photos_digest(hashes),
        photos_kept=True,
        photos=[
            _new_photo(number, photo, hashes[number], alone) for number, photo in enumerate(photos)
        ],
    )


def relate_to_rental(new: Inspection, related: Sequence[Inspection], policy: Policy) -> None:
    """Compare a rental's two ends once both are in, and keep a late start before its end."""
    if not new.phase:
        return
    rental = [new, *(each for each in related if each.rental == new.rental)]
    start, end = ([each for each in rental if each.phase == phase] for phase in ("start", "end"))
    if new.phase == "start" and end:
        earliest = min(each.taken_at for each in end) - timedelta(microseconds=1)
        new.taken_at = min(new.taken_at, earliest)
    if end and (not new.comparison or new.comparison["change"] == "unknown"):
        change = compare_rental(_pooled(start, policy), _pooled(end, policy), policy)
        new.comparison = change.model_dump(mode="json")


def _pooled(inspections: Sequence[Inspection], policy: Policy) -> list[PhotoPrediction]:
    """Return the photos of one end of a rental, less those of retakes that were made good."""
    known = [each for each in inspections if tuple(each.setup.grades) == policy.grades]
    chosen = [each for each in known if each.verdict != "retake"] or known[:1]
    return [PhotoPrediction.model_validate(photo.entry) for each in chosen for photo in each.photos]


def _new_photo(number: int, photo: PhotoPrediction, sha: str | None, policy: Policy) -> StoredPhoto:
    decision = decide_vehicle(Vehicle("", [photo]), policy)
    return StoredPhoto(
        number=number,
        sha256=sha,
        entry=photo.model_dump(mode="json", by_alias=True),
        width=photo.width if photo.error is None else None,
        height=photo.height if photo.error is None else None,
        verdict=decision.verdict,
        words=decision.words,
        advice=advice_of(decision),
        grade=decision.grade,
        marks=[[list(box), grade] for box, grade in decision.marks],
    )
