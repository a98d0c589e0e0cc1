"""The predictions file: the boundary between a model and everything that judges or uses it."""

import json
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from .calibration import Calibration
from .errors import OrdinalRCNNError, first_few, import_extra, suggest, validating
from .grades import decode, level_names
from .masks import RunLengths, from_coco
from .records import Box
from .storage import PathLike, as_path, atomic_path, forget_listings, is_remote, reaching, read_json

FORMAT_VERSION = 2
"""The newest format that is read. A file with no ungraded class is written as format 1."""
FILE_NAME = "predictions.json"
UNFINISHED_SUFFIX = ".unfinished"
"""Ends the name of a note that lies beside a predictions file from a run's start to its end."""
DEFAULT_SCORE_THRESHOLD = 0.05
LEAST_SUBJECT_SHARE = 0.1
"""A smaller outline is more likely a failure on a close-up than a distant vehicle."""
COLUMNS = (
    *("file_name", "group", "class", "grade", "grade_name", "score"),
    *("x", "y", "width", "height", "grade_low", "grade_high", "error", "overall"),
)
"""Of predictions as a table. A manifest's other columns follow."""
NO_FILE_NAME = "its row in the manifest has no file_name"
"""The `error` of the entry that stands for a vehicle of which there is no photo."""


def _a_number(value: Any) -> Any:
    if isinstance(value, bool | str):
        raise ValueError("a grade is an integer, counted from 0")
    return value


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _a_mask(mask: RunLengths) -> RunLengths:
    try:
        return from_coco(mask)
    except (KeyError, TypeError, OverflowError):
        raise ValueError("a mask is COCO's run lengths, with `size` and `counts`") from None


_OMITTED: Any = Field(default=None, exclude_if=lambda value: value is None)
"""The default of a key that only some models give. It is not written as null."""

_Mask = Annotated[RunLengths, AfterValidator(_a_mask)]
_Grade = Annotated[int, BeforeValidator(_a_number)]
_Name = Annotated[str, AfterValidator(_nfc)]
_Share = Annotated[float, Field(ge=0, le=1)]


class _Record(BaseModel):
    model_config = ConfigDict(populate_by_name=True, allow_inf_nan=False)


class Detection(_Record):
    """One found region. `bbox` is x, y, width and height in pixels of the upright photo."""

    bbox: Box
    class_name: _Name = Field(validation_alias="class", serialization_alias="class")
    score: _Share
    grade: _Grade | None
    """None for a class that the model cannot grade."""
    grade_name: _Name | None = None
    grade_probs: list[_Share] | None = None
    grade_interval: tuple[_Grade, _Grade] | None = None
    segmentation: _Mask | None = _OMITTED


class Overall(_Record):
    """A whole photo's grade. Levels count from 0, which is clean."""

    grade_name: _Name
    probs: list[_Share]
    level: _Grade | None = None
    grade_interval: tuple[_Grade, _Grade] | None = None
    """A calibrated model's lowest and highest plausible level."""


class Subject(_Record):
    """The vehicle's outline, and what was set aside for lying off it."""

    segmentation: _Mask
    share: _Share
    """Of the photo."""
    outside: list[Detection] = []
    """They are not among the photo's `detections`."""
    overall_with_outside: Overall | None = None
    """The grade that the photo would have if all of it counted."""

    @property
    def is_used(self) -> bool:
        """Whether the outline is large enough to be believed. If not, the whole photo counts."""
        return self.share >= LEAST_SUBJECT_SHARE


class PhotoPrediction(_Record):
    """One photo's result. A photo with an `error` was not read, and is never clean."""

    file_name: str = Field(min_length=1)
    group: _Name | None = None
    columns: dict[str, str] = {}
    """The photo's other columns in the manifest, such as `site`, `rental` and `phase`."""
    width: int | None = Field(default=None, ge=0)
    height: int | None = Field(default=None, ge=0)
    error: str | None = None
    brightness: float | None = None
    sharpness: float | None = None
    crispness: float | None = None
    overexposure: float | None = None
    glare: float | None = None
    overall: Overall | None = None
    unfamiliar: _Share | None = _OMITTED
    """The share of the validation photos that lay closer to the training photos."""
    features: list[float] | None = _OMITTED
    """A short summary of what the network saw, for `drift`."""
    subject: Subject | None = _OMITTED
    coverage: dict[_Name, _Share] | None = _OMITTED
    """By grade, the share of the subject, or else of the photo, that is at least that dirty."""
    detections: list[Detection] = []

    @property
    def outline(self) -> RunLengths | None:
        """The subject's mask, if it is used."""
        return self.subject.segmentation if self.subject and self.subject.is_used else None

    def with_outside(self) -> Self:
        """Return the entry with nothing set aside for lying off the subject."""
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
        return _dataframe([self]).head(len(self.detections))


class PassedOver(_Record):
    """A file or folder among the inputs that is known not to be a vehicle's photo."""

    file_name: str
    reason: str


class ModelInfo(_Record):
    """The model that made the predictions."""

    file: str | None = None
    sha256: str | None = None
    method: str | None = None
    grades_photos: bool = False
    """`overall` is the network's own, and not implied by the boxes."""
    outlines_subject: bool = False
    calibration: Calibration | None = None


class Shard(_Record):
    """Which part of a split run a file holds. `index` counts from 1."""

    index: int = Field(ge=1)
    count: int = Field(ge=1)
    inputs_sha256: str
    """A hash of the names and sizes of the photos of the whole run, which all its parts share."""


class Predictions(_Record):
    """Results for a set of photos. In memory `root` is absolute; on disk it is relative."""

    format_version: int = 1
    classes: list[_Name]
    grades: list[_Name] = Field(min_length=1)
    ungraded_classes: list[_Name] = []
    predicted_at: datetime | None = None
    """When the run began; for one that was split, its first part."""
    score_threshold: _Share = DEFAULT_SCORE_THRESHOLD
    class_thresholds: dict[_Name, _Share] | None = None
    root: Path | None = None
    model: ModelInfo | None = None
    shard: Shard | None = None
    passed_over: list[PassedOver] = []
    images: list[PhotoPrediction]

    def __eq__(self, other: object) -> bool:
        """Results are equal whenever they were made."""
        timeless = {"predicted_at": None}
        return isinstance(other, Predictions) and vars(self) | timeless == vars(other) | timeless

    @classmethod
    def load(cls, *paths: PathLike) -> Self:
        """Read a `predictions.json`, or all the parts of a run that `--shard` split.

        Args:
            paths: files or folders. A folder stands for its `predictions.json` or, if it has
                none, for those of its subfolders. One that holds that file and parts is refused.

        Raises:
            OrdinalRCNNError: a file is not valid, a part is missing, the parts disagree, or a
                later run into the same folder did not finish.
        """
        files = [file for path in paths for file in _files(as_path(path))]
        if not files:
            raise OrdinalRCNNError("No predictions file was given. Name at least one.")
        parts = [cls._read(file) for file in files]
        if len(parts) == 1 and parts[0].shard is None:
            return parts[0]
        _check_parts(files, parts)
        images = sorted(
            (photo for part in parts for photo in part.images), key=lambda photo: photo.file_name
        )
        times = (part.predicted_at for part in parts if part.predicted_at)
        whole = {"shard": None, "images": images, "predicted_at": min(times, default=None)}
        return parts[0].model_copy(update=whole)

    def overall_of(self, photo: PhotoPrediction) -> Overall | None:
        """Return a photo's grade with its `level`: the stored one, or else what its boxes imply.

        A photo that was not read has none.
        """
        if photo.error is not None:
            return None
        names = level_names(self.grades)
        if photo.overall is None:
            probs = implied_levels(photo.detections, len(self.grades))
            level = int(decode(probs))
            return Overall(grade_name=names[level], probs=probs.tolist(), level=level)
        if photo.overall.level is None:
            return photo.overall.model_copy(update={"level": names.index(photo.overall.grade_name)})
        return photo.overall

    def to_dataframe(self) -> Any:
        """Return a pandas DataFrame with the rows of `predictions.csv`."""
        return _dataframe(self.images)

    def save(self, path: PathLike) -> None:
        """Write a `predictions.json`, atomically."""
        write_predictions(path, self, self.images)

    @classmethod
    def _read(cls, path: Path) -> Self:
        _refuse_unfinished(path)
        content = read_json(path)
        if not isinstance(content, dict):
            raise OrdinalRCNNError(
                f"{path} is not a predictions file, which is an object with `classes`, `grades` "
                f"and `images`. Give the {FILE_NAME} that `predict` wrote."
            )
        version = content.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise OrdinalRCNNError(
                f"{path} has format_version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade Ordinal R-CNN."
            )
        with validating(path):
            predictions = cls.model_validate(content)
        if (root := content.get("root")) is not None:
            elsewhere = is_remote(root) or Path(root).is_absolute()
            predictions.root = as_path(root) if elsewhere else path.resolve().parent / root
            predictions.root = predictions.root.resolve()
        return predictions

    @model_validator(mode="after")
    def _check(self) -> Self:
        file_names = [_nfc(photo.file_name) for photo in self.images]
        lists = {"classes": self.classes, "grades": self.grades, "file_name": file_names}
        for key, names in lists.items():
            if repeated := [repr(name) for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"{key} repeats {first_few(repeated)}. Keep one of each.")
        for name in (self.class_thresholds or {}).keys() - self.classes:
            raise ValueError(f"class_thresholds names {name!r}. {suggest(name, self.classes)}")
        for name in set(self.ungraded_classes).difference(self.classes):
            raise ValueError(f"ungraded_classes names {name!r}. {suggest(name, self.classes)}")
        for photo in self.images:
            _check_photo(photo, self)
        boxes = [each.bbox for photo in self.images for each in photo.detections]
        if 2 * len(small := [box for box in boxes if max(box) < 1.05]) > len(boxes):
            raise ValueError(
                f"its boxes run from 0 to 1, as {list(small[0])} does. Give x, y, width and height "
                "in pixels: multiply them by the photo's width and height."
            )
        self.predicted_at = self.predicted_at and (
            self.predicted_at if self.predicted_at.tzinfo else self.predicted_at.astimezone()
        )
        self.format_version = 2 if self.ungraded_classes else 1
        return self


def _dataframe(photos: Sequence[PhotoPrediction]) -> Any:
    pandas = import_extra("pandas", "notebook")
    columns = sorted({name for photo in photos for name in photo.columns}.difference(COLUMNS))
    rows = [row for photo in photos for row in photo.rows(columns)]
    grades = dict.fromkeys(("grade", "grade_low", "grade_high"), "Int64")
    return pandas.DataFrame(rows, columns=[*COLUMNS, *columns]).astype(grades)


def implied_levels(detections: Sequence[Detection], num_grades: int) -> np.ndarray:
    """Return the (K + 1,) probabilities of a photo's levels, given only its regions.

    A photo reaches a level as surely as its likeliest region is there and reaches it. Findings of
    several classes in one box, as a whole-photo model gives, each add their chance. Regions with
    no grade do not count.
    """
    misses: dict[Box, np.ndarray] = defaultdict(lambda: np.ones(num_grades))
    for found in detections:
        if found.grade is not None:
            probs = np.array(found.grade_probs or np.eye(num_grades)[found.grade])
            misses[found.bbox] *= 1 - found.score * probs[::-1].cumsum()[::-1] / probs.sum()
    at_least = np.array([1, *(1 - np.min([np.ones(num_grades), *misses.values()], axis=0)), 0])
    return (at_least[:-1] - at_least[1:]).clip(0, 1)


def write_predictions(
    path: PathLike, header: Predictions, photos: Iterable[PhotoPrediction]
) -> None:
    """Write `header` with `photos` as its images, one a line, never holding them all in memory."""
    path = as_path(path)
    fields = header.model_dump_json(exclude={"images", "root"}, exclude_none=True)
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write(fields.removesuffix("}"))
        if header.root is not None:
            root = header.root.resolve()
            if not (is_remote(root) or is_remote(path)):
                root = Path(os.path.relpath(root, path.parent.resolve()))
            file.write(f',"root":{json.dumps(root.as_posix())}')
        file.write(',"images":[')
        for number, photo in enumerate(photos):
            file.write(("," if number else "") + "\n" + photo.model_dump_json(by_alias=True))
        file.write("\n]}\n")
    unfinished_note(path).unlink(missing_ok=True)


def unfinished_note(path: Path) -> Path:
    """Return the note whose presence says that a run is to replace the predictions at `path`."""
    return path.with_name(path.name + UNFINISHED_SUFFIX)


def _refuse_unfinished(path: Path) -> None:
    with reaching(path):
        unfinished = (note := unfinished_note(path)).exists()
    if unfinished:
        raise OrdinalRCNNError(
            f"The last `predict` into {path.parent} did not finish, or is still running, so a "
            f"{path.name} there is from an earlier run. Run it again with --resume; or, to use "
            f"the earlier results, delete {note}."
        )


def _check_photo(photo: PhotoPrediction, header: Predictions) -> None:
    subject, name = photo.subject, repr(photo.file_name)
    detections = [*photo.detections, *(subject.outside if subject else ())]
    for number, detection in enumerate(detections, 1):
        if fault := _fault(detection, header):
            raise ValueError(f"detection {number} of {name} has {fault}")
    for overall in (photo.overall, subject and subject.overall_with_outside):
        if overall and (fault := _overall_fault(overall, header.grades)):
            raise ValueError(f"`overall` of {name} has {fault}")
    for mask in (*(each.segmentation for each in detections), subject and subject.segmentation):
        if mask and mask["size"] != [photo.height, photo.width]:
            raise ValueError(
                f"a mask of {name} has the size {mask['size']}. Give the photo's height and width, "
                f"which are {[photo.height, photo.width]}."
            )
    for grade in (photo.coverage or {}).keys() - header.grades:
        raise ValueError(f"`coverage` of {name} names {grade!r}. {suggest(grade, header.grades)}")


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


def _fault(detection: Detection, header: Predictions) -> str | None:
    classes, grades = header.classes, header.grades
    grade, top = detection.grade, len(grades) - 1
    if detection.class_name not in classes:
        return (
            f"the class {detection.class_name!r}, which is not in `classes`. "
            f"{suggest(detection.class_name, classes)}"
        )
    if min(detection.bbox[2:]) < 0:
        return f"the bbox {list(detection.bbox)}. Give x, y, width and height."
    if detection.class_name in header.ungraded_classes:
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


def _files(path: Path) -> list[Path]:
    with reaching(path):
        forget_listings(path)
        if not path.is_dir():
            return [path]
        own = path / FILE_NAME
        _refuse_unfinished(own)
        begun = [each.with_suffix("") for each in path.glob(f"*/{FILE_NAME}{UNFINISHED_SUFFIX}")]
        inner = sorted({*path.glob(f"*/{FILE_NAME}"), *begun})
        if not own.exists():
            return inner or [own]
    for file in inner:
        content = read_json(unfinished_note(file) if file in begun else file)
        if isinstance(content, dict) and content.get("shard"):
            raise OrdinalRCNNError(
                f"{path} holds both a {FILE_NAME} and parts of a split run, such as {file}. "
                "Name that file or the parts' folders, or move the older run away."
            )
    return [own]


def _check_parts(files: Sequence[Path], parts: Sequence[Predictions]) -> None:
    seen: dict[int, Path] = {}
    expected: dict[str, object] = {}
    for file, part in zip(files, parts, strict=True):
        if part.shard is None:
            raise OrdinalRCNNError(
                f"{file} is a whole run, not a part that `predict --shard` wrote. Give it alone."
            )
        count = part.shard.count
        traits = {
            "model": (part.model and part.model.sha256, part.classes, part.grades),
            "score threshold": part.score_threshold,
            "number of parts": count,
            "list of photos": part.shard.inputs_sha256,
        }
        for name, value in traits.items():
            if expected.setdefault(name, value) != value:
                raise OrdinalRCNNError(
                    f"{file} comes from another {name} than {files[0]}. Give the parts of one run."
                )
        if part.shard.index in seen:
            raise OrdinalRCNNError(
                f"{seen[part.shard.index]} and {file} both hold part {part.shard.index}/{count}. "
                "Give each part once."
            )
        seen[part.shard.index] = file
    if len(seen) < count:
        missing = (f"{index}/{count}" for index in range(1, count + 1) if index not in seen)
        raise OrdinalRCNNError(
            f"The run of {files[0]} has {count} parts, and these are missing: "
            f"{first_few(list(missing))}. Finish them with `predict --shard I/{count} --resume`, "
            "and give all the parts together."
        )
