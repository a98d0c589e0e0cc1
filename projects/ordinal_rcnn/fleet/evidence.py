"""What each photo of a record shows, and when it was taken, once the whole record is known."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

from ..structures.grades import CLEAN, level_names
from ..structures.vehicles import name_key
from .reasons import Reason, describe_fault, describe_settlement, describe_staff_grade
from .record import Grade, Inspection, Judgement, Photo, Record, Settlement, Standard
from .verdicts import Verdict

MAX_AGE = timedelta(days=360)
"""A photo that claims to be older than this on arrival is from a clock that was never set."""
_MAX_UPLOAD_DELAY = timedelta(days=1)
"""An upload that claims to be older than this may be from a camera whose clock is behind."""
_CLOCK_SLACK = timedelta(minutes=5)
"""Uploads that overlap are not stored in the order in which they began."""

_NO_PHOTO = Photo(
    "", Judgement(verdict="retake", reasons=(describe_fault("missing", "no photos"),))
)


class When(NamedTuple):
    """When a photo was taken, as far as can be believed."""

    arrival: int
    """The first arrival that brought it. Sending a photo again does not make it newer."""
    received_at: datetime
    earliest: datetime | None
    latest: datetime
    is_dated: bool
    """Its manifest or its EXIF data give a time that is not in the future."""
    from_run: bool
    file_time: datetime
    """The latest that it claims to be, believable or not."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """A photo of an inspection, with all that the record says of it."""

    inspection: Inspection
    number: int
    key: str
    """The same for every copy of the photo."""
    original: str
    """The `key` of the photo of which it is a re-saved copy, or else its own."""
    file_name: str
    sha256: str | None
    fingerprint: str | None
    view: str
    """The `name_key` of `view_name`."""
    view_name: str
    judgement: Judgement
    """That of the latest model to see it, as staff's grade corrects it."""
    standard: Standard
    """That of the same model."""
    staff_grade: str | None
    when: When
    is_history: bool
    """It has only ever arrived together with the photos that replace it."""
    settlement: Settlement | None = None
    marked_level: int = 0
    is_spent: bool = False
    """It is uploaded again, after it has served in an earlier visit that had every view."""
    was_missed: bool = False
    """Staff found that it needs a wash, and the model had not."""

    @property
    def findings(self) -> list[Reason]:
        """What it shows, the worst first."""
        return [reason for reason in self.judgement.reasons if reason.is_finding]

    @property
    def faults(self) -> list[Reason]:
        """Why it cannot clear a vehicle. A usable photo has none."""
        return [reason for reason in self.judgement.reasons if not reason.is_finding]


def gather_evidence(record: Record) -> dict[str, list[Evidence]]:
    """Return each inspection's photos, by its id. One with no photo has a missing one."""
    copies: dict[str, list[tuple[Inspection, Photo]]] = defaultdict(list)
    entries = []
    for inspection in record.inspections:
        for number, photo in enumerate(inspection.photos or [_NO_PHOTO]):
            key = photo.digest or f"{inspection.id}/{number}"
            copies[key].append((inspection, photo))
            entries.append((inspection, number, photo, key))

    clocks, evidence = _read_clocks(record), defaultdict(list)
    for inspection, number, photo, key in entries:
        (first, first_photo), (last, last_photo) = copies[key][0], copies[key][-1]
        # A run may list one photo for several views or ends. An upload's repeat shows nothing new.
        if first.arrival == inspection.arrival and inspection.from_run:
            first, first_photo = inspection, photo
        if last.arrival == inspection.arrival:
            last, last_photo = inspection, photo

        judgement, grade = last_photo.judgement, record.grades.get(key)
        if grade:
            judgement = _apply_grade(judgement, grade, last.standard, photo.file_name)
        settlement = record.settlements.get(key)
        # Staff did not see what a later model finds in the photo.
        if settlement and last.arrival > settlement.seen and judgement.verdict == "act":
            settlement = settlement if settlement.needs_wash else None
        if settlement:
            judgement = _apply_settlement(judgement, settlement, last.standard, photo.file_name)
        # A re-saved copy is as old as its original, unless it shows dirt, which may be new.
        original = key
        if photo.copy_of in copies and judgement.verdict == "ok":
            original = photo.copy_of
            first, first_photo = copies[original][0]
        if photo.held_elsewhere and judgement.verdict != "act":
            judgement = _refuse(judgement, "is already held for another vehicle", photo.file_name)
        elif _is_of_another_end(inspection, first):
            judgement = _refuse(judgement, "is not of this end of the rental", photo.file_name)
        # A photo keeps its first view. But if it is refused, the view it was sent for is wanted.
        view = first_photo.view or last_photo.view
        if judgement.verdict == "retake" and inspection.standard.views:
            view = photo.view or view
        evidence[inspection.id].append(
            Evidence(
                inspection,
                number,
                key,
                original,
                photo.file_name,
                photo.digest,
                photo.fingerprint,
                view=name_key(view),
                view_name=view,
                judgement=_name_view(judgement, view),
                standard=last.standard,
                staff_grade=level_names(grade.standard.grades)[grade.level] if grade else None,
                when=_date(first_photo, first, *clocks[first.id]),
                is_history=all(holder.is_history for holder, _ in copies[key]),
                settlement=settlement,
                marked_level=photo.marked_level,
                was_missed=judgement.verdict == "act" and last_photo.judgement.verdict != "act",
            )
        )
    return dict(evidence)


def _name_view(judgement: Judgement, view: str) -> Judgement:
    if not view or judgement.verdict == "ok":
        return judgement
    reasons = tuple(reason.model_copy(update={"view": view}) for reason in judgement.reasons)
    return judgement.model_copy(update={"reasons": reasons})


def _apply_grade(judgement: Judgement, grade: Grade, standard: Standard, name: str) -> Judgement:
    """Put staff's grade in place of the model's.

    Only `clean` overrules a finding that has no grade, and no grade makes a photo usable. Under a
    model with other grades, it calls for a wash if it did so when it was given.
    """
    same_scale = list(grade.standard.grades) == list(standard.grades)
    needs_wash = grade.level >= (standard if same_scale else grade.standard).wash_level
    grade_name, names = (
        level_names(grade.standard.grades)[grade.level],
        level_names(standard.grades),
    )
    index = None if grade.level == CLEAN else min(grade.level, len(standard.grades)) - 1
    stated = describe_staff_grade(grade_name, index, name)
    ungraded = [] if grade.level == CLEAN else list(judgement.ungraded)
    findings = [stated, *ungraded] if needs_wash else ungraded
    faults = [reason for reason in judgement.reasons if not reason.is_finding]
    return Judgement(
        verdict="act" if findings else "retake" if faults else "ok",
        reasons=(*findings, *faults) or (stated,),
        levels=tuple(float(each == grade_name) for each in names) if grade_name in names else (),
    )


def _apply_settlement(
    judgement: Judgement, settlement: Settlement, standard: Standard, name: str
) -> Judgement:
    """Put staff's answer in place of a doubt. It rules out the levels on its other side."""
    needs_wash, levels = settlement.needs_wash, judgement.levels
    stated = describe_settlement(standard.wash_level - 1 if needs_wash else None, name)
    # If the photo itself was in no doubt, the answer is about the vehicle since then.
    if judgement.verdict == "review":
        kept = [p if (k >= standard.wash_level) == needs_wash else 0 for k, p in enumerate(levels)]
        levels = tuple(p / sum(kept) for p in kept) if any(kept) else ()
    faults = tuple(reason for reason in judgement.reasons if not reason.is_finding)
    if needs_wash:
        return Judgement(verdict="act", reasons=(stated, *faults), levels=levels)
    verdict: Verdict = "retake" if faults else "ok"
    return Judgement(verdict=verdict, reasons=faults or (stated,), levels=levels)


def _is_of_another_end(inspection: Inspection, first: Inspection) -> bool:
    """Tell whether a photo that came first with `first` cannot show this end of a rental."""
    if not inspection.phase or first is inspection:
        return False
    same_rental = name_key(first.rental or "") == name_key(inspection.rental or "")
    if same_rental and first.phase:
        return first.phase != inspection.phase
    # One rental may start where the last one ended, and a run's manifest may be corrected.
    return inspection.phase == "end" and not inspection.from_run


def _refuse(judgement: Judgement, detail: str, name: str) -> Judgement:
    """Make a photo unusable. Dirt in it still counts."""
    fault = describe_fault("reused", detail, name)
    if judgement.verdict == "act":
        return judgement.model_copy(update={"reasons": (*judgement.reasons, fault)})
    return Judgement(verdict="retake", reasons=(fault,))


def _read_clocks(record: Record) -> dict[str, tuple[bool, datetime]]:
    """Return for each inspection whether the clock was sound, and the latest that it can have come.

    Times that run backwards show that the clock was ahead before, or is behind now.
    """
    stamps = [inspection.received_at for inspection in record.inspections]
    lowest_since = list(accumulate(reversed(stamps), min))[::-1]
    clocks, highest = {}, min(stamps)
    for inspection, stamp, lowest in zip(record.inspections, stamps, lowest_since, strict=True):
        if stamp <= stamps[-1] + _CLOCK_SLACK:
            highest = max(highest, stamp)
        clocks[inspection.id] = stamp <= lowest + _CLOCK_SLACK, max(highest, stamp)
    return clocks


def _date(photo: Photo, inspection: Inspection, is_sound: bool, arrived_by: datetime) -> When:
    received_at = inspection.received_at
    is_dated = photo.taken_after is not None and photo.taken_after <= received_at
    assumed = None if inspection.from_run else received_at
    earliest = photo.taken_after if is_dated else assumed
    file_time = min(photo.taken_before or arrived_by, arrived_by)
    return When(
        inspection.arrival,
        received_at,
        earliest=earliest if is_sound else None,
        latest=file_time if received_at - file_time < MAX_AGE else arrived_by,
        is_dated=is_dated,
        from_run=inspection.from_run,
        file_time=file_time,
    )


def seems_newer(photo: Evidence, other: Evidence) -> bool:
    """Tell whether a photo is the newer: by the times if they tell, and otherwise by arrival."""
    new, old = photo.when, other.when
    by_time = new.earliest is not None and new.earliest > old.latest
    if new.arrival == old.arrival:
        return other.is_history and (by_time or not photo.is_history)
    if by_time or new.is_dated:
        return by_time
    if new.from_run and new.file_time < (old.earliest or old.file_time):
        return False
    return new.arrival > old.arrival


def is_newer(photo: Evidence, other: Evidence) -> bool:
    """Tell whether a photo is new enough to speak against another's dirt.

    A file that was copied tonight has tonight's time, however old it is. So a run's undated photo
    counts as newer only than those of earlier runs that are undated too.
    """
    new, old = photo.when, other.when
    if new.from_run and not new.is_dated and new.arrival != old.arrival:
        return old.from_run and not old.is_dated and seems_newer(photo, other)
    return seems_newer(photo, other)


def is_suspiciously_late(dirty: Evidence, clean: Evidence) -> bool:
    """Tell whether dirt that was uploaded after a clean photo may only seem to be the older."""
    when = dirty.when
    is_late = not when.from_run and when.received_at - when.latest > _MAX_UPLOAD_DELAY
    return is_late and when.arrival > clean.when.arrival


def first_wash(photo: Evidence, record: Record) -> int | None:
    """Return the index of the first wash that came after a photo was taken, if one did."""
    when = photo.when
    for index, wash in enumerate(record.washes):
        if when.arrival <= wash.seen:
            return index
        # A wash whose time lies after a later arrival was marked under a wrong clock.
        if when.arrival > wash.after and when.latest < wash.at <= when.received_at:
            return index
    return None
