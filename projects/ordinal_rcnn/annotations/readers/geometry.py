"""From the shapes that tools draw to upright boxes."""

import math
from collections.abc import Sequence
from typing import Any

from ...core.records import Box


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
