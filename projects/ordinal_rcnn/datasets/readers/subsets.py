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
from ...structures.tables import fold, read_table, tidy
from ..photo_folder import PhotoFolder
from ..raw import LabelledPhoto, Labels, Notes
from ..spec import Source
from .table_columns import NAME_COLUMNS

_SUBSET_KEYS = ("split", "subset", "set", "partition")
NO_SUBSET = "default"
"""CVAT's name for the subset of photos that were put in none."""
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "holdout"), "test"),
}


def split_in(text: str) -> str | None:
    """Return the split that the last telling word of a name or a path stands for."""
    words = re.findall(r"[a-z]+", text.lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def split_folder(name: str) -> str:
    """Return the last folder in a photo's name that is named just for a split, as `val2017` is."""
    folders = photo_name(name).split("/")[:-1]
    return next(
        (f for f in reversed(folders) if f.lower().rstrip("0123456789") in _SPLIT_WORDS), ""
    )


def subset_of(photo: LabelledPhoto) -> str:
    """Return the subset that a photo's labels state, or else that its name's folder does."""
    return photo.subset or split_folder(photo.name) or NO_SUBSET


def stated_subset(record: Mapping[str, Any]) -> str:
    """Return the subset that a photo's record names, or nothing."""
    found = (value for key, value in record.items() if fold(key) in _SUBSET_KEYS)
    return next((tidy(value) for value in found if isinstance(value, str)), "")


def select(labels: Labels, source: Source) -> Labels:
    """Keep the photos that the source's `only` and `subset` choose."""
    rows = listed_photos(source.only, source.encoding) if source.only else labels.photos
    if source.only and not rows:
        raise OrdinalRCNNError(f"{source.only} names no photo. Fill it in, or remove its source.")
    if source.subset and rows:
        subsets = list(map(subset_of, rows))
        rows = [row for row, s in zip(rows, subsets, strict=True) if fold(s) == fold(source.subset)]
        if not rows:
            raise OrdinalRCNNError(
                f"{source.only or source.annotations} has no subset {source.subset!r}. "
                + suggest(source.subset, dict.fromkeys(subsets))
            )
    if not (source.only or source.subset):
        return labels
    kept = on_the_list(labels.photos, rows, source) if source.only else rows
    others = {photo.name for photo in labels.photos} - {photo.name for photo in kept}
    notes = Notes()
    for reason, cases in labels.notes.cases.items():
        for case in cases:
            if case not in others:
                notes.add(reason, case)
    if source.only and source.only.is_file() and len(kept) < len(rows):
        stems = {_stem(photo.name) for photo in kept} | {_base(photo.name) for photo in kept}
        for row in rows:
            if not stems & {_stem(row.name), _base(row.name)}:
                notes.add(f"Photos in {source.only.name} that these labels lack", row.name)
    return replace(labels, photos=kept, notes=notes)


def listed_photos(path: Path, encoding: str) -> list[LabelledPhoto]:
    """Read a folder, a list with a photo on each line, or a table that may give their subsets."""
    if path.is_dir():
        return [LabelledPhoto(f"{path.name}/{name}", path) for name in PhotoFolder(path).files]
    if path.suffix.lower() not in (".csv", ".tsv"):
        lines = read_text(path, encoding).splitlines()
        return [LabelledPhoto(photo_name(line), path) for line in lines if line.strip()]
    table = read_table(path, [NAME_COLUMNS], encoding)
    name = table.column(*NAME_COLUMNS) or ""
    return [
        LabelledPhoto(photo_name(cells[name]), path, subset=stated_subset(cells))
        for _, cells in table.rows
    ]


def on_the_list(
    photos: list[LabelledPhoto], rows: list[LabelledPhoto], source: Source
) -> list[LabelledPhoto]:
    """Return the photos that a list names. They meet as files, since their names may differ."""
    own = wide = PhotoFolder(source.images)
    if rows and any("/" in row.name for row in rows):
        # Among the export's other photos, `val/images/a.jpg` is not taken for `train/images/a.jpg`.
        above = Path(os.path.commonpath([rows[0].origin.parent, source.images]))
        wide = PhotoFolder(above) if above.is_relative_to(source.root) else own
    files = {("/" in row.name and _file(wide, row)) or _file(own, row) for row in rows}
    stems = {stem for row in rows for stem in (_stem(row.name), _base(row.name))}
    return [
        photo
        for photo in photos
        # A listed photo that is not on disk stays, to be reported as missing.
        if (
            file in files
            if (file := _file(own, photo))
            else stems & {_stem(photo.name), _base(photo.name)}
        )
    ]


def _file(folder: PhotoFolder, photo: LabelledPhoto) -> Path | None:
    key = folder.find(photo)
    return folder.path / key if key else None


def _base(name: str) -> str:
    return fold(PurePosixPath(photo_name(name)).name)


def _stem(name: str) -> str:
    return _base(name).rpartition(".")[0] or _base(name)
