"""Finding the label files in a folder, their format, their splits and their photos."""

import os
import re
from collections import defaultdict
from pathlib import Path

from ...core.errors import OrdinalRCNNError, first_few
from ...core.folders import files_below
from ...core.photos import PHOTO_SUFFIXES
from ...core.storage import read_json, read_text
from ...core.tables import column_key, read_table
from ..photo_folder import PhotoFolder
from ..raw import Labels
from ..readers.xml_file import read_xml
from ..readers.yolo import NOT_LABELS

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILE_PER_PHOTO = ("yolo", "voc", "labelme")
_FILES_TRIED_PER_FOLDER = 20
_MANIFEST = "manifest"


def split_named(path: Path, root: Path) -> str | None:
    """Return the split that the last telling word of a path below `root` names."""
    words = re.findall(r"[a-z]+", os.path.relpath(path, root).lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def find_labels(
    path: Path, wanted: str | None, encoding: str
) -> tuple[str, dict[str, list[Path]], Path | None]:
    """Return the format of the export at `path`, each split's labels, and a manifest if any."""
    root = path if path.is_dir() else path.parent
    found, faults = _classify(path, encoding)
    manifest = next(iter(found.pop(_MANIFEST, [])), None)
    if wanted is None and len(found) > 1:
        examples = [f"{name} ({paths[0].relative_to(root)})" for name, paths in found.items()]
        raise OrdinalRCNNError(
            f"{path} holds labels in several formats: {first_few(examples, 8)}. "
            "Name one export's own file or folder, or choose with --format."
        )
    format_ = wanted or next(iter(found), "folders")
    if format_ == "folders" and (splits := _grade_folders(path)) and (wanted or not faults):
        return format_, splits, manifest
    if format_ not in found:
        raise OrdinalRCNNError(
            faults[0]
            if faults
            else f"{path} holds no {wanted or 'known'} labels. Name the folder of an unpacked "
            "export: COCO, YOLO, VOC, CVAT XML, Label Studio JSON, LabelMe, a CSV with a "
            "file_name column, or a folder of photos for each grade."
        )
    by_split = defaultdict(list)
    for place in found[format_]:
        by_split[split_named(place, root) or "train"].append(place)
    if format_ in _FILE_PER_PHOTO:
        splits = {name: [Path(os.path.commonpath(paths))] for name, paths in by_split.items()}
        return format_, splits, manifest
    return format_, dict(by_split), manifest


def _classify(path: Path, encoding: str) -> tuple[dict[str, list[Path]], list[str]]:
    """Return the label files or folders of each format, and why any file could not be read."""
    by_folder = defaultdict(list)
    for name in files_below(path, {".json", ".xml", ".txt", ".csv"}) if path.is_dir() else [""]:
        file = path / name
        by_folder[file.parent, file.suffix.lower()].append(file)
    found, faults = defaultdict(list), []
    for (folder, _), files in by_folder.items():
        for file in files[:_FILES_TRIED_PER_FOLDER]:
            try:
                format_ = _format_of(file, encoding)
            except OrdinalRCNNError as error:
                faults.append(str(error))
                continue
            is_one_of_many = format_ != _MANIFEST and len(files) > _FILES_TRIED_PER_FOLDER
            if format_ and (format_ in _FILE_PER_PHOTO or is_one_of_many):
                found[format_].append(folder)
                break
            if format_:
                found[format_].append(file)
    return found, faults


def _format_of(file: Path, encoding: str) -> str | None:
    match file.suffix.lower():
        case ".json":
            document = read_json(file, encoding)
            first = document[0] if document and isinstance(document, list) else document
            keys = first.keys() if isinstance(first, dict) else set()
            if keys >= {"images", "annotations"}:
                return "coco"
            if "data" in keys and keys & {"annotations", "completions"}:
                return "label_studio"
            return "labelme" if "shapes" in keys else None
        case ".xml":
            return {"annotations": "cvat", "annotation": "voc"}.get(read_xml(file, encoding).tag)
        case ".txt" if file.name.lower() not in NOT_LABELS:
            is_row = re.match(r"\s*\d+(\.0*)?([ \t]+[-+.\de]+){4}", read_text(file, encoding))
            return "yolo" if is_row else None
        case ".csv" | ".tsv":
            columns = set(map(column_key, read_table(file, ["file_name"], encoding).header))
            has_labels = columns & {"class", "xmin", "grade", "severity", "level"}
            return _MANIFEST if "vehicle" in columns and not has_labels else "csv"
    return None


def _grade_folders(path: Path) -> dict[str, list[Path]]:
    """Return the folders whose subfolders may be grades: each split's, or else `path` itself."""
    tops = {name.split("/")[0] for name in files_below(path, PHOTO_SUFFIXES) if "/" in name}
    splits = {
        _SPLIT_WORDS[top.lower()]: [path / top] for top in tops if top.lower() in _SPLIT_WORDS
    }
    if len(tops) == 1 and not splits:
        return _grade_folders(path / tops.pop())
    return splits or ({"train": [path]} if tops else {})


def photo_folders(root: Path) -> list[PhotoFolder]:
    """Return the folders that may hold an export's photos, fullest first."""
    folders = {
        root / parent for name in files_below(root, PHOTO_SUFFIXES) for parent in Path(name).parents
    }
    if not folders:
        folders = {root.parent / name for name in ("images", "photos", "JPEGImages")}
    return sorted(map(PhotoFolder, sorted(folders)), key=lambda folder: -len(folder.files))


def find_photos(
    annotations: Path, labels: Labels, folders: list[PhotoFolder], root: Path
) -> tuple[Path, int]:
    """Return the folder that holds most of a source's photos, and how many it holds.

    Among equals it is the one named for the same split, then the nearest, then the narrowest.
    """
    best, best_rank = root, (0, False, 0, 0)
    for folder in folders:
        if len(folder.files) < max(best_rank[0], 1):
            break
        try:
            count = len({folder.find(photo) for photo in labels.photos} - {None})
        except OrdinalRCNNError:  # a name fits several of its photos
            continue
        same_split = split_named(folder.path, root) == split_named(annotations, root)
        nearness = len(Path(os.path.commonpath([folder.path, annotations])).parts)
        rank = count, same_split, nearness, len(folder.path.parts)
        if count and rank > best_rank:
            best, best_rank = folder.path, rank
    return best, best_rank[0]
