"""What is said about a split before it is used."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from tabulate import tabulate

from ..structures.errors import OrdinalRCNNError
from ..structures.grades import CLEAN, UNGRADED, level_names
from ..structures.photos import PhotoError, photo_size
from ..structures.records import Split
from ..structures.wording import counted

_FAULTS_SHOWN = 5
_FEW_VALUES = 12


def label_counts(split: Split) -> np.ndarray:
    """Return `Split.counts`, or in a dataset with no box the same for the labels on photos."""
    counts = split.counts()
    for class_id, grade in (label for sample in split.samples for label in sample.class_grades):
        counts[class_id, grade] += 1
    return counts


def has_own_levels(split: Split) -> bool:
    """Tell whether photos state levels that `label_counts` does not show."""
    return any(one.stated_level != UNGRADED and not one.class_grades for one in split.samples)


def count_table(split: Split) -> str:
    """Return a split's boxes by class and grade, its photos by level, and its notes beneath."""
    samples, levels = split.samples, split.level_counts()
    groups = len({sample.group for sample in samples})
    title = f"{split.name}: {counted(len(samples), 'photo')} in {counted(groups, 'group')}"
    title += f", {levels[CLEAN]:,} clean"
    if graded_only := sum(not (sample.boxed or sample.regions) for sample in samples):
        with_boxes = sum(bool(sample.regions) for sample in samples)
        title += f", {with_boxes:,} with boxes" if with_boxes else ""
        title += f", {graded_only:,} labelled only as whole photos"
    if crowds := sum(region.crowd for sample in samples for region in sample.regions):
        title += f", {counted(crowds, 'crowd region')} not counted"

    counts = label_counts(split)
    rows = [[name, *row, row.sum()] for name, row in zip(split.classes, counts, strict=True)]
    if len(rows) > 1:
        rows.append(["total", *counts.sum(0), counts.sum()])
    tables = [_table(["class", *split.grades], rows)] if counts.any() else []
    if has_own_levels(split):
        tables.append(
            _table(["level", *level_names(split.grades)], [["photos", *levels, len(samples)]])
        )
    return "\n".join([title, *(["\n\n".join(tables)] if tables else []), *split.notes])


def _table(header: list[str], rows: list[list[Any]]) -> str:
    return tabulate(
        [[name, *(f"{count:,}" for count in row)] for name, *row in rows],
        [*header, "ungraded", "total"],
        disable_numparse=True,
        colalign=["left"] + ["right"] * (len(header) + 1),
    )


def require_photos(split: Split) -> None:
    """Refuse a split with no photo, or one that is missing or not the size that its labels say.

    Only headers are read; `dataset check` decodes the pixels.
    """
    faults = []
    expected = [(path, None) for path in split.unreadable]
    for path, size in expected + [(one.path, (one.width, one.height)) for one in split.samples]:
        try:
            actual = photo_size(path)
        except PhotoError as error:
            faults.append(f"{path}: {error.reason}")
            continue
        if size and actual != size:
            turned = " (it was labelled without its EXIF rotation)" if actual == size[::-1] else ""
            faults.append(
                f"{path}: it is {actual[0]}x{actual[1]} but its labels say "
                f"{size[0]}x{size[1]}{turned}"
            )
    if faults:
        lines = [f"{split.name}: {len(faults):,} of its photos cannot be used:"]
        lines += [f"  {fault}" for fault in faults[:_FAULTS_SHOWN]]
        lines.append(
            "Check `images` in the spec, then restore each photo as it was labelled or remove its "
            "labels. `ordinal-rcnn dataset check` lists more."
        )
        raise OrdinalRCNNError("\n".join(lines))
    if not split.samples:
        advice = "Check `annotations` and `images` in the spec."
        lines = [f"{split.name} has no labelled photo. {advice}", *split.notes]
        raise OrdinalRCNNError("\n".join(lines))


def box_sides(splits: Mapping[str, Split], num_grades: int) -> list[list[float]]:
    """Return the side of each box of each grade, in percent of its photo's."""
    sides: list[list[float]] = [[] for _ in range(num_grades)]
    for sample in (sample for split in splits.values() for sample in split.samples):
        for region in sample.regions:
            if region.grade >= 0 and not region.crowd and min(region.bbox[2:]) > 0:
                share = region.bbox[2] * region.bbox[3] / (sample.width * sample.height)
                sides[region.grade].append(100 * share**0.5)
    return sides


def column_counts(splits: Mapping[str, Split]) -> dict[str, dict[str, list[int]]]:
    """Count photos by split for each value of the manifest's columns that have few values."""
    counts: dict[str, dict[str, Counter[str]]] = {}
    for name, split in splits.items():
        for sample in split.samples:
            for column, value in sample.columns.items():
                counts.setdefault(column, {}).setdefault(value, Counter())[name] += 1
    return {
        column: {value: [values[value][name] for name in splits] for value in sorted(values)}
        for column, values in counts.items()
        if len(values) <= _FEW_VALUES
    }
