"""A policy's three kinds of rule: on one region, on regions' coverage, and on the photo's grade."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..structures.annotations import Region, Sample
from ..structures.grades import UNGRADED, at_least
from ..structures.masks import covered_share
from ..structures.photo_prediction import COVERAGE_SCORE, Detection, PhotoPrediction
from ..structures.photos import MAX_PIXELS
from ..structures.predictions import Predictions

NEVER = -1.0
"""A score below every threshold."""
DEFAULT_REVIEW_PROBABILITY = 0.1
"""Where there is no grade interval, a grade is in doubt if it, or a higher one, is this likely."""


class Match(NamedTuple):
    """Something in a photo that a rule covers, with the scores to compare with its `min_score`."""

    photo: PhotoPrediction
    region: Detection | None
    """None stands for the whole photo."""
    grade: int
    """The predicted grade; -1 for a clean photo, or a region with no grade."""
    max_grade: int
    """The top of its grade interval."""
    act_score: float
    """The verdict is `act` if this reaches `min_score`. NEVER if `grade` is below the rule's."""
    review_score: float
    """The verdict is at least `review` if this reaches `min_score`. It goes by `max_grade`."""
    coverage: float | None = None
    """For a coverage rule: the share of the vehicle, or of the photo, that is dirty."""
    covering: tuple[Detection, ...] = ()
    tails: tuple[float, ...] = ()
    """For the whole photo: P(grade >= k) for each k."""


@dataclass(frozen=True)
class RegionRule:
    """Fires on a detection whose class, grade, area and score all qualify."""

    grade: int
    """The minimum grade. UNGRADED: the rule's class counts whatever its grade."""
    min_score: float
    class_name: str | None = None
    min_area: float = 0.0
    review_probability: float = field(default=DEFAULT_REVIEW_PROBABILITY, kw_only=True)
    fallback: "OverallRule | None" = field(default=None, kw_only=True)
    """Gives `review` to a photo that is graded dirty, but has no box that accounts for it."""

    def covers(self, class_name: str, grade: int, area: float | None) -> bool:
        """Tell whether a region qualifies, its score aside. An unknown area is large enough."""
        return (
            self.class_name in (None, class_name)
            and grade >= self.grade
            and (area is None or area >= self.min_area)
        )

    def match(self, photo: PhotoPrediction, header: Predictions) -> list[Match]:
        """Return the detections that the rule covers, or would at the top of their interval."""
        matches = self._match_each(photo)
        # Classes whose box is the whole photo split one probability between them, so that none
        # may reach the threshold alone. They also count together, as independent events.
        whole = [each for each in matches if (area_share(photo, each.region) or 0) > 0.999]
        if len(whole) > 1:
            act_scores = [each.act_score for each in whole if each.act_score != NEVER]
            pooled = max(whole, key=lambda each: each.act_score)._replace(
                act_score=_noisy_or(act_scores) if act_scores else NEVER,
                review_score=_noisy_or([each.review_score for each in whole]),
            )
            matches.append(pooled)
        return matches + self._match_unboxed(photo, header)

    def describe(self, grades: Sequence[str]) -> str:
        """Say what the rule covers, such as `mud, moderate or above`."""
        parts = [self.class_name or "any class"]
        if self.grade != UNGRADED:
            parts.append(_grade_or_above(self.grade, grades))
        if self.min_area > 0:
            parts.append(f"at least {100 * self.min_area:g}% of the photo")
        return ", ".join(parts)

    def _match_unboxed(self, photo: PhotoPrediction, header: Predictions) -> list[Match]:
        if self.fallback is None:
            return []
        for region in photo.detections:
            is_as_dirty = region.grade is None or region.grade >= self.fallback.grade
            if is_as_dirty and region.score >= self.min_score:
                return []
        return _as_doubts(self.fallback.match(photo, header))

    def _max_grade(self, region: Detection) -> int:
        if region.grade is None:
            return UNGRADED
        if region.grade_interval:
            return max(region.grade, region.grade_interval[1])
        tails = at_least(np.array(region.grade_probs or []))
        return max(region.grade, _max_plausible(tails.tolist(), self.review_probability))

    def _match_each(self, photo: PhotoPrediction) -> list[Match]:
        matches = []
        for region in photo.detections:
            grade = UNGRADED if region.grade is None else region.grade
            max_grade = self._max_grade(region)
            if self.covers(region.class_name, max_grade, area_share(photo, region)):
                act_score = region.score if grade >= self.grade else NEVER
                matches.append(Match(photo, region, grade, max_grade, act_score, region.score))
        return matches


@dataclass(frozen=True)
class CoverageRule(RegionRule):
    """Fires when enough of the vehicle, or of the photo, is at least as dirty as its grade.

    It reads the photo's map, where `min_score` is a place's probability of that grade or worse. A
    map knows no classes and no single regions, so a rule about those adds up detections instead.
    """

    min_coverage: float = 0.0

    def match(self, photo: PhotoPrediction, header: Predictions) -> list[Match]:
        """Return one match, scored by the highest threshold that keeps enough coverage."""
        if photo.grade_map is None or self.class_name or self.min_area:
            return self._match_regions(photo, header)
        tails = photo.grade_map.points(photo.outline).astype(float).round(6)
        dirty, certain = tails[0], tails[self.grade]
        # As for a detection: dirt is in doubt if, being dirt, it may well reach the grade.
        possible = np.where(certain >= self.review_probability * dirty, dirty, certain)
        act_score, review_score = (
            float(np.quantile(each, 1 - self.min_coverage, method="lower"))
            for each in (certain, np.maximum(certain, possible))
        )
        fires = act_score >= self.min_score
        coverage = float(((certain if fires else possible) >= self.min_score).mean())
        below = max(self.grade - 1, UNGRADED)
        grade = self.grade if fires else below
        covering = tuple(
            each.region
            for each in self._match_each(photo)
            if each.region and (each.act_score if fires else each.review_score) >= self.min_score
        )
        scores = act_score, review_score
        matches = [Match(photo, None, grade, self.grade, *scores, coverage, covering)]
        if certain.max() < self.min_score:
            # The map has no such dirt. If the boxes or the photo's grade do, the map may be wrong.
            boxed = replace(self, fallback=None)._match_regions(photo, header)
            matches += _as_doubts([each._replace(grade=below) for each in boxed])
            matches += _as_doubts(self.fallback.match(photo, header) if self.fallback else [])
        return matches

    def _match_regions(self, photo: PhotoPrediction, header: Predictions) -> list[Match]:
        ranked = sorted(self._match_each(photo), key=lambda each: each.review_score)[::-1]
        possible = [each.region for each in ranked if each.region]
        certain = [each.region for each in ranked if each.region and each.act_score != NEVER]
        act_score = self._covering_score(photo, certain)
        fires = act_score >= self.min_score
        candidates = certain if fires else possible
        covering = tuple(region for region in candidates if region.score >= self.min_score)
        coverage = _coverage(photo, covering)

        # The photo's own `coverage` knows no classes and no areas, so only a rule without them
        # can use it.
        stored = (photo.coverage or {}).get(header.grades[self.grade], 0)
        if stored >= self.min_coverage and not (self.class_name or self.min_area):
            act_score = max(act_score, COVERAGE_SCORE)
            if not fires:
                coverage = stored

        review_score = max(act_score, self._covering_score(photo, possible))
        if review_score == NEVER:
            return self._match_unboxed(photo, header)
        grade = self.grade if act_score >= self.min_score else max(self.grade - 1, UNGRADED)
        region = covering[0] if covering else None
        match = Match(photo, region, grade, self.grade, act_score, review_score, coverage, covering)
        return [match, *self._match_unboxed(photo, header)]

    def describe(self, grades: Sequence[str]) -> str:
        """Say what the rule covers, such as `mud, moderate or above, covering 20% or more`."""
        return f"{super().describe(grades)}, covering {100 * self.min_coverage:g}% or more"

    def _covering_score(self, photo: PhotoPrediction, ranked: Sequence[Detection]) -> float:
        """Return the highest score threshold that keeps enough of `ranked`, which is best first."""
        last = bisect_left(
            range(len(ranked)),
            self.min_coverage,
            key=lambda index: _coverage(photo, ranked[: index + 1]),
        )
        return ranked[last].score if last < len(ranked) else NEVER


@dataclass(frozen=True)
class OverallRule:
    """Fires on a photo whose P(grade >= `grade`) is `min_score` or more."""

    grade: int
    min_score: float
    review_probability: float = DEFAULT_REVIEW_PROBABILITY

    def match(self, photo: PhotoPrediction, header: Predictions) -> list[Match]:
        """Return the whole photo and, if it has no grade interval, the regions that raise doubt."""
        overall = header.overall_of(photo)
        if overall is None or overall.level is None:
            return []
        tails = tuple(at_least(np.array(overall.probs))[1:].clip(max=1).round(6).tolist())
        probability, grade = tails[self.grade], overall.level - 1
        if overall.grade_interval:
            top = overall.grade_interval[1] - 1
        else:
            top = _max_plausible(tails, self.review_probability)
        # An interval that reaches the rule's grade gives `review` at any threshold.
        review_score = math.inf if top >= self.grade else probability
        max_grade = max(grade, top, self.grade)
        matches = [Match(photo, None, grade, max_grade, probability, review_score, tails=tails)]
        if overall.grade_interval is None and not grades_photos(header):
            rule = RegionRule(self.grade, self.min_score, review_probability=1)
            matches += _as_doubts(rule.match(photo, header))
        return matches

    def describe(self, grades: Sequence[str]) -> str:
        """Say what the rule covers, such as `the whole photo, moderate or above`."""
        return f"the whole photo, {_grade_or_above(self.grade, grades)}"


Rule = RegionRule | OverallRule


def grades_photos(header: Predictions) -> bool:
    """Tell whether a photo's overall grade comes from a photo head, and not from its boxes."""
    return header.model is not None and header.model.grades_photos


def grades_regions(header: Predictions) -> bool:
    """Tell whether the model grades the regions of any class."""
    return any(name not in header.ungraded_classes for name in header.classes)


def area_share(photo: PhotoPrediction | Sample, region: Detection | Region | None) -> float | None:
    """Return a box's share of its photo, or None with no box or no size of the photo."""
    if region is None or not photo.width or not photo.height:
        return None
    return region.bbox[2] * region.bbox[3] / (photo.width * photo.height)


def _as_doubts(matches: Sequence[Match]) -> list[Match]:
    return [each._replace(act_score=NEVER) for each in matches]


def _coverage(photo: PhotoPrediction, regions: Sequence[Detection]) -> float:
    size = photo.width or 0, photo.height or 0
    if not 0 < math.prod(size) <= MAX_PIXELS:
        # It cannot be measured, so any region is taken to cover enough: doubt goes against `ok`.
        return 1.0 if regions else 0.0
    return covered_share(regions, size, photo.outline)


def _max_plausible(tails: Sequence[float], probability: float) -> int:
    """Return the highest k whose P(grade >= k) reaches `probability`. A probability of 1 is off."""
    if probability >= 1:
        return UNGRADED
    return max((k for k, tail in enumerate(tails) if tail >= probability), default=UNGRADED)


def _noisy_or(probabilities: Sequence[float]) -> float:
    return 1 - math.prod(1 - each for each in probabilities)


def _grade_or_above(grade: int, grades: Sequence[str]) -> str:
    return grades[grade] if grade == len(grades) - 1 else f"{grades[grade]} or above"
