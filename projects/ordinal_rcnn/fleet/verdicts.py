"""From one photo's prediction to its verdict, in the order in which it happens.

`state.py` joins these into a vehicle's verdict.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from ..report.places import Finding, areas_showing, boxes_to_draw, looks_clean, map_areas
from ..report.tint import Area
from ..structures.annotations import Box
from ..structures.copies import distinct
from ..structures.photo_prediction import PhotoPrediction
from ..structures.vehicles import name_key
from ..structures.wording import counted
from .phrases import Phrase
from .policy import Policy
from .reasons import (
    NOTHING_FOUND,
    Reason,
    describe_also,
    describe_fault,
    describe_finding,
    describe_main,
    describe_off_subject,
    describe_ok,
    describe_tolerated,
    join_details,
)
from .rules import OverallRule
from .vehicles import Vehicle

Verdict = Literal["act", "retake", "review", "ok"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
"""In the order in which they are tried, which is also the order of urgency."""


def decide_photo(photo: PhotoPrediction, policy: Policy) -> "Decision":
    """Give one photo the first of the `VERDICTS` that applies."""
    alone = Vehicle("", [photo])
    faults = (fault,) if (fault := photo_fault(photo, policy)) else ()
    if findings := _apply_rules([photo], policy, "act"):
        return Decision(alone, "act", (*findings, *faults))
    if faults:
        return Decision(alone, "retake", faults)
    if findings := _apply_rules([photo], policy, "review"):
        return Decision(alone, "review", tuple(findings))

    # The vehicle's outline may be wrong, so dirt outside it is always reported.
    unmasked = [photo.with_outside()] if photo.subject else []
    found = _apply_rules(unmasked, policy, "act", is_outside=True)
    outside = tuple(map(describe_off_subject, found))
    if outside and policy.review_off_subject:
        return Decision(alone, "review", outside)
    return Decision(alone, "ok", outside, tuple(describe_tolerated(photo, policy.header)))


def photo_fault(photo: PhotoPrediction, policy: Policy) -> Reason | None:
    """Return why a photo is not usable, or None if it is."""
    name = photo.file_name
    if photo.error_code == "several":
        return describe_fault("several", f"was not judged ({photo.error})", name)
    if photo.error is not None:
        kind = "missing" if photo.error_code == "missing" else "unreadable"
        return describe_fault(kind, f"is {kind} ({photo.error or 'no reason given'})", name)

    # Another program may leave `detections` out, which must not read as "nothing found".
    needs_detections = photo.overall is None or not all(
        isinstance(rule, OverallRule) for rule in policy.rules
    )
    if needs_detections and "detections" not in photo.model_fields_set:
        return describe_fault("unchecked", "has no result (its `detections` are missing)", name)

    for limit, value in policy.measurements(photo):
        if value is None and limit.explicit:
            detail = f"may be too {limit.fault} (its {limit.measure} was not measured)"
            return describe_fault("unchecked", detail, name)
        if value is not None and not limit.allows(value):
            needs = "needs" if limit.side == "min" else "at most"
            numbers = f"{limit.measure} {value:g}, {needs} {limit.threshold:g}"
            return describe_fault(limit.kind, f"is too {limit.fault} ({numbers})", name)
    return None


def _apply_rules(
    photos: Sequence[PhotoPrediction],
    policy: Policy,
    verdict: Literal["act", "review"],
    is_outside: bool = False,
) -> list[Reason]:
    """Return the findings that call for a verdict, the worst first.

    `act` goes by the predicted grades, and `review` by the top of their intervals.
    """
    # A region or photo that fires several rules is one finding, under the highest grade's rule.
    findings: dict[int, Reason] = {}
    for rule in sorted(policy.rules, key=lambda rule: rule.grade):
        for photo in filter(policy.can_judge, photos):
            for match in rule.match(photo, policy.header):
                if verdict == "act":
                    score, grade = match.act_score, max(match.grade, rule.grade)
                else:
                    score, grade = match.review_score, match.max_grade
                if score >= rule.min_score:
                    finding = describe_finding(match, grade, policy.grades, is_outside)
                    findings[id(match.region or photo)] = finding
    return sorted(findings.values(), key=lambda each: (-(each.grade or 0), -(each.score or 0)))


@dataclass(frozen=True)
class Decision:
    """A vehicle's verdict, and the reasons for it."""

    vehicle: Vehicle
    verdict: Verdict
    reasons: tuple[Reason, ...] = ()
    """Findings, the worst first, and then the faults of the photos."""
    tolerated: tuple[Reason, ...] = ()
    """For `ok`: the dirt that was found, but that no rule acts on."""

    @property
    def words(self) -> Phrase:
        """The main reason for staff and customers, such as `Heavy mud, left side`."""
        if self.reasons:
            return describe_main(self.reasons)
        if not self.vehicle.photos:  # a stored decision, which was read without its photos
            return NOTHING_FOUND
        return describe_ok(self.tolerated, self._num_photos)

    @property
    def reason(self) -> str:
        """The reasons in one line for engineers, with scores and file names."""
        if self.reasons:
            return join_details(self.reasons)
        return f"nothing to act on in {counted(self._num_photos, 'photo')}"

    @cached_property
    def _num_photos(self) -> int:
        return len(distinct(self.vehicle.photos))

    @property
    def advice(self) -> Phrase:
        """What to do about the first fault of the photos, if they have one."""
        return next((reason.advice for reason in self.reasons if reason.advice), Phrase(""))

    @property
    def fault_note(self) -> Phrase:
        """The wash list's second line: `advice` or, where `words` is a finding, the first fault."""
        faults = [reason for reason in self.reasons if not reason.is_finding]
        if faults and self.reasons[0].is_finding:
            return describe_also(faults)
        return self.advice

    @property
    def retake_views(self) -> list[str]:
        """The views whose photos are missing or unusable."""
        views = (reason.view for reason in self.reasons if not reason.is_finding)
        return list({name_key(view): view for view in views if view}.values())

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
    def finding(self) -> Finding | None:
        """What the picture of `photo` has to show, if the main reason is the model's finding."""
        if not self.reasons or not (main := self.reasons[0]).is_finding or main.kind == "staff":
            return None
        reasons = [reason for reason in self.reasons if reason.file_name == main.file_name]
        regions = [region for reason in reasons for region in reason.regions]
        drawn = boxes_to_draw(photo, regions) if (photo := self.photo) else []
        is_boxed = any(each in drawn for each in main.regions)
        if main.kind == "outside":  # it has no grade, as it does not count
            return Finding(regions, None if is_boxed else 0, is_outside=True)
        return Finding(regions, None if is_boxed and main.kind != "overall" else main.grade)

    @property
    def boxes(self) -> list[tuple[Box, int | None]]:
        """The boxes to draw on `photo`, the worst first, each with the grade that colours it."""
        if not (photo := self.photo) or not (finding := self.finding):
            return []
        drawn = boxes_to_draw(photo, finding.regions)
        boxes = [(region.bbox, region.grade) for region in drawn]
        # With no map to show a whole photo's grade, its worst boxes take that grade's colour.
        if drawn and finding.grade is not None and not photo.grade_map:
            worst, raised = drawn[0].grade, max(drawn[0].grade or 0, finding.grade)
            return [(box, raised if grade == worst else grade) for box, grade in boxes]
        return boxes

    def areas_on(self, photo: PhotoPrediction) -> list[Area]:
        """Return the areas to draw on `photo`, or on any photo of a vehicle with no reasons."""
        if finding := self.finding:
            shown = photo.with_outside() if finding.is_outside else photo
            return areas_showing(shown, finding.grade, finding.regions)
        return map_areas(photo) if self.verdict == "ok" and not looks_clean(photo) else []

    @property
    def sort_key(self) -> tuple[int, int, float, str]:
        """A key that sorts the most urgent first."""
        score = self.reasons[0].score if self.reasons else None
        rank = VERDICTS.index(self.verdict)
        return rank, -(self.grade or 0), -(score or 0), name_key(self.vehicle.name)
