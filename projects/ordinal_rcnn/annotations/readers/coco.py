"""COCO, as CVAT, Roboflow and `dataset export` write it: one file, or a folder of them."""

from pathlib import Path
from typing import Any

from ...core.storage import read_json
from ..raw import LabelledPhoto, Labels, Shape
from ..spec import Source
from .geometry import enclosing_box, size_of, sized_box, turned_box
from .label_files import MALFORMED, label_files, malformed, reading


def read(source: Source) -> Labels:
    """Read a source. A shape's attributes are its whole annotation."""
    labels = Labels()
    for path in label_files(source, ".json"):
        _read_file(path, read_json(path, source.encoding), labels)
    return labels


def _read_file(path: Path, document: Any, labels: Labels) -> None:
    photos: dict[str, LabelledPhoto] = {}
    with reading(path, "the file", "COCO"):
        if not isinstance(document, dict):
            raise ValueError("it is not an object with images, annotations and categories")
        for image in _records(document["images"]):
            photo = _photo(path, image)
            if photos.setdefault(_id(image["id"]), photo) is not photo:
                raise ValueError(f"two images have the id {image['id']!r}")
        names: dict[str, str] = {}
        for category in _records(document["categories"]):
            name = str(category.get("name", ""))
            if names.setdefault(_id(category["id"]), name) != name:
                raise ValueError(f"two categories have the id {category['id']!r}")
        annotations = _records(document["annotations"])
        grades = [str(name) for name in document.get("grades", ())]
    if grades:
        labels.options["grade"] = grades
    for number, annotation in enumerate(annotations, 1):
        try:
            photo = _find(photos, annotation, "image_id")
            if grades and isinstance(grade := annotation.get("grade"), int):
                annotation["grade"] = grades[grade] if grade >= 0 else None
            shape = _shape(annotation, _find(names, annotation, "category_id"))
        except MALFORMED as error:
            raise malformed(path, f"annotation {number}", "COCO", error) from None
        if annotation.get("iscrowd") == 1 and not shape.crowd:
            labels.notes.add("CVAT masks marked iscrowd, read as ordinary regions", photo.name)
        photo.shapes.append(shape._replace(bbox=None) if document.get("whole_photo") else shape)
    labels.photos += photos.values()


def _records(section: Any) -> list[Any]:
    """AI-Hub's files, one for each photo, have a lone object where COCO has a list."""
    return [section] if isinstance(section, dict) else list(section)


def _id(value: Any) -> str:
    return str(value).removesuffix(".0")


def _find(records: dict[str, Any], annotation: dict[str, Any], key: str) -> Any:
    if key not in annotation and len(records) == 1:
        return next(iter(records.values()))
    found = records.get(_id(annotation[key]))
    if found is None:
        raise ValueError(f"its {key} {annotation[key]!r} is not in the file")
    return found


def _photo(path: Path, image: dict[str, Any]) -> LabelledPhoto:
    name, columns = image["file_name"], image.get("columns") or {}
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"image {image['id']!r} has the file_name {name!r}")
    return LabelledPhoto(
        name,
        path,
        size_of(image.get("width"), image.get("height")),
        vehicle=str(image.get("vehicle") or ""),
        columns={column: str(cell) for column, cell in columns.items()},
    )


def _shape(annotation: dict[str, Any], label: str) -> Shape:
    segmentation = annotation.get("segmentation") or None
    if segmentation is not None and not _is_coco_mask(segmentation):
        segmentation = None
    if bbox := annotation.get("bbox"):
        if not isinstance(bbox, list) or len(bbox) != 4:
            raise ValueError(f"its bbox is {bbox!r}, not x, y, width and height")
        bbox = sized_box(*bbox)
    elif isinstance(segmentation, list):
        bbox = enclosing_box([value for polygon in segmentation for value in polygon])
    else:
        raise KeyError("bbox")
    crowd = annotation.get("iscrowd") in (1, "1")
    attributes = annotation.get("attributes")
    if isinstance(attributes, dict) and "occluded" in attributes:
        # CVAT wrote this. It gives a turned box unturned, and calls every mask a crowd.
        if segmentation is None:
            bbox = turned_box(bbox, float(attributes.get("rotation") or 0))
        crowd = crowd and not isinstance(segmentation, dict)
    return Shape(label, bbox, annotation, crowd, segmentation)


def _is_coco_mask(segmentation: Any) -> bool:
    if isinstance(segmentation, dict):
        return "counts" in segmentation
    return all(
        isinstance(polygon, list) and polygon and isinstance(polygon[0], int | float)
        for polygon in segmentation
    )
