"""LabelMe: a JSON file for each photo, with the grade in the label, flags or description."""

import math
import os
from typing import Any

from ...core.names import photo_name
from ...core.records import Box
from ...core.storage import read_json
from ..raw import Labels, Shape
from ..spec import Source
from .geometry import ellipse_box, enclosing_box, size_of
from .label_files import label_files, photo_of_file, reading


def read(source: Source) -> Labels:
    """Read a source. A shape's attributes are its whole record."""
    labels = Labels()
    for path in label_files(source, ".json"):
        document = read_json(path, source.encoding)
        with reading(path, "the file", "LabelMe"):
            records, declared = (
                list(document["shapes"]),
                photo_name(document.get("imagePath") or ""),
            )
            photo = photo_of_file(source, path, declared.rpartition("/")[2])
            if "/" in declared:
                photo.other_names += (os.path.normpath(path.parent / declared),)
            photo.size = size_of(document.get("imageWidth"), document.get("imageHeight"))
            if any((document.get("flags") or {}).values()):
                photo.shapes.append(Shape(None, None, {"flags": document["flags"]}))
        for number, record in enumerate(records, 1):
            with reading(path, f"shape {number}", "LabelMe"):
                kind = record.get("shape_type") or "polygon"
                if kind in ("point", "points"):
                    labels.skip(photo, kind)
                    continue
                points = [float(value) for x, y in record.pop("points") for value in (x, y)]
                outline = [points] if kind == "polygon" else None
                label = _label(record["label"])
                photo.shapes.append(Shape(label, _box(kind, points), record, False, outline))
        labels.photos.append(photo)
    return labels


def _label(value: Any) -> str:
    return "" if value is None else str(value)


def _box(kind: str, points: list[float]) -> Box:
    if kind == "circle":
        cx, cy, x, y = points
        radius = math.hypot(x - cx, y - cy)
        return ellipse_box(cx, cy, radius, radius)
    return enclosing_box(points)
