"""The predictions file: the boundary between a model and everything that judges or uses it."""

import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from .errors import validating
from .files import PathLike, read_json, write_text
from .records import Box

FORMAT_VERSION = 1


class _Record(BaseModel):
    model_config = ConfigDict(populate_by_name=True, allow_inf_nan=False)


class Detection(_Record):
    """One found region. `bbox` is x, y, width and height in pixels of the upright photo."""

    bbox: Box
    class_name: str = Field(validation_alias="class", serialization_alias="class")
    score: float
    grade: int
    grade_name: str | None = None
    grade_probs: list[float] | None = None
    grade_interval: tuple[int, int] | None = None


class PhotoPrediction(_Record):
    """One photo's result. A photo with an `error` was not read, and is never clean."""

    file_name: str
    group: str | None = None
    width: int | None = None
    height: int | None = None
    error: str | None = None
    brightness: float | None = None
    sharpness: float | None = None
    detections: list[Detection] = []


class ModelInfo(_Record):
    """The model that made the predictions."""

    file: str | None = None
    sha256: str | None = None
    method: str | None = None


class Predictions(_Record):
    """Results for a set of photos. In memory `root` is absolute; on disk it is relative."""

    format_version: int = FORMAT_VERSION
    classes: list[str]
    grades: list[str]
    score_threshold: float = 0.05
    class_thresholds: dict[str, float] | None = None
    root: Path | None = None
    model: ModelInfo | None = None
    images: list[PhotoPrediction]

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a `predictions.json`."""
        with validating(path):
            predictions = cls.model_validate(read_json(path))
        if predictions.root is not None:
            predictions.root = (Path(path).parent / predictions.root).resolve()
        return predictions

    def save(self, path: PathLike) -> None:
        """Write a `predictions.json`, atomically."""
        root = self.root and Path(os.path.relpath(self.root, Path(path).resolve().parent))
        write_text(path, self.model_copy(update={"root": root}).model_dump_json(by_alias=True))
