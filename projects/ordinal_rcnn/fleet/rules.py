"""The kinds of rule. They read a photo's regions, how much those cover, or its overall grade."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..structures.coverage import COVERAGE_SCORE, covered_share
from ..structures.grades import CLEAN, UNGRADED
from ..structures.photo_prediction import Detection, PhotoPrediction
from ..structures.photos import MAX_PIXELS
from ..structures.predictions import Predictions
from ..structures.records import Sample


class Match(NamedTuple):
    """What a rule sees in a photo, and the highest `min_score`s at which that has an effect."""

    photo: PhotoPrediction
    region: Detection | None
    """None stands for the whole photo."""
    looks: int
    """The grade that the model gives it; -1 is a clean photo, or a region with no grade."""
    could_be: int
    """The highest grade that is plausible."""
    act_at: float
    """-1 if only a higher grade than it looks would fire the rule."""
    review_at: float
    together: tuple[Detection, ...] = ()
    """The regions whose coverage the rule reads."""
    coverage: float | None = None


@dataclass(frozen=True)
class RegionRule:
    """It fires on a region of its classes that is graded, large and scored enough."""

    grade: int
    """UNGRADED: the rule's class counts whatever its grade."""
    min_score: float
    class_name: str | None = None
    min_area: float = 0.0

    def matches(self, photo: PhotoPrediction, model: Predictions) -> Iterator[Match]:
        """Yield the regions that the rule covers, or would at the top of their interval.

        Findings whose box is the whole photo compete for one score, so their chances are pooled.
        """
        whole = []
        for region in photo.detections:
            looks = UNGRADED if region.grade is None else region.grade
            top, area = max(looks, *region.grade_interval or (looks,)), area_share(photo, region)
            if self._covers(region.class_name, top, area):
                act_at = region.score if looks >= self.grade else -1
                match = Match(photo, region, looks, top, act_at, region.score)
                if area and area > 0.999:
                    whole.append(match)
                yield match
        if len(whole) > 1:
            sure = [match.act_at for match in whole if match.act_at >= 0]
            yield max(whole, key=lambda match: match.act_at)._replace(
                act_at=_any_of(sure) if sure else -1,
                review_at=_any_of([match.review_at for match in whole]),
            )

    def holds(self, sample: Sample, classes: Sequence[str], model: Predictions) -> bool | None:
        """Tell whether the rule covers a photo's labels. None: the labels leave it open.

        Args:
            classes: the labels' classes, spelled as the model spells them.
        """
        size = sample.width * sample.height
        labels = [(r.class_id, r.grade, r.bbox[2] * r.bbox[3] / size) for r in sample.regions]
        named = sample.class_grades and any(name in model.classes for name in classes)
        labels += [(class_id, grade, 1.0) for class_id, grade in sample.class_grades if named]
        could = False
        for class_id, grade, area in labels:
            name = classes[class_id]
            least = UNGRADED if name in model.ungraded_classes else 0
            if self._covers(name, max(grade, least), area):
                return True
            could |= grade < least and self._covers(name, self.grade, area)
        if CLEAN <= sample.level <= max(self.grade, CLEAN):
            return False
        if sample.boxed or named:
            return None if could else False
        # A photo's grade gives no class and no area, so it is taken to meet those of the rule.
        return True if sample.level > self.grade >= 0 else None

    def describe(self, grades: Sequence[str]) -> str:
        """Say what the rule covers, such as `mud, moderate or above`."""
        text = self.class_name or "any class"
        text += f", {_from_grade(self.grade, grades)}" * (self.grade != UNGRADED)
        return text + f", at least {100 * self.min_area:g}% of the photo" * (self.min_area > 0)

    def _covers(self, class_name: str, grade: int, area: float | None) -> bool:
        return (
            self.class_name in (None, class_name)
            and grade >= self.grade
            and (area is None or area >= self.min_area)
        )


@dataclass(frozen=True)
class CoverageRule(RegionRule):
    """It fires when such regions together cover a share of the subject, or else of the photo."""

    min_coverage: float = 0.0

    def matches(self, photo: PhotoPrediction, model: Predictions) -> Iterator[Match]:
        """Yield the photo's regions as one, at the highest score at which they cover enough."""
        each = {id(x.region): x for x in reversed(list(super().matches(photo, model)))}.values()
        ranked = sorted(each, key=lambda match: -match.review_at)
        could = [match.region for match in ranked if match.region]
        sure = [match.region for match in ranked if match.region and match.act_at >= 0]
        act_at, review_at = self._enough_at(photo, sure), self._enough_at(photo, could)
        fires = act_at >= self.min_score
        shown = tuple(x for x in (sure if fires else could) if x.score >= self.min_score)
        share = _share(photo, shown)
        stated = (photo.coverage or {}).get(model.grades[self.grade], 0)
        if stated >= self.min_coverage and not (self.class_name or self.min_area):
            act_at, share = max(act_at, COVERAGE_SCORE), share if fires else stated
        looks = self.grade if act_at >= self.min_score else max(self.grade - 1, UNGRADED)
        if (review_at := max(act_at, review_at)) >= 0:
            first = next(iter(shown), None)
            yield Match(photo, first, looks, self.grade, act_at, review_at, shown, share)

    def holds(self, sample: Sample, classes: Sequence[str], model: Predictions) -> bool | None:
        """Tell whether the rule covers a photo's labels. None: the labels leave it open."""
        if (any_region := super().holds(sample, classes, model)) is False or not sample.boxed:
            return None if any_region is not False else False
        size, outlined = (sample.width, sample.height), model.model and model.model.outlines_subject

        def enough(ungraded_as: int) -> bool:
            regions = [
                region
                for region in sample.regions
                if self._covers(
                    classes[region.class_id],
                    max(ungraded_as, 0) if region.grade == UNGRADED else region.grade,
                    region.bbox[2] * region.bbox[3] / math.prod(size),
                )
            ]
            subject = sample.subject if outlined else None
            return covered_share(regions, size, subject) >= self.min_coverage

        if enough(0):
            return True
        # Without the vehicle's outline, its share of the photo is not known.
        return None if enough(self.grade) or (outlined and not sample.subject) else False

    def describe(self, grades: Sequence[str]) -> str:
        """Say what the rule covers, such as `mud, moderate or above, covering 20% or more`."""
        return f"{super().describe(grades)}, covering {100 * self.min_coverage:g}% or more"

    def _enough_at(self, photo: PhotoPrediction, ranked: Sequence[Detection]) -> float:
        """Return the score of the region with which the best ones cover enough, or -1."""
        rows = range(len(ranked))
        row = bisect_left(rows, self.min_coverage, key=lambda n: _share(photo, ranked[: n + 1]))
        return ranked[row].score if row in rows else -1


def _share(photo: PhotoPrediction, regions: Sequence[Detection]) -> float:
    """In a photo of unknown size, any region covers enough."""
    size = photo.width or 0, photo.height or 0
    if not 0 < math.prod(size) <= MAX_PIXELS:
        return float(bool(regions))
    return covered_share(regions, size, photo.outline)


@dataclass(frozen=True)
class OverallRule:
    """It fires on a photo that reaches its grade with a probability of `min_score` or more."""

    grade: int
    min_score: float

    def matches(self, photo: PhotoPrediction, model: Predictions) -> Iterator[Match]:
        """Yield the whole photo and, if it has no grade of its own, the regions that imply one."""
        overall = model.overall_of(photo)
        if overall is None or overall.level is None:
            return
        chance = round(min(1, sum(overall.probs[self.grade + 1 :])), 6)
        looks, top = overall.level - 1, max(overall.grade_interval or (0, 0)) - 1
        review_at = math.inf if top >= self.grade else chance
        yield Match(photo, None, looks, max(looks, top, self.grade), chance, review_at)
        if overall.grade_interval is None and not grades_photos(model):
            for match in RegionRule(self.grade, self.min_score).matches(photo, model):
                yield match._replace(act_at=-1)

    def holds(self, sample: Sample, classes: Sequence[str], model: Predictions) -> bool | None:
        """Tell whether the rule covers a photo's labels. None: the labels leave it open."""
        if sample.level != UNGRADED:
            return sample.level > self.grade
        return RegionRule(self.grade, self.min_score).holds(sample, classes, model)

    def describe(self, grades: Sequence[str]) -> str:
        """Say what the rule covers, such as `the whole photo, moderate or above`."""
        return f"the whole photo, {_from_grade(self.grade, grades)}"


Rule = RegionRule | OverallRule


def grades_photos(model: Predictions) -> bool:
    """Tell whether a photo's overall grade is the network's own, and not implied by its boxes."""
    return bool(model.model and model.model.grades_photos)


def grades_regions(model: Predictions) -> bool:
    """Tell whether the model grades the regions of any class."""
    return any(name not in model.ungraded_classes for name in model.classes)


def area_share(photo: PhotoPrediction, region: Detection) -> float | None:
    """Return a region's share of its photo, or None if the photo's size is not given."""
    if not photo.width or not photo.height:
        return None
    return region.bbox[2] * region.bbox[3] / (photo.width * photo.height)


def _any_of(chances: Sequence[float]) -> float:
    return 1 - math.prod(1 - chance for chance in chances)


def _from_grade(grade: int, grades: Sequence[str]) -> str:
    return grades[grade] + " or above" * (grade < len(grades) - 1)
