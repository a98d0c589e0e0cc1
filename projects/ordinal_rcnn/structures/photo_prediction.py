"""One photo's prediction: its detections, its overall grade and the vehicle's outline."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from .annotations import Box
from .copies import FINGERPRINT_PATTERN
from .errors import import_extra, suggest
from .grade_map import GradeMap
from .grades import at_least, level_names, worst_of_tails
from .masks import RLE, from_coco

MIN_SUBJECT_SHARE = 0.1
"""A smaller outline is more likely a failure on a close-up than a distant vehicle."""
COVERAGE_SCORE = 0.5
"""The minimum score of a detection that counts in a photo's `coverage`."""
COLUMNS = (
    *("file_name", "group", "class", "grade", "grade_name", "score"),
    *("x", "y", "width", "height", "grade_low", "grade_high", "error", "overall"),
)
"""The columns of predictions.csv. A manifest's other columns follow them."""


def _refuse_non_number(value: Any) -> Any:
    if isinstance(value, bool | str):
        raise ValueError("a grade is an integer, counted from 0")
    return value


def nfc(text: str) -> str:
    """Return text in Unicode's composed form. macOS writes file names decomposed."""
    return unicodedata.normalize("NFC", text)


def _validate_mask(mask: RLE) -> RLE:
    try:
        return from_coco(mask)
    except (KeyError, TypeError, OverflowError):
        raise ValueError("a mask is COCO's run lengths, with `size` and `counts`") from None


_OMITTED: Any = Field(default=None, exclude_if=lambda value: value is None)
"""The default of a key that only some models give. It is not written as null."""
_Mask = Annotated[RLE, AfterValidator(_validate_mask)]
_Grade = Annotated[int, BeforeValidator(_refuse_non_number)]
ErrorCode = Literal["missing", "several"]
Name = Annotated[str, AfterValidator(nfc)]
Share = Annotated[float, Field(ge=0, le=1)]


class StoredModel(BaseModel):
    """The base of all that a predictions file holds."""

    model_config = ConfigDict(
        populate_by_name=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Detection(StoredModel):
    """One detected region."""

    bbox: Box
    """x, y, width and height, in pixels of the upright photo."""
    class_name: Name = Field(validation_alias="class", serialization_alias="class")
    """One of the model's classes."""
    score: Share
    """The probability that the region is of that class."""
    grade: _Grade | None
    """Counts from 0. None for a class that the model cannot grade."""
    grade_name: Name | None = None
    """The name of `grade`."""
    grade_probs: list[Share] | None = None
    """The probability of each grade, the lowest first."""
    grade_interval: tuple[_Grade, _Grade] | None = None
    """A calibrated model's lowest and highest plausible grade."""
    segmentation: _Mask | None = _OMITTED
    """Its mask, as COCO's run lengths."""


class Overall(StoredModel):
    """A whole photo's grade. Levels count from 0, which is clean."""

    grade_name: Name
    """A grade's name, or `clean`."""
    probs: list[Share]
    """The probability of each level."""
    level: _Grade | None = None
    """The level of `grade_name`."""
    grade_interval: tuple[_Grade, _Grade] | None = None
    """A calibrated model's lowest and highest plausible level."""


class Subject(StoredModel):
    """The vehicle's mask, and the detections that lie outside it."""

    segmentation: _Mask
    """The mask, as COCO's run lengths."""
    share: Share
    """The share of the photo that the mask covers."""
    outside: list[Detection] = []
    """They are not among the photo's `detections`."""
    overall_with_outside: Overall | None = None
    """The grade that the photo would have if all of it counted."""

    @property
    def is_used(self) -> bool:
        """Whether the mask is large enough to be trusted. If not, the whole photo counts."""
        return self.share >= MIN_SUBJECT_SHARE


class PhotoPrediction(StoredModel):
    """One photo's result. A photo with an `error` was not read, and is never clean."""

    file_name: str = Field(min_length=1)
    """The photo's name."""
    group: Name | None = None
    """Its vehicle, if its folder or manifest names one."""
    columns: dict[str, str] = {}
    """The photo's other columns in the manifest, such as `site`, `rental` and `phase`."""
    width: int | None = Field(default=None, ge=0)
    """In pixels of the upright photo."""
    height: int | None = Field(default=None, ge=0)
    """In pixels of the upright photo."""
    error: str | None = None
    """Why it could not be read."""
    error_code: ErrorCode | None = _OMITTED
    """The photo is not there, or its file holds several. With neither, it is unreadable."""
    sha256: str | None = _OMITTED
    """Of the photo's file. An image or an array in memory has none."""
    fingerprint: Annotated[str, Field(pattern=FINGERPRINT_PATTERN)] | None = _OMITTED
    """Recognises a copy that was re-saved or resized. See `copies`."""
    resolution: float | None = _OMITTED
    """The photo's longer side, divided by that of the model's input. Below 1 it was enlarged."""
    brightness: float | None = None
    """The mean grey level, from 0 to 255."""
    sharpness: float | None = None
    """The variance of the Laplacian."""
    crispness: float | None = None
    """Fine detail in the blurriest direction."""
    overexposure: float | None = None
    """The share of the photo's middle that is burnt white."""
    glare: float | None = None
    """How far a veil of light lifts the darkest parts."""
    overall: Overall | None = None
    """The whole photo's grade, if the model gives one."""
    unfamiliar: Share | None = _OMITTED
    """An outlier score: the share of calibration photos that lie closer to the training set."""
    features: list[float] | None = _OMITTED
    """The embedding's PCA coordinates and, last, its residual distance. `drift` reads them."""
    subject: Subject | None = _OMITTED
    """The vehicle's outline, if the model gives one."""
    grade_map: GradeMap | None = _OMITTED
    """Where the dirt is. It includes what lies outside the vehicle."""
    coverage: dict[Name, Share] | None = _OMITTED
    """By grade, the share of the subject, or else of the photo, that is at least that dirty."""
    detections: list[Detection] = []
    """The regions found."""

    @property
    def outline(self) -> RLE | None:
        """The subject's mask, if it is used."""
        return self.subject.segmentation if self.subject and self.subject.is_used else None

    def with_outside(self) -> Self:
        """Return the prediction for the whole photo, including what lies outside the vehicle."""
        if self.subject is None:
            return self
        found = sorted([*self.detections, *self.subject.outside], key=lambda each: -each.score)
        overall = self.subject.overall_with_outside or self.overall
        return self.model_copy(update={"detections": found, "overall": overall, "subject": None})

    def rows(self, columns: Sequence[str] = ()) -> list[list[object]]:
        """Return `COLUMNS` and `columns` for each detection, or once if there is none."""
        found: list[list[object]] = []
        for each in self.detections:
            named = (each.class_name, each.grade, each.grade_name, each.score)
            found.append([*named, *each.bbox, *(each.grade_interval or (None, None))])
        level = self.overall and self.overall.grade_name
        end = (self.error, level, *map(self.columns.get, columns))
        return [[self.file_name, self.group, *cells, *end] for cells in found or [[None] * 10]]

    def to_dataframe(self) -> Any:
        """Return a pandas DataFrame with a row for each detection."""
        return as_dataframe([self]).head(len(self.detections))


def as_dataframe(photos: Sequence[PhotoPrediction]) -> Any:
    """Return a pandas DataFrame of the photos' `rows`."""
    pandas = import_extra("pandas", "notebook")
    columns = sorted({name for photo in photos for name in photo.columns}.difference(COLUMNS))
    rows = [row for photo in photos for row in photo.rows(columns)]
    grades = dict.fromkeys(("grade", "grade_low", "grade_high"), "Int64")
    return pandas.DataFrame(rows, columns=[*COLUMNS, *columns]).astype(grades)


def implied_levels(detections: Sequence[Detection], num_grades: int) -> np.ndarray:
    """Return the (K + 1,) probabilities of a photo's levels, given only its regions.

    The photo is the worst of its boxes, each of which is dirt with probability `score`. Detections
    of several classes that share one box, as a whole-photo model gives, are independent chances.
    Detections with no grade do not count.
    """
    below: dict[Box, np.ndarray] = defaultdict(lambda: np.ones(num_grades))  # P(box < grade k)
    for detection in detections:
        if detection.grade is not None:
            probs = np.array(detection.grade_probs or np.eye(num_grades)[detection.grade])
            below[detection.bbox] *= 1 - detection.score * at_least(probs) / probs.sum()
    return worst_of_tails(1 - np.array([*below.values()]).reshape(-1, num_grades))


def check_photo(
    photo: PhotoPrediction, classes: Sequence[str], grades: Sequence[str], ungraded: Sequence[str]
) -> None:
    """Raise ValueError if a prediction does not fit a file's classes and grades."""
    subject, name = photo.subject, repr(photo.file_name)
    detections = [*photo.detections, *(subject.outside if subject else ())]
    for number, detection in enumerate(detections, 1):
        if fault := _detection_fault(detection, classes, grades, ungraded):
            raise ValueError(f"detection {number} of {name} has {fault}")
    for overall in (photo.overall, subject and subject.overall_with_outside):
        if overall and (fault := _overall_fault(overall, grades)):
            raise ValueError(f"`overall` of {name} has {fault}")
    for mask in (*(each.segmentation for each in detections), subject and subject.segmentation):
        if mask and mask["size"] != [photo.height, photo.width]:
            raise ValueError(
                f"a mask of {name} has the size {mask['size']}. Give the photo's height and width, "
                f"which are {[photo.height, photo.width]}."
            )
    if photo.grade_map and (count := photo.grade_map.shape[0]) != len(grades):
        raise ValueError(f"`grade_map` of {name} has {count} grades. Give it {len(grades)}.")
    for grade in (photo.coverage or {}).keys() - grades:
        raise ValueError(f"`coverage` of {name} names {grade!r}. {suggest(grade, grades)}")


def _overall_fault(overall: Overall, grades: Sequence[str]) -> str | None:
    names = level_names(grades)
    if overall.grade_name not in names:
        return f"the grade_name {overall.grade_name!r}. {suggest(overall.grade_name, names)}"
    if len(overall.probs) != len(names) or abs(sum(overall.probs) - 1) > 0.05:
        return f"the probs {overall.probs}. Give {len(names)} values, clean first, that add to 1."
    if (level := overall.level) is not None and names[level : level + 1] != [overall.grade_name]:
        return f"the level {level}, which is not {overall.grade_name!r}. Clean is level 0."
    if (span := overall.grade_interval) and not 0 <= span[0] <= span[1] < len(names):
        return f"the grade_interval {list(span)}. Give two levels from 0 to {len(grades)}."
    return None


def _detection_fault(
    detection: Detection, classes: Sequence[str], grades: Sequence[str], ungraded: Sequence[str]
) -> str | None:
    grade, top = detection.grade, len(grades) - 1
    if detection.class_name not in classes:
        return (
            f"the class {detection.class_name!r}, which is not in `classes`. "
            f"{suggest(detection.class_name, classes)}"
        )
    if min(detection.bbox[2:]) < 0:
        return f"the bbox {list(detection.bbox)}. Give x, y, width and height."
    if detection.class_name in ungraded:
        graded = grade is not None or detection.grade_probs or detection.grade_interval
        return "a grade, but its class is in `ungraded_classes`. Give null." if graded else None
    if grade is None or not 0 <= grade <= top:
        return f"the grade {grade}. Give an integer from 0 to {top}."
    if detection.grade_name is not None and (
        detection.grade_name.strip().casefold() != grades[grade].strip().casefold()
    ):
        return f"the grade_name {detection.grade_name!r}, but grade {grade} is {grades[grade]!r}."
    if (probs := detection.grade_probs) is not None and (
        len(probs) != len(grades) or abs(sum(probs) - 1) > 0.05
    ):
        return f"the grade_probs {probs}. Give {len(grades)} values that add up to 1."
    if (interval := detection.grade_interval) and not 0 <= interval[0] <= interval[1] <= top:
        return f"the grade_interval {list(interval)}. Give two grades from 0 to {top}, low first."
    return None
