"""Merges a corrected suspects.csv, in which each row is the grade of one photo or one box.

Unlike a labelling tool's export, the table does not list all of a photo's labels. So a row changes
its own grade, and nothing else.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..structures.annotations import Sample
from ..structures.errors import OrdinalRCNNError, first_few, suggest
from ..structures.grades import CLEAN, CLEAN_NAME, level_names
from ..structures.names import photo_name
from ..structures.tables import TABLE_SUFFIXES, Table, column_key, read_table, top_rows
from ..structures.wording import counted
from .coco_writer import dataset_files
from .dataset import Dataset
from .merging import COMMENT, describe_removed_boxes, write_new_dataset
from .pool import NewDatasetResult
from .spec import SPEC_NAME, value_key

BOX_COLUMNS = ("x", "y", "width", "height")
COLUMNS = (
    *("kind", "rank", "split", "file_name", "vehicle", "grade", "suggested", "gap"),
    *("class", *BOX_COLUMNS, "old_grade"),
)
"""`old_grade` repeats `grade`, so that the rows which a person has corrected can be told apart."""

# People delete columns that they do not need. Any of these pairs still marks the table.
_IDENTIFYING_COLUMNS = (
    {"kind", "rank"},
    {"kind", "suggested"},
    {"suggested", "gap"},
    {"grade", "oldgrade"},
)
_TOLERANCE = 1.0  # pixels; the table's coordinates are rounded


class _Target(NamedTuple):
    """What a row grades: a photo, or the indices of a box and of any doubles of it."""

    split: str
    file_name: str
    regions: tuple[int, ...]


def read_suspects(path: Path, encoding: str = "utf-8-sig") -> Table | None:
    """Read suspects.csv as a spreadsheet saved it. Return None for any other file."""
    if not (path.is_file() and path.suffix.lower() in TABLE_SUFFIXES):
        return None
    # Excel saves a plain CSV in the system's code page. Latin-1 reads the ASCII of any of them.
    for each in ("utf-8-sig", encoding, "cp1252", "latin-1"):
        with suppress(OrdinalRCNNError):
            rows = [cells for grid in top_rows(path, each) for _, cells in grid]
            break
    else:
        rows = [cells for grid in top_rows(path, encoding) for _, cells in grid]
    for keys in (set(map(column_key, cells)) for cells in rows):
        if "filename" in keys and any(pair <= keys for pair in _IDENTIFYING_COLUMNS):
            return read_table(path, ["file_name", "grade"], each)
    return None


def corrected_rows(table: Table) -> list[tuple[int, dict[str, str]]]:
    """Return the rows whose `grade` is not their `old_grade`, or all if there is no such column.

    Their cells are keyed by the names in `COLUMNS`.
    """
    columns = {name: table.column(name) or "" for name in COLUMNS}
    rows = [
        (line, {name: cells.get(column, "") for name, column in columns.items()})
        for line, cells in table.rows
    ]
    if not columns["old_grade"]:
        return rows
    return [
        (line, row) for line, row in rows if value_key(row["grade"]) != value_key(row["old_grade"])
    ]


def merge_suspects(dataset: Dataset, table: Table, output: Path) -> NewDatasetResult:
    """Write the dataset with the table's grades. Every photo keeps its split."""
    result = NewDatasetResult(output / SPEC_NAME)
    splits: dict[str, dict[str, Sample]] = {}
    for name in dataset.split_names:
        result.notes += [f"{name}: {note}" for note in dataset.split(name).notes]
        splits[name] = {sample.file_name: sample for sample in dataset.split(name).samples}

    changes: dict[tuple[str, str], dict[tuple[int, ...], int]] = defaultdict(dict)
    for target, level in _new_levels(dataset, splits, table).items():
        changes[target.split, target.file_name][target.regions] = level
    pairs = []
    for (name, file_name), levels in changes.items():
        old = splits[name][file_name]
        splits[name][file_name] = _regrade(old, levels)
        pairs.append((old, splits[name][file_name]))

    targets = [regions for levels in changes.values() for regions in levels]
    photos, boxes = targets.count(()), sum(map(len, targets))
    result.notes.append(f"Regraded {counted(photos, 'photo')} and {counted(boxes, 'box')}.")
    if not targets:
        result.notes.append(f"To correct a grade, change it in the column `grade` of {table.path}.")
    result.notes += describe_removed_boxes(dataset, pairs, "as they or their photos are clean now")
    if clashes := [dataset.name_of(new.path) for _, new in pairs if new.is_contradictory]:
        result.notes.append(
            "These photos' own grades, which training uses, are not those of their worst boxes: "
            f"{first_few(clashes, 20)}. Correct the other row too, and merge into a new folder."
        )
    texts = dataset_files(
        dataset,
        output,
        splits={name: list(samples.values()) for name, samples in splits.items()},
        classes=dataset.classes,
        unlabelled=set(dataset.unlabelled()),
        comment=COMMENT,
    )
    write_new_dataset(output, texts)
    return result


def _new_levels(
    dataset: Dataset, splits: Mapping[str, Mapping[str, Sample]], table: Table
) -> dict[_Target, int]:
    """Return the level that the table gives each photo or box, where that is a change."""
    known = {value_key(name): CLEAN for name in (CLEAN_NAME, *dataset.spec.clean)}
    known |= {value_key(name): level for level, name in enumerate(dataset.grades, 1)}
    known |= {value_key(k): known.get(value_key(v), CLEAN) for k, v in dataset.spec.aliases.items()}

    lines: dict[_Target, dict[int, int]] = defaultdict(dict)  # the line that gives each level
    for line, row in corrected_rows(table):
        where = f"{table.path}, line {line}"
        if value_key(row["grade"]) not in known:
            hint = suggest(row["grade"], level_names(dataset.grades))
            raise OrdinalRCNNError(f"{where}: {row['grade']!r:.60} is not a grade. {hint}")
        split, sample = _find_photo(splits, row, where)
        is_box = row["kind"].lower() == "box" or any(row[column] for column in BOX_COLUMNS)
        regions = _find_boxes(sample, dataset, row, where) if is_box else ()
        lines[_Target(split, sample.file_name, regions)][known[value_key(row["grade"])]] = line

    levels = {}
    for target, given in lines.items():
        sample = splits[target.split][target.file_name]
        current = {sample.regions[index].grade + 1 for index in target.regions} or {sample.level}
        if given.keys() == current:
            continue
        if len(given) > 1:
            raise OrdinalRCNNError(
                f"{table.path}: lines {first_few(sorted(given.values()))} give one label of "
                f"{target.file_name} different grades. Keep one of them."
            )
        (levels[target],) = given
    return levels


def _find_photo(
    splits: Mapping[str, Mapping[str, Sample]], row: Mapping[str, str], where: str
) -> tuple[str, Sample]:
    file_name = photo_name(row["file_name"])
    holders = [name for name, samples in splits.items() if file_name in samples]
    if row["split"]:
        holders = [name for name in holders if value_key(name) == value_key(row["split"])]
    if len(holders) > 1:
        raise OrdinalRCNNError(
            f"{where}: {file_name} is in {first_few(holders)}. Name one in the column `split`."
        )
    if not holders:
        raise OrdinalRCNNError(
            f"{where}: {row['split'] or 'the dataset'} has no photo {file_name!r}. Merge into the "
            "dataset that `dataset suspects` read, and save the table as UTF-8 or as a workbook."
        )
    return holders[0], splits[holders[0]][file_name]


def _find_boxes(
    sample: Sample, dataset: Dataset, row: Mapping[str, str], where: str
) -> tuple[int, ...]:
    """Return the indices of the box that is nearest to a row's: one, unless it is doubled."""
    distances = {}
    with suppress(ValueError):
        box = [float(row[column].replace(",", ".")) for column in BOX_COLUMNS]
        for index, region in enumerate(sample.regions):
            name = value_key(dataset.classes[region.class_id])
            if not region.crowd and value_key(row["class"]) in (name, ""):
                # A rounded row is as near to all the boxes that round to it.
                distance = max(0.5, *(abs(a - b) for a, b in zip(box, region.bbox, strict=True)))
                if distance <= _TOLERANCE:
                    distances[index] = distance
    if not distances:
        place = ", ".join(f"{column}={row[column]}" for column in ("class", *BOX_COLUMNS))
        raise OrdinalRCNNError(
            f"{where}: {sample.file_name} has no box with {place}. Restore those cells, or delete "
            "the row. The table changes only grades; redraw boxes in a labelling tool."
        )
    return tuple(index for index in distances if distances[index] == min(distances.values()))


def _regrade(sample: Sample, levels: Mapping[tuple[int, ...], int]) -> Sample:
    """Return a photo with new levels for some of its boxes and, under the key (), for itself."""
    own = levels.get(())
    if own == CLEAN:
        return replace(
            sample, regions=(), ignored=(), class_grades=(), boxed=True, stated_level=CLEAN
        )
    by_index = {index: level for indices, level in levels.items() for index in indices}
    regions = tuple(
        replace(region, grade=by_index[index] - 1) if index in by_index else region
        for index, region in enumerate(sample.regions)
        if by_index.get(index) != CLEAN
    )
    if own is not None:
        # The photo's level is that of its worst class, so that one moves and none may stay above.
        class_grades = tuple(
            (class_id, own - 1 if grade + 1 == sample.level else min(grade, own - 1))
            for class_id, grade in sample.class_grades
        )
        sample = replace(sample, stated_level=own, class_grades=class_grades)
    may_be_dirty = sample.stated_level > CLEAN or bool(sample.ignored)
    boxed = sample.boxed and (bool(regions) or not may_be_dirty)
    return replace(sample, regions=regions, boxed=boxed)
