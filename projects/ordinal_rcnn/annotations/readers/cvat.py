"""CVAT for images 1.1: one XML file, which also declares each attribute's values and default."""

from pathlib import Path
from xml.etree.ElementTree import Element

from ...core.errors import OrdinalRCNNError
from ...core.records import Box
from ..raw import LabelledPhoto, Labels, Shape
from ..spec import Source
from .geometry import corner_box, ellipse_box, enclosing_box, size_of, sized_box, turned_box
from .label_files import label_files, reading
from .xml_file import read_xml


def read(source: Source) -> Labels:
    """Read a source. If its images folder is named for a project's subset, only that is read."""
    labels = Labels()
    for path in label_files(source, ".xml"):
        root = read_xml(path, source.encoding)
        _require_images_format(path, root)
        _read_declarations(root, labels)
        images = root.findall("image")
        subset = [image for image in images if image.get("subset") == source.images.name]
        for image in subset or images:
            with reading(path, f"image {image.get('name') or image.get('id')}", "CVAT XML"):
                labels.photos.append(_photo(path, image, labels))
    return labels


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
    for attribute in root.findall("meta/*/labels/label/attributes/attribute"):
        name = (attribute.findtext("name") or "").strip()
        labels.defaults.setdefault(name, (attribute.findtext("default_value") or "").strip())
        if attribute.findtext("input_type") in ("select", "radio"):
            values = (attribute.findtext("values") or "").strip()
            options = values.splitlines() if "\n" in values else values.split()
            labels.options.setdefault(name, [option.strip() for option in options])


def _photo(path: Path, image: Element, labels: Labels) -> LabelledPhoto:
    name = image.attrib["name"]
    photo = LabelledPhoto(name, path, size_of(image.get("width"), image.get("height")))
    if subset := image.get("subset"):
        photo.other_names = (f"{subset}/{name}",)
    for element in image:
        box, outline = _geometry(element)
        if box is None and element.tag != "tag":
            labels.skip(photo, element.tag)
            continue
        attributes = {one.attrib["name"]: one.text or "" for one in element.findall("attribute")}
        photo.shapes.append(Shape(element.attrib["label"], box, attributes, False, outline))
    return photo


def _geometry(element: Element) -> tuple[Box | None, list[list[float]] | None]:
    values, degrees = element.attrib, float(element.get("rotation") or 0)
    match element.tag:
        case "box":
            box = corner_box(values["xtl"], values["ytl"], values["xbr"], values["ybr"])
            return turned_box(box, degrees), None
        case "polygon" | "polyline":
            points = [float(number) for number in values["points"].replace(";", ",").split(",")]
            return enclosing_box(points), [points] if element.tag == "polygon" else None
        case "ellipse":
            cx, cy, rx, ry = (float(values[key]) for key in ("cx", "cy", "rx", "ry"))
            return ellipse_box(cx, cy, rx, ry, degrees), None
        case "mask":
            return sized_box(*(values[key] for key in ("left", "top", "width", "height"))), None
    return None, None
