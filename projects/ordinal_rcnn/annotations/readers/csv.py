"""A table with a row for each box or, if it has no box columns, for each photo."""

from ...core.errors import OrdinalRCNNError, first_few
from ...core.names import photo_name
from ...core.records import Box
from ...core.tables import Table, column_key, fold, read_table, tidy
from ..raw import LabelledPhoto, Labels, Shape
from ..spec import Source
from .geometry import corner_box, size_of
from .label_files import label_files

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_BOX_LIKE = {"x", "x0", "x1", "xtl", "left", "cx", "xcenter", "bbox", "box", "bboxx"}


def read(source: Source) -> Labels:
    """Read a source. Among boxes, a row with nothing but a file name is a clean photo."""
    labels = Labels()
    required = [source.columns.get("file_name", "file_name"), *source.columns.values()]
    if source.grade_from.class_name:
        required.append(source.columns.get("class", "class"))
    if source.grade_from.attribute:
        required.append(source.grade_from.attribute)
    for path in label_files(source, ".csv"):
        table = read_table(path, list(dict.fromkeys(required)), source.encoding)
        _read_rows(table, source, labels)
    return labels


def _read_rows(table: Table, source: Source, labels: Labels) -> None:
    name_column, class_column, grade_column, vehicle_column = (
        table.column(source.columns.get(name, name)) if name else None
        for name in ("file_name", "class", source.grade_from.attribute, "vehicle")
    )
    corners = _corner_columns(table, source)
    sides = _size_columns(table, corners)
    used = (name_column, class_column, grade_column, vehicle_column)
    others = [] if corners else [column for column in table.header if column not in used]
    photos: dict[str, LabelledPhoto] = {}
    for line, cells in table.rows:
        name = photo_name(cells[name_column or ""])
        if not name:
            raise OrdinalRCNNError(
                f"{table.path}, line {line}: {name_column} is empty. Fill it in."
            )
        if (photo := photos.get(name)) is None:
            photo = photos[name] = LabelledPhoto(name, table.path, in_rows=True)
            if sides and all(cells[side] for side in sides):
                photo.size = size_of(*(table.number(line, side, cells[side]) for side in sides))
        photo.vehicle = photo.vehicle or (tidy(cells[vehicle_column]) if vehicle_column else "")
        if others:
            given = {column: cell for column, cell in photo.columns.items() if cell}
            photo.columns = {fold(column): tidy(cells[column]) for column in others} | given
        label = cells[class_column] if class_column else None
        is_labelled = bool(label or (grade_column and cells[grade_column]))
        if any(cells[corner] for corner in corners):
            photo.shapes.append(Shape(label, _box(table, line, cells, corners), cells))
        elif is_labelled and corners:
            raise OrdinalRCNNError(
                f"{table.path}, line {line}: {name} has a label but no box. Fill in "
                f"{', '.join(corners)}, or, for a clean photo, leave all but its name empty."
            )
        elif is_labelled or not (corners or class_column or grade_column):
            photo.shapes.append(Shape(label, None, cells))
    if corners:
        _require_pixels(table, [shape.bbox for one in photos.values() for shape in one.shapes])
    for photo in photos.values():
        photo.incomplete = not (corners or photo.shapes)
        labels.photos.append(photo)


def _corner_columns(table: Table, source: Source) -> list[str]:
    corners = [table.column(source.columns.get(name, name)) for name in CORNERS]
    found = [column for column in corners if column]
    near = found or [column for column in table.header if column_key(column) in _BOX_LIKE]
    if near and len(found) < len(CORNERS):
        raise OrdinalRCNNError(
            f"{table.path} has the column {first_few(near)} but not all of {', '.join(CORNERS)}. "
            "Give each box's two corners under those names, or name your own in the spec, as in "
            "`columns: {xmin: x1, ymin: y1, xmax: x2, ymax: y2}`."
        )
    return found


def _box(table: Table, line: int, cells: dict[str, str], corners: list[str]) -> Box:
    numbers = [table.number(line, corner, cells[corner]) for corner in corners]
    return corner_box(*numbers)


def _require_pixels(table: Table, boxes: list[Box | None]) -> None:
    if boxes and all(box and box[0] + box[2] <= 1.01 and box[1] + box[3] <= 1.01 for box in boxes):
        raise OrdinalRCNNError(
            f"{table.path}: every box lies within one pixel, so the corners seem to be fractions "
            "of the photo. Multiply them by its width and height."
        )


def _size_columns(table: Table, corners: list[str]) -> list[str]:
    """Return the columns `width` and `height`, if they are the photo's and not the box's own."""
    width, height = table.column("width"), table.column("height")
    if corners and width and height:
        for line, cells in table.rows:
            if cells[width] and cells[corners[0]]:
                box_width = _box(table, line, cells, corners)[2]
                if abs(table.number(line, width, cells[width]) - box_width) > 1.5:
                    return [width, height]
    return []
