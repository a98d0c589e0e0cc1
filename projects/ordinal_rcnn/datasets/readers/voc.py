"""Pascal VOC: an XML file for each photo, with attributes as CVAT writes them or as tags."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from PIL import Image

from ...structures.masks import box_around, from_patch
from ...structures.storage import read_text
from ..labels import Labels, PhotoLabels, Shape
from ..spec import Source
from .files import label_files, own_fields, parsing, photo_of_file, read_xml, stem_below
from .geometry import PNG_ERRORS, Outline, corner_box, polygons, rotated_box, size_of, sized_box

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FORMAT_FIELDS = {"folder", "filename", "path", "source", "owner", "size", "segmented", "object"}
_MASK_SLACK = 5  # pixels; VOC draws a void border of this width around each object


def read(source: Source) -> Labels:
    """Read a source. Coordinates are taken as they stand, with no one-pixel offset."""
    labels = Labels()
    for path in label_files(source, ".xml"):
        root = read_xml(path, source.encoding)
        with parsing(path, "the file", "Pascal VOC"):
            if root.tag != "annotation":
                raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
            photo = photo_of_file(source, path, root.findtext("filename") or "")
            photo.size = size_of(_text(root, "size/width"), _text(root, "size/height"))
        photo.shapes = _shapes(path, root)
        photo.fields = own_fields(_attributes(root), _FORMAT_FIELDS)
        if _text(root, "segmented") == "1":
            masks = path.parent.with_name("SegmentationObject") / f"{path.stem}.png"
            _add_masks(masks, photo, labels)
        labels.photos.append(photo)
    _add_tags(source, labels)
    return labels


def _add_tags(source: Source, labels: Labels) -> None:
    """Add the tags that CVAT writes as `ImageSets/Main/LABEL_SUBSET.txt`, with 1 after a photo."""
    lists = sorted(source.annotations.parent.glob("ImageSets/Main/*.txt"))
    photos = {stem_below(source, photo.origin): photo for photo in labels.photos}
    for path in lists:
        subsets = [one.stem for one in lists if path.stem.endswith(f"_{one.stem}")]
        if not subsets:
            continue
        label = path.stem.removesuffix(f"_{min(subsets, key=len)}")
        for stem in re.findall(r"^(.*\S)[ \t]+1[ \t]*$", read_text(path, source.encoding), re.M):
            if stem not in photos:  # a photo with no box may have no file
                photos[stem] = PhotoLabels(stem, path)
                labels.photos.append(photos[stem])
            # In VOC itself, these lists only repeat the classes of a photo's boxes.
            if all(shape.label != label for shape in photos[stem].shapes):
                photos[stem].shapes.append(Shape(label, None))


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _shapes(path: Path, root: Element) -> list[Shape]:
    shapes = []
    for number, element in enumerate(root.findall("object"), 1):
        with parsing(path, f"object {number}", "Pascal VOC"):
            if _text(element, "deleted") != "1":
                shapes.append(_shape(element))
    return shapes


def _attributes(element: Element) -> dict[str, str]:
    attributes: dict[str, str] = {}
    for child in element:
        if child.tag == "attributes":
            attributes |= {_text(one, "name"): _text(one, "value") for one in child}
        elif child.tag not in ("bndbox", "robndbox", "polygon"):
            attributes.setdefault(child.tag, child.text or "")
    return attributes


def _shape(element: Element) -> Shape:
    attributes = _attributes(element)
    attributes.pop("name", None)
    box, outline = _outline(element, float(attributes.get("rotation") or 0))
    return Shape(_text(element, "name"), box, attributes, False, outline)


def _outline(element: Element, degrees: float) -> Outline:
    # Roboflow writes <x1>, <y1>, <x2>...; other tools write a <pt> with <x> and <y>.
    rings = [
        [one.text for one in polygon.iter() if one.tag.rstrip("0123456789") in ("x", "y")]
        for polygon in element.findall("polygon")
    ]
    box, outline = polygons(rings) if any(rings) else (None, None)
    if corners := {one.tag: one.text for one in element.findall("bndbox/*")}:
        return rotated_box(corner_box(*(corners[name] for name in _CORNERS)), degrees), outline
    if rotated := {one.tag: float(one.text or "") for one in element.findall("robndbox/*")}:
        cx, cy, width, height, radians = (rotated[key] for key in ("cx", "cy", "w", "h", "angle"))
        unrotated = sized_box(cx - width / 2, cy - height / 2, width, height)
        return rotated_box(unrotated, math.degrees(radians)), outline
    if box is None:
        raise KeyError("bndbox")
    return box, outline


def _add_masks(path: Path, photo: PhotoLabels, labels: Labels) -> None:
    """Give object n the pixels of value n, if they fit its box: some tools number otherwise."""
    if not path.is_file():
        return
    try:
        with Image.open(path, formats=["PNG"]) as image:
            photo.size = photo.size or image.size
            fits = image.mode in ("P", "L") and image.size == photo.size
            indices = np.asarray(image) if fits else None
    except PNG_ERRORS:
        indices = None
    for number, shape in enumerate(photo.shapes):
        if indices is not None:
            mask = from_patch(indices == number + 1, 0, 0, image.size)
            box = box_around(mask)
            if box and shape.bbox and np.allclose(box, shape.bbox, rtol=0, atol=2 * _MASK_SLACK):
                photo.shapes[number] = shape._replace(segmentation=mask)
                continue
        if not shape.segmentation:
            labels.drop_mask(photo)
