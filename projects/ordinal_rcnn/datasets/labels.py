"""Raw labels, as a reader returns them: names and values are not yet classes and grades."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..structures.annotations import Box
from ..structures.errors import first_few
from ..structures.tables import fold

NO_LABEL = ("__undefined__", "no_label", "_unlabeled", "unlabeled", "unlabelled")
"""How CVAT's attributes and folders, FiftyOne and Roboflow say that nobody gave a label."""
BLANK_VALUES = ("", *NO_LABEL)

FLAGS = "flags"
"""The attribute that holds ticked names: LabelMe's flags, or a table's columns of 0 and 1."""

# COCO and LabelMe records are passed on whole as attributes. These fields are the formats' own.
_FORMAT_FIELDS = frozenset(
    {"attributes", "id", "image_id", "category_id", "bbox", "area", "segmentation", "iscrowd"}
    | {"label", "points", "shape_type", "mask"}
)


class Shape(NamedTuple):
    """One labelled region or, with no `bbox`, a label on the whole photo."""

    label: str | None
    """The class name. It is empty if it was left blank, and None if the source has no classes."""
    bbox: Box | None
    attributes: Mapping[str, Any] = {}
    crowd: bool = False
    segmentation: Any = None
    """COCO polygons or RLE."""
    z_order: int = 0
    """Its layer. A hole is cut in the shapes beneath it."""

    def attribute(self, name: str) -> Any:
        """Return an attribute's raw value, or None. A dotted name is a path into nested ones."""
        value = _lookup(self.attributes.get("attributes"), name)
        return _lookup(self.attributes, name) if value is None else value

    def values(self, name: str | None) -> tuple[str, ...]:
        """Return an attribute's values as text: none, one, or each that is ticked or chosen."""
        value = self.attribute(name) if name else None
        if value is None:
            return ()
        if isinstance(value, dict):
            return tuple(option for option, ticked in value.items() if ticked)
        if isinstance(value, list):
            return tuple(map(str, value))
        return (str(value),)

    def attribute_names(self) -> list[str]:
        """Return the attributes' names, those under `attributes` first. Nested ones are dotted."""
        nested = self.attributes.get("attributes")
        items = list(nested.items()) if isinstance(nested, dict) else []
        items += [item for item in self.attributes.items() if item[0] not in _FORMAT_FIELDS]
        names = []
        for name, value in items:
            # An object of true and false is one answer: the options that are ticked.
            if isinstance(value, dict) and not all(one in (0, 1, None) for one in value.values()):
                names += [f"{name}.{inner}" for inner in value]
            else:
                names.append(name)
        return names


def _lookup(attributes: Any, name: str) -> Any:
    if not isinstance(attributes, dict):
        return None
    if name in attributes:
        return attributes[name]
    wanted = fold(name)
    for key, value in attributes.items():
        if fold(key) == wanted:
            return value
    head, dot, rest = name.partition(".")
    return _lookup(_lookup(attributes, head), rest) if dot else None


@dataclass(slots=True)
class PhotoLabels:
    """One source's labels of one photo. With no shapes, the photo is clean."""

    name: str
    """The photo's path as the labels give it; it may lack its extension or have extra folders."""
    origin: Path
    """The label file."""
    size: tuple[int, int] | None = None
    shapes: list[Shape] = field(default_factory=list)
    normalized: bool = False
    """The coordinates are fractions of the photo's width and height, not pixels."""
    other_names: tuple[str, ...] = ()
    """Names to look for on disk before `name`."""
    uploaded: bool = False
    """An upload form has replaced the spaces in its name by underscores, and dropped symbols."""
    from_table: bool = False
    """It came from a table, whose rows may spell one photo's name in several ways."""
    incomplete: bool = False
    """A shape could not be read or a label is blank, so with no shapes it is still not clean."""
    ignored: list[Box] = field(default_factory=list)
    """Ignore regions, which are neither an object nor background."""
    subset: str = ""
    """The split that the export puts it in, if it says."""
    vehicle: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)
    fields: Mapping[str, Any] = field(default_factory=dict)
    """What else the photo's own record holds, which may include its grade."""

    def tags(self) -> list[Shape]:
        """Return the labels on the whole photo, and its `fields` as one more."""
        tags = [shape for shape in self.shapes if not shape.bbox]
        return [*tags, Shape(None, None, self.fields)] if self.fields else tags


class Notes:
    """What was left out or changed while reading: a list of cases for each reason."""

    def __init__(self) -> None:
        self.cases: dict[str, list[str]] = defaultdict(list)

    def add(self, reason: str, case: str) -> None:
        """Count one case, which is usually a photo's name."""
        self.cases[reason].append(case)

    def extend(self, other: "Notes") -> None:
        """Add all the cases of other notes."""
        for reason, cases in other.cases.items():
            self.cases[reason] += cases

    def lines(self) -> tuple[str, ...]:
        """Return one line for each reason, with its count and first cases."""
        return tuple(
            f"{reason}: {len(cases):,} ({first_few(list(dict.fromkeys(cases)), 3)})"
            for reason, cases in self.cases.items()
        )


@dataclass
class Labels:
    """All that a reader found in one source."""

    photos: list[PhotoLabels] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)
    options: dict[str, list[str]] = field(default_factory=dict)
    """The values that the labelling tool offered for each attribute, if the export lists them."""
    defaults: dict[str, str] = field(default_factory=dict)
    """The labelling tool's default value for each attribute, if the export states it."""

    def shapes(self) -> list[Shape]:
        """Return the shapes of all the photos."""
        return [shape for photo in self.photos for shape in photo.shapes]

    @property
    def has_boxes(self) -> bool:
        """Whether any shape is a box, as opposed to a label on a whole photo."""
        return any(shape.bbox for photo in self.photos for shape in photo.shapes)

    def skip(self, photo: PhotoLabels, kind: str, points: Sequence[float] = ()) -> None:
        """Count a shape that gives no box. Call it after the photo's boxes have been read.

        Keypoints (x, y, x, y...) inside those boxes lose nothing. Anything else marks a region of
        unknown extent, so that the rest of the photo may not be taken as background.
        """
        boxes = [shape.bbox for shape in photo.shapes if shape.bbox]
        are_inside = all(
            any(0 <= px - x <= w and 0 <= py - y <= h for x, y, w, h in boxes)
            for px, py in zip(points[0::2], points[1::2], strict=True)
        )
        if not (points and are_inside):
            photo.incomplete = True
        self.notes.add(f"Shapes left out because a {kind!r} gives no box", photo.name)

    def drop_mask(self, photo: PhotoLabels) -> None:
        """Count a mask that cannot be used, though its box can."""
        self.notes.add("Masks that are damaged or of another size, read as boxes", photo.name)
