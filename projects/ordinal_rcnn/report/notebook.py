"""Results for a notebook: they show their picture, and convert to other libraries' types."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from pydantic import PrivateAttr

from ..structures import masks
from ..structures.card import ModelCard
from ..structures.detections import Detections
from ..structures.errors import import_extra
from ..structures.grades import UNGRADED
from ..structures.photo_prediction import PhotoPrediction
from .drawing import DEFAULT_MIN_SCORE, detection_marks, open_photo, overall_caption, picture
from .redaction import classes_to_redact, known_boxes, redacted

_SIDE = 800


class PhotoResult(PhotoPrediction):
    """A photo's entry that also knows its photo and its model."""

    _card: ModelCard = PrivateAttr()
    _redact: Sequence[str] | None = PrivateAttr(None)
    _source: Any = PrivateAttr()
    """The photo's path or, for one that was given in memory, a small JPEG of it."""

    @classmethod
    def of(
        cls,
        entry: PhotoPrediction,
        card: ModelCard,
        photo: Path | Image.Image,
        redact: Sequence[str] | None,
    ) -> Self:
        """Join an entry to the model that made it and to its photo."""
        result = cls(**dict(entry))
        result._card, result._redact = card, redact
        result._source = _jpeg(photo) if isinstance(photo, Image.Image) else photo
        return result

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PhotoPrediction) and vars(self) == vars(other)

    def picture(
        self, min_score: float | None = None, redact: Sequence[str] | None = None
    ) -> Image.Image:
        """Draw the photo as `visualize` does.

        Args:
            min_score: by default a calibrated model's threshold for each class, or else 0.3.
            redact: blur all but the findings, and blank these classes; by default the predictor's.
        """
        grades, calibration = self._card.grades, self._card.calibration
        if min_score is None:
            thresholds = calibration.class_thresholds if calibration else None
            marks = detection_marks(self.detections, grades, DEFAULT_MIN_SCORE, thresholds)
        else:
            marks = detection_marks(self.detections, grades, min_score)
        photo = open_photo(self._source, _SIDE, _SIDE // 2)
        photo = replace(photo, width=self.width or 1, height=self.height or 1)
        hidden = classes_to_redact(self._redact if redact is None else redact, self._card.classes)
        if hidden is not None:
            photo = redacted(photo, [mark.bbox for mark in marks], known_boxes(self), hidden)
        captions = {"": overall_caption(self.overall)} if self.overall else None
        return picture(photo, {"": marks}, grades, captions, {"": self.outline})

    def to_supervision(self) -> Any:
        """Return `supervision.Detections`, with the grades in `data`; -1 is no grade."""
        found = Detections.of(self.detections, self._card.classes, len(self._card.grades))
        grades = [UNGRADED if each.grade is None else each.grade for each in self.detections]
        size, outlines = (
            (self.width or 1, self.height or 1),
            [x.segmentation for x in self.detections],
        )
        flags = [masks.pixels(outline, size) for outline in outlines if outline]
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
        return _jpeg(self.picture())


def _jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()
