"""Checks that need only the labels."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from pycocotools import mask as coco_mask

from ...structures.grades import UNGRADED, level_names
from ...structures.records import Box, Region, Split
from ...structures.wording import counted
from ..overview import has_own_levels, label_counts
from .findings import Case, Shot

RARE_BELOW = 10

_DOUBLED_IOU = 0.9
_OUTSIDE_PIXELS = 1.0  # exports round their coordinates
_ENOUGH_TO_JUDGE = 20
_DECLARED_DEFAULT_SHARE, _DEFAULT_SHARE, _DEFAULT_SHARE_IN_CLASS = 0.6, 0.85, 0.95


def overlaps(first: Sequence[Box], second: Sequence[Box]) -> np.ndarray:
    """Return the (len(first), len(second)) intersections over unions."""
    boxes = (np.array(side, dtype=float).reshape(-1, 4) for side in (first, second))
    return np.reshape(coco_mask.iou(*boxes, [0] * len(second)), (len(first), len(second)))


def describe(region: Region, split: Split) -> str:
    """Return a region's grade, class and place."""
    grade = "ungraded" if region.grade == UNGRADED else split.grades[region.grade]
    label = f"{grade} {split.classes[region.class_id]}"
    x, y, width, height = (f"{round(value, 1):g}" for value in region.bbox)
    return f"{label} ({width}x{height} at {x}, {y})"


def check_boxes(name: str, split: Split) -> Iterator[Case]:
    """Find empty, outside and doubled boxes, and those that contradict their photo's grade."""
    for sample in split.samples:
        if sample.is_contradictory:
            worst = max(sample.regions, key=lambda region: region.grade)
            stated = level_names(split.grades)[sample.stated_level]
            detail = f"graded {stated}, and its worst box is {describe(worst, split)}"
            yield Case("contradictory_grade", detail, (Shot(name, sample, sample.regions),))
        for region in sample.regions:
            x, y, width, height = region.bbox
            beyond = max(-x, -y, x + width - sample.width, y + height - sample.height)
            if min(width, height) < 1:
                yield Case("empty_box", describe(region, split), (Shot(name, sample, (region,)),))
            elif beyond > _OUTSIDE_PIXELS or x >= sample.width or y >= sample.height:
                detail = f"{describe(region, split)} in a {sample.width}x{sample.height} photo"
                yield Case("outside_box", detail, (Shot(name, sample, (region,)),))

        regions = [region for region in sample.regions if not region.crowd]
        if len(regions) < 2:
            continue
        boxes, classes = [r.bbox for r in regions], np.array([r.class_id for r in regions])
        doubled = np.tril(
            (overlaps(boxes, boxes) >= _DOUBLED_IOU) & (classes[:, None] == classes), -1
        )
        for later in np.flatnonzero(doubled.any(axis=1)):
            pair = regions[doubled[later].argmax()], regions[later]
            detail = " and ".join(describe(region, split) for region in pair)
            yield Case("doubled_box", detail, (Shot(name, sample, pair),))
            if grades_differ(*pair):
                yield Case("conflicting_grades", detail, (Shot(name, sample, pair),))


def grades_differ(first: Region, second: Region) -> bool:
    """Tell whether two regions are both graded, and differently."""
    return first.grade != second.grade and UNGRADED not in (first.grade, second.grade)


def check_cells(splits: Mapping[str, Split]) -> Iterator[Case]:
    """Find classes, grades and levels with few labels. A class that is never graded is one cell."""
    counts = {name: label_counts(split) for name, split in splits.items()}
    is_graded = np.sum(list(counts.values()), axis=0)[:, :-1].any(axis=1)
    has_levels = any(map(has_own_levels, splits.values()))
    for name, split in splits.items():
        if not split.samples:
            yield Case("empty_split", name)
            continue
        for level, count in zip(level_names(split.grades), split.level_counts(), strict=False):
            if has_levels and count < RARE_BELOW:
                yield Case("rare_cell", f"{name}: {counted(count, f'{level} photo')}")
        for label, graded, row in zip(split.classes, is_graded, counts[name], strict=True):
            cells = zip(split.grades, row[:-1], strict=True) if graded else [("ungraded", row[-1])]
            for grade, count in cells:
                if count < RARE_BELOW:
                    yield Case("rare_cell", f"{name}: {count} of {grade} {label}")


def check_default(name: str, split: Split, declared: int | None) -> Iterator[Case]:
    """Find a grade so common that the annotation tool may have filled it in.

    Args:
        declared: the tool's default, where the export names it. Less is then enough.
    """
    counts = label_counts(split)[:, :-1]
    things = "boxes" if split.has_boxes else "labels"
    limits = np.full(len(split.grades), _DEFAULT_SHARE)
    if declared is not None:
        limits[declared] = _DECLARED_DEFAULT_SHARE
    rows = [("graded", counts.sum(axis=0), limits)]
    rows += [
        (label, row, np.full_like(limits, _DEFAULT_SHARE_IN_CLASS))
        for label, row in zip(split.classes, counts, strict=True)
    ]
    for index, (label, row, least) in enumerate(rows):
        grade, total = int(row.argmax()), int(row.sum())
        if total >= _ENOUGH_TO_JUDGE and row[grade] >= least[grade] * total:
            detail = f"{name}: {row[grade] / total:.0%} of {total:,} {label} {things} are "
            detail += split.grades[grade] + ", the export's default" * (grade == declared)
            yield Case("default_grade", detail)
            if index == 0:
                return
