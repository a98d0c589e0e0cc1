"""Which boxes and areas of a prediction a picture shows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..structures import masks
from ..structures.annotations import Box
from ..structures.grades import CLEAN_NAME, at_least
from ..structures.photo_prediction import Detection, PhotoPrediction
from .tint import Area, box_area, likeliest_area, marked_areas

LIKELY_SCORE = 0.5
"""A detection that scores less is more likely no dirt than dirt."""

_MIN_OVERLAP = 0.7
"""Two boxes may be of one spot if their intersection is this share of the smaller."""
_SIMILAR_SIZE, _MUCH_SMALLER = 0.5, 0.2
"""Ratios of the smaller box's area to the larger's."""


class Finding(NamedTuple):
    """What a verdict says of a photo, which its picture has to show."""

    regions: Sequence[Detection] = ()
    """The boxes that the reasons name, the main one first."""
    grade: int | None = None
    """The grade that needs a place. None if the first of `regions` is the place."""
    is_outside: bool = False
    """It counts what lies off the vehicle's outline."""


def looks_clean(photo: PhotoPrediction) -> bool:
    """Tell whether a photo is graded clean, and has no likely box of dirt to say otherwise."""
    if photo.overall is None or photo.overall.grade_name != CLEAN_NAME:
        return False
    return not any(x.grade is not None and x.score >= LIKELY_SCORE for x in photo.detections)


def map_areas(photo: PhotoPrediction) -> list[Area]:
    """Return what a photo's map marks on its vehicle or, with no outline, anywhere."""
    return marked_areas(photo.grade_map, photo.outline) if photo.grade_map else []


def areas_showing(
    photo: PhotoPrediction, grade: int | None, drawn: Sequence[Detection] = ()
) -> list[Area]:
    """Return `map_areas` and, if a grade is to be shown and none reaches it, its likeliest place.

    A `drawn` box of that grade is place enough. Otherwise the place is the map's. Failing that
    it is the best box, unless a graded one is `drawn`.
    """
    areas = map_areas(photo)
    if grade is None or any(area.grade >= grade for area in areas):
        return areas
    grades = [x.grade for x in drawn if x.grade is not None and not is_whole_photo(x.bbox, photo)]
    if any(each >= grade for each in grades):
        return areas
    if photo.grade_map and (area := likeliest_area(photo.grade_map, grade, photo.outline)):
        return [*areas, area]
    best = likeliest_box(photo.detections, grade)
    if best and photo.width and photo.height and all(each.grade is None for each in drawn):
        return [box_area(best.bbox, (photo.width, photo.height), grade)]
    return areas


def likeliest_box(detections: Iterable[Detection], grade: int) -> Detection | None:
    """Return the graded detection that is likeliest to be dirt of at least some grade."""

    def likelihood(each: Detection) -> tuple[float, int, float]:
        own = each.grade or 0
        tail = at_least(np.array(each.grade_probs))[grade] if each.grade_probs else own >= grade
        return each.score * tail, own, each.score

    return max((x for x in detections if x.grade is not None), key=likelihood, default=None)


def boxes_to_draw(
    photo: PhotoPrediction, named: Sequence[Detection] = (), others: Iterable[Detection] = ()
) -> list[Detection]:
    """Return one detection for each spot, the most important first.

    Args:
        named: those that a verdict's reasons name, which go before the `others` in their order.
    """
    ranked = [*named, *sorted(others, key=lambda each: (-(each.grade or 0), -each.score))]
    kept: list[Detection] = []
    for each in ranked:
        if not any(_stands_for(better, each) for better in kept):
            kept.append(each)
    if photo.grade_map:  # a box around the whole photo says nothing of the place, and the map does
        return [x for x in kept if x.grade is None or not is_whole_photo(x.bbox, photo)]
    return kept


def is_whole_photo(box: Box, photo: PhotoPrediction) -> bool:
    """Tell whether a box is the whole photo, as those of a whole-photo model are."""
    return box[2] * box[3] > 0.999 * (photo.width or np.inf) * (photo.height or np.inf)


def _stands_for(better: Detection, other: Detection) -> bool:
    """Tell whether drawing one detection makes another needless."""
    if (better.grade is None) != (other.grade is None) or (other.grade or 0) > (better.grade or 0):
        return False
    shared, first, second = _areas(better, other)
    smaller, larger = sorted((first, second))
    if not smaller or shared < _MIN_OVERLAP * smaller:
        return better is other
    if smaller >= _SIMILAR_SIZE * larger:
        return True
    if first < second:  # a worse or tiny spot does not show how far the dirt around it reaches
        return better.grade == other.grade and smaller >= _MUCH_SMALLER * larger
    is_alike = (better.class_name, better.grade) == (other.class_name, other.grade)
    return is_alike or smaller >= _MUCH_SMALLER * larger


def _areas(first: Detection, second: Detection) -> tuple[float, float, float]:
    """Return the areas of two detections' intersection and of each, by their masks if they can."""
    if (one := first.segmentation) and (two := second.segmentation):
        return masks.area(masks.intersection(one, two)), masks.area(one), masks.area(two)
    (x, y, width, height), (other_x, other_y, other_width, other_height) = first.bbox, second.bbox
    across = min(x + width, other_x + other_width) - max(x, other_x)
    down = min(y + height, other_y + other_height) - max(y, other_y)
    return max(across, 0) * max(down, 0), width * height, other_width * other_height
