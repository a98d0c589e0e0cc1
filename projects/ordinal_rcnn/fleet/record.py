"""A vehicle's record, as plain data: its photos, staff's grades and its washes, in order.

A record holds what happened, and `state.py` says what follows from it. Each photo is judged once,
by the model and the policy that it arrived under, so a record outlives both.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

from pydantic import BaseModel

from ..report.tint import Area
from ..structures.annotations import Box
from ..structures.grades import UNGRADED
from ..structures.photo_prediction import PhotoPrediction
from .policy import Policy
from .reasons import Reason
from .rules import grades_photos, grades_regions
from .verdicts import Verdict, decide_photo


@dataclass(frozen=True)
class Standard:
    """What a policy asks of staff's grades and of a set of photos."""

    grades: Sequence[str]
    wash_level: int
    """The lowest level that some rule acts on."""
    min_photos: int
    views: Sequence[str] = ()
    """Each needs a usable photo."""

    @classmethod
    def of(cls, policy: Policy) -> Self:
        """Return a policy's standard."""
        grade = min((rule.grade for rule in policy.rules if rule.grade != UNGRADED), default=0)
        return cls(policy.grades, grade + 1, policy.min_photos, policy.views)


class Judgement(BaseModel, frozen=True):
    """What a model and a policy make of one photo, taken alone."""

    verdict: Verdict
    reasons: tuple[Reason, ...] = ()
    """Its findings, the worst first, and then its fault if it is not usable."""
    ungraded: tuple[Reason, ...] = ()
    """The findings of the rules that name no grade, such as litter."""
    tolerated: tuple[Reason, ...] = ()
    """For `ok`: the dirt that no rule acts on."""
    levels: tuple[float, ...] = ()
    """The probability of each level, if the model gives grades."""


@dataclass(frozen=True)
class Photo:
    """One photo, as one inspection brought it."""

    file_name: str
    judgement: Judgement
    digest: str | None = None
    """Photos with the same digest are one photo. One that could not be read has none."""
    fingerprint: str | None = None
    """It tells a re-saved copy, which counts once toward the photos needed."""
    view: str = ""
    taken_after: datetime | None = None
    """The earliest that it was taken, going by a manifest or by EXIF data."""
    taken_before: datetime | None = None
    """The latest, going by the same or else by its file's time."""
    held_elsewhere: bool = False
    """When it arrived, it was already in another vehicle's record."""
    copy_of: str | None = None
    """The digest of an earlier photo in this record, of which it is a re-saved or resized copy."""
    marked_level: int = 0
    """The highest level to which its picture gives a place. Only a rental's photos need it."""


@dataclass(frozen=True)
class Inspection:
    """Photos that arrived together: an upload, or a run's photos of one end of a rental or none."""

    id: str
    arrival: int
    """Counts the record's uploads and runs, whatever the clock says. A run's parts share one."""
    received_at: datetime
    standard: Standard
    photos: Sequence[Photo]
    rental: str | None = None
    phase: str | None = None
    retakes: str | None = None
    """The id of the inspection that it completes."""
    from_run: bool = False
    """An upload's photos are taken as they are sent. A run's may be of any age."""
    is_history: bool = False
    """It arrived with the photos that replace it, as a rental's start does with its end."""


@dataclass(frozen=True)
class Grade:
    """Staff's grade of a photo, on the scale that they were shown."""

    level: int
    standard: Standard


@dataclass(frozen=True)
class Settlement:
    """Staff's answer to a doubt about one photo. It names no grade, so it is no training label."""

    needs_wash: bool
    seen: int
    """The last arrival that its maker had seen."""
    at: datetime


@dataclass(frozen=True)
class Wash:
    """A mark that the vehicle was washed."""

    at: datetime
    after: int
    """The last arrival before it."""
    seen: int
    """The last arrival that its maker had seen. A phone may still show an older list."""


@dataclass(frozen=True)
class Record:
    """All that is known of one vehicle."""

    inspections: Sequence[Inspection]
    """In the order of their arrival."""
    grades: Mapping[str, Grade] = field(default_factory=dict)
    """By the photo's digest."""
    washes: Sequence[Wash] = ()
    settlements: Mapping[str, Settlement] = field(default_factory=dict)
    """By the photo's digest."""


def marked_level(
    boxes: Iterable[tuple[Box, int | None]], areas: Iterable[Area], pixels: int
) -> int:
    """Return the highest level of a photo's marks. A guess, or a box around all, is no place."""
    grades = [area.grade for area in areas if area.is_marked]
    grades += [x for box, x in boxes if x is not None and box[2] * box[3] <= 0.999 * pixels]
    return max(grades, default=-1) + 1


def judge(photo: PhotoPrediction, policy: Policy) -> Judgement:
    """Return what a record keeps of a photo's prediction."""
    decision, header = decide_photo(photo, policy), policy.header
    ungraded: list[Reason] = []
    if rules := tuple(rule for rule in policy.rules if rule.grade == UNGRADED):
        by_class = decide_photo(photo, replace(policy, rules=rules))
        if by_class.verdict == "act":
            ungraded = [reason for reason in by_class.reasons if reason.is_finding]
    overall = header.overall_of(photo) if grades_photos(header) or grades_regions(header) else None
    return Judgement(
        verdict=decision.verdict,
        reasons=decision.reasons,
        ungraded=tuple(ungraded),
        tolerated=decision.tolerated,
        levels=tuple(overall.probs) if overall else (),
    )
