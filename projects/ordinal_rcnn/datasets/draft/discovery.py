"""Searching an export's folder for its label files, their format, and its folders of photos."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ...structures.errors import OrdinalRCNNError, first_few
from ...structures.folders import files_below, list_folder
from ...structures.photos import PHOTO_SUFFIXES
from ...structures.storage import LOCK_NAME, read_json, read_text
from ...structures.tables import TABLE_SUFFIXES
from ..photo_folder import PhotoFolder, are_nested
from ..readers.coco import is_for_another_task
from ..readers.files import read_xml
from ..readers.subsets import split_folder, split_in
from ..readers.yolo import NOT_LABELS
from .grade_fields import Scale
from .tables import Tables, sort_tables

_STORAGE = "label_studio storage"
_FILE_PER_PHOTO = ("yolo", "voc", "labelme", _STORAGE)
_FILES_TRIED_PER_FOLDER = 20
_SUFFIXES = (".json", ".xml", ".txt", ".parquet", ".zip", ".gz", ".tgz")
# A competition's template and a model's output look just like tables of labels.
_MODEL_OUTPUT = re.compile(
    r"submi(t|ssion)|sample.?(sub|solution|output|answer)|predict|^(decisions|suspects)$"
)
_NOT_PHOTOS = re.compile(
    r"mask|segment|annot|(?<!un)label|^gt|truth|visual|^viz|^vis$|preview|thumb|crop|output|runs"
    r"|predict"
)


@dataclass
class Export:
    """The label files below one folder."""

    root: Path
    format: str = ""
    labels: list[Path] = field(default_factory=list)
    """Files, or folders with a file for each photo."""
    grade_tables: list[Path] = field(default_factory=list)
    """Tables that grade whole photos, beside those labels."""
    tables: Tables = field(default_factory=Tables)
    passed_over: list[str] = field(default_factory=list)
    """Why each file that might have held labels was not used."""


def find_export(
    path: Path,
    photos: PhotoFolder,
    scale: Scale,
    wanted: str | None,
    grade_from: str | None,
    encoding: str,
) -> Export:
    """Find the labels in a folder, or take one label file. `wanted` is `--format`."""
    export = Export(path if path.is_dir() else path.parent)
    found = _labels_by_format(path, export, encoding)
    export.tables = tables = sort_tables(found.pop("csv", []), photos, scale, grade_from, encoding)
    # Without its table of grades, a dirty photo with no box would be learnt as clean.
    if tables.faults and wanted in (None, "csv"):
        hint = " If it holds no labels, choose the others with --format." if found else ""
        raise OrdinalRCNNError(tables.faults[0] + hint)
    export.passed_over += tables.faults + tables.passed_over
    if tables.boxes:
        found["csv"] = tables.boxes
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
        export.labels, export.grade_tables = found[export.format], tables.grades
    elif wanted in (None, "csv") and tables.grades:
        export.format, export.labels = "csv", tables.grades
    elif wanted == "folders" or (not wanted and _has_grade_folders(photos, scale)):
        export.format, export.labels = "folders", _grade_folders(path)
    elif wanted in (None, "csv") and (tables.numbers or tables.unknown):
        export.format, export.labels = "csv", list(tables.numbers) or tables.unknown
    elif not (wanted or export.passed_over):
        export.format, export.labels = "folders", _grade_folders(path)
    if not export.labels and export.passed_over:
        raise OrdinalRCNNError(export.passed_over[0])
    if not export.labels:
        raise OrdinalRCNNError(
            f"{path} holds no {wanted or 'known'} labels. Name the folder of an unpacked export: "
            "COCO, YOLO, VOC, CVAT XML, Label Studio JSON, LabelMe, a table of photos, or a "
            "folder of photos for each grade."
        )
    for table in (*tables.numbers, *tables.unknown):
        if table in export.labels:
            continue
        if table in tables.numbers and scale.grades and not (wanted or tables.grades):
            raise OrdinalRCNNError(
                f"The numbers in {tables.numbers[table].name!r} of {table} could be grades. If "
                f"they are, give that name as --grade-from; if not, give --format {export.format}."
            )
        export.passed_over.append(f"{table.name} has no column that looks like grades.")
    return export


def _has_grade_folders(photos: PhotoFolder, scale: Scale) -> bool:
    """Tell whether most photos lie in a folder that is named for one of the user's grades."""
    graded = sum(any(map(scale.knows, name.split("/")[:-1])) for name in photos.files)
    return bool(scale.grades) and graded > len(photos.files) / 2


def _own_files(root: Path, names: Iterable[str]) -> list[str]:
    """Leave out what lies in an output of Ordinal R-CNN below the export, such as a run."""
    locks = root.glob(f"*/**/{LOCK_NAME}")
    outputs = tuple(f"{lock.parent.relative_to(root).as_posix()}/" for lock in locks)
    return [name for name in names if not name.startswith(outputs)]


def _labels_by_format(path: Path, export: Export, encoding: str) -> dict[str, list[Path]]:
    """Return the label files of each format, or their folders where there is one for each photo."""
    files = [path]
    if path.is_dir():
        names = (entry.name for entry in list_folder(path) if not entry.skipped)
        files = [path / name for name in _own_files(path, names)]
    found, by_folder = defaultdict(list), defaultdict(list)
    for file in files:
        is_table = file.suffix.lower() in TABLE_SUFFIXES
        if is_table and file != path and _MODEL_OUTPUT.search(file.stem.lower()):
            export.passed_over.append(
                f"{file.name} is named like a model's output. If it holds labels, rename it."
            )
        elif is_table:
            found["csv"].append(file)
        elif file.suffix.lower() in _SUFFIXES or file.name.isdecimal():
            by_folder[file.parent, file.suffix.lower()].append(file)
    for (folder, suffix), files in by_folder.items():
        if suffix == ".txt":  # try clean photos' empty files last, as they tell nothing
            files.sort(key=lambda file: not (file.is_file() and file.stat().st_size))
        for file in files[:_FILES_TRIED_PER_FOLDER]:
            try:
                format_ = _format_of(file, encoding)
            except OrdinalRCNNError as error:
                export.passed_over.append(str(error))
                continue
            if format_ is None:
                continue
            if format_ in _FILE_PER_PHOTO or len(files) > _FILES_TRIED_PER_FOLDER:
                found["label_studio" if format_ == _STORAGE else format_].append(folder)
                break
            found[format_].append(file)
    for format_ in found.keys() & _FILE_PER_PHOTO:
        found[format_] = _top_folders(found[format_], export.root)
    return found


def _top_folders(folders: list[Path], root: Path) -> list[Path]:
    """Join the subfolders of one split's label folder, such as those of its vehicles."""
    joined = defaultdict(list)
    for folder in folders:
        below = f"/{folder.relative_to(root).as_posix()}/"
        top = re.match(r".*/(labels|annotations)/", below, re.IGNORECASE)
        joined[split_in(below), top[0] if top else None].append(folder)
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
                    return _STORAGE
                case {"shapes": _}:
                    return "labelme"
        case ".xml":
            return {"annotations": "cvat", "annotation": "voc"}.get(read_xml(file, encoding).tag)
        case ".txt" if file.name.lower() not in NOT_LABELS:
            is_row = re.match(r"\s*\d+(\.0*)?([ \t]+[-+.\de]+){4}", read_text(file, encoding))
            return "yolo" if is_row else None
        case ".parquet":
            raise OrdinalRCNNError(f"{file} is a Parquet table. Save it as CSV.")
        case ".zip" | ".gz" | ".tgz" as suffix:
            raise OrdinalRCNNError(f"{file} is a {suffix[1:]} archive. Unpack it.")
    return None


def _grade_folders(path: Path) -> list[Path]:
    """Return the folders whose subfolders may be grades: each split's, or else `path` itself."""
    tops = sorted({name.split("/")[0] for name in files_below(path, PHOTO_SUFFIXES) if "/" in name})
    splits = [path / top for top in tops if split_folder(f"{top}/photo")]
    if len(tops) == 1 and not splits:
        return _grade_folders(path / tops[0])
    return splits or ([path] if tops else [])


def photo_folders(root: Path) -> list[PhotoFolder]:
    """Return the folders that may hold an export's photos, those with the most photos first."""
    names = _own_files(root, files_below(root, PHOTO_SUFFIXES))
    folders = {root / parent for name in names for parent in Path(name).parents}
    if not folders:
        folders = {root.parent / name for name in ("images", "photos", "JPEGImages")}
    return sorted(map(PhotoFolder, sorted(folders)), key=lambda folder: -len(folder.files))


def unlabelled_folders(
    folders: list[PhotoFolder], used: Collection[Path], root: Path
) -> list[PhotoFolder]:
    """Return the top folders of photos that no source uses.

    Those named like a held-out split, which must not be trained on, or like masks or drawings are
    not among them.
    """
    unlabelled: list[PhotoFolder] = []
    for folder in sorted(folders, key=lambda folder: folder.path):
        if not folder.files or root not in folder.path.parents:
            continue
        if any(are_nested(folder.path, path) for path in (*used, *(x.path for x in unlabelled))):
            continue
        names = set(folder.path.relative_to(root).parts)
        names.update(part for name in folder.files for part in name.split("/")[:-1])
        is_held_out = any(split_in(name) in ("val", "test") for name in names)
        if not (is_held_out or any(_NOT_PHOTOS.search(name.lower()) for name in names)):
            unlabelled.append(folder)
    return unlabelled
