"""Decoding one large JPEG on two cores.

Nearly all of a reduced decode is Huffman decoding, which can start only at a restart marker.
Some cameras write such markers, and the file can be cut at one into two whole JPEGs.
"""

import io
import math
import struct
from concurrent.futures import Executor
from typing import IO

import numpy as np
from PIL import Image

from .containers import JPEG_SCAN, jpeg_segments
from .decoding import contents

_BASELINE, _RESTART_INTERVAL, _FIRST_RESTART, _END = 0xC0, 0xDD, 0xD0, 0xD9
_MCU_SIZES = {b"\x11\x11\x11": (8, 8), b"\x21\x11\x11": (16, 8), b"\x22\x11\x11": (16, 16)}
"""By the sampling factors of 4:4:4, 4:2:2 and 4:2:0. At reduced size, none of these interpolates
colours between rows, so the halves have exactly the pixels of the whole."""
_MIN_REDUCTION = 4
"""Joining the halves copies the pixels, for which only a small image has memory to spare."""
_CHUNK_BYTES = 128 * 1024
"""A file is searched in chunks, whose temporary arrays stay small enough for the cache."""

_Pieces = list[bytes | memoryview]
"""A file, before it is joined."""


def decode_in_halves(file: IO[bytes], reduction: int, helper: Executor) -> Image.Image | None:
    """Decode a JPEG at 1 / `reduction` of its size, with its lower half in `helper`.

    Returns:
        None if it cannot be cut, or is damaged. The ordinary decoder then has the last word.
    """
    if reduction < _MIN_REDUCTION:
        return None

    def decode(pieces: _Pieces) -> Image.Image:
        half = Image.open(io.BytesIO(b"".join(pieces)), formats=["JPEG"])
        width = half.width
        half.draft("RGB", (width // reduction, 1))
        if half.width != math.ceil(width / reduction):
            raise ValueError("the half is too low to be reduced")
        half.load()
        return half

    try:
        if not (halves := _cut(file)):
            return None
        pending = helper.submit(decode, halves[1])
        upper, lower = decode(halves[0]), pending.result()
    except Exception:  # the decoder raises many types
        return None
    whole = Image.new("RGB", (upper.width, upper.height + lower.height))
    whole.paste(upper)
    whole.paste(lower, (0, upper.height))
    return whole


def _cut(file: IO[bytes]) -> tuple[_Pieces, _Pieces] | None:
    """Return the upper and lower rows of a baseline colour JPEG, as two files of similar length."""
    starts = {marker: start for marker, start, _ in jpeg_segments(file)}
    if not {_BASELINE, _RESTART_INTERVAL, JPEG_SCAN} <= starts.keys():
        return None
    data, frame, scan = contents(file), starts[_BASELINE], starts[JPEG_SCAN]
    height, width, components = struct.unpack_from(">xHHB", data, frame)
    (interval,) = struct.unpack_from(">H", data, starts[_RESTART_INTERVAL])
    mcu = _MCU_SIZES.get(data[frame + 7 : frame + 14 : 3])
    if not (mcu and interval and components == data[scan] == 3):
        return None
    columns, rows = math.ceil(width / mcu[0]), math.ceil(height / mcu[1])
    intervals = math.ceil(columns * rows / interval)

    # The lower half must start a row, and its markers must count from the first of the eight.
    step = math.lcm(8, columns // math.gcd(columns, interval))
    first = scan - 2 + int.from_bytes(data[scan - 2 : scan])
    if step >= intervals or (ends := _interval_ends(data, first, intervals)) is None:
        return None
    cuts = np.arange(step, intervals, step)
    cut = int(cuts[abs(ends[cuts - 1] - (first + ends[-1]) / 2).argmin()])
    upper_height, view = cut * interval // columns * mcu[1], memoryview(data)

    def half(height: int, start: int, end: int) -> _Pieces:
        header = view[: frame + 1], height.to_bytes(2), view[frame + 3 : first]
        return [*header, view[start:end], bytes([0xFF, _END])]

    middle = ends[cut - 1]
    return half(upper_height, first, middle), half(height - upper_height, middle + 2, ends[-1])


def _interval_ends(data: bytes, first: int, intervals: int) -> np.ndarray | None:
    """Return where each restart interval ends, or None if a marker is missing or out of order."""
    codes = np.frombuffer(data, np.uint8)
    markers: list[int] = []
    for start in range(first, len(data), _CHUNK_BYTES):
        escapes = start + np.flatnonzero(codes[:-1][start : start + _CHUNK_BYTES] == 0xFF)
        markers += escapes[codes[escapes + 1] != 0].tolist()
        if len(markers) >= intervals:  # a preview or a video may follow the photo
            break
    ends = np.array(markers[:intervals], int)
    expected = np.append(_FIRST_RESTART + np.arange(intervals - 1) % 8, _END)
    return ends if np.array_equal(codes[ends + 1], expected) else None
