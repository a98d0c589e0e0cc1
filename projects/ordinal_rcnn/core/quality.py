"""Measures of whether a photo could show dirt. A policy sets their limits."""

import numpy as np
from PIL import Image, ImageFilter

QUALITY_SIZE = 256
"""The longer side at which a photo is measured."""

_WHITE = 245
_STEPS = ((0, 1), (1, 0), (1, 1), (1, -1), (1, 2), (2, 1), (1, -2), (2, -1))
_PATCH = 16
_MARGIN = 6
_FAINT_EDGE = 8
"""Grey levels. It keeps the noise of a flat patch from counting as crisp detail."""
_LEAST_TEXTURE = 2


def measure(image: Image.Image) -> dict[str, float]:
    """Measure a photo whose longer side is at most `QUALITY_SIZE`.

    Returns:
        brightness: the mean grey level, from 0 to 255.
        sharpness: the variance of the grey levels' Laplacian; 0 is a photo with no edge.
        crispness: how fine the finest detail is, in the direction in which it is coarsest.
        overexposure: the share of the photo's middle that light has burnt white.
        glare: how far a veil of light lifts the darkest parts, from 0 to 1.
    """
    image = image.convert("L")
    grey = np.asarray(image, dtype=np.float32)
    height, width = grey.shape
    around = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    laplacian = around - 4 * grey[1:-1, 1:-1]
    middle = grey[height // 6 : height - height // 6, width // 6 : width - width // 6]
    return {
        "brightness": round(float(grey.mean()), 1),
        "sharpness": round(float(laplacian.var()), 1) if laplacian.size else 0.0,
        "crispness": round(_crispness(grey), 3),
        "overexposure": round(float((middle >= _WHITE).mean()), 3),
        "glare": round(_glare(image), 3),
    }


def _crispness(grey: np.ndarray) -> float:
    """Compare the bend of the grey levels over one step with their change over six.

    Smooth paint has little of either, but one speck or seam makes a patch crisp. Motion leaves no
    patch crisp along its direction, and a missed focus none along any.
    """
    rows, columns = ((side - 2 * _MARGIN) // _PATCH for side in grey.shape)
    if min(rows, columns) < 1:
        return 0.0

    def shifted(down: int, right: int) -> np.ndarray:
        return grey[_MARGIN + down :, _MARGIN + right :][: rows * _PATCH, : columns * _PATCH]

    def strength(values: np.ndarray) -> np.ndarray:
        """The fourth-power mean of each patch, which its strongest edge leads."""
        values *= values
        strips = values.reshape(rows, _PATCH, -1)
        sums = np.einsum("rpx,rpx->rx", strips, strips).reshape(rows, columns, _PATCH).sum(2)
        return (sums / _PATCH**2) ** 0.25

    twice, crispest = 2 * shifted(0, 0), []
    for y, x in _STEPS:
        bend = strength(shifted(y, x) + shifted(-y, -x) - twice) / np.hypot(y, x) ** 0.5
        change = strength(shifted(3 * y, 3 * x) - shifted(-3 * y, -3 * x))
        crispest.append(float((bend / (change + _FAINT_EDGE)).max()))
    return min(crispest)


def _glare(image: Image.Image) -> float:
    """A scene with any structure has shadows. A close-up of pale paint has neither, and gives 0."""
    fine, coarse = (np.asarray(image.filter(ImageFilter.BoxBlur(r)), np.int16) for r in (1, 4))
    if (np.abs(fine - coarse) > _LEAST_TEXTURE).mean() < 0.08:
        return 0.0
    counts = np.cumsum(image.histogram())
    return float(np.searchsorted(counts, 0.002 * counts[-1])) / 255
