"""One verdict for each vehicle."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from ..structures.manifest import Manifest
from ..structures.photo_prediction import Detection, PhotoPrediction
from ..structures.predictions import Predictions
from ..structures.records import Box
from ..structures.tables import fold
from ..structures.wording import counted, warnings_of
from .policy import Policy
from .reasons import Reason, fault, finding, in_detail, outside
from .rentals import RentalChange, compare_rental
from .rules import OverallRule, grades_photos
from .usable import faults_of, measured
from .vehicles import Vehicle, gather_vehicles

Verdict = Literal["act", "retake", "review", "ok"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
"""In the order in which they are tried, which is also the order of urgency."""


@dataclass(frozen=True)
class Decision:
    """A vehicle's verdict, and the reasons for it."""

    vehicle: Vehicle
    verdict: Verdict
    reasons: tuple[Reason, ...] = ()
    """Findings, the worst first, and then the faults of the photos."""
    rental: RentalChange | None = None
    """How the vehicle's latest rental changed it."""

    @property
    def words(self) -> str:
        """The main reason for staff and customers, such as `Heavy mud`."""
        return self.reasons[0].words if self.reasons else "Nothing found"

    @property
    def advice(self) -> str:
        """What to do about the first fault of the photos, if they have one."""
        return next((reason.advice for reason in self.reasons if reason.advice), "")

    @property
    def reason(self) -> str:
        """The reasons in one line for engineers, with scores and file names."""
        return in_detail(self.reasons, len(self.vehicle.photos))

    @property
    def grade(self) -> int | None:
        """The grade of the worst finding."""
        return self.reasons[0].grade if self.reasons else None

    @property
    def photo(self) -> PhotoPrediction | None:
        """The photo that shows the main reason."""
        name = self.reasons[0].file_name if self.reasons else None
        return next((photo for photo in self.vehicle.photos if photo.file_name == name), None)

    @property
    def regions(self) -> tuple[Detection, ...]:
        """The boxes that show the findings in `photo`, the worst first."""
        shown = [each for each in self.reasons if each.file_name == self.reasons[0].file_name]
        return tuple({id(region): region for each in shown for region in each.regions}.values())

    @property
    def marks(self) -> list[tuple[Box, int | None]]:
        """`regions` as staff see them: the worst boxes are no lighter than the photo's words."""
        whole = [
            each
            for each in self.reasons
            if each.kind == "overall" and each.file_name == self.reasons[0].file_name
        ]
        raised = {
            id(region): max(region.grade or 0, each.grade or 0)
            for each in whole
            for region in each.regions
            if region.grade == each.regions[0].grade
        }
        return [(region.bbox, raised.get(id(region), region.grade)) for region in self.regions]

    @property
    def urgency(self) -> tuple[int, int, float, str]:
        """Sorts the most urgent first."""
        score = self.reasons[0].score if self.reasons else None
        rank = VERDICTS.index(self.verdict)
        return rank, -(self.grade or 0), -(score or 0), fold(self.vehicle.name)


def decide_batch(
    predictions: Predictions,
    policy: Policy,
    manifest: Manifest | None = None,
    patterns: Sequence[str] = (),
) -> tuple[list[Decision], list[str]]:
    """Return every vehicle's verdict, most urgent first, and warnings."""
    vehicles, notes = gather_vehicles(predictions, manifest, patterns)
    decisions = [decide_vehicle(vehicle, policy) for vehicle in vehicles]
    decisions.sort(key=lambda decision: decision.urgency)
    cleared = [each.vehicle.name for each in decisions if each.verdict == "ok" and each.reasons]
    heading = "These are `ok` only because what was found lies off the vehicle's outline"
    return decisions, notes + warnings_of({heading: cleared}) + blind_spots(predictions, policy)


def decide_vehicle(vehicle: Vehicle, policy: Policy) -> Decision:
    """Give a vehicle the first of the `VERDICTS` that applies."""
    faults = vehicle_faults(vehicle, policy)
    verdict: Verdict
    if findings := _findings(vehicle, policy, doubtful=False):
        verdict = "act"
    elif faults:
        verdict = "retake"
    else:
        findings = _findings(vehicle, policy, doubtful=True)
        verdict = "review" if findings else "ok"
        if not findings and any(photo.subject for photo in vehicle.photos):
            # The outline may be wrong, so what it set aside is never passed over unsaid.
            whole = replace(vehicle, photos=[photo.with_outside() for photo in vehicle.photos])
            findings = [outside(each) for each in _findings(whole, policy, doubtful=False)]
            verdict = "review" if findings and policy.reviews_outside else "ok"
    latest = [rental for rental in vehicle.rentals if rental.latest]
    change = compare_rental(latest[0].start, latest[0].end, policy) if len(latest) == 1 else None
    return Decision(vehicle, verdict, (*findings, *faults), change)


def vehicle_faults(vehicle: Vehicle, policy: Policy) -> list[Reason]:
    """Return what keeps a vehicle from `ok` even if nothing is found."""
    faults = [
        fault("no_end", f"the rental {rental.name} has no end photos")
        for rental in vehicle.rentals
        if rental.latest and not rental.end
    ]
    return faults + faults_of(vehicle.photos, policy)


def _findings(vehicle: Vehicle, policy: Policy, doubtful: bool) -> list[Reason]:
    """Return what fires a rule or, with `doubtful`, would at the top of its interval."""
    found: dict[int, Reason] = {}
    for rule in sorted(policy.rules, key=lambda rule: rule.grade):
        for photo in vehicle.photos:
            for match in rule.matches(photo, policy.model):
                if (match.review_at if doubtful else match.act_at) >= rule.min_score:
                    grade = match.could_be if doubtful else max(match.looks, rule.grade)
                    found[id(match.region or photo)] = finding(match, grade, policy.model)
    return sorted(found.values(), key=lambda each: (-(each.grade or 0), -(each.score or 0)))


def blind_spots(predictions: Predictions, policy: Policy) -> list[str]:
    """Say what the verdicts cannot take into account."""
    read = [photo for photo in predictions.images if photo.error is None]
    regions = [region for photo in read for region in photo.detections if region.grade is not None]
    bare = sum(region.grade_interval is None for region in regions)
    overall = any(isinstance(rule, OverallRule) for rule in policy.rules)
    notes = []
    calibration = predictions.model and predictions.model.calibration
    if bare == len(regions) and not calibration:
        notes.append(
            "The model is not calibrated, so it gives no grade intervals, and a doubtful grade can "
            "pass as `ok` with no `review`. Run `ordinal-rcnn calibrate` and predict again."
        )
    elif bare:
        notes.append(f"With no grade interval, {counted(bare, 'region')} cannot be found doubtful.")
    if overall and calibration and not calibration.overall and grades_photos(predictions):
        notes.append(
            "The model's overall grades are not calibrated, so a doubtful one can pass as `ok` "
            "with no `review`. Calibrate it on more photos."
        )
    if not overall and grades_photos(predictions):
        notes.append(
            "The model grades whole photos, but no rule reads that grade, so a dirty photo can "
            "pass as `ok`. Add a rule with `overall_at_least`."
        )

    unmeasured = defaultdict(list)
    for photo in read:
        limits = (limit for limit, value in measured(photo, policy) if value is None)
        if faults := " or ".join(limit.fault for limit in limits if not limit.stated):
            heading = f"Photos that lack their measures cannot be found too {faults}"
            unmeasured[heading].append(photo.file_name)
    named = {getattr(rule, "class_name", None) for rule in policy.rules}
    uncovered = [
        name
        for name in predictions.classes
        if name not in named and (None not in named or name in predictions.ungraded_classes)
    ]
    if overall and grades_photos(predictions):
        uncovered = []
    heading = "Classes that no rule covers never change a verdict"
    return notes + warnings_of({**unmeasured, heading: uncovered})
