"""Results for a notebook: they show their picture, and convert to other libraries' types."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from pydantic import PrivateAttr

from ..structures import masks
from ..structures.card import ModelCard
from ..structures.detections import RawDetections
from ..structures.errors import import_extra
from ..structures.grades import UNGRADED
from ..structures.photo_prediction import PhotoPrediction
from ..structures.photos import Photo, read_photo
from .drawing import draw_photo, prediction_panel, to_jpeg
from .redaction import classes_to_redact

_SIDE = 800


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
