"""Joining the parts of one region, which LabelMe and CVAT mark with a shared group."""

from collections.abc import Hashable, Sequence

from ...structures.masks import union
from ..interpret import BLANK_VALUES, raw_values
from ..raw import LabelledPhoto, Labels, Shape
from ..spec import Source, value_key
from .geometry import box_of_boxes


def join_groups(
    photo: LabelledPhoto, groups: Sequence[Hashable | None], source: Source, labels: Labels
) -> None:
    """Join a photo's shapes that share a label and a group, unless their grades differ."""
    members: dict[Hashable, list[Shape]] = {}
    for number, (shape, group) in enumerate(zip(photo.shapes, groups, strict=True)):
        key = number if group is None or not shape.bbox else (shape.label, group)
        members.setdefault(key, []).append(shape)
    photo.shapes = []
    for parts in members.values():
        graded = {grade: part for part in parts[::-1] if (grade := _grade(part, source))}
        if len(parts) == 1 or len(graded) > 1:
            photo.shapes += parts
            continue
        photo.shapes.append(_joined(next(iter(graded.values()), parts[0]), parts, photo))
        labels.notes.add("Regions joined from shapes that share a label and a group", photo.name)


def _grade(shape: Shape, source: Source) -> frozenset[str]:
    name = source.grade_from.attribute
    values = raw_values(shape.attribute(name)) if name else ()
    return frozenset(map(value_key, values)).difference(BLANK_VALUES)


def _joined(first: Shape, parts: list[Shape], photo: LabelledPhoto) -> Shape:
    outlines = [part.segmentation for part in parts if part.segmentation]
    outline: object = None
    if all(isinstance(one, list) for one in outlines):
        outline = [ring for rings in outlines for ring in rings] or None
    elif photo.size:
        outline = union(outlines, photo.size)
    box = box_of_boxes([part.bbox for part in parts if part.bbox])
    return first._replace(bbox=box, segmentation=outline)
