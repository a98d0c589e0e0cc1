"""The reasons for a verdict, and all the words in which people read them."""

import math
from collections.abc import Sequence

from pydantic import BaseModel

from ..datasets.grade_words import lowest_dirty_grade
from ..datasets.interpret import DEFAULT_CLASS
from ..report.places import LIKELY_SCORE, looks_clean
from ..structures.grade_map import MARK_PROBABILITY
from ..structures.grades import CLEAN_NAME, UNGRADED
from ..structures.photo_prediction import Detection, PhotoPrediction
from ..structures.predictions import Predictions
from ..structures.wording import counted, format_share
from .rules import NEVER, Match, area_share

_MIN_SUPPORTING_SCORE = 0.3
"""A detection that scores less is not shown as the reason for a photo's overall grade."""

# The `words` and the `advice` of each kind of fault.
_FAULTS = {
    "unreadable": ("Photo cannot be opened", "Take it again, and send it as a JPEG."),
    "unchecked": ("Photo was not checked", "Send it again."),
    "missing": ("Photo is missing", "Take the missing photo."),
    "too_few": ("Too few photos", "Photograph every side of the vehicle."),
    "reused": ("Photo was sent before", "Take a new photo of this vehicle."),
    "several": ("File holds several pictures", "Send each picture as a photo of its own."),
    "small": ("Photo is too small", "Send the photo at its full size."),
    "no_end": ("No photos since the rental began", "Photograph the vehicle on its return."),
    "dark": ("Photo is too dark", "Move into the light, or turn on the flash."),
    "overexposed": (
        "Photo is overexposed or has glare",
        "Turn off the flash, and stand with the sun or lamp behind you.",
    ),
    "glare": ("Glare hides the vehicle", "Wipe the lens, and turn away from the light."),
    "blurred": ("Photo is blurred", "Hold the phone still, and tap the vehicle to focus."),
    "unfamiliar": (
        "Vehicle is not recognised",
        "Photograph the outside of the vehicle, so that it fills the frame.",
    ),
}


class Reason(BaseModel, frozen=True):
    """A finding, which is dirt that a rule covers, or a fault, which makes photos unusable."""

    kind: str
    """`region`, `overall`, `coverage`, `outside` or `tolerated`; else a fault, such as `dark`."""
    words: str
    """For staff and customers, such as `Heavy mud`: no score and no file name."""
    detail: str
    """For engineers, such as `heavy mud (score 0.93, 4% of the photo)`."""
    advice: str = ""
    """What to do about a fault."""
    file_name: str | None = None
    class_name: str | None = None
    grade: int | None = None
    score: float | None = None
    regions: tuple[Detection, ...] = ()
    """The boxes that show a finding, the worst first."""

    @property
    def is_finding(self) -> bool:
        """Whether it is about the vehicle, and not about its photos."""
        return self.kind not in _FAULTS


def describe_fault(kind: str, detail: str, file_name: str | None = None) -> Reason:
    """Word a fault of one photo, or of a vehicle's photos together."""
    words, advice = _FAULTS[kind]
    detail = f"{file_name} {detail}" if file_name else detail
    return Reason(kind=kind, words=words, advice=advice, detail=detail, file_name=file_name)


def describe_too_few(num_distinct: int, num_photos: int, needed: int) -> Reason:
    """Word the fault of a vehicle with fewer different photos than the policy needs."""
    detail = f"only {num_distinct} of the {needed} photos needed"
    if num_distinct < num_photos:
        detail += f" ({num_photos} were given, but copies count once)"
    return describe_fault("too_few", detail)


def describe_tolerated(photo: PhotoPrediction, header: Predictions) -> list[Reason]:
    """Word the dirt in a photo on which no rule fires, so that `ok` does not deny it."""
    grades = {region.grade for region in photo.detections if region.score >= LIKELY_SCORE}
    if photo.grade_map and not looks_clean(photo):
        peaks = photo.grade_map.points(photo.outline).max(1)
        grades.update(grade for grade, peak in enumerate(peaks) if peak >= MARK_PROBABILITY)
    overall = header.overall_of(photo)
    if overall and overall.level:
        grades.add(overall.level - 1)
    grades -= set(range(lowest_dirty_grade(header.grades)))
    reasons = []
    for grade in sorted(grades, key=lambda grade: UNGRADED if grade is None else grade):
        if grade is None or grade == len(header.grades) - 1:
            words = "Nothing to act on"
        else:
            words = f"Nothing worse than {_with_grade(header.grades[grade], 'dirt')}"
        reasons.append(Reason(kind="tolerated", words=words, detail=words, grade=grade))
    return reasons


def describe_ok(tolerated: Sequence[Reason], num_photos: int) -> str:
    """Say what an `ok` rests on."""
    photos = counted(num_photos, "photo")
    if not tolerated:
        return f"No dirt found in {photos}"
    worst = max(tolerated, key=lambda reason: math.inf if reason.grade is None else reason.grade)
    return f"{worst.words} in {photos}"


def shown_class(name: str) -> str:
    """Return a class's name for people. A dataset with no classes was given a made-up one."""
    return "dirt" if name == DEFAULT_CLASS else name


def describe_finding(match: Match, grade: int, grades: Sequence[str]) -> Reason:
    """Word a rule's match. It counts at `grade`, which may be above the predicted one."""
    is_doubtful = match.grade < grade

    def name(what: str) -> str:
        what = shown_class(what)
        text = what if grade == UNGRADED else _with_grade(grades[grade], what)
        return f"possibly {text}" if is_doubtful else text

    def explain(what: str, numbers: str) -> str:
        if not is_doubtful:
            return f"{name(what)} ({numbers})"
        predicted = CLEAN_NAME if match.grade == UNGRADED else grades[match.grade]
        return f"{shown_class(what)} looks {predicted} but could be {grades[grade]} ({numbers})"

    if match.coverage is not None:
        kind, regions = "coverage", match.covering
        classes = {region.class_name for region in regions}
        class_name = classes.pop() if len(classes) == 1 else None
        score = match.review_score if is_doubtful else max(match.act_score, 0)
        surface = "vehicle" if match.photo.outline else "photo"
        what = class_name or ("findings" if regions else "dirt")
        words = f"{name(what)} on {_percent(match.coverage)} of the {surface}"
        detail = f"{words} (score {score:.2f})"
    elif match.region:
        kind, regions, class_name = "region", (match.region,), match.region.class_name
        score = max(match.act_score, match.region.score)
        numbers = f"score {score:.2f}"
        if (area := area_share(match.photo, match.region)) is not None:
            numbers += f", {_percent(area)} of the photo"
        words, detail = name(class_name), explain(class_name, numbers)
    else:
        kind, regions, score = "overall", _supporting_regions(match.photo), match.act_score
        if score == NEVER:  # no rule acts on the photo's grade
            score = match.tails[grade]
        class_name = regions[0].class_name if regions else None
        words = name(class_name or "overall")
        numbers = f"probability {match.tails[grade]:.2f}"
        if grade < len(grades) - 1:
            numbers += f" of {grades[grade]} or worse"
        detail = explain("overall", numbers)

    return Reason(
        kind=kind,
        words=capitalize(words),
        detail=detail,
        file_name=match.photo.file_name,
        class_name=class_name,
        grade=None if grade == UNGRADED else grade,
        score=score,
        regions=regions,
    )


def describe_off_subject(finding: Reason) -> Reason:
    """Reword a finding that does not count, because it lies outside the vehicle's outline."""
    words = finding.words
    if finding.kind == "overall" and not finding.regions:
        words = words.removesuffix("overall") + "dirt"
    changes = {
        "kind": "outside",
        "words": f"{words}, but off the vehicle",
        "detail": f"not counted, as it lies off the vehicle's outline: {finding.detail}",
        "grade": None,
    }
    return finding.model_copy(update=changes)


def join_details(reasons: Sequence[Reason]) -> str:
    """Join a verdict's reasons into one line for engineers."""
    findings = [reason.detail for reason in reasons if reason.is_finding]
    faults = [reason.detail for reason in reasons if not reason.is_finding]
    if findings:
        text = findings[0]
        if len(findings) > 1:
            text += f" and {counted(len(findings) - 1, 'more finding')}"
        return f"{text}; also {faults[0]}" if faults else text
    if len(faults) > 3:
        faults = [*faults[:3], f"and {len(faults) - 3} more"]
    return "; ".join(faults)


def capitalize(text: str) -> str:
    """Capitalize the first letter. `str.capitalize` would lower the rest of a class's name."""
    return text[:1].upper() + text[1:]


def _with_grade(grade_name: str, what: str) -> str:
    """Write `heavy dirt`, but `very dirty` for `very dirty dirt`."""
    return grade_name if what.casefold() in grade_name.casefold() else f"{grade_name} {what}"


def _supporting_regions(photo: PhotoPrediction) -> tuple[Detection, ...]:
    graded = (region for region in photo.detections if region.grade is not None)
    regions = [region for region in graded if region.score >= _MIN_SUPPORTING_SCORE]
    return tuple(sorted(regions, key=lambda region: (-(region.grade or 0), -region.score)))


def _percent(share: float) -> str:
    return "under 1%" if share < 0.01 else format_share(min(share, 1))
