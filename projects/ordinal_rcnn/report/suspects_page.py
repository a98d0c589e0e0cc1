"""What `dataset suspects` found, as sentences, suspects.csv and suspects.html."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from ..datasets import Dataset
from ..datasets.regrading import COLUMNS
from ..evaluation.label_noise import MIN_GRADES, MIN_VEHICLES, Label, Ranking
from ..structures.grades import level_names
from ..structures.photos import Photo, PhotoError
from ..structures.storage import write_csv
from ..structures.wording import format_share
from .drawing import Mark, draw_marks, draw_photo, region_marks
from .page import image_uri, write_page

_PICTURE_SIDE = 1280
_CLOSE_UP_SIDE, _CLOSE_UP_SOURCE_SIDE = 640, 4096
_CLOSE_UP_CONTEXT = 3  # a close-up is this many times as wide as its box, or as `_MIN_BOX_SIDE`
_MIN_BOX_SIDE = 24
_SMALL_BOX = 0.15  # a box under this share of its photo's longer side gets a close-up
_MIN_R_SQUARED = 0.2


def summarize(kind: str, ranking: Ranking) -> str:
    """Say how many grades of one kind are suspect, and how far the ranking can be trusted."""
    if not ranking.num_labels:
        return f"There are no {kind} grades."
    if not ranking.suspects:
        return (
            f"The {ranking.num_labels:,} {kind} grades are not ranked: that takes {MIN_GRADES}, on "
            f"{MIN_VEHICLES} vehicles or more."
        )
    far = sum(each.gap >= 1 for each in ranking.suspects)
    ending = ", so this ranking says little" if ranking.r_squared < _MIN_R_SQUARED else ""
    return (
        f"{far:,} of {ranking.num_labels:,} {kind} grades lie a step or more from their estimate. "
        f"The estimates explain {format_share(ranking.r_squared)} of the grades' variance{ending}."
    )


def write_suspects_table(path: Path, rankings: Mapping[str, Ranking], dataset: Dataset) -> None:
    """Write every ranked grade."""
    names = level_names(dataset.grades)

    def rows() -> Iterator[list[object]]:
        for kind, ranking in rankings.items():
            for rank, each in enumerate(ranking.suspects, 1):
                split, sample, region, value = each.label
                box: list[object] = [None] * 5
                if region:  # whole pixels, as some spreadsheets take 12.5 for a date
                    box = [dataset.classes[region.class_id], *map(round, region.bbox)]
                grades = names[value], names[round(each.estimate)], round(each.gap, 2)
                photo = split, sample.file_name, sample.vehicle
                yield [kind, rank, *photo, *grades, *box, names[value]]

    write_csv(path, COLUMNS, rows())


def write_suspects_page(
    path: Path,
    rankings: Mapping[str, Ranking],
    dataset: Dataset,
    unreadable: Sequence[Path],
    max_pictures: int,
    redact: Collection[str] | None,
    command: str,
) -> None:
    """Write suspects.html, which ends with the `command` that merges the corrected table."""
    write_page(
        path,
        "suspects.html",
        name=dataset.name,
        rankings=rankings,
        names=level_names(dataset.grades),
        unreadable=[dataset.name_of(each) for each in unreadable],
        max_pictures=max_pictures,
        summarize=summarize,
        draw=lambda label: _pictures(label, dataset, redact),
        command=command,
    )


def _pictures(label: Label, dataset: Dataset, redact: Collection[str] | None) -> list[str]:
    """Return the photo and, for a small box, a close-up. `redact` is as in `draw_photo`."""
    sample, region = label.sample, label.region
    marks = region_marks([region] if region else sample.regions, dataset.classes, dataset.grades)
    marks = [mark._replace(outline=None) for mark in marks]  # a tint would hide what is graded
    draw = partial(draw_photo, sample.path, sample=sample, classes=dataset.classes, redact=redact)
    try:
        images = [draw(marks=marks, grades=dataset.grades, max_side=_PICTURE_SIDE).image]
        if region and max(region.bbox[2:]) < _SMALL_BOX * max(sample.width, sample.height):
            photo = draw(sharp=[region.bbox], max_side=_CLOSE_UP_SOURCE_SIDE)
            images.append(_close_up(photo, marks[0], len(dataset.grades)))
    except PhotoError:
        return []
    return [image_uri(image, 70) for image in images]


def _close_up(photo: Photo, mark: Mark, num_grades: int) -> Image.Image:
    """Return an enlarged square about one box, with the box drawn on it."""
    x, y, width, height = mark.bbox
    side = min(_CLOSE_UP_CONTEXT * max(width, height, _MIN_BOX_SIDE), photo.width, photo.height)
    left = float(np.clip(x + (width - side) / 2, 0, photo.width - side))
    top = float(np.clip(y + (height - side) / 2, 0, photo.height - side))
    scale = photo.image.width / photo.width
    corners = np.round(np.multiply([left, top, left + side, top + side], scale))
    image = photo.image.crop(corners.tolist()).resize((_CLOSE_UP_SIDE, _CLOSE_UP_SIDE))
    moved = mark._replace(bbox=(x - left, y - top, width, height))
    return draw_marks(Photo(image, round(side), round(side)), [moved], num_grades)
