"""One verdict for each vehicle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from ..core.predictions import Detection, PhotoPrediction, Predictions
from ..core.tables import fold
from .policy import Policy
from .reasons import Reason, count, fault, finding, in_detail
from .rentals import RentalChange
from .rules import RegionRule
from .usable import faults_of
from .vehicles import Vehicle, counted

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
    def urgency(self) -> tuple[int, int, float, str]:
        """Sorts the most urgent first."""
        score = self.reasons[0].score if self.reasons else None
        rank = VERDICTS.index(self.verdict)
        return rank, -(self.grade or 0), -(score or 0), fold(self.vehicle.name)


def decide(vehicles: Sequence[Vehicle], policy: Policy) -> list[Decision]:
    """Give each vehicle its verdict, most urgent first."""
    decisions = (decide_vehicle(vehicle, policy) for vehicle in vehicles)
    return sorted(decisions, key=lambda decision: decision.urgency)


def decide_vehicle(vehicle: Vehicle, policy: Policy) -> Decision:
    """Give a vehicle the first of the `VERDICTS` that applies."""
    absent = "is in the manifest but not among the predicted photos"
    faults = [fault("missing", absent, name) for name in vehicle.absent]
    faults += faults_of(vehicle.photos, policy)
    if vehicle.photos and not all(row.file_name for row in vehicle.listed):
        faults.append(fault("missing", "one of its rows in the manifest has no photo"))
    if findings := _findings(vehicle, policy, doubtful=False):
        return Decision(vehicle, "act", (*findings, *faults))
    if faults:
        return Decision(vehicle, "retake", tuple(faults))
    findings = _findings(vehicle, policy, doubtful=True)
    return Decision(vehicle, "review" if findings else "ok", tuple(findings))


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
    regions = [region for photo in predictions.images for region in photo.detections]
    bare = sum(region.grade_interval is None for region in regions)
    notes = []
    if bare == len(regions) and not (predictions.model and predictions.model.calibration):
        notes.append(
            "The model is not calibrated, so `review` is off and a doubtful grade can pass as "
            "`ok`. Run `ordinal-rcnn calibrate` and predict again."
        )
    elif bare:
        notes.append(f"`review` is off for the {count(bare, 'region')} with no grade interval.")
    read = [photo for photo in predictions.images if photo.error is None]
    listed = {
        f"Photos with no `{limit.measure}` in the predictions cannot be found too {limit.fault}": [
            photo.file_name for photo in read if getattr(photo, limit.measure) is None
        ]
        for limit in policy.photo_limits
        if not limit.stated
    }
    listed["Classes that no rule covers never change a verdict"] = [
        name
        for name in predictions.classes
        if all(
            isinstance(rule, RegionRule) and rule.class_name not in (None, name)
            for rule in policy.rules
        )
    ]
    return notes + counted(listed)
