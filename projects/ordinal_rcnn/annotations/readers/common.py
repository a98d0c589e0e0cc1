"""What the readers share: finding label files, geometry, and refusing a malformed record."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from ...core.errors import OrdinalRCNNError
from ...core.names import photo_name
from ...core.records import Box
from ...core.tables import fold
from ..photo_folder import files_below
from ..raw import LabelledPhoto
from ..spec import Source

MALFORMED = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError)


def malformed(path: Path, record: str, format_: str, error: Exception) -> OrdinalRCNNError:
    """Word the error that a record raised by not being what its format promises."""
    fault = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    return OrdinalRCNNError(
        f"{path}: {record} is not valid {format_}: {fault:.200}. Correct it or export it again, "
        "and check `format` in the spec."
    )


@contextmanager
def reading(path: Path, record: str, format_: str) -> Iterator[None]:
    """Refuse a malformed record by its file and name."""
    try:
        yield
    except MALFORMED as error:
        raise malformed(path, record, format_, error) from None


def label_files(source: Source, suffix: str) -> list[Path]:
    """Return the source's one file, or the files of one kind below its folder."""
    folder = source.annotations
    if not folder.is_dir():
        return [folder]
    if files := [folder / name for name in files_below(folder, {suffix})]:
        return files
    raise OrdinalRCNNError(
        f"{folder} holds no {suffix} file. Check `annotations` and `format` in the spec."
    )


def stem_below(source: Source, path: Path) -> str:
    """Return a label file's path below the source's folder, without its extension."""
    return (str(path)[len(str(source.annotations)) + 1 :] or path.name).rpartition(".")[0]


def photo_of_file(source: Source, path: Path, declared: str) -> LabelledPhoto:
    """Return the photo of a label file that also declares a photo's name.

    Files get renamed and the name inside them does not, so the file's own name comes first.
    """
    stem, declared = stem_below(source, path), photo_name(declared)
    folder, _, base = stem.rpartition("/")
    if not declared or fold(PurePosixPath(declared).stem) == fold(base):
        beside = f"{folder}/{declared}" if folder and "/" not in declared else declared
        return LabelledPhoto(beside if declared else stem, path)
    return LabelledPhoto(declared, path, other_names=(stem,))


def size_of(width: Any, height: Any) -> tuple[int, int] | None:
    """Return a photo's size, or None where the labels leave it blank or zero."""
    size = round(float(width or 0)), round(float(height or 0))
    return size if min(size) > 0 else None


def sized_box(x: Any, y: Any, width: Any, height: Any) -> Box:
    """Return a box from a corner and a size, which may be negative."""
    x, y, width, height = float(x), float(y), float(width), float(height)
    if not math.isfinite(x + y + width + height):
        raise ValueError(f"a box has the coordinates {x}, {y}, {width}, {height}")
    if width < 0 or height < 0:
        return min(x, x + width), min(y, y + height), abs(width), abs(height)
    return x, y, width, height


def corner_box(x0: Any, y0: Any, x1: Any, y1: Any) -> Box:
    """Return a box from two opposite corners."""
    return sized_box(x0, y0, float(x1) - float(x0), float(y1) - float(y0))


def enclosing_box(coordinates: Sequence[float]) -> Box:
    """Return the box around points given as x, y, x, y and so on."""
    if len(coordinates) % 2 or not coordinates or not math.isfinite(sum(coordinates)):
        raise ValueError("a shape's points are not pairs of numbers")
    xs, ys = coordinates[0::2], coordinates[1::2]
    return corner_box(min(xs), min(ys), max(xs), max(ys))


def turned_box(box: Box, degrees: float, pivot: tuple[float, float] | None = None) -> Box:
    """Return the upright box around one turned clockwise about `pivot`, or about its centre."""
    if not degrees:
        return box
    x, y, width, height = box
    px, py = pivot or (x + width / 2, y + height / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    points = []
    for dx in (x - px, x + width - px):
        for dy in (y - py, y + height - py):
            points += [px + dx * cos - dy * sin, py + dx * sin + dy * cos]
    return enclosing_box(points)


def ellipse_box(cx: float, cy: float, rx: float, ry: float, degrees: float = 0) -> Box:
    """Return the upright box around an ellipse turned about its centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    dx, dy = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
    return corner_box(cx - dx, cy - dy, cx + dx, cy + dy)
