"""True and predicted boxes as columns of arrays, numbered by the split's photos and classes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..core.errors import OrdinalRCNNError
from ..core.predictions import Detection, PhotoPrediction
from ..core.records import Split


@dataclass(frozen=True)
class Boxes:
    """R boxes, in the order of their photos."""

    photo: np.ndarray
    """(R,) index into the split's samples."""
    bbox: np.ndarray
    """(R, 4) x, y, width and height."""
    class_id: np.ndarray
    grade: np.ndarray

    def __len__(self) -> int:
        return len(self.photo)

    @property
    def area(self) -> np.ndarray:
        """(R,) areas in square pixels."""
        return self.bbox[:, 2] * self.bbox[:, 3]

    def of_photo(self, photo: int) -> np.ndarray:
        """Return the indices of one photo's boxes."""
        return np.arange(*np.searchsorted(self.photo, [photo, photo + 1]))


@dataclass(frozen=True)
class TrueBoxes(Boxes):
    """A split's labels. Grade -1 is ungraded."""

    crowd: np.ndarray

    @classmethod
    def of(cls, split: Split) -> Self:
        """Gather the regions of a split."""
        regions = [region for sample in split.samples for region in sample.regions]
        counts = [len(sample.regions) for sample in split.samples]
        return cls(
            photo=np.repeat(np.arange(len(counts)), counts),
            bbox=np.array([region.bbox for region in regions], float).reshape(-1, 4),
            class_id=np.array([region.class_id for region in regions], int),
            grade=np.array([region.grade for region in regions], int),
            crowd=np.array([region.crowd for region in regions], bool),
        )

    @property
    def graded(self) -> np.ndarray:
        """(R,) which boxes have a grade to be judged by: not the ungraded, and not crowds."""
        return (self.grade >= 0) & ~self.crowd


@dataclass(frozen=True)
class FoundBoxes(Boxes):
    """Detections."""

    score: np.ndarray
    probs: np.ndarray | None
    """(R, K) grade probabilities, if every detection has them."""
    interval: np.ndarray | None
    """(R, 2) lowest and highest grade, if every detection has them."""

    @classmethod
    def of(
        cls,
        photos: Sequence[PhotoPrediction | None],
        class_ids: Mapping[str, int],
        num_grades: int,
    ) -> tuple[Self, Counter[str]]:
        """Gather the detections of the photos that were read, and count those of other classes."""
        rows: list[int] = []
        kept: list[Detection] = []
        foreign: Counter[str] = Counter()
        for row, photo in enumerate(photos):
            if photo is None or photo.error is not None:
                continue
            for detection in photo.detections:
                if detection.grade not in range(num_grades):
                    raise OrdinalRCNNError(
                        f"A detection in {photo.file_name} has the grade {detection.grade}. "
                        f"Predicted grades are whole numbers from 0 to {num_grades - 1}."
                    )
                if detection.class_name in class_ids:
                    rows.append(row)
                    kept.append(detection)
                else:
                    foreign[detection.class_name] += 1
        boxes = cls(
            photo=np.array(rows, int),
            bbox=np.array([found.bbox for found in kept], float).reshape(-1, 4),
            class_id=np.array([class_ids[found.class_name] for found in kept], int),
            grade=np.array([found.grade for found in kept], int),
            score=np.array([found.score for found in kept], float),
            probs=_complete([found.grade_probs for found in kept]),
            interval=_complete([found.grade_interval for found in kept]),
        )
        return boxes, foreign


def _complete(rows: Sequence[Sequence[float] | None]) -> np.ndarray | None:
    return np.array(rows) if rows and all(row is not None for row in rows) else None
