"""Which photos a run reads, the key and vehicle of each, and why it passes over the other files."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.folders import Entry, list_folder
from ..structures.manifest import Manifest, ManifestRow, read_manifest
from ..structures.names import is_outside, photo_name
from ..structures.photo_prediction import NO_FILE_NAME
from ..structures.photos import PHOTO_SUFFIXES, locate_photo, looks_like_photo
from ..structures.predictions import PassedOver
from ..structures.records import Split
from ..structures.storage import PathLike, as_path, is_remote, reaching
from ..structures.vehicle_names import assign_vehicles, check_patterns

_MANIFESTS = (".csv", ".tsv", ".txt", ".xls", ".xlsx", ".ods")
"""A workbook is meant as one, and is refused as one."""
_DOCUMENTS = (
    *_MANIFESTS,
    *(".json", ".jsonl", ".xml", ".yaml", ".yml", ".toml", ".ini", ".md", ".html", ".log"),
    *(".pdf", ".doc", ".docx", ".db", ".xmp", ".aae", ".gpx", ".cache"),
    *(".py", ".ipynb", ".sh", ".onnx", ".pth", ".unfinished", ":zone.identifier"),
)
_DOCUMENT_NAMES = ("readme", "license", "makefile", "_success")
_COMPANIONS = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".mov", ".mp4")
"""Cameras store a raw file, and phones a short video, beside a photo of the same name."""

logger = logging.getLogger(__name__)


class Input(NamedTuple):
    """One photo to read."""

    file_name: str
    path: str
    group: str | None = None
    columns: Mapping[str, str] = {}
    stamp: str = ""
    """What `folders.stamp` gives, once it is known."""
    fault: str = ""
    """Why it cannot be read, where that is known beforehand."""


class Inputs(NamedTuple):
    """Photos, the folder that their keys are relative to, and the files that are not photos."""

    root: Path
    photos: list[Input]
    passed_over: Sequence[PassedOver] = ()


def split_inputs(split: Split) -> Inputs:
    """Return the photos of a dataset's split, with its names and vehicles."""
    photos = [
        Input(sample.file_name, str(sample.path), sample.group, sample.columns)
        for sample in split.samples
    ]
    return Inputs(split.root, photos)


def find_inputs(paths: Sequence[PathLike], patterns: Sequence[str] = ()) -> Inputs:
    """List the photos of files, folders and manifests, each once, in the order of their keys.

    The root comes from the paths alone, and not from what they hold: it is the folder that they
    share, or with manifests alone the manifests'. Every file that may be a photo is listed, so
    that one that cannot be read counts against its vehicle.

    Args:
        paths: local paths or fsspec URLs. A manifest describes the photos that the other paths
            hold, and adds the rest of its rows, relative to its own folder.
        patterns: regular expressions that find the vehicle in a photo's key.
    """
    check_patterns(patterns)
    folders, files, manifests = [], [], []
    for path in map(_absolute, paths):
        with reaching(path):
            if path.is_dir():
                folders.append(path)
            elif not path.exists():
                raise OrdinalRCNNError(f"There is no file or folder {path}. Check the path.")
            elif path.suffix.lower() in _MANIFESTS:
                manifests.append(read_manifest(path))
            else:
                files.append(path)
    places = [*folders, *(file.parent for file in files)]
    listing = _Listing(_shared(places or [each.path.parent for each in manifests], paths))
    for folder in folders:
        listing.add_folder(folder)
    for file in files:
        listing.add(Input(listing.key(file), str(file)))
    rows = [row for manifest in manifests for row in listing.add_rows(manifest)]
    if not listing.photos:
        raise OrdinalRCNNError(
            f"There is no photo in {first_few(paths)}. Give photos, a folder that holds some, or "
            "a manifest that lists some."
        )

    merged = Manifest(manifests[0].path, rows) if manifests else None
    found = assign_vehicles(listing.photos, manifest=merged, patterns=patterns)
    for note in found.warnings:
        logger.warning(note)
    photos = []
    for key, photo in listing.photos.items():
        group = found.vehicles[key]
        photos.append(
            photo._replace(group=None if group == key else group, columns=found.columns[key])
        )
    for row in found.absent:
        name = f"{row.vehicle} (no photo)"
        photos.append(Input(name, "", row.vehicle, row.columns, fault=NO_FILE_NAME))
    skipped = sorted(item for item in listing.skipped.items() if item[0] not in listing.photos)
    return Inputs(
        listing.root,
        sorted({photo.file_name: photo for photo in photos}.values()),
        [PassedOver(file_name=name, reason=reason) for name, reason in skipped],
    )


class _Listing:
    """Photos, and the reasons for passing over other files, by their keys."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.photos: dict[str, Input] = {}
        self.skipped: dict[str, str] = {}
        self._listed: dict[str, ManifestRow] = {}

    def key(self, path: Path) -> str:
        return photo_name(path.relative_to(self.root))

    def add(self, photo: Input) -> None:
        if (other := self.photos.setdefault(photo.file_name, photo)).path != photo.path:
            raise OrdinalRCNNError(
                f"Two files are both called {photo.file_name}, but for their Unicode form, slashes "
                f"or spaces: {other.path!a} and {photo.path!a}. Rename one."
            )

    def add_folder(self, folder: Path) -> None:
        entries, prefix, remote = list(list_folder(folder)), self.key(folder), is_remote(folder)
        parts = (entry.name.lower().rpartition(".") for entry in entries if not entry.skipped)
        stems = {stem for stem, _, suffix in parts if f".{suffix}" in PHOTO_SUFFIXES}
        for entry in entries:
            key, path = photo_name(f"./{prefix}/{entry.name}"), folder / entry.name
            reason = entry.skipped or _not_a_photo(entry, stems)
            if reason and (entry.skipped or remote or not _misnamed(path)):
                self.skipped[key + "/" * entry.name.endswith("/")] = reason
            else:
                # Pillow would take a raw file's thumbnail for the photo.
                fault = "it is a raw file or a video" * key.lower().endswith(_COMPANIONS)
                self.add(Input(key, str(path), stamp=entry.stamp, fault=fault))

    def add_rows(self, manifest: Manifest) -> list[ManifestRow]:
        """Add the photos that only the manifest names; return its rows under the photos' keys."""
        rows = manifest.match(self.photos, self.root)
        taken = {row.file_name for row in rows.values()}
        left = (row for row in manifest.rows if row.file_name not in taken)
        added = [(self._place(manifest, row), row) for row in left]
        if added and not rows and not any(_exists(photo.path) for photo, _ in added):
            raise OrdinalRCNNError(
                f"None of the photos in {manifest.path} exists; the first would be "
                f"{added[0][0].path}. Give their folder as well, or make the names relative to "
                "the manifest."
            )
        for photo, _ in added:
            self.photos.setdefault(photo.file_name, photo)
        new = []
        for key, row in (*rows.items(), *((photo.file_name, row) for photo, row in added)):
            row = ManifestRow(key, row.vehicle, row.columns)
            if self._listed.setdefault(key, row) != row:
                raise OrdinalRCNNError(
                    f"{manifest.path}: {key} is listed again with other values. Keep one row."
                )
            new.append(row)
        return [*new, *manifest.photoless]

    def _place(self, manifest: Manifest, row: ManifestRow) -> Input:
        path = _absolute(locate_photo(manifest.path.parent, row.file_name))
        if type(path) is type(self.root) and path.is_relative_to(self.root):
            return Input(self.key(path), str(path))
        if manifest.path.parent == self.root:
            return Input(row.file_name, str(path))
        if is_outside(row.file_name) or _exists(str(path)):
            return Input(photo_name(path), str(path))
        return Input(row.file_name, str(self.root / row.file_name))


def _not_a_photo(entry: Entry, photo_stems: set[str]) -> str:
    """Return why a file's name rules it out, or "" if it may be a photo."""
    path = entry.name.lower()
    name = path.rpartition("/")[2]
    if name.endswith(_DOCUMENTS) or name in _DOCUMENT_NAMES:
        return "it is a document"
    if name.endswith(_COMPANIONS) and path.rpartition(".")[0] in photo_stems:
        return "it is the raw file or video of a photo beside it"
    if name.startswith(".") and not any(suffix in name for suffix in PHOTO_SUFFIXES):
        return "it is a hidden file"
    return ""


def _misnamed(path: Path) -> bool:
    return path.suffix.lower() not in _COMPANIONS and looks_like_photo(path)


def _exists(path: str) -> bool:
    try:
        return as_path(path).exists()
    except (OSError, ValueError):
        return False


def _absolute(path: PathLike) -> Path:
    # Links are not followed, so that a folder of links keeps its own names.
    path = as_path(path)
    return path.resolve() if is_remote(path) else Path(os.path.normpath(path.absolute()))


def _shared(folders: Sequence[Path], paths: Sequence[PathLike]) -> Path:
    if not folders:
        raise OrdinalRCNNError("No input was given. Give photos, a folder or a manifest.")
    for root in (folders[0], *folders[0].parents):
        if all(type(each) is type(root) and each.is_relative_to(root) for each in folders):
            return root
    raise OrdinalRCNNError(
        f"{first_few(paths)} lie on different disks or buckets. Predict on each by itself, or list "
        "the photos' URLs in one manifest."
    )
