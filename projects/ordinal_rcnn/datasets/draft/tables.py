"""Telling what each of an export's tables is, by the photos that it names and the user's scale."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from ...structures.errors import OrdinalRCNNError, first_few
from ...structures.tables import Row, column_key, read_table, tidy, top_rows
from ..labels import PhotoLabels, Shape
from ..photo_folder import PhotoFolder
from ..readers import read_source
from ..readers.files import NAME_COLUMNS
from ..readers.subsets import split_in
from ..spec import Source
from .grade_fields import GradeField, Scale, chosen_field, has_grade_words, possible_fields

_ROWS_SAMPLED = 200


@dataclass
class Tables:
    """An export's tables, by what they hold."""

    boxes: list[Path] = field(default_factory=list)
    grades: list[Path] = field(default_factory=list)
    numbers: dict[Path, GradeField] = field(default_factory=dict)
    """Those with a column of numbers that is on the scale, and no other sign of grades."""
    unknown: list[Path] = field(default_factory=list)
    manifest: Path | None = None
    splits: Path | None = None
    """One with a column that gives each photo's split."""
    photo_columns: dict[Path, str] = field(default_factory=dict)
    """The column of photos, where its name is not a usual one."""
    passed_over: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """Why each table that may well hold labels could not be read."""


def sort_tables(
    paths: list[Path], photos: PhotoFolder, scale: Scale, grade_from: str | None, encoding: str
) -> Tables:
    """Sort tables by what they hold. Those with the same columns hold the same."""
    tables = Tables()
    by_columns: dict[frozenset[str], dict[Path, list[Shape]]] = defaultdict(dict)
    manifests = []
    for path in paths:
        try:
            column, is_usual = _photo_column(path, photos, encoding)
            if not column:
                tables.passed_over.append(
                    f"{path} has no column that names photos in {photos.path}. Call it "
                    "`file_name`, or give the photos' folder as --images."
                )
                continue
            source = Source(
                "csv", path, path, path, encoding=encoding, columns={"file_name": column}
            )
            labels = read_source(source)
        except OrdinalRCNNError as error:
            tables.faults.append(str(error))
            continue
        if not is_usual:
            tables.photo_columns[path] = column
        elif not tables.splits and any(split_in(photo.subset) for photo in labels.photos):
            tables.splits = path
        if column_key(column) == "filename" and any(photo.vehicle for photo in labels.photos):
            manifests.append(path)
        if labels.has_boxes:
            tables.boxes.append(path)
        else:
            shapes = labels.shapes()
            by_columns[frozenset(shapes[0].attributes if shapes else ())][path] = shapes

    for group in by_columns.values():
        shapes = [shape for own in group.values() for shape in own]
        fields = possible_fields(shapes, scale)
        fitting = [one for one in fields if one.is_mostly_on(scale)]
        if (
            (grade_from and chosen_field(shapes, grade_from, scale).values)
            or any(not one.is_bare_numbers for one in fitting)
            or any(one.is_maybe_named or has_grade_words(one) for one in fields)
        ):
            tables.grades += group
            continue
        for path in group:
            is_all_there = fitting and scale.grades and fitting[0].is_exactly(scale)
            if path in manifests and not (tables.manifest or is_all_there):
                tables.manifest = path
            elif fitting:
                tables.numbers[path] = fitting[0]
            else:
                tables.unknown.append(path)
    return tables


def _photo_column(path: Path, photos: PhotoFolder, encoding: str) -> tuple[str, bool]:
    """Return the column whose cells name the photos, or "", and whether it has a usual name."""
    grids = top_rows(path, encoding)
    keys = {column_key(cell) for rows in grids for _, cells in rows for cell in cells}
    usual = next((name for name in NAME_COLUMNS if column_key(name) in keys), None)
    seen = usual or next(filter(None, (_heading(rows, photos) for rows in grids)), None)
    if seen is None:
        cells = (cell for rows in grids for _, cells in rows[:3] for cell in cells)
        if any(_find(cell, photos) for cell in cells if not cell.strip().isdecimal()):
            raise OrdinalRCNNError(f"{path} has no header over its photos. Add one: `file_name`.")
        return "", False

    table = read_table(path, [NAME_COLUMNS if usual else seen], encoding)
    rows = [cells for _, cells in table.rows[:: len(table.rows) // _ROWS_SAMPLED + 1]]
    named = {name: [_find(cells[name], photos) for cells in rows] for name in table.header}
    counts = {name: len(set(files) - {None}) for name, files in named.items()}
    best = [name for name, count in counts.items() if count == max(counts.values())]
    if (column := table.column(*NAME_COLUMNS)) and 2 * counts[column] >= counts[best[0]]:
        return column, True
    if any(named[name] != named[best[0]] for name in best):
        raise OrdinalRCNNError(
            f"{path} names photos in each of the columns {first_few(best)}. Call the one that is "
            "graded `file_name`, with a row for each photo."
        )
    # With photos named 1.jpg, 2.jpg and so on, any column of small numbers names a few.
    is_most = sum(map(bool, named[best[0]])) > len(rows) / 2
    if not is_most and all(cells[best[0]].isdecimal() for cells in rows):
        return column or "", bool(column)
    return best[0], False


def _heading(rows: list[Row], photos: PhotoFolder) -> str | None:
    """Return the heading over the first cell that names a photo. Rows between may name none."""
    for number, (_, cells) in enumerate(rows):
        for place, cell in enumerate(cells if number else ()):
            if not _find(cell, photos):
                continue
            last = max(index for index, other in enumerate(cells) if other.strip())
            # Unlike a title, the header is as wide as the row.
            for _, above in rows[:number]:
                if any(above[last:]) and above[place].strip():
                    return None if _find(above[place], photos) else tidy(above[place])
    return None


def _find(cell: str, photos: PhotoFolder) -> str | None:
    try:
        return photos.find(PhotoLabels(cell, photos.path)) if cell.strip() else None
    except OrdinalRCNNError:  # several splits have a photo of this name
        return cell
