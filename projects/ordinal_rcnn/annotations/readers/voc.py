"""Pascal VOC: an XML file for each photo, with CVAT's attributes or children of your own."""

from pathlib import Path
from xml.etree.ElementTree import Element

from ..raw import Labels, Shape
from ..spec import Source
from .geometry import corner_box, size_of, turned_box
from .label_files import label_files, photo_of_file, reading
from .xml_file import read_xml

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(source: Source) -> Labels:
    """Read a source. Coordinates are taken as they stand, with no one-pixel offset."""
    labels = Labels()
    for path in label_files(source, ".xml"):
        root = read_xml(path, source.encoding)
        with reading(path, "the file", "Pascal VOC"):
            if root.tag != "annotation":
                raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
            photo = photo_of_file(source, path, root.findtext("filename") or "")
            photo.size = size_of(_text(root, "size/width"), _text(root, "size/height"))
        photo.shapes = _shapes(path, root)
        labels.photos.append(photo)
    return labels


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _shapes(path: Path, root: Element) -> list[Shape]:
    shapes = []
    for number, element in enumerate(root.findall("object"), 1):
        with reading(path, f"object {number}", "Pascal VOC"):
            shapes.append(_shape(element))
    return shapes


def _shape(element: Element) -> Shape:
    attributes: dict[str, str] = {}
    corners = {}
    for child in element:
        if child.tag == "bndbox":
            corners = {corner.tag: corner.text for corner in child}
        elif child.tag == "attributes":
            attributes |= {_text(one, "name"): _text(one, "value") for one in child}
        else:
            attributes.setdefault(child.tag, child.text or "")
    if not corners:
        raise KeyError("bndbox")
    attributes.pop("name", None)
    box = corner_box(*(corners[name] for name in _CORNERS))
    box = turned_box(box, float(attributes.get("rotation") or 0))
    return Shape(_text(element, "name"), box, attributes)
