"""A table with a row for each box or, if it has no box columns, for each photo."""

from ...structures.errors import OrdinalRCNNError
from ...structures.names import photo_name
from ...structures.records import Box
from ...structures.tables import Table, fold, read_table, tidy
from ..raw import LabelledPhoto, Labels, Shape
from ..spec import Source
from .geometry import size_of
from .label_files import MALFORMED, label_files, malformed
from .subsets import stated_subset
from .table_columns import CLASS_COLUMNS, NAME_COLUMNS, BoxColumns, box_columns, polygon_column


def read(source: Source) -> Labels:
    """Read a source. Among boxes, a row with nothing but a file name is a clean photo."""
    labels = Labels()
    required: list[str | tuple[str, ...]] = [
        source.columns.get("file_name", NAME_COLUMNS),
        *source.columns.values(),
    ]
    if source.grade_from.class_name:
        required.append(source.columns.get("class", CLASS_COLUMNS))
    if source.grade_from.attribute:
        required.append(source.grade_from.attribute)
    for path in label_files(source, ".csv"):
        table = read_table(path, list(dict.fromkeys(required)), source.encoding)
        labels.photos += _photos(table, source)
    return labels


def _photos(table: Table, source: Source) -> list[LabelledPhoto]:
    name_column = table.column(source.columns.get("file_name", ""), *NAME_COLUMNS) or ""
    grade_column = table.column(source.grade_from.attribute or "")
    box = box_columns(table, source.columns)
    class_column = _class_column(table, source, grade_column, box is not None)
    vehicle_column = table.column("vehicle")
    geometry = [each for each in dict.fromkeys((box, polygon_column(table))) if each]
    sides = _size_columns(table, box) if box else []
    described = (name_column, class_column, grade_column, vehicle_column)
    others = [] if box else [column for column in table.header if column not in described]
    spent = {name_column, *sides, *(box.columns if box else ())}
    photos: dict[str, LabelledPhoto] = {}
    for line, cells in table.rows:
        name = photo_name(cells[name_column])
        if not name:
            raise OrdinalRCNNError(
                f"{table.path}, line {line}: {name_column} is empty. Fill it in."
            )
        if (photo := photos.get(name)) is None:
            photo = photos[name] = LabelledPhoto(name, table.path, in_rows=True)
            photo.subset = stated_subset(cells)
            if sides and all(cells[side] for side in sides):
                photo.size = size_of(*(table.number(line, side, cells[side]) for side in sides))
        photo.vehicle = photo.vehicle or (tidy(cells[vehicle_column]) if vehicle_column else "")
        if others:
            given = {column: cell for column, cell in photo.columns.items() if cell}
            photo.columns = {fold(column): tidy(cells[column]) for column in others} | given
        label = cells[class_column] if class_column else None
        attributes = {column: cell for column, cell in cells.items() if column not in spent}
        is_labelled = bool(label or (grade_column and cells[grade_column]))
        try:
            drawn = [
                each.outline(table, line, cells)
                for each in geometry
                if any(cells[column].strip("[]") for column in each.columns)
            ]
        except MALFORMED as error:
            raise malformed(table.path, f"line {line}", "CSV", error) from None
        if drawn:
            photo.shapes.append(Shape(label, drawn[0][0], attributes, False, drawn[-1][1]))
        elif is_labelled and box:
            raise OrdinalRCNNError(
                f"{table.path}, line {line}: {name} has a label but no box. Fill in "
                f"{', '.join(box.columns)}, or, for a clean photo, leave all but its name empty."
            )
        elif is_labelled or not (box or class_column or grade_column):
            photo.shapes.append(Shape(label, None, attributes))
    if box:
        _require_pixels(table, [shape.bbox for one in photos.values() for shape in one.shapes])
    for photo in photos.values():
        photo.incomplete = not (box or photo.shapes)
    return list(photos.values())


def _class_column(table: Table, source: Source, grades: str | None, has_boxes: bool) -> str | None:
    """A column of another name than `class` serves if it is filled in, and is not the grades'."""
    others = map(table.column, (*CLASS_COLUMNS, *(["category"] if has_boxes else [])))
    filled = (
        one for one in others if one and one != grades and any(row[one] for _, row in table.rows)
    )
    return table.column(source.columns.get("class", ""), "class") or next(filled, None)


def _require_pixels(table: Table, boxes: list[Box | None]) -> None:
    if boxes and all(box and max(box) <= 1.01 for box in boxes):
        raise OrdinalRCNNError(
            f"{table.path}: every box lies within one pixel, so its numbers seem to be fractions "
            "of the photo. Multiply them by its width and height."
        )


def _size_columns(table: Table, box: BoxColumns) -> list[str]:
    """Return the columns `width` and `height`, if they are the photo's and not the box's own."""
    width, height = table.column("width"), table.column("height")
    if width and height and width not in box.columns and box.kind != "polygon":
        for line, cells in table.rows:
            if cells[width] and cells[box.columns[0]]:
                box_width = box.outline(table, line, cells)[0][2]
                if abs(table.number(line, width, cells[width]) - box_width) > 1.5:
                    return [width, height]
    return []
