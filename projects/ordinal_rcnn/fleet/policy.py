"""The policy file: which findings call for a wash, and what makes a photo usable."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from ..structures.errors import OrdinalRCNNError, suggest, validating
from ..structures.grades import UNGRADED
from ..structures.photo_prediction import COVERAGE_SCORE, PhotoPrediction
from ..structures.predictions import Predictions
from ..structures.storage import PathLike, read_yaml
from ..structures.tables import fold, tidy
from ..structures.vehicles import name_key
from ..structures.wording import counted, warnings_of
from .default_policy import action_grade, default_policy
from .rules import (
    DEFAULT_REVIEW_PROBABILITY,
    CoverageRule,
    OverallRule,
    RegionRule,
    Rule,
    grades_photos,
    grades_regions,
)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Costs(_Strict):
    """The price of a wash, of a dirty vehicle that is missed, and of a person's review."""

    wash: float = Field(gt=0, lt=1e12)
    missed: float = Field(gt=0, lt=1e12)
    review: float = Field(default=0, ge=0, lt=1e12)


class _RuleEntry(_Strict):
    class_name: str | None = Field(default=None, alias="class")
    grade_at_least: str | None = None
    overall_at_least: str | None = None
    min_score: float = Field(ge=0, lt=1)
    min_area: float = Field(default=0.0, ge=0, lt=1)
    min_coverage: float | None = Field(default=None, gt=0, le=1)

    @model_validator(mode="before")
    @classmethod
    def _default_min_score(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and keys.get("min_coverage") is not None:
            return {"min_score": COVERAGE_SCORE, **keys}
        return keys


_View = Annotated[str, Field(max_length=200), AfterValidator(tidy)]


class _PolicyFile(_Strict):
    format_version: int = Field(default=1, ge=1, le=1)
    min_photos: int = Field(default=1, ge=1)
    views: list[_View] = Field(default=[], max_length=100)
    min_brightness: float | None = Field(default=None, ge=0, lt=255)
    max_overexposure: float | None = Field(default=None, gt=0, le=1)
    max_glare: float | None = Field(default=None, gt=0, le=1)
    min_sharpness: float | None = Field(default=None, ge=0)
    min_crispness: float | None = Field(default=None, ge=0)
    max_unfamiliar: float | None = Field(default=None, gt=0, le=1)
    min_resolution: float | None = Field(default=None, ge=0)
    review_probability: float = Field(default=DEFAULT_REVIEW_PROBABILITY, gt=0, le=1)
    off_subject: Annotated[
        Literal["ignore", "review"], BeforeValidator(lambda value: fold(str(value)))
    ] = "review"
    rules: list[_RuleEntry] = Field(min_length=1)
    costs: Costs | None = None

    @field_validator("views")
    @classmethod
    def _check_views(cls, views: list[str]) -> list[str]:
        keys = [name_key(view) for view in views]
        for view, key in zip(views, keys, strict=True):
            if not key or not view.isprintable() or keys.count(key) > 1:
                raise ValueError(f"{view!r} is no name, or is given twice. Name each view once")
        return views


class PhotoLimit(NamedTuple):
    """A minimum or a maximum on one quality measure of a usable photo."""

    side: Literal["min", "max"]
    measure: str
    """The field of `PhotoPrediction`. The policy's key is `<side>_<measure>`."""
    threshold: float
    kind: str
    """The `Reason.kind` of a photo that fails."""
    fault: str
    """Completes "the photo is too ..."."""
    explicit: bool = False
    """The policy sets it, so a photo that was not measured fails too."""

    def allows(self, value: float) -> bool:
        """Tell whether a value is within the limit."""
        return value >= self.threshold if self.side == "min" else value <= self.threshold


DEFAULT_LIMITS = (
    PhotoLimit("min", "resolution", 0.33, "small", "small"),
    PhotoLimit("min", "brightness", 30, "dark", "dark"),
    PhotoLimit("max", "overexposure", 0.3, "overexposed", "overexposed"),
    PhotoLimit("max", "glare", 0.5, "glare", "veiled by glare"),
    PhotoLimit("min", "sharpness", 10, "blurred", "blurred"),
    PhotoLimit("min", "crispness", 0.34, "blurred", "blurred"),
    PhotoLimit("max", "unfamiliar", 0.99, "unfamiliar", "unfamiliar"),
)
_MODEL_MEASURES = ("resolution", "unfamiliar")
"""These compare a photo with what the model learned from, so the photo alone cannot give them."""


@dataclass(frozen=True)
class Policy:
    """A policy, with its names resolved against one model's classes and grades."""

    header: Predictions
    """The model's predictions without their photos: its classes, grades and calibration."""
    rules: tuple[Rule, ...]
    min_photos: int = 1
    photo_limits: tuple[PhotoLimit, ...] = DEFAULT_LIMITS
    costs: Costs | None = None
    review_off_subject: bool = True
    """Give `review` where a rule would fire on something outside the vehicle's outline."""
    source: str = "The policy"
    """What messages call it."""
    views: tuple[str, ...] = ()
    """Each needs a usable photo."""

    @property
    def summary(self) -> str:
        """Which policy this is, and its rules, in one line."""
        rules = (
            f"{rule.describe(self.grades)} (min_score {rule.min_score:g})" for rule in self.rules
        )
        return f"{self.source} acts on {'; or on '.join(rules)}."

    @property
    def grades(self) -> list[str]:
        """The names of the model's grades."""
        return self.header.grades

    def measurements(self, photo: PhotoPrediction) -> list[tuple[PhotoLimit, float | None]]:
        """Return the limits that apply to a photo, each with the photo's value if it has one.

        By default blur goes by crispness, and by sharpness only in a photo that lacks it: a
        close-up of smooth paint is crisp but not sharp.
        """
        unused = "crispness" if photo.crispness is None else "sharpness"
        limits = [each for each in self.photo_limits if each.explicit or each.measure != unused]
        return [(limit, getattr(photo, limit.measure)) for limit in limits]

    def can_judge(self, photo: PhotoPrediction) -> bool:
        """Tell whether what is found in a photo counts. A model grades a tomato too, at random."""
        return all(
            value is None or limit.allows(value)
            for limit, value in self.measurements(photo)
            if limit.measure in _MODEL_MEASURES
        )

    def with_scores(self, scores: Sequence[float]) -> Self:
        """Return the policy with another `min_score` for each rule."""
        pairs = zip(self.rules, scores, strict=True)
        return replace(self, rules=tuple(replace(rule, min_score=score) for rule, score in pairs))


def load_policy(source: PathLike | Mapping[str, Any] | None, predictions: Predictions) -> Policy:
    """Read a policy, and refuse one that cannot be applied to these predictions.

    Args:
        source: a YAML file, its contents, or None for the default policy.
        predictions: a run's, or a `Predictor.header`, which only describes the model.
    """
    if source is None:
        where, content = "The default policy", default_policy(predictions)
    elif isinstance(source, Mapping):
        where, content = "The policy", dict(source)
    else:
        where, content = str(source), read_yaml(source)
    if not isinstance(content, Mapping):
        raise OrdinalRCNNError(
            f"{where} is not a policy. It needs `rules:`, with lines such as "
            f"`- {{overall_at_least: {predictions.grades[-1]}, min_score: 0.5}}` below it."
        )
    with validating(where):
        file = _PolicyFile.model_validate(dict(content))
    header = predictions.model_copy(update={"images": [], "passed_over": []})
    rules = tuple(
        replace(
            _build_rule(entry, header, f"{where}, rule {number}"),
            review_probability=file.review_probability,
        )
        for number, entry in enumerate(file.rules, 1)
    )
    if grades_photos(header) and file.review_probability < 1:
        rules = _with_fallbacks(rules, header)
    limits = _build_limits(file, predictions, where)
    review_off_subject = file.off_subject == "review"
    return Policy(
        header,
        rules,
        file.min_photos,
        limits,
        file.costs,
        review_off_subject,
        where,
        tuple(file.views),
    )


def _build_rule(entry: _RuleEntry, header: Predictions, where: str) -> Rule:
    is_overall = entry.overall_at_least is not None
    names_regions = entry.class_name is not None or entry.grade_at_least is not None
    if not (is_overall or names_regions):
        raise OrdinalRCNNError(f"{where}: give overall_at_least, grade_at_least or a class.")
    if is_overall and (names_regions or entry.min_area or entry.min_coverage):
        raise OrdinalRCNNError(
            f"{where}: overall_at_least reads the whole photo, and takes only min_score. Put "
            "class, grade_at_least, min_area and min_coverage in a rule of their own."
        )

    class_name, grade = None, UNGRADED
    if entry.class_name is not None:
        class_name = header.classes[_index_of(entry.class_name, header.classes, "class", where)]
    grade_name = entry.overall_at_least if is_overall else entry.grade_at_least
    if grade_name is not None:
        grade = _index_of(grade_name, header.grades, "grade", where)
    if class_name in header.ungraded_classes and grade == 0:
        grade = UNGRADED
    if is_overall and grades_photos(header):
        return OverallRule(grade, entry.min_score)

    # Any other rule depends on detections, even an overall one: they give the photo its grade.
    if grade != UNGRADED and (class_name in header.ungraded_classes or not grades_regions(header)):
        raise OrdinalRCNNError(
            f"{where}: the model learned no grades for {class_name or 'any class'}, so the rule "
            "could never fire. Give a class and no grade, to act on any find of it"
            + (", or use overall_at_least." if grades_photos(header) else ".")
        )
    if entry.min_score < header.score_threshold:
        raise OrdinalRCNNError(
            f"{where}: min_score is {entry.min_score:g}, but the predictions keep only scores of "
            f"{header.score_threshold:g} or more. Raise min_score, or predict again with "
            f"--score-threshold {entry.min_score:g}."
        )
    if is_overall:
        return OverallRule(grade, entry.min_score)
    if entry.min_coverage:
        return CoverageRule(grade, entry.min_score, class_name, entry.min_area, entry.min_coverage)
    return RegionRule(grade, entry.min_score, class_name, entry.min_area)


def _with_fallbacks(rules: tuple[Rule, ...], header: Predictions) -> tuple[Rule, ...]:
    """Where no rule reads the photo's own grade, let it raise doubt: a detector misses dirt."""
    on_regions = [rule for rule in rules if isinstance(rule, RegionRule)]
    if len(on_regions) < len(rules):
        return rules
    guarded = []
    for rule in on_regions:
        grade = rule.grade
        if grade == UNGRADED:
            grade = action_grade(header.grades)
        fallback = OverallRule(grade, rule.min_score, rule.review_probability)
        guarded.append(replace(rule, fallback=fallback))
    return tuple(guarded)


def _index_of(name: str, choices: Sequence[str], what: str, where: str) -> int:
    """Find a class or a grade by its exact name, or else whatever its letter case."""
    if name in choices:
        return choices.index(name)
    folded = [fold(choice) for choice in choices]
    if fold(name) in folded:
        return folded.index(fold(name))
    raise OrdinalRCNNError(f"{where}: the model has no {what} {name!r}. {suggest(name, choices)}")


def _build_limits(
    file: _PolicyFile, predictions: Predictions, where: object
) -> tuple[PhotoLimit, ...]:
    photos = [photo for photo in predictions.images if photo.error is None]

    def none_has(measure: str) -> bool:
        return bool(photos) and all(getattr(photo, measure) is None for photo in photos)

    if file.min_sharpness == 0 and file.min_crispness is None:
        file.min_crispness = 0  # `min_sharpness: 0` turns off both measures of blur
    limits = []
    for limit in DEFAULT_LIMITS:
        key = f"{limit.side}_{limit.measure}"
        threshold = getattr(file, key)
        turned_off = 0 if limit.side == "min" else 1
        if threshold is None:
            limits.append(limit)
        elif threshold != turned_off:
            if limit.measure == "unfamiliar":
                _require_outlier_scores(predictions, none_has("unfamiliar"), where)
            elif none_has(limit.measure):
                raise OrdinalRCNNError(
                    f"{where} sets {key}, but the predictions give no photo's {limit.measure}. "
                    "Make them with `ordinal-rcnn predict`, or remove the key."
                )
            limits.append(limit._replace(threshold=threshold, explicit=True))
    return tuple(limits)


def _require_outlier_scores(predictions: Predictions, none_scored: bool, where: object) -> None:
    # The service starts with no photos, so only the calibration shows whether they are scored.
    if none_scored or not (predictions.images or _scores_outliers(predictions)):
        raise OrdinalRCNNError(
            f"{where} sets max_unfamiliar, but the model gives no `unfamiliar`. Run "
            "`ordinal-rcnn calibrate` on its checkpoint and use the result, or remove the key."
        )


def _scores_outliers(header: Predictions) -> bool:
    calibration = header.model.calibration if header.model else None
    return calibration is not None and bool(calibration.distances)


def find_blind_spots(policy: Policy, photos: Sequence[PhotoPrediction] = ()) -> list[str]:
    """Return a warning for each check that this model, or these predictions, cannot support."""
    header = policy.header
    photos = [photo for photo in photos if photo.error is None]
    reads_overall = any(isinstance(rule, OverallRule) for rule in policy.rules)

    notes = []
    checks_outliers = any(limit.measure == "unfamiliar" for limit in policy.photo_limits)
    is_scored = _scores_outliers(header) or any(each.unfamiliar is not None for each in photos)
    if checks_outliers and not is_scored:
        notes.append(
            "The model is not calibrated to know unfamiliar photos, so a photo of something else "
            "can pass as `ok`. Run `ordinal-rcnn calibrate` and predict again."
        )
    certain = sum(
        region.grade is not None and not (region.grade_interval or region.grade_probs)
        for photo in photos
        for region in photo.detections
    )
    if certain:
        regions = counted(certain, "region")
        notes.append(f"With no grade interval or grade_probs, {regions} cannot be found doubtful.")

    listed = defaultdict(list)
    for photo in photos:
        skipped = " or ".join(
            limit.fault
            for limit, value in policy.measurements(photo)
            if value is None and not limit.explicit and limit.measure not in _MODEL_MEASURES
        )
        if skipped:
            heading = f"Photos that lack their measures cannot be found too {skipped}"
            listed[heading].append(photo.file_name)
    if not (reads_overall and grades_photos(header)):
        # A rule that names no class covers every graded class.
        named = {getattr(rule, "class_name", None) for rule in policy.rules}
        listed["Classes that no rule covers never change a verdict"] = [
            name
            for name in header.classes
            if name not in named and (None not in named or name in header.ungraded_classes)
        ]
    return notes + warnings_of(listed)
