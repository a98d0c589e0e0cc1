"""Finding the label files in a folder, and telling their formats."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from ...structures.errors import OrdinalRCNNError, first_few
from ...structures.folders import files_below, list_folder
from ...structures.photos import PHOTO_SUFFIXES
from ...structures.storage import read_json, read_text
from ...structures.tables import read_table
from ..readers import read_source
from ..readers.coco import is_for_another_task
from ..readers.subsets import split_folder, split_in
from ..readers.table_columns import NAME_COLUMNS
from ..readers.xml_file import read_xml
from ..readers.yolo import NOT_LABELS
from ..spec import GradeFrom, Source
from .grade_places import gives_grades

_FILE_PER_PHOTO = ("yolo", "voc", "labelme", "label_studio storage")
_FILES_TRIED_PER_FOLDER = 20
_SUFFIXES = (".json", ".xml", ".txt", ".csv", ".tsv")
_PACKED = (".zip", ".gz", ".tgz", ".xlsx", ".xls")


@dataclass
class Export:
    """The label files below one folder."""

    root: Path
    format: str = ""
    labels: list[Path] = field(default_factory=list)
    """Files, or folders with a file for each photo."""
    grade_tables: list[Path] = field(default_factory=list)
    """Tables that grade whole photos, beside those labels."""
    manifest: Path | None = None
    split_table: Path | None = None
    passed_over: list[str] = field(default_factory=list)


def find_export(path: Path, wanted: str | None, grade_from: str | None, encoding: str) -> Export:
    """Find the labels in a folder, or take one label file."""
    export = Export(path if path.is_dir() else path.parent)
    found, faults = _classify(path, encoding)
    tables = _sort_tables(found.pop("csv", []), export, grade_from, encoding, faults)
    if tables["boxes"]:
        found["csv"] = tables["boxes"]
    if wanted is None and len(found) > 1:
        examples = [
            f"{name} ({paths[0].relative_to(export.root)})" for name, paths in found.items()
        ]
        raise OrdinalRCNNError(
            f"{path} holds labels in several formats: {first_few(examples, 8)}. "
            "Name one export's own file or folder, or choose with --format."
        )
    export.format = wanted or next(iter(found), "")
    if export.format in found:
        export.labels, export.grade_tables = found[export.format], tables["grades"]
    elif wanted in (None, "csv") and (tables["grades"] or tables["unknown"]):
        export.format, export.labels = "csv", tables["grades"] or tables["unknown"]
    elif wanted == "folders" or not (wanted or faults):
        export.format, export.labels = "folders", _grade_folders(path)
    if not export.labels:
        raise OrdinalRCNNError(
            faults[0]
            if faults
            else f"{path} holds no {wanted or 'known'} labels. Name the folder of an unpacked "
            "export: COCO, YOLO, VOC, CVAT XML, Label Studio JSON, LabelMe, a CSV with a "
            "file_name column, or a folder of photos for each grade."
        )
    unused = [table.name for table in tables["unknown"] if table not in export.labels]
    export.passed_over = faults + [
        f"{name} has no column that looks like grades." for name in unused
    ]
    return export


def _classify(path: Path, encoding: str) -> tuple[dict[str, list[Path]], list[str]]:
    """Return the label files or folders of each format, and why any file could not be read."""
    by_folder = defaultdict(list)
    for name in (
        [one.name for one in list_folder(path) if not one.skipped] if path.is_dir() else [""]
    ):
        file = path / name
        if file.suffix.lower() in (*_SUFFIXES, *_PACKED) or file.name.isdecimal():
            by_folder[file.parent, file.suffix.lower()].append(file)
    found, faults = defaultdict(list), []
    for (folder, suffix), files in by_folder.items():
        if suffix == ".txt":  # clean photos' empty files tell nothing
            files.sort(key=lambda file: not (file.is_file() and file.stat().st_size))
        for file in files[:_FILES_TRIED_PER_FOLDER]:
            try:
                format_ = _format_of(file, encoding)
            except OrdinalRCNNError as error:
                faults.append(str(error))
                continue
            if format_ and (format_ in _FILE_PER_PHOTO or len(files) > _FILES_TRIED_PER_FOLDER):
                found[format_.partition(" ")[0]].append(folder)
                break
            if format_:
                found[format_].append(file)
    root = path if path.is_dir() else path.parent
    for format_ in found.keys() & _FILE_PER_PHOTO:
        found[format_] = _top_folders(found[format_], root)
    return found, faults


def _top_folders(folders: list[Path], root: Path) -> list[Path]:
    """Join the subfolders of one split's label folder, such as those of its vehicles."""
    joined = defaultdict(list)
    for folder in folders:
        below = f"/{folder.relative_to(root).as_posix()}/"
        top = re.match(r".*/(labels|annotations)/", below, re.IGNORECASE)
        joined[split_in(below), top and top[0]].append(folder)
    return [Path(os.path.commonpath(members)) for members in joined.values()]


def _format_of(file: Path, encoding: str) -> str | None:
    match file.suffix.lower():
        case ".json" | "":
            document = read_json(file, encoding)
            match document[0] if document and isinstance(document, list) else document:
                case {"images": _, "annotations": _}:
                    return None if is_for_another_task(file, document) else "coco"
                case {"data": _, "annotations": _} | {"data": _, "completions": _}:
                    return "label_studio"
                case {"task": {"data": _}, "result": _}:
                    return "label_studio storage"
                case {"shapes": _}:
                    return "labelme"
        case ".xml":
            return {"annotations": "cvat", "annotation": "voc"}.get(read_xml(file, encoding).tag)
        case ".txt" if file.name.lower() not in NOT_LABELS:
            is_row = re.match(r"\s*\d+(\.0*)?([ \t]+[-+.\de]+){4}", read_text(file, encoding))
            return "yolo" if is_row else None
        case ".csv" | ".tsv":
            read_table(file, [NAME_COLUMNS], encoding)
            return "csv"
        case suffix if suffix in _PACKED:
            fix = "Save its sheet as CSV" if ".xls" in suffix else "Unpack it"
            kind = "an Excel workbook" if ".xls" in suffix else f"a {suffix[1:]} archive"
            raise OrdinalRCNNError(f"{file} is {kind}. {fix}.")
    return None


def _sort_tables(
    paths: list[Path], export: Export, grade_from: str | None, encoding: str, faults: list[str]
) -> dict[str, list[Path]]:
    """Return the tables of boxes, of grades and of unknown use. The others go into `export`."""
    tables = defaultdict(list)
    for path in paths:
        try:
            labels = read_source(Source("csv", path, path, export.root, GradeFrom(), encoding))
        except OrdinalRCNNError as error:
            faults.insert(0, str(error))
            continue
        has_vehicles = any(photo.vehicle for photo in labels.photos)
        has_splits = any(split_in(photo.subset) for photo in labels.photos)
        if labels.has_boxes:
            tables["boxes"].append(path)
        elif gives_grades([shape for one in labels.photos for shape in one.shapes], grade_from):
            tables["grades"].append(path)
        elif has_vehicles and not export.manifest:
            export.manifest = path
        else:
            tables["unknown"].append(path)
        if has_splits and not export.split_table:
            export.split_table = path
    return tables


def _grade_folders(path: Path) -> list[Path]:
    """Return the folders whose subfolders may be grades: each split's, or else `path` itself."""
    tops = sorted({name.split("/")[0] for name in files_below(path, PHOTO_SUFFIXES) if "/" in name})
    splits = [path / top for top in tops if split_folder(f"{top}/photo")]
    if len(tops) == 1 and not splits:
        return _grade_folders(path / tops[0])
    return splits or ([path] if tops else [])
