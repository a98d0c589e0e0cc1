"""The metrics of whole photos and vehicles, by their level: clean, or a grade."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..ordinal.metrics import confusion_metrics, safe_divide
from ..structures.annotations import Split
from ..structures.grades import CLEAN, UNGRADED, level_names
from ..structures.photo_prediction import Overall, PhotoPrediction
from ..structures.predictions import Predictions
from .pairing import pair_photos, require_same_grades

PHOTO_PREFIX = "overall_"
"""The prefix of photo metrics in a dictionary that also holds box metrics."""
UNREAD = -1


@dataclass(frozen=True)
class PhotoLevels:
    """The ground-truth and predicted levels of a split's N photos."""

    split: Split
    photos: tuple[PhotoPrediction | None, ...]
    """Each sample's prediction; None where the predictions lack it."""
    overall: tuple[Overall | None, ...]
    """Each sample's predicted grade; None where it was not read."""
    gt: np.ndarray
    """(N,) levels, or UNGRADED."""
    predicted: np.ndarray
    """(N,) levels, or UNREAD."""
    from_boxes: bool
    """The model has no photo head, so its levels are those that its boxes imply."""

    @classmethod
    def of(cls, split: Split, predictions: Predictions) -> Self:
        """Pair predictions with a split."""
        require_same_grades(split, predictions)
        photos = tuple(pair_photos(split, predictions))
        overall = tuple(predictions.overall_of(photo) if photo else None for photo in photos)
        gt = np.array([sample.level for sample in split.samples], int)
        predicted = np.array([each.level if each else UNREAD for each in overall], int)
        if predictions.model:
            grades_photos = predictions.model.grades_photos
        else:
            grades_photos = any(photo.overall for photo in photos if photo)
        return cls(split, photos, overall, gt, predicted, from_boxes=not grades_photos)

    @property
    def names(self) -> list[str]:
        """The names of the K + 1 levels."""
        return level_names(self.split.grades)

    @property
    def vehicle(self) -> np.ndarray:
        """(N,) each photo's vehicle, as an index into their sorted names."""
        return np.unique([sample.group for sample in self.split.samples], return_inverse=True)[1]

    @property
    def paired(self) -> np.ndarray:
        """(N,) which photos have both a ground-truth and a predicted level."""
        return (self.gt != UNGRADED) & (self.predicted != UNREAD)

    @property
    def probs(self) -> np.ndarray:
        """(N, K + 1) probabilities; zeros where a photo was not read."""
        unread = [0.0] * len(self.names)
        return np.array([each.probs if each else unread for each in self.overall])

    @property
    def missing_photos(self) -> list[str]:
        """The split's photos that the predictions lack."""
        pairs = zip(self.split.samples, self.photos, strict=True)
        return [sample.file_name for sample, photo in pairs if photo is None]

    @property
    def failed_photos(self) -> dict[str, str]:
        """The split's photos that the model could not read, each with the reason."""
        return {
            sample.file_name: photo.error
            for sample, photo in zip(self.split.samples, self.photos, strict=True)
            if photo is not None and photo.error is not None
        }

    def confusions(self, by_vehicle: bool = False) -> np.ndarray:
        """Return what each photo adds to the confusion matrix, as (N, K + 1, K + 1).

        An unread photo is never right: a dirty one counts as clean, and a clean one as the worst.

        Args:
            by_vehicle: count each vehicle once, at its first photo, with its worst levels.
        """
        top, count = len(self.split.grades), len(self.gt)
        units = self.vehicle if by_vehicle else np.arange(count)
        first_photo = np.unique(units, return_index=True)[1]

        def unit_max(values: np.ndarray) -> np.ndarray:
            maxima = np.zeros(len(first_photo), values.dtype)
            np.maximum.at(maxima, units, values)
            return maxima

        gt, predicted = unit_max(self.gt), unit_max(self.predicted)
        predicted[unit_max(self.predicted == UNREAD) & (gt == CLEAN)] = top
        # A photo with no known level could be its vehicle's worst, unless another has the top one.
        known = ~unit_max(self.gt == UNGRADED) | (gt == top)
        confusions = np.zeros((count, top + 1, top + 1), int)
        confusions[first_photo[known], gt[known], predicted[known]] = 1
        return confusions


def level_metrics(confusion: np.ndarray, grades: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the metrics of (..., K + 1, K + 1) confusion matrices; NaN where undefined.

    They are `QWK`, `MAE` and `accuracy`; `dirty_QWK` and `dirty_MAE`, among dirty photos; and for
    "at least this grade", the recall `found_<grade>` and the false positive rate on clean photos,
    `clean_called_<grade>`.
    """
    dirty = confusion.copy()
    dirty[..., CLEAN, :] = 0
    among_all, among_dirty = confusion_metrics(confusion), confusion_metrics(dirty)
    metrics = {name: among_all[name] for name in ("QWK", "MAE", "accuracy")}
    metrics |= {f"dirty_{name}": among_dirty[name] for name in ("QWK", "MAE")}
    for level, grade in enumerate(grades, 1):
        metrics[f"found_{grade}"] = share_at_least(confusion[..., level:, :], level)
        metrics[f"clean_called_{grade}"] = share_at_least(confusion[..., :1, :], level)
    return metrics


def share_at_least(rows: np.ndarray, level: int) -> np.ndarray:
    """Return the share of some rows of a confusion matrix that lies in column `level` or above."""
    return safe_divide(rows[..., level:].sum((-2, -1)), rows.sum((-2, -1)))


def overall_metrics(split: Split, predictions: Predictions) -> dict[str, float]:
    """Return the `level_metrics` that are defined on a split's photos. No box is matched."""
    metrics = level_metrics(PhotoLevels.of(split, predictions).confusions().sum(0), split.grades)
    return {name: float(value) for name, value in metrics.items() if not np.isnan(value)}
