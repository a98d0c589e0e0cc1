"""`--redact`: blurring a photo outside its boxes, and blanking classes such as number plates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from ..structures.annotations import Box
from ..structures.errors import OrdinalRCNNError, suggest
from ..structures.photos import Photo
from ..structures.tables import fold

_BLURRED_SIDE = 20
"""The blurred part of a photo keeps this many pixels along its longer side."""
_BLANK_COLOR = "#b0b0b0"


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


def redact_photo(photo: Photo, sharp: Sequence[Box], hidden: Sequence[Box]) -> Photo:
    """Blur a photo outside the boxes `sharp`, and blank the boxes `hidden` wherever they are.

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
    for box in sharp:
        if box[2] * box[3] < 0.9 * photo.width * photo.height:
            blurred.paste(image.crop(corners(box)), corners(box))
    return replace(photo, image=blurred)
