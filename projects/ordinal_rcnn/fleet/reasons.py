"""The reasons for a verdict, and all the words in which people read them.

What staff and drivers read is a `Phrase`, which can be translated. Engineers' details are English.
"""

import math
from collections.abc import Sequence
from functools import reduce

from pydantic import BaseModel

from ..datasets.grade_words import lowest_dirty_grade
from ..datasets.interpret import DEFAULT_CLASS
from ..report.places import LIKELY_SCORE, looks_clean
from ..structures.grade_map import MARK_PROBABILITY
from ..structures.grades import CLEAN_NAME, UNGRADED
from ..structures.photo_prediction import Detection, PhotoPrediction
from ..structures.predictions import Predictions
from ..structures.vehicles import name_key
from ..structures.wording import counted, format_share
from .phrases import Phrase
from .rules import NEVER, Match, area_share

_MIN_SUPPORTING_SCORE = 0.3
"""A detection that scores less is not shown as the reason for a photo's overall grade."""

NEWER_PHOTOS_UNUSABLE = Phrase("Newer photos could not be used")
NOTHING_FOUND = Phrase("Nothing found")

_DIRT = Phrase("Dirt")
_MISSING = Phrase("Photo is missing"), Phrase("Take the missing photo.")

# The `words` and the `advice` of each kind of fault.
_FAULTS = {
    "unreadable": (
        Phrase("Photo cannot be opened"),
        Phrase("Take it again, and send it as a JPEG."),
    ),
    "unchecked": (Phrase("Photo was not checked"), Phrase("Send it again.")),
    "missing": _MISSING,
    "no_view": _MISSING,
    "old_view": (Phrase("Photo is from an earlier time"), Phrase("Take a new photo of it.")),
    "same_view": (Phrase("Photo repeats another view"), Phrase("Take a new photo of it.")),
    "too_few": (Phrase("Too few photos"), Phrase("Photograph every side of the vehicle.")),
    "reused": (Phrase("Photo was sent before"), Phrase("Take a new photo of this vehicle.")),
    "several": (
        Phrase("File holds several pictures"),
        Phrase("Send each picture as a photo of its own."),
    ),
    "small": (Phrase("Photo is too small"), Phrase("Send the photo at its full size.")),
    "no_end": (
        Phrase("No photos since the rental began"),
        Phrase("Photograph the vehicle on its return."),
    ),
    "dark": (Phrase("Photo is too dark"), Phrase("Move into the light, or turn on the flash.")),
    "overexposed": (
        Phrase("Photo is overexposed or has glare"),
        Phrase("Turn off the flash, and stand with the sun or lamp behind you."),
    ),
    "glare": (
        Phrase("Glare hides the vehicle"),
        Phrase("Wipe the lens, and turn away from the light."),
    ),
    "blurred": (
        Phrase("Photo is blurred"),
        Phrase("Hold the phone still, and tap the vehicle to focus."),
    ),
    "unfamiliar": (
        Phrase("Vehicle is not recognised"),
        Phrase("Photograph the outside of the vehicle, so that it fills the frame."),
    ),
}
_VIEWS = {
    "front": Phrase("Front"),
    "rear": Phrase("Rear"),
    "left": Phrase("Left side"),
    "right": Phrase("Right side"),
}


class Reason(BaseModel, frozen=True):
    """A finding, which is dirt that a rule covers, or a fault, which makes photos unusable."""

    kind: str
    """`region`, `overall`, `coverage`, `outside` or `tolerated`; else a fault, such as `dark`."""
    words: Phrase
    """For staff and customers, such as `Heavy mud`: no score and no file name."""
    detail: str
    """For engineers, such as `heavy mud (score 0.93, 4% of the photo)`."""
    advice: Phrase = Phrase("")
    """What to do about a fault."""
    file_name: str | None = None
    view: str = ""
    """The view of its photo, or the view that is missing."""
    class_name: str | None = None
    grade: int | None = None
    score: float | None = None
    regions: tuple[Detection, ...] = ()
    """The boxes that show a finding, the worst first."""

    @property
    def is_finding(self) -> bool:
        """Whether it is about the vehicle, and not about its photos."""
        return self.kind not in _FAULTS

    @property
    def sentence(self) -> Phrase:
        """Its `words` with its view, such as `Heavy mud, left side`."""
        if not self.view:
            return self.words
        return Phrase("{reason}, {view}", reason=self.words, view=view_words(self.view))


def view_words(view: str) -> Phrase:
    """Return a view's name for people, such as `Left side` for `left`."""
    return _VIEWS.get(name_key(view)) or Phrase("{view}", view=view)


def describe_fault(kind: str, detail: str, file_name: str | None = None, view: str = "") -> Reason:
    """Word a fault of one photo, or of a vehicle's photos together."""
    words, advice = _FAULTS[kind]
    detail = f"{file_name} {detail}" if file_name else detail
    return Reason(
        kind=kind, words=words, advice=advice, detail=detail, file_name=file_name, view=view
    )


def describe_main(reasons: Sequence[Reason]) -> Phrase:
    """Word the first of some reasons. If it is a missing view, name all that are missing."""
    views = [view_words(reason.view) for reason in reasons if reason.kind == "no_view"]
    if reasons[0].kind != "no_view" or len(views) == 1:
        return reasons[0].sentence
    listed = reduce(lambda first, last: Phrase("{first}, {last}", first=first, last=last), views)
    return Phrase("Photos are missing: {views}", views=listed)


def describe_also(faults: Sequence[Reason]) -> Phrase:
    """Word the faults of photos that show dirt all the same."""
    return Phrase("Also: {fault}", fault=describe_main(faults))


def describe_staff_grade(grade_name: str, grade: int | None, file_name: str) -> Reason:
    """Word staff's grade of a photo."""
    return _by_staff(Phrase("{grade}, as graded by staff", grade=grade_name), grade, file_name)


def describe_settlement(wash_grade: int | None, file_name: str) -> Reason:
    """Word staff's answer to a doubt. `wash_grade` is None if they asked for no wash."""
    if wash_grade is None:
        return _by_staff(Phrase("Staff found it fine"), None, file_name)
    return _by_staff(Phrase("Staff asked for a wash"), wash_grade, file_name)


def _by_staff(words: Phrase, grade: int | None, file_name: str) -> Reason:
    return Reason(
        kind="staff", words=words, detail=words.clause, file_name=file_name, grade=grade, score=1
    )


def describe_earlier(finding: Reason) -> Reason:
    """Reword a finding that newer photos do not show, and yet do not clear."""
    changes = {
        "words": Phrase("{dirt} earlier, not yet cleared", dirt=finding.words),
        "detail": f"earlier {finding.detail}, with no wash or newer photo of its view since",
    }
    return finding.model_copy(update=changes)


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
            words = Phrase("Nothing to act on")
        else:
            words = Phrase("Nothing worse than {dirt}", dirt=_with_grade(header.grades[grade]))
        reasons.append(Reason(kind="tolerated", words=words, detail=words, grade=grade))
    return reasons


def describe_ok(tolerated: Sequence[Reason], num_photos: int) -> Phrase:
    """Say what an `ok` rests on."""
    found = Phrase("No dirt found")
    if tolerated:
        found = max(tolerated, key=lambda x: math.inf if x.grade is None else x.grade).words
    if num_photos == 1:
        return Phrase("{found} in 1 photo", found=found)
    return Phrase("{found} in {count} photos", found=found, count=num_photos)


def describe_finding(
    match: Match, grade: int, grades: Sequence[str], is_outside: bool = False
) -> Reason:
    """Word a rule's match. It counts at `grade`, which may be above the predicted one.

    Args:
        is_outside: it lies off the vehicle, so it is not the vehicle's overall grade.
    """
    is_doubtful = match.grade < grade

    def name(what: str | None) -> Phrase:
        """Name a class with its grade, or else the whole photo's grade."""
        if what is None:
            dirt = Phrase("{grade} overall", grade=grades[grade])
        elif grade == UNGRADED:
            dirt = Phrase("{what}", what=_shown_class(what))
        else:
            dirt = _with_grade(grades[grade], _shown_class(what))
        return Phrase("Possibly {dirt}", dirt=dirt) if is_doubtful else dirt

    def explain(what: str | None, numbers: str) -> str:
        if not is_doubtful:
            return f"{name(what).clause} ({numbers})"
        predicted = CLEAN_NAME if match.grade == UNGRADED else grades[match.grade]
        subject = "dirt" if what == DEFAULT_CLASS else what or "overall"
        return f"{subject} looks {predicted} but could be {grades[grade]} ({numbers})"

    if match.coverage is not None:
        kind, regions = "coverage", match.covering
        classes = {region.class_name for region in regions}
        class_name = classes.pop() if len(classes) == 1 else None
        score = match.review_score if is_doubtful else max(match.act_score, 0)
        dirt = name(class_name or (Phrase("Findings") if regions else _DIRT))
        share = _percent(match.coverage)
        if match.photo.outline:
            words = Phrase("{dirt} on {share} of the vehicle", dirt=dirt, share=share)
        else:
            words = Phrase("{dirt} on {share} of the photo", dirt=dirt, share=share)
        detail = f"{words.clause} (score {score:.2f})"
    elif match.region:
        kind, regions, class_name = "region", (match.region,), match.region.class_name
        score = max(match.act_score, match.region.score)
        numbers = f"score {score:.2f}"
        if (area := area_share(match.photo, match.region)) is not None:
            numbers += f", {_percent(area).clause} of the photo"
        words, detail = name(class_name), explain(class_name, numbers)
    else:
        kind, regions, score = "overall", _supporting_regions(match.photo), match.act_score
        if score == NEVER:  # no rule acts on the photo's grade
            score = match.tails[grade]
        class_name = regions[0].class_name if regions else None
        words = name(class_name or (_DIRT if is_outside else None))
        numbers = f"probability {match.tails[grade]:.2f}"
        if grade < len(grades) - 1:
            numbers += f" of {grades[grade]} or worse"
        detail = explain(None, numbers)

    return Reason(
        kind=kind,
        words=words,
        detail=detail,
        file_name=match.photo.file_name,
        class_name=class_name,
        grade=None if grade == UNGRADED else grade,
        score=score,
        regions=regions,
    )


def describe_off_subject(finding: Reason) -> Reason:
    """Reword a finding that does not count, because it lies outside the vehicle's outline."""
    changes = {
        "kind": "outside",
        "words": Phrase("{dirt}, but off the vehicle", dirt=finding.words),
        "detail": f"not counted, as it lies off the vehicle's outline: {finding.detail}",
        "grade": None,
    }
    return finding.model_copy(update=changes)


def join_details(reasons: Sequence[Reason]) -> str:
    """Join a verdict's reasons into one line for engineers."""
    findings = [_detail_in_view(reason) for reason in reasons if reason.is_finding]
    faults = [_detail_in_view(reason) for reason in reasons if not reason.is_finding]
    if findings:
        text = findings[0]
        if len(findings) > 1:
            text += f" and {counted(len(findings) - 1, 'more finding')}"
        return f"{text}; also {faults[0]}" if faults else text
    if len(faults) > 3:
        faults = [*faults[:3], f"and {len(faults) - 3} more"]
    return "; ".join(faults)


def _detail_in_view(reason: Reason) -> str:
    return f"{reason.detail}, {view_words(reason.view).clause}" if reason.view else reason.detail


def _shown_class(name: str) -> str:
    """Return a class's name for people. A dataset with no classes was given a made-up one."""
    return _DIRT if name == DEFAULT_CLASS else name


def _with_grade(grade_name: str, what: str = _DIRT) -> Phrase:
    """Write `heavy dirt`, but `very dirty` for `very dirty dirt`."""
    if what.casefold() in grade_name.casefold():
        return Phrase("{grade}", grade=grade_name)
    return Phrase("{grade} {what}", grade=grade_name, what=what)


def _supporting_regions(photo: PhotoPrediction) -> tuple[Detection, ...]:
    graded = (region for region in photo.detections if region.grade is not None)
    regions = [region for region in graded if region.score >= _MIN_SUPPORTING_SCORE]
    return tuple(sorted(regions, key=lambda region: (-(region.grade or 0), -region.score)))


def _percent(share: float) -> Phrase:
    if share < 0.01:
        return Phrase("Under 1%")
    return Phrase("{share}", share=format_share(min(share, 1)))
