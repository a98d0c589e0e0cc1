"""The policy file: which findings call for action, and what makes a photo usable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ..structures.coverage import COVERAGE_SCORE
from ..structures.errors import OrdinalRCNNError, suggest, validating
from ..structures.grades import UNGRADED
from ..structures.photo_prediction import PhotoPrediction
from ..structures.predictions import Predictions
from ..structures.storage import PathLike, read_yaml
from ..structures.tables import fold
from .rules import CoverageRule, OverallRule, RegionRule, Rule, grades_photos, grades_regions

_Share = Annotated[float, Field(ge=0, lt=1)]
_Folded = BeforeValidator(lambda value: fold(str(value)))


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Costs(_Strict):
    """What a wash, a dirty vehicle that is let through, and a person's look each cost."""

    wash: float = Field(gt=0, lt=1e12)
    missed: float = Field(gt=0, lt=1e12)
    review: float = Field(default=0, ge=0, lt=1e12)


class _RuleEntry(_Strict):
    class_name: str | None = Field(default=None, alias="class")
    grade_at_least: str | None = None
    overall_at_least: str | None = None
    min_score: _Share
    min_area: _Share = 0.0
    min_coverage: float | None = Field(default=None, gt=0, le=1)

    @model_validator(mode="before")
    @classmethod
    def _score_of_coverage(cls, keys: Any) -> Any:
        has_default = isinstance(keys, dict) and keys.get("min_coverage") is not None
        return {"min_score": COVERAGE_SCORE} | keys if has_default else keys


class _PolicyFile(_Strict):
    format_version: int = Field(default=1, ge=1, le=1)
    min_photos: int = Field(default=1, ge=1)
    min_brightness: float | None = Field(default=None, ge=0, lt=255)
    max_overexposure: float | None = Field(default=None, gt=0, le=1)
    max_glare: float | None = Field(default=None, gt=0, le=1)
    min_sharpness: float | None = Field(default=None, ge=0)
    min_crispness: float | None = Field(default=None, ge=0)
    max_unfamiliar: float | None = Field(default=None, gt=0, le=1)
    off_subject: Annotated[Literal["ignore", "review"], _Folded] = "ignore"
    rules: list[_RuleEntry] = Field(min_length=1)
    costs: Costs | None = None


class PhotoLimit(NamedTuple):
    """The least or the most that a usable photo has of one measure."""

    key: str
    """The policy's key: `min_` or `max_`, and the measure."""
    bound: float
    fault: str
    """What a photo past the limit is, such as dark."""
    stated: bool = False
    """The policy sets it, so a photo that was not measured is not usable either."""

    @property
    def measure(self) -> str:
        """The measure's key in a photo's predictions."""
        return self.key[4:]

    def value(self, photo: PhotoPrediction) -> float | None:
        """Return a photo's measure, if it was taken."""
        return getattr(photo, self.measure)

    def allows(self, value: float) -> bool:
        """Tell whether a measure is within the limit."""
        return value >= self.bound if self.key.startswith("min") else value <= self.bound


DEFAULT_LIMITS = (
    PhotoLimit("min_brightness", 30, "dark"),
    PhotoLimit("max_overexposure", 0.3, "overexposed"),
    PhotoLimit("max_glare", 0.5, "veiled by glare"),
    PhotoLimit("min_sharpness", 10, "blurred"),
    PhotoLimit("min_crispness", 0.34, "blurred"),
)


@dataclass(frozen=True)
class Policy:
    """A policy, with its names resolved against one model's classes and grades."""

    model: Predictions
    """The header of the model's predictions, with no photo."""
    rules: tuple[Rule, ...]
    min_photos: int = 1
    photo_limits: tuple[PhotoLimit, ...] = DEFAULT_LIMITS
    costs: Costs | None = None
    reviews_outside: bool = False
    """What would fire a rule if it did not lie off the subject gives `review`."""

    @property
    def grades(self) -> tuple[str, ...]:
        """The names of the model's grades."""
        return tuple(self.model.grades)

    def with_scores(self, scores: Sequence[float]) -> Self:
        """Return the policy with another `min_score` for each rule."""
        pairs = zip(self.rules, scores, strict=True)
        return replace(self, rules=tuple(replace(rule, min_score=score) for rule, score in pairs))


def load_policy(source: PathLike | Mapping[str, Any], predictions: Predictions) -> Policy:
    """Read a policy, and refuse one that these predictions cannot honour.

    Args:
        source: a YAML file, or what it would hold.
        predictions: a run's, or a `Predictor.header` that only describes the model.
    """
    where = "The policy" if isinstance(source, Mapping) else source
    content = source if isinstance(source, Mapping) else read_yaml(source)
    if not isinstance(content, Mapping):
        raise OrdinalRCNNError(
            f"{where} is not a policy. It needs `rules:`, with lines such as "
            f"`- {{overall_at_least: {predictions.grades[-1]}, min_score: 0.5}}` below it."
        )
    with validating(where):
        file = _PolicyFile.model_validate(dict(content))
    model = predictions.model_copy(update={"images": [], "passed_over": []})
    rules = [
        _rule(entry, model, f"{where}, rule {number}") for number, entry in enumerate(file.rules, 1)
    ]
    limits = _limits(file, predictions.images, where)
    if file.max_unfamiliar not in (None, 1):
        _require_unfamiliar(predictions, where)
        limits.append(PhotoLimit("max_unfamiliar", file.max_unfamiliar, "unfamiliar", stated=True))
    reviews = file.off_subject == "review"
    return Policy(model, tuple(rules), file.min_photos, tuple(limits), file.costs, reviews)


def _require_unfamiliar(predictions: Predictions, where: object) -> None:
    calibration = predictions.model and predictions.model.calibration
    read = [photo.unfamiliar is not None for photo in predictions.images if photo.error is None]
    if not any(read or [predictions.images, calibration and calibration.distances]):
        raise OrdinalRCNNError(
            f"{where} sets max_unfamiliar, but the model gives no `unfamiliar`. Run `ordinal-rcnn "
            "calibrate` on its checkpoint and use the result, or remove the key."
        )


def _limits(
    file: _PolicyFile, photos: Sequence[PhotoPrediction], where: object
) -> list[PhotoLimit]:
    read = [photo for photo in photos if photo.error is None]
    if file.min_sharpness == 0 and file.min_crispness is None:
        file.min_crispness = 0
    limits = []
    for limit in DEFAULT_LIMITS:
        bound = getattr(file, limit.key)
        if bound is None:
            limits.append(limit)
        elif bound != (0 if limit.key.startswith("min") else 1):
            if read and all(limit.value(photo) is None for photo in read):
                raise OrdinalRCNNError(
                    f"{where} sets {limit.key}, but the predictions give no photo's "
                    f"{limit.measure}. Make them with `ordinal-rcnn predict`, or remove the key."
                )
            limits.append(limit._replace(bound=bound, stated=True))
    return limits


def _rule(entry: _RuleEntry, model: Predictions, where: str) -> Rule:
    def index(key: str, name: str, choices: Sequence[str]) -> int:
        for spelling in (str, fold):
            if spelling(name) in (spelled := list(map(spelling, choices))):
                return spelled.index(spelling(name))
        raise OrdinalRCNNError(
            f"{where}: the model has no {key} {name!r}. {suggest(name, choices)}"
        )

    name, share = entry.class_name, entry.min_coverage
    if entry.overall_at_least is not None:
        if name is not None or entry.grade_at_least is not None or entry.min_area or share:
            raise OrdinalRCNNError(
                f"{where}: overall_at_least reads the whole photo, and takes only min_score. Put "
                "class, grade_at_least, min_area and min_coverage in a rule of their own."
            )
    elif entry.grade_at_least is None and name is None:
        raise OrdinalRCNNError(f"{where}: give overall_at_least, grade_at_least or a class.")
    name = name if name is None else model.classes[index("class", name, model.classes)]
    least = entry.overall_at_least if entry.grade_at_least is None else entry.grade_at_least
    grade = UNGRADED if least is None else index("grade", least, model.grades)

    rule: Rule = RegionRule(grade, entry.min_score, name, entry.min_area)
    if share:
        rule = CoverageRule(grade, entry.min_score, name, entry.min_area, share)
    if entry.overall_at_least is not None:
        rule = OverallRule(grade, entry.min_score)
    elif name in model.ungraded_classes and grade <= 0:
        rule = replace(rule, grade=UNGRADED)
    if isinstance(rule, OverallRule) and grades_photos(model):
        return rule

    if rule.grade != UNGRADED and (name in model.ungraded_classes or not grades_regions(model)):
        raise OrdinalRCNNError(
            f"{where}: the model learned no grades for {name or 'any class'}, so the rule could "
            "never fire. Give a class and no grade, to act on any find of it"
            + (", or use overall_at_least." if grades_photos(model) else ".")
        )
    if entry.min_score < model.score_threshold:
        raise OrdinalRCNNError(
            f"{where}: min_score is {entry.min_score:g}, but the predictions keep only scores of "
            f"{model.score_threshold:g} or more. Raise min_score, or predict again with "
            f"--score-threshold {entry.min_score:g}."
        )
    return rule
