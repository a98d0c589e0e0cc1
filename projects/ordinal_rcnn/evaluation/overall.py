"""Whole photos and vehicles, judged by their level: clean, or a grade. It checks any model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..structures.grades import CLEAN, UNGRADED, level_names
from ..structures.photo_prediction import Overall, PhotoPrediction
from ..structures.predictions import Predictions
from ..structures.records import Split
from .ordinal import agreement, number, ratio
from .pairing import pair_photos, require_same_grades

PREFIX = "overall_"
"""Starts the name of a photo figure wherever box figures stand beside it."""
UNREAD = -1


@dataclass(frozen=True)
class Levels:
    """The true and predicted levels of a split's N photos."""

    split: Split
    photos: tuple[PhotoPrediction | None, ...]
    """Each sample's prediction; None where the predictions lack it."""
    overall: tuple[Overall | None, ...]
    """Each sample's predicted grade; None where it was not read."""
    true: np.ndarray
    """(N,) levels, or UNGRADED."""
    predicted: np.ndarray
    """(N,) levels, or UNREAD."""
    from_boxes: bool
    """The model does not grade whole photos, so its levels are those that its boxes imply."""

    @classmethod
    def of(cls, truth: Split, predictions: Predictions) -> Self:
        """Pair predictions with a split."""
        require_same_grades(truth, predictions)
        photos = tuple(pair_photos(truth, predictions))
        overall = tuple(predictions.overall_of(photo) if photo else None for photo in photos)
        true = np.array([sample.level for sample in truth.samples], int)
        predicted = np.array([each.level if each else UNREAD for each in overall], int)
        stored = any(photo and photo.overall for photo in photos)
        own = predictions.model.grades_photos if predictions.model else stored
        return cls(truth, photos, overall, true, predicted, not own)

    @property
    def names(self) -> list[str]:
        """The K + 1 levels' names."""
        return level_names(self.split.grades)

    @property
    def probs(self) -> np.ndarray:
        """(N, K + 1) probabilities; zeros where a photo was not read."""
        unread = [0.0] * (len(self.split.grades) + 1)
        return np.array([each.probs if each else unread for each in self.overall])

    @property
    def missing_photos(self) -> list[str]:
        """The split's photos that the predictions lack."""
        pairs = zip(self.split.samples, self.photos, strict=True)
        return [sample.file_name for sample, photo in pairs if photo is None]

    @property
    def failed_photos(self) -> dict[str, str]:
        """The split's photos that the model could not read, each with the reason."""
        pairs = zip(self.split.samples, self.photos, strict=True)
        return {s.file_name: p.error for s, p in pairs if p is not None and p.error is not None}

    def regraded(self, predicted: np.ndarray) -> Self:
        """Return the same photos with other (N,) predicted levels."""
        return replace(self, predicted=predicted)

    def tables(self, by_vehicle: bool = False) -> np.ndarray:
        """Return what each photo adds to the confusion table, as (N, K + 1, K + 1).

        An unread photo is never right: a dirty one counts as clean, and a clean one as the worst.

        Args:
            by_vehicle: judge each vehicle by its worst photo, and count it at its first one.
        """
        top, count = len(self.split.grades), len(self.true)
        groups = [sample.group for sample in self.split.samples] if by_vehicle else range(count)
        _, first, owner = np.unique(groups, return_index=True, return_inverse=True)
        true, predicted, unknown, unread = worst = np.zeros((4, len(first)), int)
        columns = (self.true, self.predicted, self.true == UNGRADED, self.predicted == UNREAD)
        for row, column in zip(worst, columns, strict=True):
            np.maximum.at(row, owner, column)
        predicted[(unread > 0) & (true == CLEAN)] = top
        # A photo with no known level could be the worst, unless another has the top one.
        known = (unknown == 0) | (true == top)
        tables = np.zeros((count, top + 1, top + 1))
        tables[first[known], true[known], predicted[known]] = 1
        return tables


def level_metrics(table: np.ndarray, grades: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the figures of (..., K + 1, K + 1) tables, each as (...); NaN where undefined."""
    dirty = table.copy()
    dirty[..., CLEAN, :] = 0
    among_all, among_dirty = agreement(table), agreement(dirty)
    figures = {name: among_all[name] for name in ("QWK", "MAE", "accuracy")}
    figures |= {f"dirty_{name}": among_dirty[name] for name in ("QWK", "MAE")}
    for level, grade in enumerate(grades, 1):
        for name, rows in (("found", table[..., level:, :]), ("clean_called", table[..., :1, :])):
            figures[f"{name}_{grade}"] = ratio(rows[..., level:].sum((-2, -1)), rows.sum((-2, -1)))
    return figures


def overall_scores(levels: Levels) -> dict[str, Any]:
    """Return the `overall` of scores.json."""
    table = levels.tables().sum(0).astype(int)
    figures = level_metrics(table, levels.split.grades)
    return {
        "photos": int(table.sum()),
        "dirty": int(table[1:].sum()),
        "left_out": int((levels.true == UNGRADED).sum()),
        "unread": int((levels.predicted == UNREAD).sum()),
        "from_boxes": levels.from_boxes,
        "levels": levels.names,
        **{name: number(value) for name, value in figures.items()},
        "confusion": table.tolist(),
    }


def overall_metrics(truth: Split, predictions: Predictions) -> dict[str, float]:
    """Return the photo figures that are defined on a split, without matching any box.

    They are `QWK`, `MAE`, `accuracy`, `dirty_QWK`, `dirty_MAE` and, for each grade,
    `found_<grade>` and `clean_called_<grade>`.
    """
    figures = level_metrics(Levels.of(truth, predictions).tables().sum(0), truth.grades)
    return {name: float(value) for name, value in figures.items() if not np.isnan(value)}
