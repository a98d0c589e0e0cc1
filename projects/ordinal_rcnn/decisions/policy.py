"""The policy file: which findings call for action, and what makes a photo usable."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from ..core.errors import OrdinalRCNNError, suggest, validating
from ..core.predictions import Predictions
from ..core.storage import PathLike, read_yaml
from ..core.tables import fold
from .rules import OverallRule, RegionRule, Rule

DEFAULT_MIN_BRIGHTNESS = 30.0
DEFAULT_MIN_SHARPNESS = 10.0

_Share = Annotated[float, Field(ge=0, lt=1)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _RuleEntry(_Strict):
    class_name: str | None = Field(default=None, alias="class")
    grade_at_least: str | None = None
    overall_at_least: str | None = None
    min_score: _Share
    min_area: _Share = 0.0


class _PolicyFile(_Strict):
    format_version: int = Field(default=1, ge=1, le=1)
    min_photos: int = Field(default=1, ge=1)
    min_brightness: float | None = Field(default=None, ge=0, lt=255)
    min_sharpness: float | None = Field(default=None, ge=0)
    rules: list[_RuleEntry] = Field(min_length=1)


class PhotoLimit(NamedTuple):
    """The least `brightness` or `sharpness` of a usable photo."""

    measure: str
    least: float
    fault: str
    """What a photo below the limit is: dark or blurred."""
    stated: bool
    """The policy sets it, so a photo that was not measured is not usable either."""


@dataclass(frozen=True)
class Policy:
    """A policy, with its names resolved against one model's classes and grades."""

    model: Predictions
    """The header of the model's predictions, with no photo."""
    rules: tuple[Rule, ...]
    min_photos: int = 1
    photo_limits: tuple[PhotoLimit, ...] = ()

    @property
    def grades(self) -> tuple[str, ...]:
        """The names of the model's grades."""
        return tuple(self.model.grades)


def load_policy(path: PathLike, predictions: Predictions) -> Policy:
    """Read a policy, and refuse one that these predictions cannot honour.

    Args:
        predictions: a run's, or a `Predictor.header` that only describes the model.
    """
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise OrdinalRCNNError(
            f"{path} is not a policy. It needs `rules:`, with lines such as "
            f"`- {{grade_at_least: {predictions.grades[-1]}, min_score: 0.5}}` below it."
        )
    with validating(path):
        file = _PolicyFile.model_validate(content)
    rules = [
        _resolve(entry, predictions, f"{path}, rule {number}")
        for number, entry in enumerate(file.rules, 1)
    ]
    limits = []
    read = [photo for photo in predictions.images if photo.error is None]
    for measure, stated, default, fault in (
        ("brightness", file.min_brightness, DEFAULT_MIN_BRIGHTNESS, "dark"),
        ("sharpness", file.min_sharpness, DEFAULT_MIN_SHARPNESS, "blurred"),
    ):
        if stated and read and all(getattr(photo, measure) is None for photo in read):
            raise OrdinalRCNNError(
                f"{path} sets min_{measure}, but the predictions give no photo's {measure}. "
                "Make them with `ordinal-rcnn predict`, or remove the key."
            )
        if stated != 0:
            limits.append(PhotoLimit(measure, stated or default, fault, stated is not None))
    model = predictions.model_copy(update={"images": []})
    return Policy(model, tuple(rules), file.min_photos, tuple(limits))


def _resolve(entry: _RuleEntry, predictions: Predictions, where: str) -> Rule:
    def index(key: str, name: str, choices: Sequence[str]) -> int:
        for spelling in (str, fold):
            if spelling(name) in (spelled := list(map(spelling, choices))):
                return spelled.index(spelling(name))
        raise OrdinalRCNNError(
            f"{where}: the model has no {key} {name!r}. {suggest(name, choices)}"
        )

    if (entry.grade_at_least is None) == (entry.overall_at_least is None):
        raise OrdinalRCNNError(
            f"{where}: give either grade_at_least, for a region, or overall_at_least, for a photo."
        )
    class_name = entry.class_name
    if entry.overall_at_least is not None and (class_name is not None or entry.min_area):
        raise OrdinalRCNNError(
            f"{where}: a photo's overall grade has no class and no area. Remove them, or use "
            "grade_at_least."
        )
    if class_name is not None:
        class_name = predictions.classes[index("class", class_name, predictions.classes)]
    grade = index("grade", entry.grade_at_least or entry.overall_at_least or "", predictions.grades)
    reads_regions = entry.grade_at_least or not any(photo.overall for photo in predictions.images)
    if reads_regions and entry.min_score < predictions.score_threshold:
        raise OrdinalRCNNError(
            f"{where}: min_score is {entry.min_score:g}, but the predictions keep only scores of "
            f"{predictions.score_threshold:g} or more. Raise min_score, or predict again with "
            f"--score-threshold {entry.min_score:g}."
        )
    if entry.overall_at_least:
        return OverallRule(grade, entry.min_score)
    return RegionRule(grade, entry.min_score, class_name, entry.min_area)
