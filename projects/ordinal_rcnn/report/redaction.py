"""`--redact`: pictures that show their findings and little else."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from ..structures.errors import OrdinalRCNNError, suggest
from ..structures.photo_prediction import PhotoPrediction
from ..structures.photos import Photo
from ..structures.records import Box, Sample
from ..structures.tables import fold
from .drawing import UNGRADED_COLOR

_REDACTED_SIDE = 20
"""Outside its findings, a redacted photo keeps this many pixels along its longer side."""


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


def redacted(
    photo: Photo,
    findings: Iterable[Box],
    found: Iterable[tuple[str, Box]],
    classes: Collection[str],
) -> Photo:
    """Return a photo with all but its findings blurred, and some classes blanked wherever they are.

    Args:
        findings: the boxes that stay sharp. One that fills the photo does not.
        found: the class and box of all that is known to be in the photo, at any score.
        classes: those to blank, even inside a finding.
    """
    image = photo.image.copy()
    scale = np.tile(np.divide(image.size, (photo.width, photo.height)), 2)

    def corners(box: Box, margin: float = 0) -> tuple[int, int, int, int]:
        x, y, width, height = np.multiply(box, scale)
        low = np.floor([x - margin * width, y - margin * height]).clip(0, image.size)
        high = np.ceil([x + (1 + margin) * width, y + (1 + margin) * height]).clip(low, image.size)
        return int(low[0]), int(low[1]), int(high[0]), int(high[1])

    for name, box in found:
        if name in classes:
            image.paste(UNGRADED_COLOR, corners(box, margin=0.1))
    small = [max(1, round(side * _REDACTED_SIDE / max(image.size))) for side in image.size]
    blurred = image.resize(small, Image.Resampling.BOX).resize(image.size, Image.Resampling.BICUBIC)
    for box in findings:
        if box[2] * box[3] < 0.9 * photo.width * photo.height:
            blurred.paste(image.crop(corners(box)), corners(box))
    return replace(photo, image=blurred)


def known_boxes(
    found: PhotoPrediction | None, truth: Sample | None = None, classes: Sequence[str] = ()
) -> list[tuple[str, Box]]:
    """Return what `redacted` needs to know of a photo, with all that lies off the subject."""
    known = [(x.class_name, x.bbox) for x in (found.with_outside().detections if found else ())]
    return known + [(classes[x.class_id], x.bbox) for x in (truth.regions if truth else ())]
