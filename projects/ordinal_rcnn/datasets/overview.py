"""A split's table of label counts, and the check of its photos before it is used."""

from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from ..structures.annotations import Split
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import CLEAN, UNGRADED, level_names
from ..structures.photos import PhotoError, photo_size
from ..structures.wording import counted
from .interpret import DEFAULT_CLASS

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
    photos = counted(len(samples), "photo")
    groups = counted(len({sample.group for sample in samples}), "group")
    title = f"{split.name}: {photos} in {groups}, {levels[CLEAN]:,} clean"
    if photo_level := sum(not (sample.boxed or sample.regions) for sample in samples):
        if with_boxes := sum(bool(sample.regions) for sample in samples):
            title += f", {with_boxes:,} with boxes"
        title += f", {photo_level:,} labelled only as whole photos"
    if crowds := sum(region.crowd for sample in samples for region in sample.regions):
        title += f", {counted(crowds, 'crowd region')} not counted"

    counts = label_counts(split)
    is_classless = split.classes == (DEFAULT_CLASS,) and not split.has_boxes
    names = ["photos"] if is_classless else split.classes
    rows = [[name, *row, row.sum()] for name, row in zip(names, counts, strict=True)]
    if len(rows) > 1:
        rows.append(["total", *counts.sum(0), counts.sum()])
    tables = [_table(["class", *split.grades], rows)] if counts.any() else []
    if has_own_levels(split):
        header = ["level", *level_names(split.grades)]
        tables.append(_table(header, [["photos", *levels, len(samples)]]))
    lines = [title, "\n\n".join(tables), *split.notes]
    return "\n".join(line for line in lines if line)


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
    sizes: dict[Path, tuple[int, int] | None] = dict.fromkeys(split.unreadable)
    sizes |= {sample.path: (sample.width, sample.height) for sample in split.samples}
    for path, size in sizes.items():
        try:
            actual = photo_size(path)
        except PhotoError as error:
            faults.append(f"{path}: {error.reason}")
            continue
        if size and actual != size:
            hint = " (it was labelled without its EXIF rotation)" if actual == size[::-1] else ""
            faults.append(
                f"{path}: it is {actual[0]}x{actual[1]} but its labels say "
                f"{size[0]}x{size[1]}{hint}"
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
