"""The predictions file: the boundary between a model and everything that judges or uses it."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from .calibration import Calibration
from .card import ModelCard
from .display import Displayable, prediction_parts
from .errors import OrdinalRCNNError, first_few, suggest, validating
from .grades import decode, level_names
from .migrate import FORMAT_VERSION, upgrade_predictions
from .names import photo_name
from .photo_prediction import (
    Name,
    Overall,
    PhotoPrediction,
    Share,
    StoredModel,
    as_dataframe,
    check_photo,
    implied_levels,
    nfc,
)
from .storage import (
    PathLike,
    as_path,
    atomic_path,
    forget_listings,
    is_remote,
    reaching,
    read_json,
    sha256,
)

FILE_NAME = "predictions.json"
DEFAULT_SCORE_THRESHOLD = 0.05
_UNFINISHED = ".unfinished"

SkipCode = Literal["empty_folder"]


class PassedOver(StoredModel):
    """A file or folder among the inputs that is known not to be a vehicle's photo."""

    file_name: str
    reason: str
    """For people."""
    code: SkipCode | None = None
    """For programs. An empty folder is a vehicle with no photo."""


class ModelInfo(StoredModel):
    """The model that made the predictions."""

    file: str | None = None
    sha256: str | None = None
    method: str | None = None
    grades_photos: bool = False
    """`overall` comes from a photo head, and not from the boxes."""
    outlines_subject: bool = False
    calibration: Calibration | None = None


class Shard(StoredModel):
    """Which part of a sharded run a file holds. `index` counts from 1."""

    index: int = Field(ge=1)
    count: int = Field(ge=1)
    inputs_sha256: str
    """A hash of the names and sizes of the photos of the whole run, which all its parts share."""


class Predictions(Displayable, StoredModel):
    """Results for a set of photos. In memory `root` is absolute; on disk it is relative."""

    format_version: int = FORMAT_VERSION
    classes: list[Name]
    grades: list[Name] = Field(min_length=1)
    ungraded_classes: list[Name] = Field(default_factory=list)
    predicted_at: datetime | None = None
    """When the run began; for a sharded run, its first part."""
    score_threshold: Share = DEFAULT_SCORE_THRESHOLD
    class_thresholds: dict[Name, Share] | None = None
    root: Path | None = None
    model: ModelInfo | None = None
    shard: Shard | None = None
    passed_over: list[PassedOver] = Field(default_factory=list)
    images: list[PhotoPrediction]

    def __eq__(self, other: object) -> bool:
        """Compare all but `predicted_at`."""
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
        files = [file for path in paths for file in _prediction_files(as_path(path))]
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
        return as_dataframe(self.images)

    def save(self, path: PathLike) -> None:
        """Write a `predictions.json`, atomically."""
        write_predictions(path, self, self.images)

    def _parts(self) -> list[object]:
        return prediction_parts(self)

    @classmethod
    def _read(cls, path: Path) -> Self:
        _refuse_unfinished(path)
        content = read_json(path)
        if not isinstance(content, dict):
            raise OrdinalRCNNError(
                f"{path} is not a predictions file, which is an object with `classes`, `grades` "
                f"and `images`. Give the {FILE_NAME} that `predict` wrote."
            )
        with validating(path):
            predictions = cls.model_validate(upgrade_predictions(content, path))
        if (root := content.get("root")) is not None:
            elsewhere = is_remote(root) or Path(root).is_absolute()
            predictions.root = as_path(root) if elsewhere else path.resolve().parent / root
            predictions.root = predictions.root.resolve()
        return predictions

    @model_validator(mode="after")
    def _check(self) -> Self:
        file_names = [nfc(photo.file_name) for photo in self.images]
        lists = {"classes": self.classes, "grades": self.grades, "file_name": file_names}
        for key, names in lists.items():
            if repeated := [repr(name) for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"{key} repeats {first_few(repeated)}. Keep one of each.")
        for name in (self.class_thresholds or {}).keys() - self.classes:
            raise ValueError(f"class_thresholds names {name!r}. {suggest(name, self.classes)}")
        for name in set(self.ungraded_classes).difference(self.classes):
            raise ValueError(f"ungraded_classes names {name!r}. {suggest(name, self.classes)}")
        for photo in self.images:
            check_photo(photo, self.classes, self.grades, self.ungraded_classes)
        boxes = [each.bbox for photo in self.images for each in photo.detections]
        normalised = [box for box in boxes if max(box) < 1.05]
        if len(normalised) > len(boxes) / 2:
            raise ValueError(
                f"its boxes run from 0 to 1, as {list(normalised[0])} does. Give x, y, width and "
                "height in pixels: multiply them by the photo's width and height."
            )
        if self.predicted_at and not self.predicted_at.tzinfo:
            self.predicted_at = self.predicted_at.astimezone()
        return self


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
    unfinished_marker(path).unlink(missing_ok=True)


def empty_predictions(
    card: ModelCard,
    score_threshold: float = DEFAULT_SCORE_THRESHOLD,
    *,
    root: PathLike | None = None,
    weights: PathLike | None = None,
) -> Predictions:
    """Return predictions that describe a model, stored in the file `weights`, and hold no photo."""
    header = Predictions(
        classes=card.classes,
        grades=card.grades,
        ungraded_classes=card.ungraded_classes,
        predicted_at=datetime.now().astimezone().replace(microsecond=0),
        score_threshold=score_threshold,
        class_thresholds=(card.calibration.class_thresholds or None) if card.calibration else None,
        model=ModelInfo(
            file=photo_name(as_path(weights).name) if weights else None,
            sha256=sha256(weights) if weights else None,
            method=card.method,
            grades_photos=card.grades_photos,
            outlines_subject=card.outlines_subject,
            calibration=card.calibration,
        ),
        images=[],
    )
    header.root = as_path(root).resolve() if root else None  # pydantic would refuse a URL
    return header


def unfinished_marker(path: Path) -> Path:
    """Return the marker file that lies beside a predictions file while a run is replacing it."""
    return path.with_name(path.name + _UNFINISHED)


def _refuse_unfinished(path: Path) -> None:
    """Refuse a predictions file that is stale: a later run began, and has not replaced it."""
    with reaching(path):
        unfinished = unfinished_marker(path).exists()
    if unfinished:
        raise OrdinalRCNNError(
            f"The last prediction into {path.parent} did not finish, or is still running, so a "
            f"{path.name} there is from an earlier run. Finish it with `predict --resume`; or, to "
            f"use the earlier results, delete {unfinished_marker(path)}."
        )


def _prediction_files(path: Path) -> list[Path]:
    """Return the predictions file at or in a path, or else the shards in its subfolders."""
    with reaching(path):
        forget_listings(path)
        if not path.is_dir():
            return [path]
        own = path / FILE_NAME
        _refuse_unfinished(own)
        begun = [each.with_suffix("") for each in path.glob(f"*/{FILE_NAME}{_UNFINISHED}")]
        inner = sorted({*path.glob(f"*/{FILE_NAME}"), *begun})
        if not own.exists():
            return inner or [own]
    for file in inner:
        content = read_json(unfinished_marker(file) if file in begun else file)
        if isinstance(content, dict) and content.get("shard"):
            raise OrdinalRCNNError(
                f"{path} holds both a {FILE_NAME} and parts of a split run, such as {file}. "
                "Name that file or the parts' folders, or move the older run away."
            )
    return [own]


def _check_parts(files: Sequence[Path], parts: Sequence[Predictions]) -> None:
    """Refuse files that are not exactly the shards of one run."""
    seen: dict[int, Path] = {}
    expected: dict[str, object] = {}
    for file, part in zip(files, parts, strict=True):
        if part.shard is None:
            raise OrdinalRCNNError(
                f"{file} is a whole run, not a part that `predict --shard` wrote. Give it alone."
            )
        count = part.shard.count
        settings = {
            "model": (part.model and part.model.sha256, part.classes, part.grades),
            "score threshold": part.score_threshold,
            "number of parts": count,
            "list of photos": part.shard.inputs_sha256,
        }
        for name, value in settings.items():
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
