"""CVAT for images 1.1: one XML file, which also declares each attribute's values and default."""

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from ...structures.errors import OrdinalRCNNError
from ...structures.masks import checked_runs, from_patch
from ...structures.tables import fold, tidy
from ..labels import Labels, PhotoLabels, Shape
from ..spec import Source
from .files import label_files, parsing, read_xml
from .geometry import (
    Outline,
    corner_box,
    ellipse,
    enclosing_box,
    join_groups,
    polygons,
    rotated_box,
    size_of,
    sized_box,
)


def read(source: Source) -> Labels:
    """Read a source. If its images folder is named for a project's subset, only that is read."""
    labels = Labels()
    for path in label_files(source, ".xml"):
        root = read_xml(path, source.encoding)
        _require_images_format(path, root)
        _read_declarations(root, labels)
        images = _with_subsets(root)
        own = [(image, name) for image, name in images if fold(name) == fold(source.images.name)]
        if own and not source.subset:
            images = own
        for image, subset in images:
            with parsing(path, f"image {image.get('name') or image.get('id')}", "CVAT XML"):
                labels.photos.append(_photo(path, image, subset, source, labels))
    if not (source.subset or source.only) and len({one.subset for one in labels.photos}) > 1:
        for photo in labels.photos:
            labels.notes.add(
                f"Photos of the subset {photo.subset!r}, read with the others", photo.name
            )
    return labels


def _with_subsets(root: Element) -> list[tuple[Element, str]]:
    """Return each image with its subset: its own, its task's, or that of the whole export."""
    tasks = root.findall("meta/project/tasks/task")
    of_task = {task.findtext("id"): task.findtext("subset") for task in tasks}
    of_all = root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or ""
    return [
        (image, tidy(image.get("subset") or of_task.get(image.get("task_id")) or of_all))
        for image in root.findall("image")
    ]


def _require_images_format(path: Path, root: Element) -> None:
    if root.tag != "annotations":
        raise OrdinalRCNNError(
            f"{path} starts with <{root.tag}>, not CVAT's <annotations>. Export it as "
            '"CVAT for images 1.1", or use `format: voc` for Pascal VOC.'
        )
    if root.find("track") is not None:
        raise OrdinalRCNNError(
            f'{path} is "CVAT for video", which holds tracks. Export it as "CVAT for images 1.1".'
        )


def _read_declarations(root: Element, labels: Labels) -> None:
    """Read each attribute's options and default value."""
    for attribute in root.findall("meta/*/labels/label/attributes/attribute"):
        name = (attribute.findtext("name") or "").strip()
        labels.defaults.setdefault(name, (attribute.findtext("default_value") or "").strip())
        if attribute.findtext("input_type") in ("select", "radio"):
            values = (attribute.findtext("values") or "").strip()
            options = values.splitlines() if "\n" in values else values.split()
            labels.options.setdefault(name, [option.strip() for option in options])


def _photo(path: Path, image: Element, subset: str, source: Source, labels: Labels) -> PhotoLabels:
    name = image.attrib["name"]
    photo = PhotoLabels(name, path, size_of(image.get("width"), image.get("height")))
    if subset:
        photo.subset, photo.other_names = subset, (f"{subset}/{name}",)
    # Boxes are grouped to relate them; polygons and masks, because they are parts of one region.
    region_groups = {one.get("group_id") for one in image if one.tag in ("polygon", "mask")}
    region_groups.discard("0")  # no group
    groups, boxless = [], []
    for element in image:
        box, outline = _outline(element, photo, labels) or (None, None)
        if box is None and element.tag != "tag":
            boxless.append(element)
            continue
        attributes = {one.attrib["name"]: one.text or "" for one in element.findall("attribute")}
        layer = int(element.get("z_order") or 0)
        photo.shapes.append(Shape(element.attrib["label"], box, attributes, False, outline, layer))
        groups.append(element.get("group_id") if element.get("group_id") in region_groups else None)
    join_groups(photo, groups, source, labels)
    for element in boxless:
        visible = [one for one in element.iter("points") if one.get("outside") != "1"]
        labels.skip(photo, element.tag, [number for one in visible for number in _points(one)])
    return photo


def _points(element: Element) -> list[float]:
    return [float(number) for number in element.attrib["points"].replace(";", ",").split(",")]


def _outline(element: Element, photo: PhotoLabels, labels: Labels) -> Outline | None:
    values, degrees = element.attrib, float(element.get("rotation") or 0)
    match element.tag:
        case "box":
            box = corner_box(values["xtl"], values["ytl"], values["xbr"], values["ybr"])
            return rotated_box(box, degrees), None
        case "polygon":
            return polygons(_points(element))
        case "polyline":
            return enclosing_box(_points(element)), None
        case "cuboid":
            corners = ("tl1", "bl1", "tr1", "br1", "tl2", "bl2", "tr2", "br2")
            points = [float(values[axis + corner]) for corner in corners for axis in "xy"]
            return enclosing_box(points), None
        case "ellipse":
            cx, cy, rx, ry = (float(values[key]) for key in ("cx", "cy", "rx", "ry"))
            return ellipse(cx, cy, rx, ry, degrees)
        case "mask":
            box = sized_box(*(values[key] for key in ("left", "top", "width", "height")))
            left, top, width, height = map(round, box)
            try:
                # Unlike COCO's, CVAT's RLE goes row by row, and only through the mask's own box.
                runs = checked_runs(list(map(int, values["rle"].split(","))), (width, height))
                patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
                return box, from_patch(patch, left, top, photo.size or (0, 0))
            except (KeyError, ValueError):
                labels.drop_mask(photo)
                return box, None
    return None
