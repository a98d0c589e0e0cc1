"""A split's true boxes and a model's detections, each joined in the order of the photos."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..structures.detections import Detections
from ..structures.grades import UNGRADED
from ..structures.photo_prediction import Detection
from ..structures.records import Region, Split


class Boxes:
    """What matching reads of either side's R boxes."""

    photo: np.ndarray
    """(R,) index into the split's samples."""
    bbox: np.ndarray
    """(R, 4) x, y, width and height."""
    class_id: np.ndarray
    grade: np.ndarray
    """(R,) grades, or UNGRADED."""
    outlines: list[Any]
    """Each one's COCO polygons or run lengths, or None."""

    def __len__(self) -> int:
        return len(self.photo)

    @property
    def area(self) -> np.ndarray:
        """(R,) areas in square pixels."""
        return self.bbox[:, 2] * self.bbox[:, 3]

    def of_photo(self, photo: int) -> np.ndarray:
        """Return the indices of one photo's boxes."""
        return np.arange(*np.searchsorted(self.photo, [photo, photo + 1]))


class TrueBoxes(Boxes):
    """The labels of a split's boxed photos. An ignored area is a crowd of every class."""

    def __init__(self, split: Split) -> None:
        classes = range(len(split.classes))
        photos = [
            (*each.regions, *(Region(x, c, UNGRADED, True) for x in each.ignored for c in classes))
            if each.boxed
            else ()
            for each in split.samples
        ]
        regions = [region for photo in photos for region in photo]
        self.photo = np.repeat(np.arange(len(photos)), [len(photo) for photo in photos])
        self.bbox = np.array([region.bbox for region in regions], float).reshape(-1, 4)
        self.class_id = np.array([region.class_id for region in regions], int)
        self.grade = np.array([region.grade for region in regions], int)
        self.crowd = np.array([region.crowd for region in regions], bool)
        self.outlines = [region.segmentation for region in regions]

    @property
    def graded(self) -> np.ndarray:
        """(R,) which boxes have a grade to be judged by: not the ungraded, and not crowds."""
        return (self.grade >= 0) & ~self.crowd


class FoundBoxes(Boxes):
    """Each photo's `Detections` of the split's classes, laid out as COCO's matching wants them.

    Attributes:
        probs: (R, K) grade probabilities, if every graded detection states them.
        interval: (R, 2) lowest and highest grade, likewise.
    """

    def __init__(
        self, photos: Sequence[Sequence[Detection]], ids: Mapping[str, int], k: int
    ) -> None:
        photos = [[each for each in photo if each.class_name in ids] for photo in photos]
        stored = [each for photo in photos for each in photo]
        found = Detections.of(stored, list(ids), k)
        corners, self.score = found.boxes, found.scores
        self.photo = np.repeat(np.arange(len(photos)), [len(photo) for photo in photos])
        self.bbox = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(9)
        self.class_id = np.array(list(ids.values()), int)[found.classes]
        self.grade = np.array([UNGRADED if x.grade is None else x.grade for x in stored], int)
        self.outlines = [each.segmentation for each in stored]
        graded = [each for each in stored if each.grade is not None]
        self.probs = (
            found.grade_probs if graded and all(each.grade_probs for each in graded) else None
        )
        self.interval: np.ndarray | None = None
        if graded and all(each.grade_interval for each in graded):
            self.interval = np.array([each.grade_interval or (0, 0) for each in stored])
