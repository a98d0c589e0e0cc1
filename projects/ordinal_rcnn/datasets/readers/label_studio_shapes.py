"""Label Studio's boxes, polygons, curves and brush masks, as outlines in pixels."""

import io
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ...structures.masks import Size, box_around, from_patch, require_photo_size
from . import geometry
from .geometry import Outline

Record = dict[str, Any]

_POINTS_PER_CURVE = 32


def outline_of(result: Record, size: Size) -> Outline | None:
    """Return a region's outline, if it has an area. It is scaled to pixels before it is rotated."""
    value, sx, sy = result["value"], size[0] / 100, size[1] / 100
    if "rle" in value or "imageDataURL" in value:
        return _mask(value, size)
    if "points" in value:
        return geometry.polygons([[float(x) * sx, float(y) * sy] for x, y in value["points"]])
    if "vertices" in value:
        if len(value["vertices"]) < 2:
            return None
        closed = bool(value.get("closed"))
        points = (_vector_points(value["vertices"], closed) * (sx, sy)).ravel().tolist()
        return geometry.polygons(points) if closed else (geometry.enclosing_box(points), None)
    x, y = float(value["x"]) * sx, float(value["y"]) * sy
    degrees = float(value.get("rotation") or 0)
    if "radiusX" in value:
        rx, ry = float(value["radiusX"]) * sx, float(value["radiusY"]) * sy
        return geometry.ellipse(x, y, rx, ry, degrees)
    if result["type"].startswith("keypoint") or ("height" not in value and "width" in value):
        return None
    box = geometry.sized_box(x, y, float(value["width"]) * sx, float(value["height"]) * sy)
    return geometry.rotated_box(box, degrees, pivot=(x, y)), None


def keypoints_of(value: Record, size: Size) -> list[float]:
    """Return the points of a region with no area, as x, y, x, y and so on."""
    points = value.get("vertices") or ([value] if "x" in value else [])
    return [number for point in points for number in (_point(point) * size / 100).tolist()]


def _point(record: Record) -> np.ndarray:
    return np.array([float(record["x"]), float(record["y"])])


def _vector_points(vertices: list[Record], closed: bool) -> np.ndarray:
    """Return (P, 2) points along a vector, whose segments are straight or cubic Bezier curves."""
    vertices = _in_drawing_order(vertices)
    if closed:
        points, vertices = [], [vertices[-1], *vertices]
    else:
        points = [_point(vertices[0])]
    t = np.linspace(0, 1, _POINTS_PER_CURVE + 1)[1:, None]
    for start, end in pairwise(vertices):
        if start.get("isBezier") or end.get("isBezier"):
            a, d = _point(start), _point(end)
            b, c = _control_point(start, "controlPoint2"), _control_point(end, "controlPoint1")
            points += list((1 - t) ** 3 * a + 3 * t * (1 - t) * ((1 - t) * b + t * c) + t**3 * d)
        else:
            points.append(_point(end))
    return np.array(points)


def _in_drawing_order(vertices: list[Record]) -> list[Record]:
    """Follow `prevPointId` from vertex to vertex. If the chain is broken, keep the given order."""
    ids = {vertex.get("id") for vertex in vertices} - {None}
    following = {vertex.get("prevPointId"): vertex for vertex in vertices}
    chain = [vertex for vertex in vertices if vertex.get("prevPointId") not in ids][:1]
    while chain and len(chain) < len(vertices):
        last = chain[-1].get("id")
        if not last or last not in following:
            break
        chain.append(following[last])
    return chain if len(chain) == len(vertices) else vertices


def _control_point(vertex: Record, name: str) -> np.ndarray:
    return _point(vertex[name] if vertex.get("isBezier") and vertex.get(name) else vertex)


def _mask(value: Record, size: Size) -> Outline | None:
    try:
        if value.get("rle"):
            patch = _decode_brush(value["rle"], size)
        else:
            patch = geometry.png_mask(value.get("imageDataURL") or "")
    except ValueError:  # the mask is all that says where the region is
        return None
    mask = from_patch(patch, 0, 0, size)
    box = box_around(mask)
    return (box, mask) if box and patch.shape[::-1] == size else None


def _decode_brush(packed: Sequence[int], size: Size) -> np.ndarray:
    """Decode a brush to a boolean mask. It is a bit-packed RLE of the photo's RGBA values."""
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
        for run in [length] if repeats else [1] * length:
            alpha[start // 4 : (start + run) // 4] = take(value_bits)  # every fourth value is alpha
            start += run
    return geometry.binarize(alpha.reshape(size[::-1]))
