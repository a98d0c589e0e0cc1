"""The geometry of Label Studio's regions, which it gives in percent of the photo's sides."""

from itertools import pairwise
from typing import Any

import numpy as np

from ...structures.masks import Size, box_around, from_patch
from .geometry import Outline, ellipse, enclosing_box, polygons, sized_box, turned_box
from .run_lengths import brush_patch, png_patch

Record = dict[str, Any]

GEOMETRY_KEYS = frozenset({"x", "points", "rle", "vertices", "imageDataURL"})
_CURVE_STEPS = 32


def outline_of(result: Record, size: Size) -> Outline | None:
    """Return a region's outline, if it has an area. Percent become pixels before any turning."""
    value, scale = result["value"], (size[0] / 100, size[1] / 100)
    if "rle" in value or "imageDataURL" in value:
        return _mask(value, size)
    if "points" in value:
        return polygons([[float(x) * scale[0], float(y) * scale[1]] for x, y in value["points"]])
    if "vertices" in value:
        if len(value["vertices"]) < 2:
            return None
        points = (_path(value["vertices"], bool(value.get("closed"))) * scale).ravel().tolist()
        return polygons(points) if value.get("closed") else (enclosing_box(points), None)
    x, y = _scaled(value, "x", "y", scale)
    degrees = float(value.get("rotation") or 0)
    if "radiusX" in value:
        return ellipse(x, y, *_scaled(value, "radiusX", "radiusY", scale), degrees)
    if result["type"].startswith("keypoint") or ("height" not in value and "width" in value):
        return None
    box = sized_box(x, y, *_scaled(value, "width", "height", scale))
    return turned_box(box, degrees, pivot=(x, y)), None


def keypoints_of(result: Record, size: Size) -> list[float]:
    """Return where a region with no area is, as x, y, x, y and so on."""
    value = result["value"]
    points = value.get("vertices") or ([value] if "x" in value else [])
    return [number for one in points for number in (_point(one) * size / 100).tolist()]


def _scaled(value: Record, x: str, y: str, scale: tuple[float, float]) -> tuple[float, float]:
    return float(value[x]) * scale[0], float(value[y]) * scale[1]


def _point(record: Record) -> np.ndarray:
    return np.array([float(record["x"]), float(record["y"])])


def _mask(value: Record, size: Size) -> Outline | None:
    try:
        packed = value.get("rle")
        patch = brush_patch(packed, size) if packed else png_patch(value.get("imageDataURL") or "")
    except ValueError:  # the mask is all that says where the region is
        return None
    mask = from_patch(patch, 0, 0, size)
    box = box_around(mask)
    return (box, mask) if box and patch.shape[::-1] == size else None


def _path(vertices: list[Record], closed: bool) -> np.ndarray:
    """Return the (P, 2) points of a vector. A vertex names the one before it, and may bend."""
    ids = {vertex.get("id") for vertex in vertices} - {None}
    after = {vertex.get("prevPointId"): vertex for vertex in vertices}
    chain = [vertex for vertex in vertices if vertex.get("prevPointId") not in ids][:1]
    while 0 < len(chain) < len(vertices) and (id_ := chain[-1].get("id")) and id_ in after:
        chain.append(after[id_])
    chain = chain if len(chain) == len(vertices) else vertices
    points = [] if closed else [_point(chain[0])]
    ends = chain[-1:] + chain if closed else chain
    t = np.linspace(0, 1, _CURVE_STEPS + 1)[1:, None]
    for start, end in pairwise(ends):
        if start.get("isBezier") or end.get("isBezier"):
            a, d = _point(start), _point(end)
            b, c = _handle(start, "controlPoint2"), _handle(end, "controlPoint1")
            points += list((1 - t) ** 3 * a + 3 * t * (1 - t) * ((1 - t) * b + t * c) + t**3 * d)
        else:
            points.append(_point(end))
    return np.array(points)


def _handle(vertex: Record, name: str) -> np.ndarray:
    return _point((vertex.get("isBezier") and vertex.get(name)) or vertex)
