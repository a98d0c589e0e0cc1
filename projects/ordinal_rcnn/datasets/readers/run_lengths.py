"""The pixels of each labelling tool's own kind of mask. A bad mask is a ValueError."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ...structures.masks import Size, checked_runs, require_photo_size


def cvat_patch(counts: Sequence[int], size: Size) -> np.ndarray:
    """Return the pixels of CVAT's runs, which go row by row through the mask's own box."""
    runs = checked_runs(counts, size)
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(size[::-1])


def png_patch(text: str) -> np.ndarray:
    """Return the marked pixels of a PNG in base 64: the opaque ones, or else those not black."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(text.rpartition(",")[2])), "r", ["PNG"]) as png:
            require_photo_size(png.size)
            return _marked(np.asarray(png.getchannel("A") if "A" in png.mode else png.convert("L")))
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise ValueError("its mask is not a PNG") from None


def brush_patch(packed: Sequence[int], size: Size) -> np.ndarray:
    """Return the marked pixels of Label Studio's brush: a photo's RGBA values in packed runs."""
    require_photo_size(size)
    bits = io.StringIO("".join(f"{byte:08b}" for byte in bytes(iter(packed))))

    def take(count: int) -> int:
        if len(digits := bits.read(count)) < count:
            raise ValueError("its brush mask is cut short")
        return int(digits, 2)

    if (total := take(32)) != 4 * size[0] * size[1]:
        raise ValueError(f"its brush mask has {total // 4:,} pixels, not {size[0]} by {size[1]}")
    value_bits = take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    alpha, start = np.zeros(total // 4, np.uint8), 0
    while start < total:
        repeats = take(1)
        length = take(length_bits[take(2)]) + 1
        for step in [length] if repeats else [1] * length:
            alpha[start // 4 : (start + step) // 4] = take(value_bits)  # each fourth value
            start += step
    return _marked(alpha.reshape(size[::-1]))


def _marked(levels: np.ndarray) -> np.ndarray:
    """Soft edges, and what an eraser leaves, count from half strength."""
    return levels > levels.max() // 2
