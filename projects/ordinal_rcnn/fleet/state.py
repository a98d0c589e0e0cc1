"""A vehicle's state, from its record alone. `decide`, `depot load` and the service all ask here.

1. Inspections of one end of a rental are one visit, and so are a retake and what it retakes.
2. A wash deals with every photo that was taken before it. If none is left, the state is `washed`.
3. The latest visit's photos all count, and must be usable and enough, and show each view
   that the policy names.
4. Earlier dirt, certain or doubtful, stays until a newer usable photo shows its view. Other newer
   photos, if they are usable and enough, only bring it down to `review`. So does a photo of its
   view, if only staff saw the dirt: the model could miss it again.
5. The verdict is the first that applies of `act`, `retake`, `review` and `ok`.

An arrival is one upload, or one run. A run's history is the photos that its own later photos
replace, such as a rental's start. `evidence.py` says what a photo shows after staff's grade, and
which of two is the newer.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, cached_property
from typing import Literal

from ..structures.copies import distinct
from ..structures.photo_prediction import PhotoPrediction
from ..structures.vehicles import name_key
from .evidence import (
    Evidence,
    first_wash,
    gather_evidence,
    is_newer,
    is_suspiciously_late,
    seems_newer,
)
from .reasons import Reason, describe_earlier, describe_fault, describe_too_few
from .record import Inspection, Record
from .vehicles import MAX_VISIT, Vehicle
from .verdicts import Decision, Verdict
from .views import view_faults


@dataclass(eq=False)
class Visit:
    """One look at the vehicle, which may have taken several inspections."""

    inspections: list[Inspection] = field(default_factory=list)
    photos: list[Evidence] = field(default_factory=list)
    rental: "Rental | None" = None

    @property
    def views(self) -> list[str]:
        """The views that it needs. Those that an upload was asked for stay, whatever joins it."""
        asking = [*(each for each in self.inspections if not each.from_run), *self.inspections[-1:]]
        return [view for each in asking for view in each.standard.views]

    def add(self, inspection: Inspection, photos: Sequence[Evidence]) -> None:
        """Join an inspection's photos to the usable ones that came before."""
        new = [photo for photo in photos if photo.when.arrival == inspection.arrival]
        # The views of the new, usable photos. One with no view, "", may stand for any.
        views = {photo.view for photo in new if not photo.faults}

        def is_retaken(photo: Evidence) -> bool:
            if not photo.faults or photo.judgement.verdict == "act":
                return False
            if photo.view and all(views):
                return photo.view in views
            return bool(views)

        # A run lists all that it expects, so its faults replace those of an earlier run.
        self.photos = [
            photo
            for photo in self.photos
            if not is_retaken(photo)
            and not (inspection.from_run and photo.inspection.from_run and _is_only_faulty(photo))
        ]
        sent = {photo.key for photo in photos}
        self.photos = [*(photo for photo in self.photos if photo.key not in sent), *photos]
        self.inspections.append(inspection)


@dataclass(eq=False)
class Rental:
    """One rental's two visits. Either may have no photos."""

    name: str
    start: Visit = field(default_factory=Visit)
    end: Visit = field(default_factory=Visit)

    def __post_init__(self) -> None:
        self.start.rental = self.end.rental = self


@dataclass(frozen=True)
class Outcome:
    """A verdict, and what it rests on."""

    verdict: Verdict
    reasons: tuple[Reason, ...]
    photos: Sequence[Evidence]
    """The distinct photos that count."""
    shown: Evidence
    """The photo that shows the main reason, or else one of the latest."""

    @property
    def tolerated(self) -> tuple[Reason, ...]:
        """For `ok`: the dirt that no rule acts on."""
        found = (reason for photo in self.photos for reason in photo.judgement.tolerated)
        return tuple(found) if self.verdict == "ok" else ()

    @cached_property
    def decision(self) -> Decision:
        """The same as a `Decision`, for its wording. Its photos have no detections."""
        photos = [
            PhotoPrediction(file_name=photo.file_name, fingerprint=photo.fingerprint)
            for photo in self.photos
            if photo.file_name
        ]
        return Decision(Vehicle("", photos), self.verdict, self.reasons, self.tolerated)


@dataclass(frozen=True)
class VehicleState:
    """What follows from a record."""

    status: Verdict | Literal["washed"]
    outcome: Outcome
    """For a washed vehicle, the one that it had before its wash."""
    latest: Sequence[Visit]
    """The latest visit, or several if their order is unknown."""
    visits: Mapping[str, Visit]
    """Every inspection's visit, by its id."""
    evidence: Mapping[str, Sequence[Evidence]]
    """Every inspection's photos, by its id."""


def vehicle_state(record: Record) -> VehicleState:
    """Return the state of a vehicle whose record has at least one inspection."""
    evidence = gather_evidence(record)
    visit_of = _find_visits(record, evidence)
    visits = list(dict.fromkeys(reversed(visit_of.values())))[::-1]  # by their last inspections

    # Each photo's first wash, or None. History alone does not keep a vehicle from `washed`.
    washes = {photo: first_wash(photo, record) for visit in visits for photo in visit.photos}
    current = {photo for photo in washes if not photo.inspection.is_history} or set(washes)
    counted = {photo for photo, wash in washes.items() if wash is None}
    is_washed = counted.isdisjoint(current)
    if is_washed:  # the outcome is then that of the photos which the last wash dealt with
        last = max(washes[photo] or 0 for photo in current)
        counted = {photo for photo in current if washes[photo] == last}
    standing = [replace(each, photos=[x for x in each.photos if x in counted]) for each in visits]
    standing = [visit for visit in standing if visit.photos]

    latest = _latest_visits([visit for visit in standing if not current.isdisjoint(visit.photos)])
    outcome = _conclude(
        [photo for visit in latest for photo in visit.photos],
        faults_of_visits(latest),
        _earlier_dirt(standing, latest),
    )
    status = "washed" if is_washed else outcome.verdict
    return VehicleState(status, outcome, latest, visit_of, evidence)


def with_retaken(state: VehicleState, inspection_id: str) -> Visit:
    """Return one inspection's photos, with the usable ones that it retakes and no others."""
    chain, wanted = [], inspection_id
    for inspection in reversed(state.visits[inspection_id].inspections):
        if inspection.id == wanted:
            chain.append(inspection)
            wanted = inspection.retakes or ""
    visit = Visit()
    for inspection in reversed(chain):
        visit.add(inspection, state.evidence[inspection.id])
    visit.rental = state.visits[inspection_id].rental
    return visit


def visit_outcome(visit: Visit) -> Outcome:
    """Return the verdict on one visit's photos alone."""
    return _conclude(visit.photos, faults_of_visits([visit]), [])


def photo_outcome(photo: Evidence) -> Outcome:
    """Return the verdict on one photo alone."""
    return Outcome(photo.judgement.verdict, photo.judgement.reasons, [photo], photo)


def _find_visits(record: Record, evidence: dict[str, list[Evidence]]) -> dict[str, Visit]:
    """Return each inspection's visit, by its id, and mark the spent photos in `evidence`."""
    served = _ServedPhotos()
    visit_of: dict[str, Visit] = {}
    rentals: dict[str, list[Rental]] = defaultdict(list)
    for inspection in record.inspections:
        photos = evidence[inspection.id]
        if inspection.retakes in visit_of:
            visit = visit_of[inspection.retakes]
        elif inspection.rental and inspection.phase:
            namesakes = rentals[name_key(inspection.rental)]
            if not (rental := _find_rental(namesakes, inspection, photos)):
                namesakes.append(rental := Rental(inspection.rental))
            visit = rental.start if inspection.phase == "start" else rental.end
        else:
            visit = Visit()
        if not inspection.from_run and (inspection.standard.views or visit.views):
            photos = evidence[inspection.id] = [served.mark(photo, visit) for photo in photos]
        visit.add(inspection, photos)
        visit_of[inspection.id] = visit
        served.add(visit, photos)
    return visit_of


class _ServedPhotos:
    """Finds the photos that are sent again after a whole visit, and not to retake a faulty one."""

    def __init__(self) -> None:
        self._last_visit: dict[str, Visit] = {}
        self._spent: set[str] = set()

    def add(self, visit: Visit, photos: Sequence[Evidence]) -> None:
        self._last_visit.update((photo.original, visit) for photo in photos)

    def mark(self, photo: Evidence, visit: Visit) -> Evidence:
        earlier = self._last_visit.get(photo.original, visit)
        if earlier is not visit and not faults_of_visits([earlier]):
            self._spent.add(photo.original)
        return replace(photo, is_spent=True) if photo.original in self._spent else photo


def _find_rental(
    namesakes: Sequence[Rental], inspection: Inspection, photos: Sequence[Evidence]
) -> Rental | None:
    """Return the rental that an inspection belongs to, or None if it uses an old name again."""
    is_start, keys = inspection.phase == "start", {photo.key for photo in photos}

    def is_open(rental: Rental) -> bool:
        """Tell whether it can take this end. A run that lists an end again means a new rental."""
        past = [*rental.end.inspections, *(rental.start.inspections if is_start else ())]
        return all(each.arrival != inspection.arrival for each in past)

    namesakes = list(filter(is_open, namesakes))
    for rental in reversed(namesakes):
        if any(photo.key in keys for photo in (rental.start if is_start else rental.end).photos):
            return rental
    if not namesakes:
        return None

    rental, time = namesakes[-1], _time_of(photos)
    start, end = rental.start.photos, rental.end.photos
    if is_start and end:  # a start that arrives after the end is late, or begins a new rental
        if inspection.from_run and any(photo.when.is_dated for photo in photos):
            if time > _time_of(end):
                return None
            if not start:
                return rental
        elif start and not inspection.from_run:
            return None
    # The start of a rental that has only an end was merely sent late, if it follows soon.
    neighbours = (start or end) if is_start else end
    return rental if not neighbours or abs(time - _time_of(neighbours)) < MAX_VISIT else None


def _time_of(photos: Sequence[Evidence]) -> datetime:
    return max(photo.when.file_time for photo in photos)


def _latest_visits(visits: Sequence[Visit]) -> list[Visit]:
    """Return the visits that no other follows."""
    latest: list[Visit] = []
    for visit in visits:
        kept = [each for each in latest if not _follows(visit, each)]
        if not any(_follows(each, visit) for each in kept):
            latest = [*kept, visit]
    return latest


def _follows(visit: Visit, other: Visit) -> bool:
    """Tell whether a visit is known to be later than another."""
    if visit.rental and visit.rental is other.rental:
        return visit.inspections[0].phase == "end"
    new, old = visit.inspections[-1], other.inspections[-1]
    if new.arrival == old.arrival:
        return False
    # A later run that holds the same photos again has the last word on them.
    if new.from_run and new.arrival > old.arrival:
        held = {photo.key for photo in visit.photos}
        readable = {x.key for x in other.photos if not _is_only_faulty(x)}
        if readable and readable <= held:
            return True
    return any(all(seems_newer(photo, x) for x in other.photos) for photo in visit.photos)


def faults_of_visits(visits: Sequence[Visit]) -> list[tuple[Evidence | None, Reason]]:
    """Return what keeps visits from `ok` even if they show no dirt, each with its photo."""
    faults: list[tuple[Evidence | None, Reason]] = []
    by_arrival: dict[int, list[Visit]] = defaultdict(list)
    for visit in visits:
        last = visit.inspections[-1]
        by_arrival[last.arrival].append(visit)
        # A start that is uploaded has a verdict of its own. A run is expected to hold the end.
        if last.from_run and visit.rental and not visit.rental.end.photos:
            detail = f"the rental {visit.rental.name} has no end photos"
            faults.append((None, describe_fault("no_end", detail)))
    for together in by_arrival.values():
        photos = [photo for visit in together for photo in visit.photos]
        faults += [(photo, fault) for photo in _without_repeats(photos) for fault in photo.faults]
        ends = [visit.photos for visit in together if visit.rental]
        others = [photo for visit in together if not visit.rental for photo in visit.photos]
        faults += view_faults(ends, others, [view for visit in together for view in visit.views])
        needed = photos[-1].inspection.standard.min_photos
        if needed > 1 and photos[0].file_name and (count := len(distinct(photos))) < needed:
            faults.append((None, describe_too_few(count, len(photos), needed)))
    return faults


def _earlier_dirt(visits: Sequence[Visit], latest: Sequence[Visit]) -> list[Evidence]:
    """Return the photos of earlier visits whose dirt has not been dealt with."""
    counted = {photo.key for visit in latest for photo in visit.photos}
    holders, by_view = defaultdict(set), defaultdict(list)
    for visit in visits:
        for photo in visit.photos:
            holders[photo.key].add(visit)
            if photo.view and not photo.faults:
                by_view[photo.view].append(photo)
    is_complete = cache(lambda visit: not faults_of_visits([visit]))

    def is_since(photo: Evidence, dirty: Evidence) -> bool:
        """Tell whether a photo is newer than a dirty one, and of another visit."""
        return is_newer(photo, dirty) and holders[photo.key].isdisjoint(holders[dirty.key])

    left = []
    for dirty in _without_repeats(photo for visit in visits for photo in visit.photos):
        if dirty.judgement.verdict not in ("act", "review") or dirty.key in counted:
            continue
        # Where no views are given, a run's latest photos are taken to show the whole vehicle.
        if dirty.is_history and not dirty.view and not _are_resent_from_before(latest, dirty):
            continue
        newer = (photo for photo in reversed(by_view[dirty.view]) if is_since(photo, dirty))
        if any(_replaces(photo, dirty) for photo in newer):
            continue
        complete = filter(is_complete, reversed(visits))
        # Photos that staff had seen when they asked for a wash do not put it in doubt again.
        seen = dirty.settlement.seen if dirty.settlement else 0
        since = (x for visit in complete for x in visit.photos if x.when.arrival > seen)
        if any(is_since(photo, dirty) for photo in since):
            dirty = _in_doubt(dirty)
        left.append(dirty)
    return left


def _replaces(photo: Evidence, dirty: Evidence) -> bool:
    """Tell whether a newer photo of the same view has the last word on a dirty one."""
    if is_suspiciously_late(dirty, photo):
        return False
    is_checked = photo.staff_grade is not None or photo.settlement is not None
    return not dirty.was_missed or is_checked or photo.judgement.verdict == "act"


def _are_resent_from_before(visits: Sequence[Visit], dirty: Evidence) -> bool:
    """Tell whether visits hold only photos that earlier visits had brought, before some dirt."""
    return all(
        photo.when.arrival < min(visit.inspections[0].arrival, dirty.when.arrival)
        for visit in visits
        for photo in visit.photos
    )


def _in_doubt(photo: Evidence) -> Evidence:
    """Return a dirty photo as a `review`, worded as earlier dirt."""
    reasons = tuple(map(describe_earlier, photo.findings))
    changes = {"verdict": "review", "reasons": reasons}
    return replace(photo, judgement=photo.judgement.model_copy(update=changes))


def _conclude(
    latest: Sequence[Evidence],
    faults: Sequence[tuple[Evidence | None, Reason]],
    earlier: Sequence[Evidence],
) -> Outcome:
    """Return the verdict on the latest photos, their faults, and the earlier dirt that stays."""
    photos = [*_without_repeats(latest), *reversed(earlier)]

    def findings(verdict: Verdict) -> list[tuple[Evidence | None, Reason]]:
        found = [(x, y) for x in photos if x.judgement.verdict == verdict for y in x.findings]
        return sorted(found, key=lambda pair: _worst_first(pair[1]))

    verdict: Verdict
    if reasons := findings("act"):
        verdict, reasons = "act", [*reasons, *faults]
    elif faults:
        verdict, reasons = "retake", list(faults)
    elif reasons := findings("review"):
        verdict = "review"
    else:
        verdict, reasons = "ok", findings("ok")  # staff's grades, and dirt off the vehicle
    newest = max(latest, key=lambda photo: photo.inspection.arrival)
    shown = (reasons[0][0] if reasons else None) or newest
    return Outcome(verdict, tuple(reason for _, reason in reasons), photos, shown)


def _worst_first(reason: Reason) -> tuple[int, float]:
    return -(reason.grade or 0), -(reason.score or 0)


def _is_only_faulty(photo: Evidence) -> bool:
    return photo.judgement.verdict == "retake"


def _without_repeats(photos: Iterable[Evidence]) -> list[Evidence]:
    """Keep only the last of the entries for each photo."""
    return list({photo.key: photo for photo in photos}.values())
