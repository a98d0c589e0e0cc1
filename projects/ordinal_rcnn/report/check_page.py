"""The page of `dataset check`: each kind of fault with its photos, and the distributions."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from PIL import Image, ImageOps

from ..datasets.audit import RARE_BELOW, graded_classes
from ..datasets.findings import CASES_SHOWN, MIN_NOTICEABLE_ANGLE, Audit, CasePhoto
from ..datasets.overview import has_own_levels, label_counts
from ..structures.annotations import Split
from ..structures.grades import UNGRADED, level_names
from ..structures.photos import PhotoError
from ..structures.storage import PathLike
from . import drawing
from .charts import chart, shorten
from .page import image_uri, write_page

_MIN_PICTURE_SIDE, _MAX_PICTURE_SIDE = 320, 1280
_MAX_LEGEND_ENTRIES = 12
_MAX_COLUMN_VALUES = 12


def write_check_page(path: PathLike, audit: Audit, redact: Collection[str] | None = None) -> None:
    """Write check.html, with its pictures embedded. `redact` is as in `draw_photo`."""
    first = next(iter(audit.splits.values()))
    classes, grades = first.classes, first.grades
    counts = {name: label_counts(split) for name, split in audit.splits.items()}
    is_graded = graded_classes(audit.splits)
    charts = [_grade_shares_chart(counts, grades)] if is_graded.any() else []
    if charts and any(split.has_boxes for split in audit.splits.values()):
        charts.append(_box_sizes_chart(audit.splits, grades))
    write_page(
        path,
        "check.html",
        audit=audit,
        counts=counts,
        is_graded=is_graded,
        levels=level_names(grades) if any(map(has_own_levels, audit.splits.values())) else [],
        level_names=[*level_names(grades), "ungraded"],
        charts=charts,
        columns=_column_counts(audit.splits),
        picture=lambda photo: _picture(photo, classes, grades, redact),
        shown=CASES_SHOWN,
        rare_below=RARE_BELOW,
    )


def _picture(
    shown: CasePhoto, classes: Sequence[str], grades: Sequence[str], redact: Collection[str] | None
) -> str | None:
    """Return a photo with the boxes in question, rotated and mirrored to match its duplicate."""
    marks = drawing.region_marks(shown.regions, classes, grades)
    boxes = [mark.bbox for mark in marks]
    # `draw_photo` refuses a photo of another size than its `sample`. The page is to show such a
    # photo, unless there are boxes to redact by: they would hide the wrong places.
    has_boxes_to_redact = redact is not None and shown.sample.regions
    try:
        photo = drawing.draw_photo(
            shown.sample.path,
            sample=shown.sample if has_boxes_to_redact else None,
            classes=classes,
            redact=redact,
            sharp=boxes,
            max_side=_MAX_PICTURE_SIDE,
            min_side=_MIN_PICTURE_SIDE,
        )
    except PhotoError:
        return None
    # Quarter turns and mirroring come before the marks are drawn, so that their text stays legible.
    quarters = round(shown.angle / 90)
    for _ in range(quarters % 4):
        boxes = [(y, photo.width - x - w, h, w) for x, y, w, h in boxes]
        image = photo.image.transpose(Image.Transpose.ROTATE_90)
        photo = replace(photo, image=image, width=photo.height, height=photo.width)
    if shown.mirrored:
        boxes = [(photo.width - x - w, y, w, h) for x, y, w, h in boxes]
        photo = replace(photo, image=ImageOps.mirror(photo.image))
    # No outlines: they would have to be turned too, and their tint would hide what is graded.
    marks = [x._replace(bbox=box, outline=None) for x, box in zip(marks, boxes, strict=True)]
    picture = drawing.draw_marks(photo, marks, len(grades))
    remainder = shown.angle - 90 * quarters
    if abs(remainder) > MIN_NOTICEABLE_ANGLE:
        angle = -remainder if shown.mirrored else remainder
        picture = picture.rotate(angle, Image.Resampling.BICUBIC, fillcolor="white")
    return image_uri(picture, 70)


def _column_counts(splits: Mapping[str, Split]) -> dict[str, dict[str, list[int]]]:
    """Count the photos in each split by each manifest column that has few distinct values."""
    counts: dict[str, dict[str, Counter[str]]] = {}
    for name, split in splits.items():
        for sample in split.samples:
            for column, value in sample.columns.items():
                counts.setdefault(column, {}).setdefault(value, Counter())[name] += 1
    return {
        column: {value: [values[value][name] for name in splits] for value in sorted(values)}
        for column, values in counts.items()
        if len(values) <= _MAX_COLUMN_VALUES
    }


def _grade_shares_chart(counts: Mapping[str, np.ndarray], grades: Sequence[str]) -> Markup:
    totals = np.array([table[:, :-1].sum(axis=0) for table in counts.values()])
    shares = 100 * totals / totals.sum(axis=1, keepdims=True).clip(1)

    def draw(axes: Axes) -> None:
        bars = [
            axes.barh(range(len(counts)), shares[:, k], left=shares[:, :k].sum(axis=1), color=color)
            for k, color in enumerate(drawing.grade_colors(len(grades)))
        ]
        axes.set_yticks(range(len(counts)), [shorten(name, 16) for name in counts])
        axes.set(xlim=(0, 100), xlabel="% of graded labels", title="Grades in each split")
        axes.invert_yaxis()
        if len(bars) <= _MAX_LEGEND_ENTRIES:
            labels = [shorten(name, 16) for name in grades]
            axes.legend(bars, labels, loc="center left", bbox_to_anchor=(1, 0.5))

    return chart(draw, "The share of each grade in each split", (5.2, 2.8))


def _box_sizes_chart(splits: Mapping[str, Split], grades: Sequence[str]) -> Markup:
    sides: list[list[float]] = [[] for _ in grades]
    for sample in (sample for split in splits.values() for sample in split.samples):
        for region in sample.regions:
            if region.grade != UNGRADED and not region.crowd and min(region.bbox[2:]) > 0:
                share = region.bbox[2] * region.bbox[3] / (sample.width * sample.height)
                sides[region.grade].append(100 * share**0.5)

    def draw(axes: Axes) -> None:
        parts = axes.boxplot(
            sides, whis=(5, 95), showfliers=False, patch_artist=True, medianprops={"color": "black"}
        )
        for box, color in zip(parts["boxes"], drawing.grade_colors(len(sides)), strict=True):
            box.set_facecolor(color)
        axes.set_xticklabels([shorten(name, 14) for name in grades])
        axes.set_ylim(bottom=0)
        axes.set(
            ylabel="side, % of the photo's", title="Box size by grade (5th to 95th percentile)"
        )

    return chart(draw, "The sizes of the boxes of each grade", (5.2, 2.8))
