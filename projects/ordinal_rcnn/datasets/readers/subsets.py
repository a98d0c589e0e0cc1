"""Reading only a part of an export: the subset that it states, or the photos that a list names."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from ...structures.errors import OrdinalRCNNError, suggest
from ...structures.names import photo_name
from ...structures.storage import read_text
from ...structures.tables import TABLE_SUFFIXES, fold, read_table, tidy
from ..labels import Labels, Notes, PhotoLabels
from ..photo_folder import PhotoFolder
from ..spec import Source
from .files import NAME_COLUMNS

_SUBSET_KEYS = ("split", "subset", "set", "partition")
NO_SUBSET = "default"
"""CVAT's name for the subset of photos that were put in none."""
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "holdout"), "test"),
}


def split_in(text: str) -> str | None:
    """Return `train`, `val` or `test` for the last word in a name or path that means a split."""
    words = re.findall(r"[a-z]+", text.lower())
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)


def split_folder(name: str) -> str:
    """Return the last folder in a photo's name that is named just for a split, as `val2017` is."""
    for folder in reversed(photo_name(name).split("/")[:-1]):
        if folder.lower().rstrip("0123456789") in SPLIT_WORDS:
            return folder
    return ""


def subset_of(photo: PhotoLabels) -> str:
    """Return the subset that a photo's labels state, or else the split folder in its name."""
    return photo.subset or split_folder(photo.name) or NO_SUBSET


def stated_subset(record: Mapping[str, Any]) -> str:
    """Return the subset that a photo's record names, or nothing."""
    found = (value for key, value in record.items() if fold(key) in _SUBSET_KEYS)
    return next((tidy(value) for value in found if isinstance(value, str)), "")


def select(labels: Labels, source: Source) -> Labels:
    """Keep the photos that the source's `only` and `subset` choose."""
    if source.only:
        rows = listed_photos(source.only, source.encoding)
        if not rows:
            raise OrdinalRCNNError(
                f"{source.only} names no photo. Fill it in, or remove its source."
            )
        rows = _in_subset(rows, source)
        kept = _on_the_list(labels.photos, rows, source)
    elif source.subset:
        rows = kept = _in_subset(labels.photos, source)
    else:
        return labels

    dropped = {photo.name for photo in labels.photos} - {photo.name for photo in kept}
    notes = Notes()
    for reason, cases in labels.notes.cases.items():
        for case in cases:
            if case not in dropped:
                notes.add(reason, case)
    if source.only and source.only.is_file() and len(kept) < len(rows):
        labelled = {name for photo in kept for name in _base_names(photo)}
        for row in rows:
            if labelled.isdisjoint(_base_names(row)):
                notes.add(f"Photos in {source.only.name} that these labels lack", row.name)
    return replace(labels, photos=kept, notes=notes)


def _in_subset(photos: list[PhotoLabels], source: Source) -> list[PhotoLabels]:
    if not (source.subset and photos):
        return photos
    chosen = [photo for photo in photos if fold(subset_of(photo)) == fold(source.subset)]
    if not chosen:
        raise OrdinalRCNNError(
            f"{source.only or source.annotations} has no subset {source.subset!r}. "
            + suggest(source.subset, dict.fromkeys(map(subset_of, photos)))
        )
    return chosen


def listed_photos(path: Path, encoding: str) -> list[PhotoLabels]:
    """Read a folder, a list with a photo on each line, or a table that may give their subsets."""
    if path.is_dir():
        return [PhotoLabels(f"{path.name}/{name}", path) for name in PhotoFolder(path).files]
    if path.suffix.lower() not in TABLE_SUFFIXES:
        lines = read_text(path, encoding).splitlines()
        return [PhotoLabels(photo_name(line), path) for line in lines if line.strip()]
    table = read_table(path, [NAME_COLUMNS], encoding)
    name = table.column(*NAME_COLUMNS) or ""
    return [
        PhotoLabels(photo_name(cells[name]), path, subset=stated_subset(cells))
        for _, cells in table.rows
    ]


def _on_the_list(
    photos: list[PhotoLabels], rows: list[PhotoLabels], source: Source
) -> list[PhotoLabels]:
    """Return the photos that a list names. Their files are compared, since names may differ."""
    images = export = PhotoFolder(source.images)
    # A row with folders is looked for in the whole export first, so that `val/images/a.jpg` is
    # not taken for `train/images/a.jpg`.
    above = Path(os.path.commonpath([rows[0].origin.parent, source.images]))
    if above != source.images and above.is_relative_to(source.root):
        export = PhotoFolder(above)
    listed_files = set()
    for row in rows:
        file = export.find_file(row) if "/" in row.name else None
        listed_files.add(file or images.find_file(row))
    listed_names = {name for row in rows for name in _base_names(row)}

    kept = []
    for photo in photos:
        if file := images.find_file(photo):
            is_listed = file in listed_files
        else:  # a listed photo that is not on disk stays, to be reported as missing
            is_listed = not listed_names.isdisjoint(_base_names(photo))
        if is_listed:
            kept.append(photo)
    return kept


def _base_names(photo: PhotoLabels) -> set[str]:
    """Return a photo's case-folded base name, with and without its extension."""
    base = fold(PurePosixPath(photo_name(photo.name)).name)
    return {base, base.rpartition(".")[0] or base}
