"""Photo quality measures: exposure, blur and glare. A policy sets their limits."""

import math

import numpy as np
from PIL import Image, ImageFilter

QUALITY_SIZE = 256
"""The longer side at which a photo is measured."""

_WHITE = 245
_DIRECTIONS = ((1, 0), (0, 1), (1, 1), (1, -1), (1, 2), (2, 1), (1, -2), (2, -1))
_PATCH = 16
_MARGIN = 6
_FAINT_EDGE = 8
"""Grey levels. It keeps the noise of a flat patch from counting as crisp detail."""
_MIN_TEXTURE = 2
_TEXTURED_SHARE = 0.08
_BLURS = (1, 4)
_STRIP = 64


def measure(image: Image.Image) -> dict[str, float]:
    """Measure a photo whose longer side is at most `QUALITY_SIZE`.

    Returns:
        brightness: the mean grey level, from 0 to 255.
        sharpness: the variance of the grey levels' Laplacian; 0 is a photo with no edge.
        crispness: a blur measure that does not depend on how much detail the scene has.
        overexposure: the share of saturated pixels in the middle of the photo.
        glare: veiling glare, as the black level from 0 to 1.
    """
    image = image.convert("L")
    grey = np.asarray(image).astype(np.int16)
    height, width = grey.shape
    around = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    laplacian = (around - 4 * grey[1:-1, 1:-1]).astype(np.float32)
    middle = grey[height // 6 : height - height // 6, width // 6 : width - width // 6]
    return {
        "brightness": round(float(grey.mean()), 1),
        "sharpness": round(float(laplacian.var()), 1) if laplacian.size else 0.0,
        "crispness": round(_crispness(grey), 3),
        "overexposure": round(float((middle >= _WHITE).mean()), 3),
        "glare": round(_glare(image), 3),
    }


def _crispness(grey: np.ndarray) -> float:
    """Return the minimum, over eight directions, of the crispness of the photo's crispest patch.

    A patch's crispness is its second difference over one pixel, divided by its first difference
    over six. On smooth paint, one sharp speck or seam is enough. Motion blur leaves no patch crisp
    along its direction, and defocus none along any.
    """
    rows, columns = ((side - 2 * _MARGIN) // _PATCH for side in grey.shape)
    if min(rows, columns) < 1:
        return 0.0

    # Whole rows are shifted as one run of memory, which is far quicker than a window of them.
    width, pixels = grey.shape[1], np.append(grey, grey[-1])

    def ratios(y: int, x: int, first: int, rows: int) -> np.ndarray:
        """Return the crispness of some rows of patches, in one direction."""
        start, count = (_MARGIN + first * _PATCH) * width + _MARGIN, rows * _PATCH * width
        far_back, back, here, ahead, far_ahead = (
            pixels[start + steps * (y * width + x) :][:count] for steps in (-3, -1, 0, 1, 3)
        )
        values = np.array([back + ahead - here - here, far_ahead - far_back], np.float32)
        values *= values
        strips = values.reshape(2 * rows, _PATCH, width)
        sums = np.einsum("rpx,rpx->rx", strips, strips)[:, : columns * _PATCH]
        # The fourth-power mean of each patch, which its strongest edge dominates.
        curvature, slope = (sums.reshape(2, rows, columns, _PATCH).sum(3) / _PATCH**2) ** 0.25
        return curvature / (slope + _FAINT_EDGE) / math.hypot(y, x) ** 0.5

    minimum, best_row = math.inf, None
    for direction in _DIRECTIONS:
        # A direction cannot be the minimum if one row of patches already exceeds it.
        if best_row is None or ratios(*direction, best_row, 1).max() < minimum:
            crispest = ratios(*direction, 0, rows).max(1)
            minimum, best_row = min(minimum, float(crispest.max())), int(crispest.argmax())
    return minimum


def _glare(image: Image.Image) -> float:
    """Return the black level. A close-up of pale paint has no shadows to measure, and gives 0."""
    if not _has_texture(image):
        return 0.0
    counts = np.cumsum(image.histogram())
    return float(np.searchsorted(counts, 0.002 * counts[-1])) / 255


def _has_texture(image: Image.Image) -> bool:
    """Tell whether enough pixels are textured, counting strip by strip so as to stop early."""
    (width, height), textured = image.size, 0
    for top in sorted(range(0, height, _STRIP), key=lambda top: abs(2 * top + _STRIP - height)):
        above = min(top, max(_BLURS))
        strip = image.crop((0, top - above, width, min(top + _STRIP + max(_BLURS), height)))
        fine, coarse = (np.asarray(strip.filter(ImageFilter.BoxBlur(r)), np.int16) for r in _BLURS)
        detail = abs(fine - coarse)[above : above + _STRIP]
        textured += int(np.count_nonzero(detail > _MIN_TEXTURE))
        if textured >= _TEXTURED_SHARE * width * height:
            return True
    return False
