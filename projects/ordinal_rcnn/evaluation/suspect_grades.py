"""The grades of a dataset, ranked by how far they lie from what its other vehicles suggest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..structures.grades import CLEAN, UNGRADED
from ..structures.records import Region, Sample
from ..structures.tables import fold
from .quick_grader import out_of_fold

LEAST_GRADES = 20
LEAST_VEHICLES = 3


class Described(NamedTuple):
    """A labelled photo, with the (D,) features of all of it and the (R, D) of its regions."""

    split: str
    sample: Sample
    whole: np.ndarray
    regions: np.ndarray


class Label(NamedTuple):
    """A box's grade or, with no `region`, a photo's. Either is given as a level."""

    split: str
    sample: Sample
    region: Region | None
    level: int


class Suspect(NamedTuple):
    """A label, and the level that other vehicles' labels suggest, not rounded."""

    label: Label
    estimate: float

    @property
    def gap(self) -> float:
        """How many steps apart the two are."""
        return abs(self.estimate - self.label.level)


@dataclass(frozen=True)
class Ranking:
    """Labels of one kind, most suspect first. `suspects` is empty if they are too few to judge."""

    labels: int
    suspects: list[Suspect]

    @property
    def gain(self) -> float:
        """The share of the labels' variance that the estimates explain. Near 0 they are noise."""
        spread = np.var([each.label.level for each in self.suspects])
        error = np.mean([each.gap**2 for each in self.suspects])
        return max(0.0, float(1 - error / spread)) if spread else 0.0


def rank_photo_grades(photos: Sequence[Described], num_grades: int) -> Ranking:
    """Rank the photos' own levels. One that only a box gives is left to the boxes' ranking."""
    graded = [photo for photo in photos if photo.sample.level != UNGRADED]
    labels = [Label(x.split, x.sample, None, x.sample.level) for x in graded]

    def is_own(sample: Sample) -> bool:
        return sample.stated_level > CLEAN or not sample.regions

    ranked = _ranked(labels, [photo.whole for photo in graded], CLEAN, num_grades)
    count = sum(is_own(label.sample) for label in labels)
    return Ranking(count, [each for each in ranked if is_own(each.label.sample)])


def rank_box_grades(photos: Sequence[Described], num_grades: int) -> Ranking:
    """Rank the grades of the boxes, crowds aside."""
    labels, features = [], []
    for split, sample, _, rows in photos:
        for region, row in zip(sample.regions, rows, strict=True):
            if region.grade != UNGRADED and not region.crowd:
                labels.append(Label(split, sample, region, region.grade + 1))
                features.append(row)
    return Ranking(len(labels), _ranked(labels, features, CLEAN + 1, num_grades))


def _ranked(labels: list[Label], features: list[np.ndarray], low: int, high: int) -> list[Suspect]:
    vehicles = [fold(x.sample.vehicle or "") or str(x.sample.path) for x in labels]
    if len(labels) < LEAST_GRADES or len(set(vehicles)) < LEAST_VEHICLES:
        return []
    levels = np.array([label.level for label in labels])
    estimates = out_of_fold(np.stack(features), levels, vehicles).clip(low, high)
    return sorted(map(Suspect, labels, estimates.tolist()), key=lambda each: -each.gap)
