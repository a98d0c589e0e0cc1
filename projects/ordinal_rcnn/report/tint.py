"""Areas traced from a map of grades, and tinting them on a picture.

An area is a set of polygons, so that a JPEG and the depot's SVG overlay show the same shapes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from contourpy import contour_generator
from PIL import Image, ImageChops, ImageColor, ImageDraw

from ..structures import masks
from ..structures.annotations import Box
from ..structures.grade_map import MARK_PROBABILITY, GradeMap

UNITS = 1000
"""An area's x and y run from 0 to this, across the photo's width and down its height."""
OPACITY = 0.17

_MIN_CELLS = 0.1
"""A part or a hole that is smaller than this many of the map's cells is not traced."""
_NEAR_PEAK = 0.6
"""The likeliest area holds the places whose probability is this share of the highest."""
_MAX_LIKELIEST_SHARE = 0.15
"""Of the vehicle, or of the photo."""
_SUPERSAMPLING = 2
_WHOLE: Box = (0, 0, UNITS, UNITS)


class Area(NamedTuple):
    """A part of a photo that has at least some grade."""

    rings: Sequence[Sequence[int]]
    """Closed polygons as x, y, x, y and so on, in `UNITS`. A ring within another is a hole."""
    grade: int
    is_marked: bool = True
    """If not, it is only the likeliest place for the grade. It is then dashed, and not tinted."""

    @property
    def path(self) -> str:
        """The rings as an SVG path, to be filled by the even-odd rule."""
        return "".join(f"M{' '.join(map(str, ring))}Z" for ring in self.rings)


def marked_areas(grade_map: GradeMap, within: masks.RLE | None = None) -> list[Area]:
    """Return the area of each grade that some place reaches, the lowest and largest first."""
    tails, inside = grade_map.sampled(within)
    areas = []
    for grade, tail in enumerate(tails):
        parts = _trace(np.minimum(tail - MARK_PROBABILITY, inside - 0.5))
        smallest = _MIN_CELLS * UNITS**2 / np.prod(grade_map.shape[1:])
        if rings := [ring for part in parts for ring in part if _size(ring) >= smallest]:
            areas.append(Area(_flattened(rings), grade))
    return areas


def likeliest_area(grade_map: GradeMap, grade: int, within: masks.RLE | None = None) -> Area | None:
    """Return the one area around a grade's highest probability, or None if the map is all zero."""
    tails, inside = grade_map.sampled(within)
    is_inside = inside > 0.5
    # A probability under 1 in 510 is stored as zero. A lower grade then says where to look.
    for tail in tails[grade::-1]:
        if peak := (values := tail[is_inside]).max(initial=0):
            level = max(_NEAR_PEAK * peak, np.quantile(values, 1 - _MAX_LIKELIEST_SHARE))
            parts = _trace(np.minimum(tail / level - 0.999, inside - 0.5))
            row, column = np.unravel_index((tail * is_inside).argmax(), tail.shape)
            point = (np.array([column, row]) + 0.5) * UNITS / tail.shape[::-1]
            border = next(part[0] for part in parts if _holds(part, point))
            return Area(_flattened([border]), grade, False)
    return None


def box_area(box: Box, size: masks.Size, grade: int) -> Area:
    """Return a box in a photo of some width and height, as the likeliest place for a grade."""
    ring = np.reshape(masks.box_outline(box), (-1, 2)) * UNITS / size
    return Area([ring.clip(0, UNITS).round().astype(int).ravel().tolist()], grade, False)


def stencil(area: Area, size: masks.Size, frame: Box = _WHOLE) -> Image.Image:
    """Return an area as a 1-bit image. `frame` is the part of the photo to show, in `UNITS`."""
    result = Image.new("1", size)
    for ring in area.rings:
        filled = Image.new("1", size)
        ImageDraw.Draw(filled).polygon(_in_pixels(ring, size, frame).ravel().tolist(), fill=1)
        result = ImageChops.logical_xor(result, filled)
    return result


def tint(
    image: Image.Image, areas: Sequence[Area], colors: Sequence[str], frame: Box = _WHOLE
) -> None:
    """Tint and outline areas on an image, in place. Each covers those before it.

    Args:
        colors: of each grade.
        frame: the part of the photo that the image shows, in `UNITS`.
    """
    if not areas:
        return
    size = (_SUPERSAMPLING * image.width, _SUPERSAMPLING * image.height)
    layer = Image.new("RGBA", size)
    for area in areas:
        if area.is_marked:
            color = (*ImageColor.getrgb(colors[area.grade]), round(255 * OPACITY))
            layer.paste(color, mask=stencil(area, size, frame))
    draw, thin = ImageDraw.Draw(layer), max(3, round(max(size) / 400))
    for area in areas:
        width = thin if area.is_marked else 2 * thin
        lines = [_in_pixels([*ring, *ring[:2]], size, frame) for ring in area.rings]
        if not area.is_marked:
            lines = [dash for line in lines for dash in _dashes(line, 3 * width)]
        # The halo keeps yellow visible on sand, and violet on dark paint.
        halo = (*ImageColor.getrgb(contrast_color(colors[area.grade])), 150)
        for fill, extra in ((halo, 2 * _SUPERSAMPLING), (colors[area.grade], 0)):
            for line in lines:
                draw.line(line.ravel().tolist(), fill, width + extra, joint="curve")
    layer = layer.reduce(_SUPERSAMPLING)
    image.paste(layer, mask=layer)


def contrast_color(color: str) -> str:
    """Return black or white, whichever stands out more against a colour."""
    return "black" if np.mean(ImageColor.getcolor(color, "L")) > 125 else "white"


def _trace(field: np.ndarray) -> list[list[np.ndarray]]:
    """Return the connected parts where a field is not negative, each as closed (P, 2) rings."""
    # The outermost samples are repeated at the photo's edges, so that an area can reach them.
    y, x = (np.r_[0, np.arange(count) + 0.5, count] * UNITS / count for count in field.shape)
    generator = contour_generator(x, y, np.pad(field, 1, "edge"), fill_type="OuterOffset")
    traced: Any = generator.filled(-1e-6, np.inf)
    return [np.split(points, ends[1:-1]) for points, ends in zip(*traced, strict=True)]


def _size(ring: np.ndarray) -> float:
    x, y = ring.T
    return abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def _holds(rings: Sequence[np.ndarray], point: np.ndarray) -> bool:
    """Tell whether a point lies within rings: a ray from it crosses them an odd number of times."""
    crossings = 0
    for ring in rings:
        x, y = (ring - point).T
        at = np.flatnonzero(np.diff(y > 1e-6))
        crossings += (x[at] - y[at] * np.diff(x)[at] / np.diff(y)[at] > 0).sum()
    return bool(crossings % 2)


def _flattened(rings: Sequence[np.ndarray]) -> list[list[int]]:
    corners = (masks.simplified(ring) for ring in rings)
    kept = (each if len(each) > 3 else ring for each, ring in zip(corners, rings, strict=True))
    return [each[:-1].round().astype(int).ravel().tolist() for each in kept]


def _in_pixels(ring: Sequence[int], size: masks.Size, frame: Box) -> np.ndarray:
    return (np.reshape(ring, (-1, 2)) - frame[:2]) / frame[2:] * size - 0.5


def _dashes(line: np.ndarray, length: float) -> list[np.ndarray]:
    """Cut a (P, 2) line into dashes of about some length, with gaps of two thirds of it."""
    along = np.r_[0, np.hypot(*np.diff(line, axis=0).T).cumsum()]
    count = max(3, round(along[-1] * 0.6 / length))
    places = (np.arange(count)[:, None] + np.linspace(0, 0.6, 4)) * along[-1] / count
    return list(np.stack([np.interp(places, along, axis) for axis in line.T], -1))
