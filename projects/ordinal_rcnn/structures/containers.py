"""The layout of photo and video files: where the pixels are, and what only comes with them."""

import io
import struct
from collections.abc import Iterator
from typing import IO

_JPEG_START, JPEG_SCAN, _JPEG_COMMENT = b"\xff\xd8", 0xDA, 0xFE
_JPEG_METADATA = set(range(0xE0, 0xF0)) - {0xEE}
"""The APPn segments, but for APP14, which names the colour space."""
_PNG_START = b"\x89PNG\r\n\x1a\n"
_PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"acTL", b"fcTL", b"fdAT")
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_MAX_PARTS = 100_000


def bare(data: bytes) -> tuple[bytes, bytes]:
    """Return a photo's file without what could stop a decoder, and its EXIF if that was removed.

    A JPEG or PNG loses its metadata, and a HEIC or AVIF the bytes after its last box.
    """
    if data.startswith(_JPEG_START):
        return _bare_jpeg(data)
    if data.startswith(_PNG_START):
        return _bare_png(data)
    if data[4:8] == b"ftyp":
        ends = (end for _, _, end in boxes(io.BytesIO(data), 0, len(data)))
        return data[: max(ends, default=0)], b""
    return data, b""


def _bare_jpeg(data: bytes) -> tuple[bytes, bytes]:
    """Turn metadata into comments. The MPF index of further frames, and its offsets, stay valid."""
    blanked, exif = bytearray(data), b""
    for marker, start, end in jpeg_segments(io.BytesIO(data)):
        if marker in _JPEG_METADATA and not data.startswith(b"MPF\0", start):
            blanked[start - 3] = _JPEG_COMMENT
            if data.startswith(b"Exif\0\0", start):
                exif = exif or data[start:end]
    return bytes(blanked), exif


def first_scan_components(file: IO[bytes]) -> int:
    """Return the number of colour components in a JPEG's first scan, or 0 if that is not found."""
    for marker, start, _ in jpeg_segments(file):
        if marker == JPEG_SCAN:
            file.seek(start)
            return int.from_bytes(file.read(1))
    return 0


def jpeg_segments(file: IO[bytes]) -> Iterator[tuple[int, int, int]]:
    """Yield the marker of each segment up to the first scan, and where its content lies."""
    start = len(_JPEG_START)
    for _ in range(_MAX_PARTS):
        file.seek(start)
        header = file.read(4)
        if len(header) < 4 or header[0] != 0xFF:
            return
        end = start + 2 + int.from_bytes(header[2:])
        yield header[1], start + 4, end
        if header[1] == JPEG_SCAN:
            return
        start = end


def _bare_png(data: bytes) -> tuple[bytes, bytes]:
    kept, exif, start = [_PNG_START], b"", len(_PNG_START)
    for _ in range(_MAX_PARTS):
        kind = data[start + 4 : start + 8]
        end = start + 12 + int.from_bytes(data[start : start + 4])
        if end > len(data) or kind == b"IEND":
            break
        if kind in _PNG_PIXELS:
            kept.append(data[start:end])
        elif kind == b"eXIf":
            exif = data[start + 8 : end - 4]
        start = end
    return b"".join([*kept, _PNG_END]), exif


def boxes(file: IO[bytes], start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type of each whole box of an MP4, MOV or HEIF, and where its content lies."""
    for _ in range(_MAX_PARTS):
        file.seek(start)
        header = file.read(16)
        size, kind, content = int.from_bytes(header[:4]), header[4:8], start + 8
        if size == 1:
            size, content = int.from_bytes(header[8:]), start + 16
        box_end = start + size if size else end
        if not (content <= box_end <= end and kind.isalnum()):
            return
        yield kind, content, box_end
        start = box_end


def movie_header(file: IO[bytes], limit: int) -> bytes | None:
    """Return up to `limit` bytes of a video's `moov` box, without which it cannot be played."""
    for kind, start, end in boxes(file, 0, file.seek(0, io.SEEK_END)):
        if kind == b"moov":
            file.seek(start)
            return file.read(min(end - start, limit))
    return None


def movie_seconds(header: bytes) -> float | None:
    """Return the duration that a `movie_header` states. A fragmented video states none."""
    for kind, start, end in boxes(io.BytesIO(header), 0, len(header)):
        if kind == b"mvhd":
            layout = ">20xIQ" if header[start : start + 1] == b"\1" else ">12xII"
            if struct.calcsize(layout) <= end - start:
                ticks_per_second, ticks = struct.unpack_from(layout, header, start)
                return ticks / ticks_per_second if ticks and ticks_per_second else None
    return None
