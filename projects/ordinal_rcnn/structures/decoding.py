"""The memory that decoding a photo takes, and a bound on it for a process that takes uploads."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO, Any

from PIL import PngImagePlugin

from .containers import first_scan_components
from .memory import MemoryBudget

MAX_DECODING_BYTES = 460 * 1024**2
"""Enough for a HEIC of 48 megapixels, and within 1 GB beside a model of 300 MB."""

# The peak bytes for each pixel, with the decoder's own buffers. benchmarks/decoding_memory.py
# measures them.
_BYTES_BY_FORMAT = {"JPEG": 7, "MPO": 7, "PNG": 6, "BMP": 6, "HEIF": 9, "TIFF": 12, "WEBP": 18}
_BYTES_BY_DEFAULT = 26
_BYTES_TO_CONVERT = 12
"""More, for a photo that is not plain RGB."""
_BYTES_PER_LINE = 48
"""For each row and column: the resizing filter's weights, which matter in a very long photo."""
_COPIES_OF_FILE = 4
"""A file's metadata is copied as it is opened, and all of a damaged file as it is mended."""
_MAX_PNG_TEXT_BYTES = 2 * 1024**2
"""Pillow would unpack 64 MB from a small file. One with more than this is read without its text."""

_budget: MemoryBudget | None = None
_open_files = MemoryBudget(100 * 1024**2)


def limit_memory() -> None:
    """Keep all of this process's decoding within `MAX_DECODING_BYTES`, from now on.

    Large photos then wait for each other, and one that would need more by itself is refused.
    """
    global _budget
    _budget = _budget or MemoryBudget(MAX_DECODING_BYTES)
    PngImagePlugin.MAX_TEXT_MEMORY = _MAX_PNG_TEXT_BYTES


def opened(file: IO[bytes]) -> AbstractContextManager[None]:
    """Wait until there is room to open a file, which takes memory before its size is known."""
    return nullcontext() if _budget is None else _open_files.reserve(file_bytes(file))


def file_bytes(file: IO[bytes] | None) -> int:
    """Estimate the memory that a file takes beside its pixels."""
    return _COPIES_OF_FILE * file_size(file)


def file_size(file: IO[bytes] | None) -> int:
    """Return an open file's length, and leave its position as it was."""
    if file is None:
        return 0
    position, size = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(position)
    return size


def contents(file: IO[bytes]) -> bytes:
    """Return all of an open file, and leave its position as it was."""
    position = file.tell()
    file.seek(0)
    data = file.read()
    file.seek(position)
    return data


def is_too_large(needed: int) -> bool:
    """Tell whether this process may not take so many bytes for one photo."""
    return _budget is not None and needed > MAX_DECODING_BYTES


@contextmanager
def reserved(needed: int) -> Iterator[None]:
    """Wait until there is room to decode a photo, and raise ValueError if there never will be."""
    if _budget is None:
        yield
        return
    if is_too_large(needed):
        raise ValueError("it is too large to decode in this form. Send it as an ordinary JPEG")
    with _budget.reserve(needed):
        yield


def pixel_bytes(image: Any) -> int:
    """Estimate the peak memory of decoding an image at its present, perhaps drafted, size."""
    per_pixel = _BYTES_BY_FORMAT.get(image.format, _BYTES_BY_DEFAULT)
    if image.mode != "RGB" or image.has_transparency_data:
        per_pixel += _BYTES_TO_CONVERT
    if image.format == "HEIF" and (image.info["bit_depth"] > 8 or image.info.get("chroma") == 444):
        per_pixel += 7
    return image.width * image.height * per_pixel + _BYTES_PER_LINE * sum(image.size)


def coefficient_bytes(image: Any, file: IO[bytes] | None) -> int:
    """Return the memory that a JPEG in several scans needs, however small it is decoded."""
    if image.format not in ("JPEG", "MPO") or file is None:
        return 0
    if first_scan_components(file) == image.layers and "progressive" not in image.info:
        return 0
    samples = [across * down for _, across, down, _ in image.layer]
    return round(2 * image.width * image.height * sum(samples) / max(*samples, 1))
