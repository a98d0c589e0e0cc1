"""The network's raw output for one image, as arrays. Every backend returns it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from .photo_prediction import Detection

SUBJECT_THRESHOLD = 0.25
"""A pixel is off the vehicle only below this probability, so that doubt counts against `ok`."""


class RawDetections(NamedTuple):
    """The detections of one image, before calibration and decoding."""

    boxes: np.ndarray
    """(R, 4) left, top, right and bottom, in pixels."""
    scores: np.ndarray
    """(R,)"""
    classes: np.ndarray
    """(R,) indices into the model's classes."""
    grade_probs: np.ndarray
    """(R, K)"""
    masks: np.ndarray | None = None
    """(R, M, M) probabilities on a grid over each box, if the network has a mask branch."""

    @classmethod
    def of(cls, stored: Sequence[Detection], classes: Sequence[str], num_grades: int) -> Self:
        """Return stored detections as arrays, without their masks.

        Missing `grade_probs` become one-hot, or all zeros for a detection with no grade.
        """
        boxes = np.array([each.bbox for each in stored], float).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        probs = [
            each.grade_probs or [grade == each.grade for grade in range(num_grades)]
            for each in stored
        ]
        return cls(
            boxes,
            np.array([each.score for each in stored], float),
            np.array([classes.index(each.class_name) for each in stored], int),
            np.array(probs, float).reshape(-1, num_grades),
        )

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """Join one or more sets of detections."""
        fields = zip(*parts, strict=True)
        return cls._make(None if each[0] is None else np.concatenate(each) for each in fields)

    def select(self, rows: np.ndarray) -> Self:
        """Return the rows that a mask or an array of indices picks."""
        return type(self)._make(None if field is None else field[rows] for field in self)

    def rescaled(self, source: tuple[int, int], target: tuple[int, int]) -> Self:
        """Move the boxes from an image of one width and height to the same image at another."""
        return self._replace(boxes=self.boxes * np.tile(np.divide(target, source), 2))


class NetworkOutput(NamedTuple):
    """The outputs of all the heads. Those that the network lacks are None."""

    detections: RawDetections
    overall: np.ndarray | None = None
    """(K + 1,) probabilities of the image's levels, if the network grades whole photos."""
    embedding: np.ndarray | None = None
    """(D,) the backbone's pooled features."""
    subject: np.ndarray | None = None
    """(H, W) the probability that each pixel shows the vehicle, if the network learned that."""
    overall_with_outside: np.ndarray | None = None
    """`overall` over the whole image, where `overall` itself is over the vehicle alone."""
    grade_map: np.ndarray | None = None
    """(K, rows, columns) P(a cell has at least each grade), over the whole image."""

    def is_finite(self) -> bool:
        """Tell whether no value is NaN or infinite."""
        arrays = (*self.detections, *self[1:])
        return all(each is None or np.isfinite(each).all() for each in arrays)
