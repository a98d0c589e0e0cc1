"""The ground truth, once a dataset has been read: a `Split` of `Sample`s with `Region`s."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from .grades import CLEAN, UNGRADED
from .names import photo_name

Box = tuple[float, float, float, float]
"""x, y, width and height, in pixels of the upright photo."""


@dataclass(frozen=True, slots=True)
class Region:
    """One annotated box. `class_id` and `grade` index the split's names; grade -1 is ungraded."""

    bbox: Box
    class_id: int
    grade: int
    crowd: bool = False
    segmentation: Any = None
    """COCO polygons or an RLE, where the source has them, for Detectron2's mask branch."""


@dataclass(frozen=True, slots=True)
class Sample:
    """One labelled photo: it has boxes, a level of its own, or both."""

    path: Path
    file_name: str
    """The path below the split's root, with forward slashes, in NFC; unique in the split."""
    width: int
    height: int
    group: str
    """The vehicle. Photos of one group are resampled and split together."""
    regions: tuple[Region, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    """The photo's other manifest columns, such as site and view."""
    boxed: bool = True
    """Whether `regions` is exhaustive, so that the rest is background. It is true of a clean photo,
    and false of a dirty one that has only a level or has a shape that could not be read."""
    stated_level: int = UNGRADED
    """The level from a label on the whole photo, as opposed to one derived from its boxes."""
    class_grades: tuple[tuple[int, int], ...] = ()
    """The class and grade of each label on the whole photo, in a dataset that has no box."""
    ignored: tuple[Box, ...] = ()
    """Areas with no class: they are not background, and detections on them count for nothing."""
    subject: Any = None
    """The vehicle's outline as a COCO RLE, if the photo has one."""

    @property
    def vehicle(self) -> str | None:
        """The `group`, or None if nothing names a vehicle and the photo stands alone."""
        return None if self.group == self.file_name else self.group

    @property
    def level(self) -> int:
        """The photo's level: the stated one, or else that of its worst box, or UNGRADED."""
        if self.stated_level > CLEAN:
            return self.stated_level
        if not self.regions:
            return CLEAN if self.boxed else self.stated_level
        return self._worst_box_level

    @property
    def is_contradictory(self) -> bool:
        """Whether the photo's stated level and its boxes disagree."""
        if self.stated_level == UNGRADED or not self.regions:
            return False
        above = any(region.grade >= self.stated_level for region in self.regions)
        below = CLEAN < self._worst_box_level < self.stated_level
        return self.stated_level == CLEAN or above or below

    @property
    def _worst_box_level(self) -> int:
        grades = [region.grade for region in self.regions if not region.crowd]
        return UNGRADED if not grades or UNGRADED in grades else max(grades) + 1


@dataclass(frozen=True, slots=True)
class Split:
    """One split of a dataset, read and interpreted."""

    name: str
    """`<dataset>_<split>`, the name in Detectron2's catalog."""
    classes: tuple[str, ...]
    grades: tuple[str, ...]
    root: Path
    samples: tuple[Sample, ...]
    notes: tuple[str, ...] = ()
    """What was left out or changed while reading, each with its count and reason."""
    unreadable: tuple[Path, ...] = ()
    """Labelled photos left out because they are missing or broken and the labels give no size."""

    @property
    def has_boxes(self) -> bool:
        """Whether any photo has a box, so that a detector can be trained or scored."""
        return any(sample.regions for sample in self.samples)

    def every_photo(self) -> list[Sample]:
        """Return the samples, and a placeholder for each unreadable photo."""
        names = {path: photo_name(path.relative_to(self.root)) for path in self.unreadable}
        return [*self.samples, *(Sample(path, name, 1, 1, name) for path, name in names.items())]

    def boxed(self) -> Self:
        """Return the part of the split on which a detector can be trained or scored."""
        return replace(self, samples=tuple(sample for sample in self.samples if sample.boxed))

    def counts(self) -> np.ndarray:
        """Return (C, K + 1) numbers of boxes, crowds aside; the last column is the ungraded."""
        counts = np.zeros((len(self.classes), len(self.grades) + 1), dtype=np.int64)
        for sample in self.samples:
            for region in sample.regions:
                counts[region.class_id, region.grade] += not region.crowd
        return counts

    def level_counts(self) -> np.ndarray:
        """Return (K + 2,) numbers of photos, from clean up; the last is those with no level."""
        counts = np.zeros(len(self.grades) + 2, dtype=np.int64)
        for sample in self.samples:
            counts[sample.level] += 1
        return counts
