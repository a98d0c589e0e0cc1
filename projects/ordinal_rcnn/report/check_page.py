"""The page of `dataset check`: each kind of fault with its photos, and the distributions."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from PIL import Image, ImageOps

from ..datasets.audit import Audit, Shot
from ..datasets.audit.findings import CASES_SHOWN, NOTICEABLE_DEGREES
from ..datasets.audit.labels import RARE_BELOW
from ..datasets.overview import box_sides, column_counts, has_own_levels, label_counts
from ..structures.grades import level_names
from ..structures.photos import PhotoError
from ..structures.records import Split
from ..structures.storage import PathLike
from . import drawing
from .charts import chart, shorten
from .page import image_uri, write_page
from .redaction import known_boxes, redacted

_PICTURE_SIDE = 320
_MOST_IN_A_LEGEND = 12


def write_check_page(path: PathLike, audit: Audit, redact: Collection[str] | None = None) -> None:
    """Write one HTML file that holds its own pictures.

    Args:
        redact: if not None, blur all but the boxes in question, and blank these classes.
    """
    names = next(iter(audit.splits.values()))
    counts = {name: label_counts(split) for name, split in audit.splits.items()}
    is_graded = np.sum(list(counts.values()), axis=0)[:, :-1].any(axis=1)
    charts = [_grade_shares(counts, names)] if is_graded.any() else []
    if charts and any(split.has_boxes for split in audit.splits.values()):
        charts.append(_box_sizes(box_sides(audit.splits, len(names.grades)), names))
    write_page(
        path,
        "check.html",
        audit=audit,
        counts=counts,
        is_graded=is_graded,
        levels=level_names(names.grades) if any(map(has_own_levels, audit.splits.values())) else [],
        charts=charts,
        columns=column_counts(audit.splits),
        picture=lambda shot: _picture(shot, names, redact),
        shown=CASES_SHOWN,
        rare_below=RARE_BELOW,
    )


def _picture(shot: Shot, names: Split, redact: Collection[str] | None) -> str | None:
    try:
        photo = drawing.open_photo(shot.sample.path, _PICTURE_SIDE, _PICTURE_SIDE)
    except PhotoError:
        return None
    marks = drawing.region_marks(shot.regions, names.classes, names.grades)
    if redact is not None:
        known = known_boxes(None, shot.sample, names.classes)
        photo = redacted(photo, [mark.bbox for mark in marks], known, redact)
    # Quarter turns and mirroring come before the marks are drawn, so that their words stay legible.
    quarters = round(shot.angle / 90)
    boxes = [mark.bbox for mark in marks]
    for _ in range(quarters % 4):
        boxes = [(y, photo.width - x - w, h, w) for x, y, w, h in boxes]
        image = photo.image.transpose(Image.Transpose.ROTATE_90)
        photo = replace(photo, image=image, width=photo.height, height=photo.width)
    if shot.mirrored:
        boxes = [(photo.width - x - w, y, w, h) for x, y, w, h in boxes]
        photo = replace(photo, image=ImageOps.mirror(photo.image))
    if quarters % 4 or shot.mirrored:
        marks = [x._replace(bbox=box, outline=None) for x, box in zip(marks, boxes, strict=True)]
    picture = drawing.draw_marks(photo, marks, len(names.grades))
    if abs(rest := shot.angle - 90 * quarters) > NOTICEABLE_DEGREES:
        turn = -rest if shot.mirrored else rest
        picture = picture.rotate(turn, Image.Resampling.BICUBIC, fillcolor="white")
    return image_uri(picture)


def _grade_shares(counts: Mapping[str, np.ndarray], names: Split) -> Markup:
    totals = np.array([table[:, :-1].sum(axis=0) for table in counts.values()])
    shares = 100 * totals / totals.sum(axis=1, keepdims=True).clip(1)

    def draw(axes: Axes) -> None:
        bars = [
            axes.barh(range(len(counts)), shares[:, k], left=shares[:, :k].sum(axis=1), color=color)
            for k, color in enumerate(drawing.grade_colors(len(names.grades)))
        ]
        axes.set_yticks(range(len(counts)), [shorten(name, 16) for name in counts])
        axes.set(xlim=(0, 100), xlabel="% of graded labels", title="Grades in each split")
        axes.invert_yaxis()
        if len(bars) <= _MOST_IN_A_LEGEND:
            labels = [shorten(name, 16) for name in names.grades]
            axes.legend(bars, labels, loc="center left", bbox_to_anchor=(1, 0.5))

    return chart(draw, "The share of each grade in each split", (5.2, 2.8))


def _box_sizes(sides: list[list[float]], names: Split) -> Markup:
    def draw(axes: Axes) -> None:
        parts = axes.boxplot(
            sides, whis=(5, 95), showfliers=False, patch_artist=True, medianprops={"color": "black"}
        )
        for box, color in zip(parts["boxes"], drawing.grade_colors(len(sides)), strict=True):
            box.set_facecolor(color)
        axes.set_xticklabels([shorten(name, 14) for name in names.grades])
        axes.set_ylim(bottom=0)
        axes.set(
            ylabel="side, % of the photo's", title="Box size by grade (5th to 95th percentile)"
        )

    return chart(draw, "The sizes of the boxes of each grade", (5.2, 2.8))
