"""From the network's arrays to the records of a predictions file."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple, Self

import numpy as np

from .card import ModelCard
from .grades import decode, level_names
from .masks import Size, from_grid
from .names import photo_name
from .photo_prediction import Detection, Overall
from .predictions import DEFAULT_SCORE_THRESHOLD, ModelInfo, Predictions
from .storage import PathLike, as_path, sha256

MAYBE_SUBJECT = 0.25
"""A place is off the subject only below this probability, so that doubt counts against `ok`."""


class Detections(NamedTuple):
    """What the network finds in one image, before calibration and decoding."""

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

        One with no `grade_probs` is sure of its grade, and one with no grade has zeros.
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


class Findings(NamedTuple):
    """All that the network says of one image."""

    detections: Detections
    overall: np.ndarray | None = None
    """(K + 1,) probabilities of the image's levels, if the network grades whole photos."""
    embedding: np.ndarray | None = None
    """(D,) the backbone's summary of the image."""
    subject: np.ndarray | None = None
    """(H, W) the probability that each pixel shows the vehicle, if the network learned that."""
    overall_with_outside: np.ndarray | None = None
    """`overall` as it is if the whole image counts, and not just the subject."""

    def is_finite(self) -> bool:
        """Tell whether every value is a number."""
        arrays = (*self.detections, *self[1:])
        return all(each is None or np.isfinite(each).all() for each in arrays)


def to_overall(probs: np.ndarray, card: ModelCard) -> Overall:
    """Calibrate, decode and round the (K + 1,) probabilities of a photo's levels."""
    rows = probs.astype(np.float64).clip(0, 1)[None]
    calibration = card.calibration and card.calibration.overall
    if calibration:
        rows = calibration.apply(rows)
    levels = decode(rows, card.decoder)
    return Overall(
        grade_name=level_names(card.grades)[levels[0]],
        probs=_rounded(rows[0]),
        level=int(levels[0]),
        grade_interval=calibration.intervals(rows, levels)[0].tolist() if calibration else None,
    )


def to_detections(
    raw: Detections, card: ModelCard, score_threshold: float = 0.0, size: Size | None = None
) -> list[Detection]:
    """Calibrate, decode and round what scores `score_threshold` or more, best first.

    Args:
        raw: the network's output, with boxes in pixels of the upright photo.
        size: that photo's width and height. Without them, masks are left out.
    """
    raw = raw._replace(scores=raw.scores.astype(np.float64).round(6))
    raw = raw.select(np.argsort(-raw.scores, kind="stable"))
    raw = raw.select(raw.scores >= score_threshold)

    probs = raw.grade_probs.astype(np.float64).clip(0, 1)
    if card.calibration:
        probs = card.calibration.apply(probs)
    grades = decode(probs, card.decoder)
    intervals = card.calibration.intervals(probs, grades).tolist() if card.calibration else None
    corners = raw.boxes.astype(np.float64).round(2)
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(2).tolist()
    stored = []
    for row, grade in enumerate(grades.tolist()):
        name = card.classes[raw.classes[row]]
        found = Detection(bbox=boxes[row], class_name=name, score=raw.scores[row], grade=None)
        if name not in card.ungraded_classes:
            found.grade, found.grade_name = grade, card.grades[grade]
            found.grade_probs = _rounded(probs[row])
            found.grade_interval = tuple(intervals[row]) if intervals else None
        if size and raw.masks is not None:
            found.segmentation = from_grid(raw.masks[row], corners[row], size)
        stored.append(found)
    return stored


def _rounded(probs: np.ndarray) -> list[float]:
    # Significant digits, because a temperature is fitted on the logarithms.
    return [float(f"{value:.6g}") for value in probs.tolist()]


def empty_predictions(
    card: ModelCard,
    score_threshold: float = DEFAULT_SCORE_THRESHOLD,
    *,
    root: PathLike | None = None,
    weights: PathLike | None = None,
) -> Predictions:
    """Return predictions that describe a model, stored in the file `weights`, and hold no photo."""
    header = Predictions(
        classes=card.classes,
        grades=card.grades,
        ungraded_classes=card.ungraded_classes,
        predicted_at=datetime.now().astimezone().replace(microsecond=0),
        score_threshold=score_threshold,
        class_thresholds=(card.calibration and card.calibration.class_thresholds) or None,
        model=ModelInfo(
            file=photo_name(as_path(weights).name) if weights else None,
            sha256=sha256(weights) if weights else None,
            method=card.method,
            grades_photos=card.grades_photos,
            outlines_subject=card.outlines_subject,
            calibration=card.calibration,
        ),
        images=[],
    )
    header.root = as_path(root).resolve() if root else None
    return header
