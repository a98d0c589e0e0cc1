"""Results for a notebook: they show their picture, and convert to other libraries' types."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from pydantic import PrivateAttr

from ..evaluation.photo_metrics import PhotoLevels
from ..structures import masks
from ..structures.card import ModelCard
from ..structures.detections import RawDetections
from ..structures.display import MAX_FIGURES, Figure
from ..structures.errors import import_extra
from ..structures.grades import UNGRADED
from ..structures.photo_prediction import PhotoPrediction
from ..structures.photos import Photo, PhotoError, locate_photo, read_photo
from ..structures.predictions import Predictions
from .drawing import draw_photo, prediction_panel, to_jpeg
from .places import Finding
from .redaction import classes_to_redact

_SIDE = 800
_FIGURE_SIDE = 400


def photo_figures(
    run: Predictions,
    photos: Iterable[tuple[PhotoPrediction | None, str]] | None = None,
    redact: Collection[str] | None = None,
    findings: Mapping[str, Finding | None] | None = None,
) -> list[Figure]:
    """Draw the first few photos of a run, for a `Displayable`. Unreadable ones are left out.

    Args:
        photos: the photos to draw, each with its caption; by default the run's, with their names.
        redact: from `classes_to_redact`.
        findings: what verdicts say of the photos, by their names.
    """
    if run.root is None:
        return []
    if photos is None:
        photos = ((photo, photo.file_name) for photo in run.images)
    read = ((photo, caption) for photo, caption in photos if photo and photo.error is None)
    figures = []
    for photo, caption in islice(read, MAX_FIGURES):
        overall, finding = run.overall_of(photo), (findings or {}).get(photo.file_name)
        panel = prediction_panel(
            photo, run.grades, None, run.class_thresholds, overall=overall, finding=finding
        )
        with suppress(PhotoError):
            picture = draw_photo(
                locate_photo(run.root, photo.file_name),
                panels=[panel],
                grades=run.grades,
                predicted=[photo],
                redact=redact,
                max_side=_FIGURE_SIDE,
                min_side=_FIGURE_SIDE,
            )
            figures.append(Figure(to_jpeg(picture.image), caption))
    return figures


def mistake_figures(levels: PhotoLevels, run: Predictions) -> list[Figure]:
    """Draw the photos whose level is furthest off, those that are graded too low first."""
    errors = np.where(levels.paired, levels.gt - levels.predicted, 0)
    worst_first = np.lexsort((-np.abs(errors), errors < 0))
    photos = (
        (levels.photos[n], f"{levels.split.samples[n].file_name}: labelled {levels.names[level]}")
        for n, level in zip(worst_first, levels.gt[worst_first], strict=True)
        if errors[n]
    )
    return photo_figures(run, photos)


class PredictionsResult(Predictions):
    """Predictions that show their first photos in a notebook."""

    _redact: Sequence[str] | None = PrivateAttr(None)

    @classmethod
    def of(cls, run: Predictions, redact: Sequence[str] | None) -> Self:
        """Wrap a predictor's result, whose pictures are to be redacted as the predictor says."""
        result = cls.model_construct(run.model_fields_set, **dict(run))
        result._redact = redact
        return result

    def _figures(self) -> list[Figure]:
        return photo_figures(self, redact=classes_to_redact(self._redact, self.classes))


class PhotoResult(PhotoPrediction):
    """A photo's prediction that can draw itself."""

    _card: ModelCard = PrivateAttr()
    _redact: Sequence[str] | None = PrivateAttr(None)
    _source: Any = PrivateAttr()
    """The photo's path or, for one that was given in memory, a small JPEG of it."""

    @classmethod
    def of(
        cls,
        prediction: PhotoPrediction,
        card: ModelCard,
        photo: Path | Image.Image,
        redact: Sequence[str] | None,
    ) -> Self:
        """Attach the model's card and the photo to a prediction."""
        result = cls(**dict(prediction))
        result._card, result._redact = card, redact
        result._source = to_jpeg(photo, 90) if isinstance(photo, Image.Image) else photo
        return result

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PhotoPrediction) and vars(self) == vars(other)

    def picture(
        self, min_score: float | None = None, redact: Sequence[str] | None = None
    ) -> Image.Image:
        """Draw the photo as `visualize` does.

        Args:
            min_score: by default a calibrated model's threshold for each class, or else 0.3.
            redact: blur all but the boxes, and blank these classes; by default the predictor's.
        """
        card = self._card
        thresholds = card.calibration.class_thresholds if card.calibration else None
        source = self._source
        if isinstance(source, bytes):  # smaller than the photo that the boxes are for
            source = Photo(read_photo(source).image, self.width or 1, self.height or 1)
        return draw_photo(
            source,
            panels=[prediction_panel(self, card.grades, min_score, thresholds)],
            grades=card.grades,
            predicted=[self],
            redact=classes_to_redact(self._redact if redact is None else redact, card.classes),
            max_side=_SIDE,
            min_side=_SIDE // 2,
        ).image

    def to_supervision(self) -> Any:
        """Return `supervision.Detections`, with the grades in `data`; -1 is no grade."""
        found = RawDetections.of(self.detections, self._card.classes, len(self._card.grades))
        grades = [UNGRADED if each.grade is None else each.grade for each in self.detections]
        size = (self.width or 1, self.height or 1)
        flags = [masks.pixels(x.segmentation, size) for x in self.detections if x.segmentation]
        return import_extra("supervision", "notebook").Detections(
            mask=np.array(flags) if flags else None,
            xyxy=found.boxes,
            confidence=found.scores,
            class_id=found.classes,
            data={
                "class_name": np.array(self._card.classes)[found.classes],
                "grade": np.array(grades, int),
                "grade_name": np.array([each.grade_name or "" for each in self.detections], str),
                "grade_probs": found.grade_probs,
            },
        )

    def _repr_jpeg_(self) -> bytes:
        return to_jpeg(self.picture(), 90)
