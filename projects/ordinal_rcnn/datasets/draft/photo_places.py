"""Where an export keeps its photos, and which folders of them nobody has labelled."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ...structures.errors import OrdinalRCNNError
from ...structures.folders import files_below
from ...structures.photos import PHOTO_SUFFIXES
from ..photo_folder import PhotoFolder
from ..raw import LabelledPhoto
from ..readers.subsets import split_in

_NOT_PHOTOS = re.compile(
    r"mask|segment|annot|(?<!un)label|^gt|truth|visual|^viz|^vis$|preview|thumb|crop|output|runs|predict"
)


def photo_folders(root: Path) -> list[PhotoFolder]:
    """Return the folders that may hold an export's photos, fullest first."""
    folders = {
        root / parent for name in files_below(root, PHOTO_SUFFIXES) for parent in Path(name).parents
    }
    if not folders:
        folders = {root.parent / name for name in ("images", "photos", "JPEGImages")}
    return sorted(map(PhotoFolder, sorted(folders)), key=lambda folder: -len(folder.files))


def find_photos(
    photos: Sequence[LabelledPhoto],
    near: Path,
    name: str | None,
    folders: list[PhotoFolder],
    root: Path,
) -> tuple[Path, set[Path]]:
    """Return the folder that holds most of some labelled photos, and those that it holds.

    Among equals it is the one named for the same split or subset, then the nearest to the labels,
    then the narrowest.
    """
    best: tuple[Path, set[Path]] = root, set()
    best_rank = (0, False, False, 0, 0)
    for folder in folders:
        if len(folder.files) < max(best_rank[0], 1):
            break
        try:
            files = {folder.path / folder.files[key] for key in map(folder.find, photos) if key}
        except OrdinalRCNNError:  # a name fits several of its photos
            continue
        rank = (
            len(files),
            split_in(os.path.relpath(folder.path, root)) == split_in(name or ""),
            folder.path.name == name,
            len(Path(os.path.commonpath([folder.path, near])).parts),
            len(folder.path.parts),
        )
        if files and rank > best_rank:
            best, best_rank = (folder.path, files), rank
    return best


def unlabelled_folders(
    folders: list[PhotoFolder], used: Collection[Path], root: Path
) -> list[PhotoFolder]:
    """Return the top folders of photos that lie apart from those that the sources use.

    Held-out photos must not teach a model, and masks and drawings are no photos.
    """
    apart: list[PhotoFolder] = []
    for folder in sorted(folders, key=lambda folder: folder.path):
        path = folder.path
        if (
            not folder.files
            or root not in path.parents
            or any(
                path.is_relative_to(other) or other.is_relative_to(path)
                for other in (*used, *(one.path for one in apart))
            )
        ):
            continue
        below = path.relative_to(root)
        names = {*below.parts, *(part for name in folder.files for part in name.split("/")[:-1])}
        if not any(
            split_in(name) in ("val", "test") or _NOT_PHOTOS.search(name.lower()) for name in names
        ):
            apart.append(folder)
    return apart
