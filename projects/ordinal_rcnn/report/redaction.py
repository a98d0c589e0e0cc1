"""`--redact`: blurring a photo outside its boxes, and blanking classes such as number plates."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..structures.annotations import Box
from ..structures.errors import OrdinalRCNNError, suggest
from ..structures.photo_prediction import PhotoPrediction
from ..structures.photos import Photo
from ..structures.tables import fold
from .tint import Area, stencil

_BLURRED_SIDE = 20
"""The blurred part of a photo keeps this many pixels along its longer side."""
_BLANK_COLOR = "#b0b0b0"
_LOOSE_BOX_SHARE = 0.05
"""A box of dirt that covers more of the photo stays sharp only where the map marks dirt."""


class MarkedPart(NamedTuple):
    """The part of a box that lies in an area, or the whole box if none does."""

    bbox: Box
    area: Area


Spared = Box | MarkedPart


def classes_to_redact(names: Sequence[str] | None, classes: Sequence[str]) -> frozenset[str] | None:
    """Return the classes that `--redact` names, or None without that flag.

    A class that can never be found is refused.
    """
    if names is None:
        return None
    for name in names:
        if fold(name) not in map(fold, classes):
            raise OrdinalRCNNError(
                f"--redact names {name!r}, which is not among the classes, so it would never be "
                f"found and hidden. {suggest(name, classes)}"
            )
    return frozenset(name for name in classes if fold(name) in map(fold, names))


def sharp_places(
    photo: PhotoPrediction, boxes: Iterable[tuple[Box, int | None]], areas: Iterable[Area]
) -> list[Spared]:
    """Return what stays sharp of some boxes, each with its grade, given the areas that are shown.

    The map only narrows boxes. It marks whole panels, with whatever plates and faces lie on them.
    """
    dirty = next((area for area in areas if area.is_marked), None)  # it holds the other grades'
    limit = _LOOSE_BOX_SHARE * (photo.width or 0) * (photo.height or 0)
    return [
        MarkedPart(box, dirty) if dirty and grade is not None and box[2] * box[3] > limit else box
        for box, grade in boxes
    ]


def redact_photo(photo: Photo, sharp: Sequence[Spared], hidden: Sequence[Box]) -> Photo:
    """Blur a photo outside the places `sharp`, and blank the boxes `hidden` wherever they are.

    A box that fills the photo does not stay sharp, or nothing would be redacted.
    """
    image = photo.image.copy()
    scale = np.tile(np.divide(image.size, (photo.width, photo.height)), 2)

    def corners(box: Box, margin: float = 0) -> tuple[int, int, int, int]:
        x, y, width, height = np.multiply(box, scale)
        low = np.floor([x - margin * width, y - margin * height]).clip(0, image.size)
        high = np.ceil([x + (1 + margin) * width, y + (1 + margin) * height]).clip(low, image.size)
        return int(low[0]), int(low[1]), int(high[0]), int(high[1])

    for box in hidden:
        image.paste(_BLANK_COLOR, corners(box, margin=0.1))
    small = [max(1, round(side * _BLURRED_SIDE / max(image.size))) for side in image.size]
    blurred = image.resize(small, Image.Resampling.BOX).resize(image.size, Image.Resampling.BICUBIC)
    for place in sharp:
        box, area = place if isinstance(place, MarkedPart) else (place, None)
        if box[2] * box[3] < 0.9 * photo.width * photo.height:
            marked = stencil(area, image.size).crop(corners(box)) if area else None
            mask = marked if marked and marked.getbbox() else None
            blurred.paste(image.crop(corners(box)), corners(box), mask)
    return replace(photo, image=blurred)
