"""Masks as COCO's compressed run lengths. A bad mask is a ValueError."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from .photos import MAX_PIXELS
from .records import Box

RunLengths = dict[str, Any]
"""`size` is the photo's height and width, and `counts` is text."""

Size = tuple[int, int]
"""Width and height."""


def box_around(mask: RunLengths) -> Box | None:
    """Return the box around a mask, or None if it is empty."""
    x, y, width, height = coco_mask.toBbox(mask).tolist()
    return (x, y, width, height) if width else None


def union(outlines: Sequence[Any], size: Size) -> RunLengths:
    """Join run lengths and lists of polygons."""
    require_photo_size(size)
    parts: list[RunLengths] = []
    for outline in outlines:
        is_mask = isinstance(outline, dict)
        parts += [outline] if is_mask else coco_mask.frPyObjects(outline, size[1], size[0])
    return _as_text(coco_mask.merge(parts))


def from_coco(segmentation: dict[str, Any]) -> RunLengths:
    """Check COCO's run lengths, a list or compressed text, which pycocotools would just trust."""
    height, width = map(int, segmentation["size"])
    counts = segmentation["counts"]
    return _from_columns(_expand(counts) if isinstance(counts, str) else counts, (width, height))


def from_patch(patch: np.ndarray, left: int, top: int, size: Size) -> RunLengths:
    """Place an (H, W) patch on a photo, cutting off what overhangs."""
    require_photo_size(size)
    width, height = size
    patch = patch[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    left, top = max(left, 0), max(top, 0)
    columns = np.zeros((patch.shape[1], height), bool)
    columns[:, top : top + patch.shape[0]] = patch.T
    edges = np.flatnonzero(np.diff(columns.ravel(), prepend=False, append=False)) + left * height
    return _from_columns(np.diff(edges, prepend=0, append=width * height), size)


def _expand(text: str) -> np.ndarray:
    """Undo COCO's compression: five bits a letter, and each run less the last of its kind."""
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
    """Return runs that cover a photo exactly."""
    require_photo_size(size)
    runs = np.asarray(counts, np.int64)
    if runs.ndim != 1 or runs.sum() != size[0] * size[1] or runs.min() < 0:
        raise ValueError(f"its run lengths do not add up to {size[0]} by {size[1]} pixels")
    return runs


def _from_columns(counts: Any, size: Size) -> RunLengths:
    runs = checked_runs(counts, size)
    # Runs of no pixels, which some tools write, would widen the mask's box.
    edges, times = np.unique(runs.cumsum()[:-1], return_counts=True)
    edges = edges[(times % 2 == 1) & (edges < runs.sum())]
    runs = np.diff(edges, prepend=0, append=runs.sum())
    plain = {"size": [size[1], size[0]], "counts": runs.tolist()}
    return _as_text(coco_mask.frPyObjects(plain, size[1], size[0]))


def _as_text(mask: Any) -> RunLengths:
    return {"size": list(mask["size"]), "counts": mask["counts"].decode("ascii")}


def require_photo_size(size: Size) -> None:
    """Refuse a size that would take too much memory."""
    if min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"its mask is {size[0]} by {size[1]} pixels, which no photo is")
