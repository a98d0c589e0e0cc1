"""Which photos a run reads, and the name and vehicle of each."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..annotations.photo_folder import files_below
from ..core.errors import OrdinalRCNNError, first_few
from ..core.names import Manifest, read_manifest, vehicle_of
from ..core.photos import PHOTO_SUFFIXES, is_photo, locate_photo
from ..core.records import Split
from ..core.storage import PathLike

_MANIFEST_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
_UNREAD_SUFFIXES = frozenset(
    {".dng", ".cr2", ".cr3", ".nef", ".arw", ".avif", ".jxl", ".gif", ".mov", ".mp4"}
)

logger = logging.getLogger(__name__)


class Input(NamedTuple):
    """One photo to read. With an empty `path` it stands for a manifest's row that names none."""

    file_name: str
    path: str
    group: str | None = None


class Inputs(NamedTuple):
    """Photos, and the folder that their file names are relative to."""

    root: Path
    photos: list[Input]


def split_inputs(split: Split) -> Inputs:
    """Return the photos of a dataset's split, with its names and vehicles."""
    photos = [Input(sample.file_name, str(sample.path), sample.group) for sample in split.samples]
    return Inputs(split.root, photos)


def find_inputs(paths: Sequence[PathLike], patterns: Sequence[str] = ()) -> Inputs:
    """List the photos of files, folders and manifests, each once, in the order of their names.

    A manifest gives the vehicles of the photos that the other paths hold, and adds the rest of
    its rows, relative to its own folder.

    Args:
        patterns: regular expressions that find the vehicle in the name of any other photo.
    """
    _check_patterns(patterns)
    folders, manifests = [], []
    vehicles: dict[str, str] = {}  # by each photo's absolute path
    for path in map(_absolute, paths):
        if path.is_dir():
            folders.append(str(path))
            vehicles |= dict.fromkeys(_photos_below(path), "")
        elif not path.exists():
            raise OrdinalRCNNError(f"There is no file or folder {path}. Check the path.")
        elif path.suffix.lower() in _MANIFEST_SUFFIXES:
            manifests.append(read_manifest(path))
        else:
            vehicles[str(path)] = ""
    for manifest in manifests:
        vehicles |= _listed(manifest, list(vehicles))
    if not vehicles:
        raise OrdinalRCNNError(
            f"There is no photo in {first_few(paths)}. Give files that end in "
            f"{', '.join(sorted(PHOTO_SUFFIXES))}, or a folder that holds some."
        )

    root = os.path.commonpath(
        {*folders, *(path.rpartition(os.sep)[0] + os.sep for path in vehicles)}
    )
    photos: dict[str, Input] = {}
    for file, vehicle in vehicles.items():
        # Bytes that are not UTF-8 cannot be stored in JSON, so they are spelled out.
        name = os.fsencode(file[len(root) :].lstrip(os.sep)).decode(errors="backslashreplace")
        name = name.replace(os.sep, "/")
        group = vehicle or (vehicle_of(name, patterns) if patterns else name)
        photo = Input(name, file, None if group == name else group)
        if photos.setdefault(unicodedata.normalize("NFC", name), photo) is not photo:
            raise OrdinalRCNNError(
                f"Two photos in {root} are named {name!r}, in two Unicode forms. Rename one."
            )
    if patterns and (alone := [name for name, photo in photos.items() if not photo.group]):
        logger.warning("No pattern gives a vehicle for these photos: %s.", first_few(alone))
    for vehicle in {row.vehicle for manifest in manifests for row in manifest.photoless}:
        photos[f"{vehicle} (no photo)"] = Input(f"{vehicle} (no photo)", "", vehicle)
    return Inputs(Path(root), sorted(photos.values()))


def _absolute(path: PathLike) -> Path:
    # Links are not followed, so that a folder of links keeps its own names.
    return Path(os.path.normpath(Path(path).absolute()))


def _check_patterns(patterns: Sequence[str]) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise OrdinalRCNNError(
                f"The pattern {pattern!r} is not a regular expression: {error}. Correct it."
            ) from None


def _photos_below(folder: Path) -> Iterator[str]:
    unread = []
    for name in files_below(folder, PHOTO_SUFFIXES | _UNREAD_SUFFIXES):
        if is_photo(path := folder / name):
            yield str(path)
        else:
            unread.append(name)
    if unread:
        logger.warning(
            "Left out of %s, as their format is not read: %s.", folder, first_few(unread)
        )


def _listed(manifest: Manifest, known: Sequence[str]) -> dict[str, str]:
    """Return the vehicle of each photo that a manifest lists, by the photo's absolute path."""
    rows = {path: row for path in known if (row := manifest.find(path))}
    taken = {row.file_name for row in rows.values()}
    for row in manifest.rows:
        if row.file_name not in taken:
            rows[str(_absolute(locate_photo(manifest.path.parent, row.file_name)))] = row
    if rows and not any(Path(path).exists() for path in rows):
        raise OrdinalRCNNError(
            f"None of the photos in {manifest.path} exists; the first would be {next(iter(rows))}. "
            "Give their folder as well, or make the names relative to the manifest."
        )
    return {path: row.vehicle for path, row in rows.items()}
