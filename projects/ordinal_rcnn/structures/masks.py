"""Masks in COCO's compressed run-length encoding (RLE). A malformed mask raises ValueError."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from contourpy import contour_generator
from pycocotools import mask as coco_mask

from .annotations import Box
from .photos import MAX_PIXELS

RLE = dict[str, Any]
"""`size` is the photo's height and width, and `counts` is text."""

Size = tuple[int, int]
"""Width and height."""

_TRACED_SIDE = 512
"""Contours are traced on a copy of at most this many pixels a side."""


def box_around(mask: RLE) -> Box | None:
    """Return the box around a mask, or None if it is empty."""
    x, y, width, height = coco_mask.toBbox(mask).tolist()
    return (x, y, width, height) if width else None


def union(outlines: Sequence[Any], size: Size) -> RLE:
    """Return the union of COCO segmentations, each an RLE or a list of polygons."""
    require_photo_size(size)
    parts: list[RLE] = []
    for outline in outlines:
        if isinstance(outline, dict):
            parts.append(from_coco(outline) if isinstance(outline["counts"], list) else outline)
        else:
            parts += coco_mask.frPyObjects(outline, size[1], size[0])
    return _as_text(coco_mask.merge(parts))


def area(mask: RLE) -> int:
    """Return a mask's number of pixels."""
    return int(coco_mask.area(mask))


def intersection(first: RLE, second: RLE) -> RLE:
    """Return the intersection of two masks of one size."""
    return _as_text(coco_mask.merge([first, second], intersect=True))


def difference(first: RLE, second: RLE) -> RLE:
    """Return the pixels of one mask that another of the same size lacks."""
    height, width = second["size"]
    # Runs alternate from a run of background, so one more at the start inverts the mask.
    return intersection(first, _from_columns([0, *_decompress(second["counts"])], (width, height)))


def box_outline(box: Box) -> list[list[float]]:
    """Return a box as COCO polygons."""
    x, y, width, height = box
    return [[x, y, x + width, y, x + width, y + height, x, y + height]]


def covered_share(regions: Iterable[Any], size: Size, subject: RLE | None = None) -> float:
    """Return the share of the vehicle's mask, or else of the photo, that some regions cover.

    Args:
        regions: annotations or detections, each with its `segmentation` or else its `bbox`.
    """
    outlines = [each.segmentation or box_outline(_clip_box(each.bbox, size)) for each in regions]
    if not outlines:
        return 0.0
    covered = union(outlines, size)
    if subject and (whole := area(subject)):
        return area(intersection(covered, subject)) / whole
    return area(covered) / (size[0] * size[1])


def _clip_box(box: Box, size: Size) -> Box:
    x, y, width, height = box
    left, right = (min(max(edge, 0), size[0]) for edge in (x, x + width))
    top, bottom = (min(max(edge, 0), size[1]) for edge in (y, y + height))
    return left, top, right - left, bottom - top


def pixels(outline: Any, size: Size, resized: Size | None = None) -> np.ndarray:
    """Return an RLE or polygons as an (H, W) boolean array, at the size `resized` if given."""
    (width, height), (columns, rows) = size, resized or size
    ends = _decompress(union([outline], size)["counts"]).cumsum()
    x, y = (
        (2 * np.arange(n) + 1) * side // (2 * n) for n, side in ((columns, width), (rows, height))
    )
    return ends.searchsorted(x * height + y[:, None], side="right") % 2 == 1


def polygons(mask: RLE) -> list[list[float]]:
    """Return the simplified outer contour of each connected part of a mask, largest first."""
    size = mask["size"][1], mask["size"][0]
    coarse = min(size[0], _TRACED_SIDE), min(size[1], _TRACED_SIDE)
    flags = np.pad(pixels(mask, size, coarse), 1).astype(float)
    traced: Any = contour_generator(z=flags, fill_type="OuterOffset").filled(0.5, 2)
    borders = [part[: ends[1]] - 0.5 for part, ends in zip(*traced, strict=True)]
    borders = sorted(borders, key=len, reverse=True)
    corners = (simplified(border)[:-1] * np.divide(size, coarse) for border in borders)
    return [each.round(1).ravel().tolist() for each in corners if len(each) >= 3]


def one_polygon(mask: RLE) -> np.ndarray:
    """Return a mask's contour as (P, 2) vertices. Zero-width bridges join its parts."""
    parts = [np.reshape(each, (-1, 2)) for each in polygons(mask)]
    whole = parts[0] if parts else np.zeros((0, 2))
    for part in parts[1:]:
        gaps = np.linalg.norm(whole[:, None] - part, axis=2)
        leave, enter = np.unravel_index(gaps.argmin(), gaps.shape)
        whole = np.vstack([whole[: leave + 1], part[enter:], part[: enter + 1], whole[leave:]])
    return whole


def simplified(line: np.ndarray) -> np.ndarray:
    """Drop the (P, 2) points that lie within a pixel of the line without them (Douglas-Peucker)."""
    step, offsets = line[-1] - line[0], line - line[0]
    along = (offsets @ step / max(step @ step, 1e-9)).clip(0, 1)
    gaps = np.hypot(*(offsets - along[:, None] * step).T)
    if gaps[far := gaps.argmax()] <= 1:
        return line[[0, -1]]
    return np.vstack([simplified(line[: far + 1])[:-1], simplified(line[far:])])


def from_grid(probs: np.ndarray, corners: Sequence[float], size: Size) -> RLE:
    """Paste (H, W) probabilities into a box of a photo, bilinearly, and threshold them at 0.5.

    The RLE is computed from where each column crosses the threshold, with no full-size array, so a
    large photo costs little more than a small one.
    """
    (left, top, right, bottom), (width, height) = corners, size
    columns = np.arange(*np.ceil(np.clip([left - 0.5, right - 0.5], 0, width)), dtype=int)
    places = (columns + 0.5 - left) / max(right - left, 1e-9) * probs.shape[1] - 0.5
    values = np.array([np.interp(places, np.arange(len(row)), row) for row in probs]).T - 0.5
    # Extend the outermost cells to the box's edge, and end the mask there.
    values = np.pad(np.pad(values, ((0, 0), (1, 1)), "edge"), ((0, 0), (1, 1)), constant_values=-1)
    rows = np.r_[0, 0, np.arange(len(probs)) + 0.5, len(probs), len(probs)] / len(probs)
    column, row = np.nonzero(np.diff(values > 0))
    above, below = values[column, row], values[column, row + 1]
    crossings = rows[row] + np.diff(rows)[row] * above / (above - below)
    edges = np.ceil(top + crossings * (bottom - top) - 0.5).clip(0, height).astype(int)
    runs = np.diff(columns[column] * height + edges, prepend=0, append=width * height)
    return _from_columns(runs, size)


def from_coco(segmentation: dict[str, Any]) -> RLE:
    """Validate a COCO RLE, compressed or not. pycocotools would trust a malformed one."""
    height, width = map(int, segmentation["size"])
    counts = segmentation["counts"]
    return _from_columns(
        _decompress(counts) if isinstance(counts, str) else counts, (width, height)
    )


def from_patch(patch: np.ndarray, left: int, top: int, size: Size) -> RLE:
    """Paste an (H, W) boolean patch into a photo, clipped to its edges."""
    require_photo_size(size)
    width, height = size
    patch = patch[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    left, top = max(left, 0), max(top, 0)
    columns = np.zeros((patch.shape[1], height), bool)
    columns[:, top : top + patch.shape[0]] = patch.T
    edges = np.flatnonzero(np.diff(columns.ravel(), prepend=False, append=False)) + left * height
    return _from_columns(np.diff(edges, prepend=0, append=width * height), size)


def _decompress(text: str) -> np.ndarray:
    """Decompress COCO's counts: five bits a character, each run relative to the one two back."""
    if not re.fullmatch(r"(?:[P-o]{0,6}[0-O])+", text):
        raise ValueError("its run lengths are not in COCO's alphabet")
    codes = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes < 32)
    letters = np.diff(ends, prepend=-1)
    starts = ends + 1 - letters
    places = np.arange(len(codes)) - np.repeat(starts, letters)
    runs = np.add.reduceat((codes & 31) << 5 * places, starts) - (codes[ends] >> 4 << 5 * letters)
    for first in (1, 2):
        runs[first::2] = runs[first::2].cumsum()
    return runs


def checked_runs(counts: Any, size: Size) -> np.ndarray:
    """Return RLE counts as an array, refusing any that do not cover the photo exactly."""
    require_photo_size(size)
    runs = np.asarray(counts, np.int64)
    if runs.ndim != 1 or runs.sum() != size[0] * size[1] or runs.min() < 0:
        raise ValueError(f"its run lengths do not add up to {size[0]} by {size[1]} pixels")
    return runs


def _from_columns(counts: Any, size: Size) -> RLE:
    runs = checked_runs(counts, size)
    # Zero-length runs, which some tools write, would widen the mask's box.
    edges, times = np.unique(runs.cumsum()[:-1], return_counts=True)
    edges = edges[(times % 2 == 1) & (edges < runs.sum())]
    runs = np.diff(edges, prepend=0, append=runs.sum())
    plain = {"size": [size[1], size[0]], "counts": runs.tolist()}
    return _as_text(coco_mask.frPyObjects(plain, size[1], size[0]))


def _as_text(mask: Any) -> RLE:
    return {"size": list(mask["size"]), "counts": mask["counts"].decode("ascii")}


def require_photo_size(size: Size) -> None:
    """Refuse a size that would take too much memory."""
    if min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"its mask is {size[0]} by {size[1]} pixels, which no photo is")
