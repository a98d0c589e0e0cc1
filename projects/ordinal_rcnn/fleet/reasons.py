"""Why a vehicle gets its verdict. Every word that a person reads about it is made here."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel

from ..structures.grades import CLEAN_NAME, UNGRADED
from ..structures.photo_prediction import Detection, PhotoPrediction
from ..structures.predictions import Predictions
from ..structures.wording import counted, format_share
from .rules import Match, area_share

_LEAST_NAMED_SCORE = 0.3
"""A region that scores less neither names nor marks the reason for a photo's overall grade."""


class _Wording(NamedTuple):
    words: str
    advice: str


_FAULTS = {
    "unreadable": _Wording("Photo cannot be opened", "Take it again, and send it as a JPEG."),
    "unchecked": _Wording("Photo was not checked", "Send it again."),
    "missing": _Wording("Photo is missing", "Take the missing photo."),
    "too_few": _Wording("Too few photos", "Photograph every side of the vehicle."),
    "no_end": _Wording("No photos since the rental began", "Photograph the vehicle on its return."),
    "dark": _Wording("Photo is too dark", "Move into the light, or turn on the flash."),
    "overexposed": _Wording(
        "Photo is overexposed or has glare",
        "Turn off the flash, and stand with the sun or lamp behind you.",
    ),
    "glare": _Wording("Glare hides the vehicle", "Wipe the lens, and turn away from the light."),
    "blurred": _Wording("Photo is blurred", "Hold the phone still, and tap the vehicle to focus."),
    "unfamiliar": _Wording(
        "Vehicle is not recognised",
        "Photograph the outside of the vehicle, so that it fills the frame.",
    ),
}


class Reason(BaseModel, frozen=True):
    """One finding, or one fault of the photos."""

    kind: str
    """`region`, `overall`, `coverage` or `outside` for a finding; else a fault, such as `dark`."""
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
        return self.kind in ("region", "overall", "coverage", "outside")


def fault(kind: str, detail: str, file_name: str | None = None) -> Reason:
    """Word a fault of one photo, or of a vehicle's photos together."""
    words, advice = _FAULTS[kind]
    detail = f"{file_name} {detail}" if file_name else detail
    return Reason(kind=kind, words=words, advice=advice, detail=detail, file_name=file_name)


def finding(match: Match, grade: int, model: Predictions) -> Reason:
    """Word what a rule saw, at the grade for which it counts."""
    if match.coverage is not None:
        return _coverage(match, match.coverage, grade, model)
    photo, names = match.photo, [*model.grades, "" if match.region else CLEAN_NAME]
    if match.region:
        regions = [match.region]
        subject = match.region.class_name
        score = max(match.act_at, match.region.score)
        area = area_share(photo, match.region)
        figures = f"score {score:.2f}" + (
            "" if area is None else f", {_percent(area)} of the photo"
        )
    else:
        regions = _supporting(photo)
        subject, score = "overall", match.act_at
        figures = f"probability {score:.2f}"
    class_name = regions[0].class_name if regions else None
    words, detail = f"{names[grade]} {class_name or subject}", f"{names[grade]} {subject}"
    words, detail = words.strip(), detail.strip()
    if match.looks < grade:
        words = f"possibly {words}"
        detail = f"{subject} looks {names[match.looks]} but could be {names[grade]}"
    return Reason(
        kind="region" if match.region else "overall",
        words=words[:1].upper() + words[1:],
        detail=f"{detail} ({figures})",
        file_name=photo.file_name,
        class_name=class_name,
        grade=None if grade == UNGRADED else grade,
        score=score,
        regions=tuple(regions),
    )


def _coverage(match: Match, share: float, grade: int, model: Predictions) -> Reason:
    classes = {region.class_name for region in match.together}
    class_name = classes.pop() if len(classes) == 1 else None
    what = f"{[*model.grades, ''][grade]} {class_name or 'findings'}".strip()
    words = "possibly " * (match.looks < grade) + what
    words += f" on {_percent(share)} of the {'vehicle' if match.photo.outline else 'photo'}"
    score = max(match.act_at, 0) if match.looks == grade else match.review_at
    return Reason(
        kind="coverage",
        words=words[:1].upper() + words[1:],
        detail=f"{words} (score {score:.2f})",
        file_name=match.photo.file_name,
        class_name=class_name,
        grade=None if grade == UNGRADED else grade,
        score=score,
        regions=match.together,
    )


def outside(found: Reason) -> Reason:
    """Word a finding that does not count, because it lies off the vehicle's outline."""
    words = f"{found.words}, but off the vehicle".replace(" overall,", " dirt,")
    detail = f"not counted, as it lies off the vehicle's outline: {found.detail}"
    changes = {"kind": "outside", "words": words, "detail": detail, "grade": None}
    return found.model_copy(update=changes)


def in_detail(reasons: Sequence[Reason], photos: int) -> str:
    """Join a verdict's reasons, findings first, into one line for engineers."""
    findings = [reason for reason in reasons if reason.is_finding]
    faults = [reason.detail for reason in reasons if not reason.is_finding]
    if findings:
        others = len(findings) - 1
        text = findings[0].detail + f" and {counted(others, 'more finding')}" * bool(others)
        return f"{text}; also {faults[0]}" if faults else text
    if faults:
        return "; ".join(faults[:3]) + f"; and {len(faults) - 3} more" * (len(faults) > 3)
    return f"nothing to act on in {counted(photos, 'photo')}"


def _supporting(photo: PhotoPrediction) -> list[Detection]:
    graded = (region for region in photo.detections if region.grade is not None)
    regions = [region for region in graded if region.score >= _LEAST_NAMED_SCORE]
    return sorted(regions, key=lambda region: (-(region.grade or 0), -region.score))


def _percent(share: float) -> str:
    return "under 1%" if share < 0.01 else format_share(min(share, 1))
