"""Labelled photos, as every layer sees them once a dataset has been read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

Box = tuple[float, float, float, float]
"""x, y, width and height, in pixels of the upright photo."""


@dataclass(frozen=True, slots=True)
class Region:
    """One true box. `class_id` and `grade` index the split's names; grade -1 is ungraded."""

    bbox: Box
    class_id: int
    grade: int
    crowd: bool = False
    segmentation: Any = None
    """COCO polygons or run lengths, where the source has them, for Detectron2's mask branch."""


@dataclass(frozen=True, slots=True)
class Sample:
    """One labelled photo. With no regions it is clean."""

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


@dataclass(frozen=True, slots=True)
class Split:
    """One split of a dataset, read and interpreted."""

    name: str
    """`<dataset>_<split>`, the name in Detectron2's catalog."""
    classes: tuple[str, ...]
    grades: tuple[str, ...]
    root: Path
    samples: tuple[Sample, ...]
    whole_photo: bool = False
    """The labels are per photo, so every box is the whole photo and AP means nothing."""
    notes: tuple[str, ...] = ()
    """What was left out or changed while reading, each with its count and reason."""
    unreadable: tuple[Path, ...] = ()
    """Labelled photos left out because they are missing or broken and the labels give no size."""

    def counts(self) -> np.ndarray:
        """Return (C, K + 1) numbers of boxes, crowds aside; the last column is the ungraded."""
        counts = np.zeros((len(self.classes), len(self.grades) + 1), dtype=np.int64)
        for sample in self.samples:
            for region in sample.regions:
                counts[region.class_id, region.grade] += not region.crowd
        return counts
