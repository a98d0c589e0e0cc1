"""Names that labelling tools reserve, which are never classes. They survive a change of format."""

from ...structures import masks
from ...structures.annotations import Box
from ...structures.tables import column_key
from ..labels import NO_LABEL, Labels, PhotoLabels, Shape

# As `column_key`s, which have no underscores.
_HOLES = {"background"}  # CVAT's `background`, LabelMe's `_background_`
_IGNORED = {
    "ignore",  # LabelMe's `__ignore__`
    "ignored",  # Datumaro's name for VOC's void
    *("ignoredregion", "ignoredregions"),  # VisDrone
    *("ignoreregion", "ignoreregions"),  # CityPersons
    "dontcare",  # KITTI
}
_NO_CLASS = _IGNORED | set(map(column_key, NO_LABEL))


def take_out_reserved(labels: Labels) -> Labels:
    """Replace each shape that has a reserved name by what that name means."""
    keys = {name: column_key(name or "") for name in {shape.label for shape in labels.shapes()}}
    for photo in labels.photos:
        kept, holes = [], []
        for shape in photo.shapes:
            key = keys[shape.label]
            if shape.bbox and key in _HOLES:
                holes.append(shape)
                labels.notes.add("Shapes that mark a hole or the background", photo.name)
            elif shape.bbox and (key in _NO_CLASS or shape.attributes.get("ignore") in (1, "1")):
                photo.ignored.append(shape.bbox)
                labels.notes.add("Areas marked to be ignored, neither found nor missed", photo.name)
            elif key in _NO_CLASS:
                photo.incomplete = True
            else:
                kept.append(shape)
        photo.shapes = [_cut_holes(shape, holes, photo) for shape in kept] if holes else kept
    return labels


def _cut_holes(shape: Shape, holes: list[Shape], photo: PhotoLabels) -> Shape:
    """Cut out the holes that lie above an outline, or within it on the same layer."""
    if not (shape.bbox and shape.segmentation and photo.size) or photo.normalized:
        return shape
    above = [
        hole.segmentation or masks.box_outline(hole.bbox)
        for hole in holes
        if hole.bbox and (hole.z_order, _is_within(hole.bbox, shape.bbox)) > (shape.z_order, False)
    ]
    if not above or photo.size[0] * photo.size[1] > masks.MAX_PIXELS:
        return shape
    rest = masks.difference(
        masks.union([shape.segmentation], photo.size), masks.union(above, photo.size)
    )
    box = masks.box_around(rest)
    return shape._replace(bbox=box, segmentation=rest) if box else shape


def _is_within(inner: Box, outer: Box) -> bool:
    (x, y, width, height), (left, top, outer_width, outer_height) = inner, outer
    return left <= x <= left + outer_width - width and top <= y <= top + outer_height - height
