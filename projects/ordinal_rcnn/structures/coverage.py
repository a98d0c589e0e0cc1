"""How much of a vehicle its regions cover."""

from collections.abc import Iterable
from typing import Any

from . import masks
from .records import Box

COVERAGE_SCORE = 0.5
"""The least score of a detection that counts in a photo's `coverage`."""


def covered_share(
    regions: Iterable[Any], size: masks.Size, subject: masks.RunLengths | None = None
) -> float:
    """Return the share of a subject, or else of the photo, that some regions cover together.

    Args:
        regions: true or found ones. Each counts with its `segmentation`, or else with its `bbox`.
    """
    outlines = [
        each.segmentation or masks.box_outline(_inside(each.bbox, size)) for each in regions
    ]
    if not outlines:
        return 0.0
    covered = masks.union(outlines, size)
    if subject and (whole := masks.area(subject)):
        return masks.area(masks.intersection(covered, subject)) / whole
    return masks.area(covered) / (size[0] * size[1])


def _inside(box: Box, size: masks.Size) -> Box:
    x, y, width, height = box
    left, right = (min(max(edge, 0), size[0]) for edge in (x, x + width))
    top, bottom = (min(max(edge, 0), size[1]) for edge in (y, y + height))
    return left, top, right - left, bottom - top
