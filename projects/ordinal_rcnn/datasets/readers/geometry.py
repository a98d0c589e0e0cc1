"""From the shapes that tools draw to upright boxes, and to polygons as COCO writes them."""

import math
from collections.abc import Sequence
from typing import Any

from ...structures.records import Box

Outline = tuple[Box, Any]
"""A shape's box, and its polygons or run lengths if it has any."""

_ELLIPSE_CORNERS = 32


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
    corners = [(dx, dy) for dx in (x - px, x + width - px) for dy in (y - py, y + height - py)]
    return enclosing_box(_turned(corners, degrees, px, py))


def ellipse(cx: float, cy: float, rx: float, ry: float, degrees: float = 0) -> Outline:
    """Return the outline of an ellipse turned about its centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    dx, dy = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
    angles = [math.tau * step / _ELLIPSE_CORNERS for step in range(_ELLIPSE_CORNERS)]
    ring = _turned([(rx * math.cos(a), ry * math.sin(a)) for a in angles], degrees, cx, cy)
    return corner_box(cx - dx, cy - dy, cx + dx, cy + dy), [ring]


def polygons(nested: Any) -> Outline:
    """Return the outline of polygons in lists of any depth, each flat or as x, y pairs.

    A polygon of under three corners has no area, so it counts for the box alone.
    """
    rings = _rings(nested)
    boxes = [enclosing_box(ring) for ring in rings]
    return box_of_boxes(boxes), [ring for ring in rings if len(ring) >= 6] or None


def box_of_boxes(boxes: Sequence[Box]) -> Box:
    """Return the box around several."""
    if len(boxes) == 1:
        return boxes[0]
    return enclosing_box([n for x, y, w, h in boxes for n in (x, y, x + w, y + h)])


def _rings(nested: Any) -> list[list[float]]:
    if not isinstance(nested, list):
        raise ValueError("a shape's points are not pairs of numbers")
    if nested and not isinstance(nested[0], list):
        return [list(map(float, nested))]
    inner = [ring for item in nested for ring in _rings(item)]
    are_pairs = inner and all(len(ring) == 2 for ring in inner)
    return [[number for pair in inner for number in pair]] if are_pairs else inner


def _turned(offsets: list[tuple[float, float]], degrees: float, x: float, y: float) -> list[float]:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return [n for dx, dy in offsets for n in (x + dx * cos - dy * sin, y + dx * sin + dy * cos)]
