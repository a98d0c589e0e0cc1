"""A split's ground-truth boxes and a model's detections, as arrays in the order of the photos.

A split with no boxes is scored by class too: each whole-photo label, and each whole-photo
prediction, becomes a box around the photo.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..structures.annotations import Region, Sample, Split
from ..structures.grades import CLEAN, UNGRADED, decode
from ..structures.photo_prediction import Detection, Overall, PhotoPrediction


@dataclass(frozen=True)
class Boxes:
    """The fields that ground truth and detections share, for R boxes."""

    photo: np.ndarray
    """(R,) indices into the split's samples, in rising order."""
    bbox: np.ndarray
    """(R, 4) x, y, width and height."""
    class_id: np.ndarray
    grade: np.ndarray
    """(R,) grades, or UNGRADED."""
    segmentation: list[Any]
    """Each box's COCO polygons or RLE, or None."""

    def __len__(self) -> int:
        return len(self.photo)

    @property
    def area(self) -> np.ndarray:
        """(R,) areas in square pixels."""
        return self.bbox[:, 2] * self.bbox[:, 3]

    def in_photo(self, photo: int) -> np.ndarray:
        """Return the indices of one photo's boxes."""
        return np.arange(*np.searchsorted(self.photo, [photo, photo + 1]))


@dataclass(frozen=True)
class GroundTruthBoxes(Boxes):
    """The annotations of a split's boxed photos."""

    crowd: np.ndarray

    @classmethod
    def of(cls, split: Split) -> Self:
        """Collect a split's regions. An ignored area becomes a crowd of every class."""
        photos, regions = [], []
        for index, sample in enumerate(split.samples):
            if not sample.boxed:
                continue
            ignored = [
                Region(bbox, class_id, UNGRADED, crowd=True)
                for bbox in sample.ignored
                for class_id in range(len(split.classes))
            ]
            for region in (*sample.regions, *ignored):
                photos.append(index)
                regions.append(region)
        return cls(
            photo=np.array(photos, int),
            bbox=np.array([region.bbox for region in regions], float).reshape(-1, 4),
            class_id=np.array([region.class_id for region in regions], int),
            grade=np.array([region.grade for region in regions], int),
            segmentation=[region.segmentation for region in regions],
            crowd=np.array([region.crowd for region in regions], bool),
        )

    @property
    def graded(self) -> np.ndarray:
        """(R,) which boxes have a grade and are not crowds."""
        return (self.grade != UNGRADED) & ~self.crowd


@dataclass(frozen=True)
class DetectedBoxes(Boxes):
    """A model's detections of the split's classes."""

    score: np.ndarray
    probs: np.ndarray | None
    """(R, K) grade probabilities, if every graded detection has them."""
    interval: np.ndarray | None
    """(R, 2) lowest and highest plausible grades, if every graded detection has them."""

    @classmethod
    def of(
        cls, photos: Sequence[Sequence[Detection]], class_ids: Mapping[str, int], num_grades: int
    ) -> Self:
        """Collect each photo's detections, leaving out the classes that `class_ids` lacks."""
        photos = [[each for each in photo if each.class_name in class_ids] for photo in photos]
        detections = [each for photo in photos for each in photo]
        graded = [each for each in detections if each.grade is not None]
        probs = interval = None
        if graded and all(each.grade_probs for each in graded):
            probs = np.array([each.grade_probs or [0.0] * num_grades for each in detections])
        if graded and all(each.grade_interval for each in graded):
            interval = np.array([each.grade_interval or (0, 0) for each in detections])
        grades = [UNGRADED if each.grade is None else each.grade for each in detections]
        return cls(
            photo=np.repeat(np.arange(len(photos)), [len(photo) for photo in photos]),
            bbox=np.array([each.bbox for each in detections], float).reshape(-1, 4),
            class_id=np.array([class_ids[each.class_name] for each in detections], int),
            grade=np.array(grades, int),
            segmentation=[each.segmentation for each in detections],
            score=np.array([each.score for each in detections], float),
            probs=probs,
            interval=interval,
        )


def with_whole_photo_boxes(sample: Sample) -> Sample:
    """Return a sample with a box around the photo for each of its whole-photo labels."""
    labels = sample.class_grades
    if not labels and sample.level > CLEAN:
        labels = ((0, sample.level - 1),)
    regions = tuple(Region((0, 0, sample.width, sample.height), *label) for label in labels)
    return replace(sample, regions=regions, boxed=sample.boxed or bool(regions))


def whole_photo_detections(
    sample: Sample,
    photo: PhotoPrediction,
    overall: Overall,
    classes: Sequence[str],
    model_classes: Collection[str],
) -> list[Detection]:
    """Return the detections that cover the photo or, with a single class, its `overall` as one.

    Args:
        classes: the split's classes.
        model_classes: the model's names for them.
    """
    min_area = 0.99 * sample.width * sample.height
    covering = [
        each
        for each in photo.detections
        if each.class_name in model_classes and each.bbox[2] * each.bbox[3] >= min_area
    ]
    dirty = np.array(overall.probs[1:])
    if covering or len(classes) > 1 or not dirty.any():
        return covering
    probs = dirty / dirty.sum()
    detection = Detection(
        bbox=(0, 0, sample.width, sample.height),
        class_name=classes[0],
        score=min(1, dirty.sum()),
        grade=overall.level - 1 if overall.level else int(decode(probs)),
        grade_probs=probs.tolist(),
    )
    return [detection]
