"""Which of a table's columns give the photo, the class and the box, under their usual names."""

import json
import re
from dataclasses import dataclass
from typing import Literal

from ...structures.errors import OrdinalRCNNError, first_few
from ...structures.tables import Table, column_key
from .geometry import Outline, corner_box, polygons, sized_box

NAME_COLUMNS = (
    *("file_name", "image_name", "image_path", "image_file", "file_path", "img_name", "img_path"),
    *("image", "photo", "file", "img", "path", "image_id"),
)
CLASS_COLUMNS = ("class", "label", "class_name", "label_name")


def _pairs(text: str) -> list[tuple[str, str]]:
    return [(pair.partition(",")[0], pair.partition(",")[2]) for pair in text.split()]


_STARTS = _pairs("xmin,ymin minx,miny x0,y0 x1,y1 xtl,ytl left,top xtop,ytop xleft,ytop x,y")
_ENDS = _pairs(
    "xmax,ymax maxx,maxy x2,y2 x1,y1 xbr,ybr right,bottom xbottom,ybottom xright,ybottom"
)
_CENTRES = _pairs("xcenter,ycenter centerx,centery xcentre,ycentre centrex,centrey cx,cy xc,yc")
_SIZES = _pairs("w,h width,height")
_BOX_LIKE = re.compile(r"x|x0|x1|xtl|left|[xy]m(in|ax)|cx|xcenter|(b|bounding)?boxx?")
_POLYGON_COLUMNS = ("segmentation", "polygon", "points")
_GEOMETRY_LIKE = re.compile(r"box|coord|geom|region|rect|shape|mask|rle|pixels|label|annot|point")
_NO_LIST = re.compile(r"/|\d[-:]\d")  # a path, a date or a time
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


@dataclass(frozen=True)
class BoxColumns:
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


def polygon_column(table: Table) -> BoxColumns | None:
    """Return the column whose cells are lists of points, if there is one."""
    for column in filter(None, map(table.column, _POLYGON_COLUMNS)):
        if _holds_numbers(table, column, 6):
            return BoxColumns("polygon", (column,))
    return None


def box_columns(table: Table, named: dict[str, str]) -> BoxColumns | None:
    """Return a table's box columns, or None if its rows are whole photos.

    Args:
        named: the spec's `columns`, which beat the usual names.
    """
    keys = {column_key(column): column for column in table.header}
    boxed = {re.sub(r"^b?box", "", key): own for key, own in keys.items() if re.match("b?box", key)}
    keys |= boxed
    if "width" in boxed or "width" in named:
        keys.pop("w", None)
    given = {name: table.column(own) or own for name, own in named.items()}
    keys = {key: own for key, own in keys.items() if own not in given.values()} | given

    def find(pairs: list[tuple[str, str]]) -> tuple[str, ...]:
        return next(((keys[x], keys[y]) for x, y in pairs if x in keys and y in keys), ())

    corners = [pair for n in range(20) if (pair := find([(f"x{n}", f"y{n}")]))]
    start, centre, size = find(_STARTS), find(_CENTRES), find(_SIZES)
    end = find([pair for pair in _ENDS if find([pair]) != start])
    if len(corners) > 2 and not find(_ENDS[:1]):
        return BoxColumns("points", sum(corners, ()))
    if start and end and not named.keys() & {"width", "xcenter"}:
        return BoxColumns("corners", start + end)
    has_lone_end = "xmax" in keys or "ymax" in keys  # then `width` may well be the photo's
    if size and (start or centre) and (not has_lone_end or "width" in named):
        if start and "xcenter" not in named:
            return BoxColumns("corner and size", start + size)
        return BoxColumns("centre and size", (centre or start) + size)
    if polygon := polygon_column(table):
        return polygon
    _refuse_stray_geometry(table, keys, bool(size))
    return None


def _refuse_stray_geometry(table: Table, keys: dict[str, str], has_size: bool) -> None:
    """Refuse what looks like a box in columns of other names: it must not label a whole photo."""
    paired = [
        own
        for key, own in keys.items()
        for x, y in (("x", "y"), ("col", "row"), ("left", "top"), ("right", "bottom"))
        if any(key[: at.start()] + y + key[at.end() :] in keys for at in re.finditer(x, key))
    ]
    stray = [own for key, own in keys.items() if _BOX_LIKE.fullmatch(key)]
    stray += paired if len(paired) + has_size > 1 else []
    stray += [
        own
        for key, own in keys.items()
        if _GEOMETRY_LIKE.search(key) and _holds_numbers(table, own, 4)
    ]
    if stray:
        raise OrdinalRCNNError(
            f"{table.path} has the column {first_few(list(dict.fromkeys(stray)))} but not all of "
            "xmin, ymin, xmax, ymax. Give each box in four columns, and name your own in the "
            "spec: `columns: {xmin: a, ymin: b, xmax: c, ymax: d}`, where `width` and `height` "
            "may stand for the second corner, and `xcenter` and `ycenter` for the first."
        )


def _holds_numbers(table: Table, column: str, count: int) -> bool:
    cells = (cells[column] for _, cells in table.rows)
    lists = (cell for cell in cells if re.search("[,; ]", cell) and not _NO_LIST.search(cell))
    return any(len(_NUMBER.findall(cell)) >= count for cell in lists)
