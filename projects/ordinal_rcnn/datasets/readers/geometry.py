"""From the shapes that labelling tools draw to axis-aligned boxes and COCO segmentations.

Bad geometry raises ValueError, to which the reader adds the file and the record.
"""

import base64
import io
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from ...structures.annotations import Box
from ...structures.masks import require_photo_size, union
from ..labels import BLANK_VALUES, Labels, PhotoLabels, Shape
from ..spec import Source, value_key

Outline = tuple[Box, Any]
"""A shape's box, and its COCO polygons or RLE if it has any."""

PNG_ERRORS = (OSError, SyntaxError, Image.DecompressionBombError)
_ELLIPSE_VERTICES = 32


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


def rotated_box(box: Box, degrees: float, pivot: tuple[float, float] | None = None) -> Box:
    """Return the box around one that is rotated clockwise about `pivot`, or about its centre."""
    if not degrees:
        return box
    x, y, width, height = box
    px, py = pivot or (x + width / 2, y + height / 2)
    corners = [(dx, dy) for dx in (x - px, x + width - px) for dy in (y - py, y + height - py)]
    return enclosing_box(_rotate(corners, degrees, px, py))


def ellipse(cx: float, cy: float, rx: float, ry: float, degrees: float = 0) -> Outline:
    """Return the outline of an ellipse that is rotated about its centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    dx, dy = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
    angles = [math.tau * n / _ELLIPSE_VERTICES for n in range(_ELLIPSE_VERTICES)]
    ring = _rotate([(rx * math.cos(a), ry * math.sin(a)) for a in angles], degrees, cx, cy)
    return corner_box(cx - dx, cy - dy, cx + dx, cy + dy), [ring]


def polygons(nested: Any) -> Outline:
    """Return the outline of polygons in lists of any depth, each flat or as x, y pairs.

    A polygon of under three vertices has no area, so it counts for the box alone.
    """
    rings = _rings(nested)
    boxes = [enclosing_box(ring) for ring in rings]
    return _union_box(boxes), [ring for ring in rings if len(ring) >= 6] or None


def _union_box(boxes: Sequence[Box]) -> Box:
    if len(boxes) == 1:
        return boxes[0]
    return enclosing_box([n for x, y, w, h in boxes for n in (x, y, x + w, y + h)])


def _rings(nested: Any) -> list[list[float]]:
    """Flatten nested lists to one list of x, y, x, y... for each polygon."""
    if not isinstance(nested, list):
        raise ValueError("a shape's points are not pairs of numbers")
    if nested and not isinstance(nested[0], list):
        return [list(map(float, nested))]
    inner = [ring for item in nested for ring in _rings(item)]
    are_pairs = inner and all(len(ring) == 2 for ring in inner)
    return [[number for pair in inner for number in pair]] if are_pairs else inner


def _rotate(offsets: list[tuple[float, float]], degrees: float, x: float, y: float) -> list[float]:
    """Rotate offsets from the point (x, y) about it, and return them as x, y, x, y..."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return [n for dx, dy in offsets for n in (x + dx * cos - dy * sin, y + dx * sin + dy * cos)]


def png_mask(text: str) -> np.ndarray:
    """Decode a PNG in base 64 to a boolean mask: its opaque pixels, or else those not black."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(text.rpartition(",")[2])), "r", ["PNG"]) as png:
            require_photo_size(png.size)
            channel = png.getchannel("A") if "A" in png.mode else png.convert("L")
            return binarize(np.asarray(channel))
    except PNG_ERRORS:
        raise ValueError("its mask is not a PNG") from None


def binarize(values: np.ndarray) -> np.ndarray:
    """Threshold a mask at half its maximum: brushes have soft edges, and erasers leave traces."""
    return values > values.max() // 2


def join_groups(
    photo: PhotoLabels, groups: Sequence[Hashable | None], source: Source, labels: Labels
) -> None:
    """Join the shapes that share a label and a group into one region, unless their grades differ.

    Args:
        groups: the group id of each of the photo's shapes in LabelMe or CVAT, or None.
    """
    members: dict[Hashable, list[Shape]] = {}
    for number, (shape, group) in enumerate(zip(photo.shapes, groups, strict=True)):
        key = number if group is None or not shape.bbox else (shape.label, group)
        members.setdefault(key, []).append(shape)
    photo.shapes = []
    for parts in members.values():
        by_grade: dict[frozenset[str], Shape] = {}
        for part in parts:
            values = frozenset(map(value_key, part.values(source.grade_from.attribute)))
            if grade := values.difference(BLANK_VALUES):
                by_grade.setdefault(grade, part)
        if len(parts) == 1 or len(by_grade) > 1:
            photo.shapes += parts
            continue
        graded = next(iter(by_grade.values()), parts[0])
        box, segmentation = _union_outline(parts, photo.size)
        photo.shapes.append(graded._replace(bbox=box, segmentation=segmentation))
        labels.notes.add("Regions joined from shapes that share a label and a group", photo.name)


def _union_outline(parts: list[Shape], size: tuple[int, int] | None) -> Outline:
    box = _union_box([part.bbox for part in parts if part.bbox])
    segmentations = [part.segmentation for part in parts if part.segmentation]
    if all(isinstance(each, list) for each in segmentations):
        return box, [ring for rings in segmentations for ring in rings] or None
    return box, union(segmentations, size) if size else None
