"""Tables: a row for each box or, in a table with no box columns, for each photo."""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

from ...structures.errors import OrdinalRCNNError, first_few
from ...structures.names import photo_name
from ...structures.tables import TABLE_SUFFIXES, Table, column_key, fold, read_table, tidy
from ..labels import BLANK_VALUES, FLAGS, Labels, PhotoLabels, Shape
from ..spec import Source, value_key
from .files import NAME_COLUMNS, label_files, parsing
from .geometry import Outline, corner_box, polygons, size_of, sized_box
from .subsets import stated_subset

_CLASS_COLUMNS = ("class", "label", "class_name", "label_name")
_POLYGON_COLUMNS = ("segmentation", "polygon", "points")

# The usual names of a box's x and y columns, in order of preference.
_FIRST_CORNERS = "xmin,ymin minx,miny x0,y0 x1,y1 xtl,ytl left,top xtop,ytop xleft,ytop x,y"
_LAST_CORNERS = (
    "xmax,ymax maxx,maxy x2,y2 x1,y1 xbr,ybr right,bottom xbottom,ybottom xright,ybottom"
)
_CENTRES = "xcenter,ycenter centerx,centery xcentre,ycentre centrex,centrey cx,cy xc,yc"
_SIZES = "w,h width,height"
_VERTICES = " ".join(f"x{n},y{n}" for n in range(20))

_TICKED = {"1", "true", "yes", "y", "x", "✓", "✔"}
_UNTICKED = {"0", "false", "no", "n", ""}

_BOX_LIKE = re.compile(r"x|x0|x1|xtl|left|[xy]m(in|ax)|cx|xcenter|(b|bounding)?boxx?")
_GEOMETRY_LIKE = re.compile(r"box|coord|geom|region|rect|shape|mask|rle|pixels|label|annot|point")
_PATH_OR_TIME = re.compile(r"/|\d[-:]\d")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


def read(source: Source) -> Labels:
    """Read a source. Among boxes, a row with nothing but a file name is a clean photo."""
    required: list[str | tuple[str, ...]] = [
        source.columns.get("file_name", NAME_COLUMNS),
        *source.columns.values(),
    ]
    if source.grade_from.attribute and fold(source.grade_from.attribute) != FLAGS:
        required.append(source.grade_from.attribute)
    labels = Labels()
    for path in label_files(source, *TABLE_SUFFIXES):
        table = read_table(path, list(dict.fromkeys(required)), source.encoding)
        labels.photos += _TableReader(table, source).photos()
    return labels


class _TableReader:
    """Finds the columns of one table, and reads its rows."""

    def __init__(self, table: Table, source: Source) -> None:
        self._table = table
        self._name = table.column(source.columns.get("file_name", ""), *NAME_COLUMNS) or ""
        self._grade = table.column(source.grade_from.attribute or "")
        self._vehicle = table.column("vehicle")
        self._polygon = _polygon_column(table)
        self._box = _box_columns(table, source.columns) or self._polygon
        if self._box is None:
            _refuse_stray_geometry(table, source.columns)
        self._class = table.column(source.columns.get("class", ""), "class") or self._guess_class()
        self._size = self._size_columns()
        self._not_attributes = {self._name, *self._size, *(self._box.columns if self._box else ())}
        # The other columns of a table of whole photos act as a manifest's do.
        known = (self._name, self._class, self._grade, self._vehicle)
        others = [name for name in table.header if name not in known]
        self._extra = [] if self._box else others
        self._flags = [name for name in self._extra if _holds_ticks(table, name)]
        # A one-hot table, such as Roboflow's `_classes.csv`, has its labels in its header.
        self._flags_are_labels = bool(source.grade_from.class_name and not self._class)
        self._flags_are_grades = (
            fold(source.grade_from.attribute or "") == FLAGS and not self._grade
        )
        if self._flags_are_labels or self._flags_are_grades:
            if not self._flags:
                raise OrdinalRCNNError(
                    f"{table.path} has neither a `class` column nor a column of 0 and 1 for each "
                    "label. Name its column of grades in the spec: `grade_from: {attribute: NAME}`."
                )
            self._extra = [name for name in others if name not in self._flags]
            self._refuse_odd_ticks()
        # Among boxes, a column that is filled in where there is no box describes the photo.
        boxless = [cells for _, cells in table.rows if self._box and not self._geometries(cells)]
        self._has_boxes = bool(self._box) and len(boxless) < len(table.rows)
        self._of_photo = [
            name
            for name in others
            if name not in self._not_attributes and any(cells[name] for cells in boxless)
        ]

    def photos(self) -> list[PhotoLabels]:
        table = self._table
        photos: dict[str, PhotoLabels] = {}
        for line, cells in table.rows:
            name = photo_name(cells[self._name])
            if not name:
                raise OrdinalRCNNError(
                    f"{table.path}, line {line}: {self._name} is empty. Fill it in."
                )
            if name not in photos:
                subset, size = stated_subset(cells), self._photo_size(line, cells)
                photos[name] = PhotoLabels(name, table.path, size, subset=subset, from_table=True)
            photo = photos[name]
            if self._vehicle and not photo.vehicle:
                photo.vehicle = tidy(cells[self._vehicle])
            earlier = {column: cell for column, cell in photo.columns.items() if cell}
            photo.columns = {fold(column): tidy(cells[column]) for column in self._extra} | earlier
            filled = {key: cells[key] for key in self._of_photo if cells[key]}
            photo.fields = {**filled, **photo.fields}
            photo.shapes += self._shapes(line, cells)

        if self._box:
            self._refuse_lost_boxes(photos)
            _require_pixels(table, [x for one in photos.values() for x in one.shapes if x.bbox])
        else:
            for photo in photos.values():
                photo.incomplete = not photo.shapes  # a blank grade does not mean clean
        return list(photos.values())

    def _shapes(self, line: int, cells: dict[str, str]) -> list[Shape]:
        label = cells[self._class] if self._class else None
        attributes: dict[str, Any] = {
            key: cell for key, cell in cells.items() if key not in self._not_attributes
        }
        if geometries := self._geometries(cells):
            with parsing(self._table.path, f"line {line}", "CSV"):
                outlines = [geometry.outline(self._table, line, cells) for geometry in geometries]
            # Where a row has both, the box columns give the box.
            return [Shape(label, outlines[0][0], attributes, segmentation=outlines[-1][1])]

        flags = {name: value_key(cells[name]) in _TICKED for name in self._flags}
        ticked = [name for name in flags if flags[name] and fold(name) not in BLANK_VALUES]
        if flags:
            attributes.setdefault(FLAGS, flags)
        if self._flags_are_labels:
            return [Shape(name, None, attributes) for name in ticked]
        if self._flags_are_grades:
            is_labelled = bool(ticked)
        elif self._box or self._class or self._grade:
            is_labelled = bool(
                label or (self._grade and fold(cells[self._grade]) not in BLANK_VALUES)
            )
        else:  # as when a spec is drafted: any cell may hold the grade
            is_labelled = True
        return [Shape(label, None, attributes)] if is_labelled else []

    def _geometries(self, cells: dict[str, str]) -> list["_Geometry"]:
        """Return those of the box and the polygon that a row fills in."""
        both = filter(None, dict.fromkeys((self._box, self._polygon)))
        return [one for one in both if any(cells[column].strip("[]") for column in one.columns)]

    def _refuse_odd_ticks(self) -> None:
        """One odd cell must not cost a one-hot table a whole column of labels."""
        rows = self._table.rows
        unlabelled = [
            (line, cells)
            for line, cells in rows
            if not any(value_key(cells[name]) in _TICKED for name in self._flags)
        ]
        for name in self._extra:
            odd = [row for row in rows if value_key(row[1][name]) not in _TICKED | _UNTICKED]
            ticks = sum(bool(cells[name]) for _, cells in rows) - len(odd)
            is_needed = any(value_key(cells[name]) not in _UNTICKED for _, cells in unlabelled)
            if is_needed and ticks > len(odd) > 0:
                line, cells = odd[0]
                raise OrdinalRCNNError(
                    f"{self._table.path}, line {line}: {name} is {cells[name]!r:.60}, in a column "
                    "of 0 and 1. Correct it."
                )

    def _refuse_lost_boxes(self, photos: dict[str, PhotoLabels]) -> None:
        """A row with no box grades its photo, unless it looks like one of that photo's boxes."""
        assert self._box is not None
        classes = {fold(x.label or "") for one in photos.values() for x in one.shapes if x.bbox}
        for line, cells in self._table.rows:
            if self._geometries(cells) or not self._shapes(line, cells):
                continue
            photo = photos[photo_name(cells[self._name])]
            label = fold(cells[self._class]) if self._class else ""
            is_among_boxes = label and label in classes and any(x.bbox for x in photo.shapes)
            if is_among_boxes or not self._has_boxes:
                raise OrdinalRCNNError(
                    f"{self._table.path}, line {line}: {photo.name} has a label but no box. Fill "
                    f"in {', '.join(self._box.columns)}, or, for a clean photo, leave all but its "
                    "name empty."
                )

    def _guess_class(self) -> str | None:
        """Return a column such as `label`, if it is filled in and does not hold the grades."""
        names = (*_CLASS_COLUMNS, "category") if self._box else _CLASS_COLUMNS
        for column in map(self._table.column, names):
            if column and column != self._grade and any(row[column] for _, row in self._table.rows):
                return column
        return None

    def _size_columns(self) -> list[str]:
        """Return the columns `width` and `height`, if they are the photo's and not the box's."""
        table, box = self._table, self._box
        width, height = table.column("width"), table.column("height")
        if not (box and width and height) or width in box.columns or box.kind == "polygon":
            return []
        for line, cells in table.rows:
            if cells[width] and cells[box.columns[0]]:
                (_, _, box_width, _), _ = box.outline(table, line, cells)
                if abs(table.number(line, width, cells[width]) - box_width) > 1.5:
                    return [width, height]
        return []

    def _photo_size(self, line: int, cells: dict[str, str]) -> tuple[int, int] | None:
        if not (self._size and all(cells[column] for column in self._size)):
            return None
        return size_of(*(self._table.number(line, column, cells[column]) for column in self._size))


def _holds_ticks(table: Table, column: str) -> bool:
    values = set(map(value_key, {cells[column] for _, cells in table.rows}))
    return any(values) and values <= _TICKED | _UNTICKED


def _require_pixels(table: Table, shapes: list[Shape]) -> None:
    if shapes and all(shape.bbox and max(shape.bbox) <= 1.01 for shape in shapes):
        raise OrdinalRCNNError(
            f"{table.path}: every box lies within one pixel, so its numbers seem to be fractions "
            "of the photo. Multiply them by its width and height."
        )


@dataclass(frozen=True)
class _Geometry:
    """The columns that give a row's region, and what they hold."""

    kind: Literal["corners", "corner and size", "centre and size", "points", "polygon"]
    columns: tuple[str, ...]

    def outline(self, table: Table, line: int, cells: dict[str, str]) -> Outline:
        """Read one row's region."""
        if self.kind == "polygon":
            cell = cells[self.columns[0]]
            return polygons(json.loads(cell) if cell.startswith("[[") else _NUMBER.findall(cell))
        numbers = [table.number(line, column, cells[column]) for column in self.columns]
        if self.kind == "points":
            return polygons(numbers)
        if self.kind == "corners":
            return corner_box(*numbers), None
        x, y, width, height = numbers
        shift = 0.5 if self.kind == "centre and size" else 0
        return sized_box(x - shift * width, y - shift * height, width, height), None


def _polygon_column(table: Table) -> _Geometry | None:
    """Return the column whose cells are lists of points, if there is one."""
    for column in map(table.column, _POLYGON_COLUMNS):
        if column and _holds_numbers(table, column, 6):
            return _Geometry("polygon", (column,))
    return None


def _box_columns(table: Table, named: dict[str, str]) -> _Geometry | None:
    """Return the columns that each hold one coordinate, given the spec's `columns` as `named`."""
    columns = _columns_by_key(table, named)
    starts, centres = _find_pairs(columns, _FIRST_CORNERS), _find_pairs(columns, _CENTRES)
    ends = [pair for pair in _find_pairs(columns, _LAST_CORNERS) if pair not in starts[:1]]
    sizes, vertices = _find_pairs(columns, _SIZES), _find_pairs(columns, _VERTICES)
    if len(vertices) > 2 and not ("xmax" in columns and "ymax" in columns):
        return _Geometry("points", tuple(column for pair in vertices for column in pair))
    if starts and ends and "width" not in named and "xcenter" not in named:
        return _Geometry("corners", starts[0] + ends[0])
    has_lone_end = "xmax" in columns or "ymax" in columns  # then `width` may well be the photo's
    if not sizes or not (starts or centres) or (has_lone_end and "width" not in named):
        return None
    if starts and "xcenter" not in named:
        return _Geometry("corner and size", starts[0] + sizes[0])
    return _Geometry("centre and size", (centres or starts)[0] + sizes[0])


def _columns_by_key(table: Table, named: dict[str, str]) -> dict[str, str]:
    """Map `column_key`s to columns. `bbox_x` also counts as `x`, and the spec's names beat both."""
    columns = {column_key(column): column for column in table.header}
    unprefixed = {
        key[prefix.end() :]: column
        for key, column in columns.items()
        if (prefix := re.match("b?box", key))
    }
    columns |= unprefixed
    if "width" in unprefixed or "width" in named:
        columns.pop("w", None)
    given = {key: table.column(column) or column for key, column in named.items()}
    return {key: column for key, column in columns.items() if column not in given.values()} | given


def _find_pairs(columns: dict[str, str], names: str) -> list[tuple[str, str]]:
    """Return the table's columns for each `x,y` pair in `names` of which it has both."""
    pairs = (pair.split(",") for pair in names.split())
    return [(columns[x], columns[y]) for x, y in pairs if x in columns and y in columns]


def _refuse_stray_geometry(table: Table, named: dict[str, str]) -> None:
    """Refuse what looks like a box in columns of other names: it must not label a whole photo."""
    columns = _columns_by_key(table, named)
    stray = [column for key, column in columns.items() if _BOX_LIKE.fullmatch(key)]
    # A box needs two pairs, such as `start_x` and `start_y` with `end_x` and `end_y`, or a size.
    paired = [
        column
        for key, column in columns.items()
        for x, y in (("x", "y"), ("col", "row"), ("left", "top"), ("right", "bottom"))
        if any(key[: at.start()] + y + key[at.end() :] in columns for at in re.finditer(x, key))
    ]
    if len(paired) > 1 or _find_pairs(columns, _SIZES):
        stray += paired
    for key, column in columns.items():
        if _GEOMETRY_LIKE.search(key) and _holds_numbers(table, column, 4):
            stray.append(column)
    if stray:
        raise OrdinalRCNNError(
            f"{table.path} has the column {first_few(list(dict.fromkeys(stray)))} but not all of "
            "xmin, ymin, xmax, ymax. Give each box in four columns, and name your own in the "
            "spec: `columns: {xmin: a, ymin: b, xmax: c, ymax: d}`, where `width` and `height` "
            "may stand for the second corner, and `xcenter` and `ycenter` for the first."
        )


def _holds_numbers(table: Table, column: str, count: int) -> bool:
    """Tell whether some cell of a column is a list of at least `count` numbers."""
    for _, cells in table.rows:
        is_list = re.search("[,; ]", cells[column]) and not _PATH_OR_TIME.search(cells[column])
        if is_list and len(_NUMBER.findall(cells[column])) >= count:
            return True
    return False
