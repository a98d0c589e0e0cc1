"""COCO, as CVAT, Roboflow and `dataset export` write it: one file, or a folder of them."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...structures.masks import box_around, from_coco
from ...structures.storage import read_json
from ..labels import FLAGS, Labels, PhotoLabels, Shape
from ..spec import Source
from .files import PARSE_ERRORS, label_files, own_fields, parse_error, parsing
from .geometry import polygons, rotated_box, size_of, sized_box
from .subsets import stated_subset

_OTHER_TASK = re.compile(r"(?:captions|person_keypoints|stuff|panoptic|labels|image_info)(_.*)")
_IMAGE_FIELDS = {
    *("id", "file_name", "width", "height", "license", "date_captured", "coco_url", "flickr_url"),
    *("vehicle", "columns", "ignored", "incomplete", "tags", "extra"),
}


def read(source: Source, categories: Any = None) -> Labels:
    """Read a source. A shape's attributes are its whole annotation.

    Args:
        categories: replaces the files' own `categories`.
    """
    labels = Labels()
    paths = label_files(source, ".json")
    for path in paths:
        document = read_json(path, source.encoding)
        if len(paths) > 1 and is_for_another_task(path, document):
            labels.notes.add("COCO files passed over, as they are for another task", path.name)
            continue
        if categories:
            document["categories"] = categories
        _read_file(path, document, labels)
    return labels


def is_for_another_task(path: Path, document: Any) -> bool:
    """Tell a file of captions, keypoints and the like from the instances that it comes with."""
    name = _OTHER_TASK.fullmatch(path.name)
    if name and path.with_name(f"instances{name[1]}").exists():
        return True
    match document:
        case {"annotations": [{"caption": _} as first, *_]}:
            return "category_id" not in first
    return bool(name) and path.name.startswith(("captions", "image_info"))


def _read_file(path: Path, document: Any, labels: Labels) -> None:
    photos: dict[str, PhotoLabels] = {}
    with parsing(path, "the file", "COCO"):
        if not isinstance(document, dict):
            raise ValueError("it is not an object with images, annotations and categories")
        for image in _records(document["images"]):
            photo = _photo(path, image)
            if photos.setdefault(_id(image["id"]), photo) is not photo:
                raise ValueError(f"two images have the id {image['id']!r}")
        names: dict[str, str] = {}
        for category in _records(document["categories"]):
            name = "" if category.get("name") is None else category["name"]
            if isinstance(name, list | dict):
                raise ValueError(f"the category {category['id']!r} has several names, {name}")
            if names.setdefault(_id(category["id"]), str(name)) != str(name):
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
            shape = _shape(annotation, _find(names, annotation, "category_id"), photo, labels)
        except PARSE_ERRORS as error:
            raise parse_error(path, f"annotation {number}", "COCO", error) from None
        if shape is None:
            labels.skip(photo, "mask with no pixel")
        elif document.get("whole_photo"):  # `dataset export` wrote it, of a dataset with no box
            photo.shapes.append(shape._replace(bbox=None))
        else:
            photo.shapes.append(shape)
    labels.photos += photos.values()
    if path.name.startswith("instances_"):
        _add_tags(path.with_name(path.name.replace("instances", "labels", 1)), photos.values())


def _add_tags(path: Path, photos: Iterable[PhotoLabels]) -> None:
    """Add the labels on whole photos that Datumaro writes to a file beside the instances."""
    if not path.is_file():
        return
    document, by_name = read_json(path), {photo.name: photo for photo in photos}
    with parsing(path, "the file", "COCO"):
        files = {_id(image["id"]): image["file_name"] for image in document["images"]}
        names = {_id(one["id"]): str(one["name"]) for one in document["categories"]}
        for tag in document["annotations"]:
            if photo := by_name.get(_find(files, tag, "image_id")):
                photo.shapes.append(Shape(_find(names, tag, "category_id"), None, tag))


def _records(section: Any) -> list[Any]:
    """AI-Hub's files, one for each photo, have a lone object where COCO has a list."""
    return [section] if isinstance(section, dict) else list(section)


def _id(value: Any) -> str:
    """Return one key for the ids 1, 1.0 and "1"."""
    return str(value).removesuffix(".0")


def _find(records: dict[str, Any], annotation: dict[str, Any], key: str) -> Any:
    if key not in annotation and len(records) == 1:
        return next(iter(records.values()))
    found = records.get(_id(annotation[key]))
    if found is None:
        raise ValueError(f"its {key} {annotation[key]!r} is not in the file")
    return found


def _photo(path: Path, image: dict[str, Any]) -> PhotoLabels:
    name, columns = image["file_name"], image.get("columns") or {}
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"image {image['id']!r} has the file_name {name!r}")
    ignored = image.get("ignored")
    fields = own_fields(image, _IMAGE_FIELDS)
    match image:
        # The second is Roboflow's.
        case {"tags": list(tags)} | {"extra": {"user_tags": list(tags)}}:
            fields[FLAGS] = tags
    return PhotoLabels(
        name,
        path,
        size_of(image.get("width"), image.get("height")),
        incomplete=image.get("incomplete") is True,
        ignored=[sized_box(*box) for box in ignored] if isinstance(ignored, list) else [],
        subset=stated_subset(image),
        vehicle=str(image.get("vehicle") or ""),
        columns={column: str(cell) for column, cell in columns.items()},
        fields=fields,
    )


def _shape(
    annotation: dict[str, Any], label: str, photo: PhotoLabels, labels: Labels
) -> Shape | None:
    stated, drawn = annotation.get("bbox"), annotation.get("segmentation")
    if stated and (not isinstance(stated, list) or len(stated) != 4):
        raise ValueError(f"its bbox is {stated!r}, not x, y, width and height")
    bbox = sized_box(*stated) if stated else None
    is_rle, drawn_box, segmentation = isinstance(drawn, dict), None, None
    if drawn and drawn != [[]]:
        try:
            drawn_box, segmentation = _mask(drawn, photo) if is_rle else polygons(drawn)
        except PARSE_ERRORS:
            if bbox is None:
                raise
            labels.drop_mask(photo)
    elif bbox is None:
        raise KeyError("bbox")
    if bbox is None or not (bbox[2] or bbox[3]):  # converters write zeros for "not computed"
        bbox = drawn_box or bbox
    if bbox is None:
        return None
    crowd = annotation.get("iscrowd") in (1, "1")
    attributes = annotation.get("attributes")
    if isinstance(attributes, dict) and "occluded" in attributes:
        # CVAT wrote this. It gives a rotated box unrotated, and calls every mask a crowd.
        if not (is_rle or drawn_box):
            bbox = rotated_box(bbox, float(attributes.get("rotation") or 0))
        if crowd and is_rle:
            crowd = False
            labels.notes.add("CVAT masks marked iscrowd, read as ordinary regions", photo.name)
    return Shape(label, bbox, annotation, crowd, segmentation if drawn_box else None)


def _mask(segmentation: Any, photo: PhotoLabels) -> tuple[Any, Any]:
    mask = from_coco(segmentation)
    height, width = mask["size"]
    photo.size = photo.size or (width, height)
    if photo.size != (width, height):
        raise ValueError(f"its mask is {width} by {height} pixels, which its image is not")
    return box_around(mask), mask
