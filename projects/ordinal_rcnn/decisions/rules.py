"""The two kinds of rule: one reads a photo's regions, the other its overall grade."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..core.predictions import Detection, PhotoPrediction, Predictions
from ..core.records import Sample


class Match(NamedTuple):
    """What a rule sees in a photo, and the highest `min_score`s at which that has an effect."""

    photo: PhotoPrediction
    region: Detection | None
    """None stands for the whole photo."""
    looks: int
    """The grade that the model gives it; -1 is clean."""
    could_be: int
    """The highest grade that is plausible."""
    act_at: float
    """-1 if only a higher grade than it looks would fire the rule."""
    review_at: float


@dataclass(frozen=True)
class RegionRule:
    """It fires on a region of its classes that is graded, large and scored enough."""

    grade: int
    min_score: float
    class_name: str | None = None
    min_area: float = 0.0

    def matches(self, photo: PhotoPrediction, model: Predictions) -> Iterator[Match]:
        """Yield the regions that the rule covers, or would at the top of their interval."""
        for region in photo.detections:
            top, area = top_grade(region), area_share(photo, region)
            if self._covers(region.class_name, top, area):
                act_at = region.score if region.grade >= self.grade else -1
                yield Match(photo, region, region.grade, top, act_at, region.score)

    def holds(self, sample: Sample, classes: Sequence[str]) -> bool | None:
        """Tell whether the rule covers a photo's labels. None: the labels leave it open."""
        labels = [
            (each.class_id, each.grade, each.bbox[2] * each.bbox[3] / sample.width / sample.height)
            for each in sample.regions
        ]
        labels += [(class_id, grade, 1.0) for class_id, grade in sample.class_grades]
        if any(self._covers(classes[id_], max(grade, 0), area) for id_, grade, area in labels):
            return True
        if 0 <= sample.level <= self.grade:
            return False
        if labels or sample.boxed:
            ungraded = ((classes[id_], area) for id_, grade, area in labels if grade < 0)
            could = any(self._covers(name, self.grade, area) for name, area in ungraded)
            return None if could else False
        # A grade on the whole photo says neither which class has it nor how large that is.
        any_region = self.class_name is None or [self.class_name] == list(classes)
        return True if sample.level > self.grade and any_region and not self.min_area else None

    def describe(self, grades: Sequence[str]) -> str:
        """Say what the rule covers, such as `mud, moderate or above`."""
        text = f"{self.class_name or 'any class'}, {_from_grade(self.grade, grades)}"
        return text + f", at least {100 * self.min_area:g}% of the photo" * (self.min_area > 0)

    def _covers(self, class_name: str, grade: int, area: float | None) -> bool:
        return (
            self.class_name in (None, class_name)
            and grade >= self.grade
            and (area is None or area >= self.min_area)
        )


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
        review_at = 1.0 if top >= self.grade else chance
        yield Match(photo, None, looks, max(looks, top, self.grade), chance, review_at)
        if photo.overall is None:
            for match in RegionRule(self.grade, self.min_score).matches(photo, model):
                yield match._replace(act_at=-1)

    def holds(self, sample: Sample, classes: Sequence[str]) -> bool | None:
        """Tell whether the rule covers a photo's labels. None: the labels leave it open."""
        if sample.level >= 0:
            return sample.level > self.grade
        return RegionRule(self.grade, self.min_score).holds(sample, classes)

    def describe(self, grades: Sequence[str]) -> str:
        """Say what the rule covers, such as `the whole photo, moderate or above`."""
        return f"the whole photo, {_from_grade(self.grade, grades)}"


Rule = RegionRule | OverallRule


def top_grade(region: Detection) -> int:
    """Return the highest grade that a region may have: the top of its interval, if it has one."""
    return max(region.grade, *region.grade_interval or (0, 0))


def area_share(photo: PhotoPrediction, region: Detection) -> float | None:
    """Return a region's share of its photo, or None if the photo's size is not given."""
    if not photo.width or not photo.height:
        return None
    return region.bbox[2] * region.bbox[3] / (photo.width * photo.height)


def _from_grade(grade: int, grades: Sequence[str]) -> str:
    return grades[grade] + " or above" * (grade < len(grades) - 1)
