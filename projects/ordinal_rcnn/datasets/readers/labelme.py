"""LabelMe: a JSON file for each photo, with the grade in the label, flags or description."""

import math
import os
from pathlib import Path
from typing import Any

from ...structures.grades import CLEAN_NAME
from ...structures.masks import box_around, from_patch
from ...structures.names import photo_name
from ...structures.storage import read_json
from ...structures.tables import fold
from ..labels import FLAGS, Labels, PhotoLabels, Shape
from ..spec import Source
from .files import label_files, own_fields, parsing, photo_of_file
from .geometry import Outline, ellipse, enclosing_box, join_groups, png_mask, polygons, size_of

_FORMAT_FIELDS = {
    "version",
    "flags",
    "shapes",
    "imagePath",
    "imageData",
    "imageWidth",
    "imageHeight",
}


def read(source: Source) -> Labels:
    """Read a source. A shape's attributes are its whole record."""
    labels = Labels()
    for path in label_files(source, ".json"):
        document = read_json(path, source.encoding)
        with parsing(path, "the file", "LabelMe"):
            records = list(document["shapes"])
            photo = _photo(path, document, source)
            _add_shapes(photo, records, source, labels)
            flags = dict(document.get("flags") or {})
            if flags.pop("__ignore__", False):
                photo.shapes, photo.incomplete = [], True
            elif any(flags.values()):
                photo.shapes.insert(0, Shape(None, None, {FLAGS: flags}))
            elif not records and CLEAN_NAME in map(fold, flags):  # nobody has ticked it
                photo.incomplete = True
            photo.fields = own_fields(document, _FORMAT_FIELDS)
        labels.photos.append(photo)
    return labels


def _photo(path: Path, document: dict[str, Any], source: Source) -> PhotoLabels:
    declared = photo_name(document.get("imagePath") or "")
    photo = photo_of_file(source, path, declared.rpartition("/")[2])
    if "/" in declared:
        photo.other_names += (os.path.normpath(path.parent / declared),)
    photo.size = size_of(document.get("imageWidth"), document.get("imageHeight"))
    return photo


def _add_shapes(photo: PhotoLabels, records: list[Any], source: Source, labels: Labels) -> None:
    groups, boxless = [], []
    for number, record in enumerate(records, 1):
        with parsing(photo.origin, f"shape {number}", "LabelMe"):
            kind = record.get("shape_type") or "polygon"
            label = "" if record["label"] is None else str(record["label"])
            points = [float(value) for x, y in record.pop("points") for value in (x, y)]
            if kind in ("point", "points"):
                boxless.append((kind, points))
            else:
                if kind == "mask" and record.get("mask"):
                    box, segmentation = _mask(record.pop("mask"), points, photo, labels)
                else:
                    box, segmentation = _outline(kind, points)
                photo.shapes.append(Shape(label, box, record, False, segmentation, number))
                group = record.get("group_id")
                groups.append(None if group is None else str(group))
    if fold(source.grade_from.attribute or "") != "group_id":
        join_groups(photo, groups, source, labels)
    for kind, points in boxless:
        labels.skip(photo, kind, points)


def _outline(kind: str, points: list[float]) -> Outline:
    if kind == "circle":
        cx, cy, x, y = points
        radius = math.hypot(x - cx, y - cy)
        return ellipse(cx, cy, radius, radius)
    return polygons(points) if kind == "polygon" else (enclosing_box(points), None)


def _mask(png: str, points: list[float], photo: PhotoLabels, labels: Labels) -> Outline:
    """A mask is a PNG of its bounding box; the points are its top-left and bottom-right pixels."""
    box = enclosing_box(points)
    try:
        mask = from_patch(png_mask(png), round(box[0]), round(box[1]), photo.size or (0, 0))
        if mask_box := box_around(mask):
            return mask_box, mask
    except ValueError:
        pass
    labels.drop_mask(photo)
    return box, None
