"""From `--input` to the photos of a run, with their names and vehicles, and the files skipped."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..structures.annotations import Split
from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.folders import list_folder
from ..structures.names import is_outside, photo_name
from ..structures.photos import PHOTO_SUFFIXES, locate_photo, looks_like_photo
from ..structures.predictions import PassedOver
from ..structures.storage import PathLike, as_path, is_remote, reaching
from ..structures.tables import TABLE_SUFFIXES
from ..structures.vehicles import (
    Manifest,
    ManifestRow,
    assign_vehicles,
    check_patterns,
    read_manifest,
)
from .companions import CLIP_SUFFIXES, RAW_SUFFIXES, Companions

_MANIFESTS = (*TABLE_SUFFIXES, ".txt")
_DOCUMENTS = (
    *_MANIFESTS,
    *(".json", ".xml", ".yaml", ".yml", ".toml", ".ini", ".md", ".html", ".log"),
    *(".pdf", ".doc", ".docx", ".db", ".xmp", ".aae", ".gpx", ".cache"),
    *(".py", ".ipynb", ".sh", ".onnx", ".pth", ".unfinished"),
    *(".lnk", ".url", ".webloc", ".pp3", ".dop", ".md5", ".sha256", ".ffs_db", ".ffs_lock"),
    *(".odt", ".rtf", ".pptx", ".htm", ".gdoc", ".gsheet", ".gslides", ".plist", ".sha1", ".sfv"),
)
_DOCUMENT_NAMES = ("readme", "license", "makefile", "_success", "md5sums", "sha256sums")
_RAW_OR_VIDEO = RAW_SUFFIXES + CLIP_SUFFIXES

logger = logging.getLogger(__name__)


class Input(NamedTuple):
    """One photo to read."""

    file_name: str
    path: str
    """Empty for a vehicle that a manifest lists without a photo."""
    group: str | None = None
    columns: Mapping[str, str] = {}
    stamp: str = ""
    """The file's size and version, from `folders.stamp`, once they are known."""
    fault: str = ""
    """Why it cannot be read, where that is known beforehand."""


class Inputs(NamedTuple):
    """Photos, the folder that their names are relative to, and the files that are not photos."""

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
    """List the photos of files, folders and manifests, each once, sorted by name.

    Every file that may be a photo is listed, so that one that cannot be read counts against its
    vehicle. The root is the folder that the paths share (the manifests', if there is nothing
    else), whatever they hold, so that a photo's name does not depend on the rest of the batch.

    Args:
        paths: local paths or fsspec URLs. A manifest describes the photos that the other paths
            hold, and adds the rest of its rows, relative to its own folder.
        patterns: regular expressions that find the vehicle in a photo's name.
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
    parents = [*folders, *(file.parent for file in files)]
    listing = _Listing(_common_root(parents or [each.path.parent for each in manifests], paths))
    for folder in folders:
        listing.add_folder(folder)
    for file in files:
        listing.add(Input(listing.name_of(file), str(file)))
    for manifest in manifests:
        listing.add_manifest(manifest)
    if not listing.photos:
        raise OrdinalRCNNError(
            f"There is no photo in {first_few(paths)}. Give photos, a folder that holds some, or "
            "a manifest that lists some."
        )

    merged = Manifest(manifests[0].path, listing.rows.values()) if manifests else None
    photos = _with_vehicles(listing.photos, merged, patterns)
    skipped = [each for name, each in sorted(listing.skipped.items()) if name not in listing.photos]
    return Inputs(listing.root, photos, skipped)


def _with_vehicles(
    photos: Mapping[str, Input], manifest: Manifest | None, patterns: Sequence[str]
) -> list[Input]:
    found = assign_vehicles(photos, manifest=manifest, patterns=patterns)
    for warning in found.warnings:
        logger.warning(warning)
    inputs = {}
    for name, photo in photos.items():
        group = None if found.vehicles[name] == name else found.vehicles[name]
        inputs[name] = photo._replace(group=group, columns=found.columns[name])
    for row in found.absent:
        name, fault = row.display_name, "its row in the manifest has no file_name"
        inputs[name] = Input(name, "", row.vehicle, row.columns, fault=fault)
    return [inputs[name] for name in sorted(inputs)]


class _Listing:
    """The photos, skipped files and manifest rows found so far, by their names below `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.photos: dict[str, Input] = {}
        self.skipped: dict[str, PassedOver] = {}
        self.rows: dict[str, ManifestRow] = {}

    def name_of(self, path: Path) -> str:
        return photo_name(path.relative_to(self.root))

    def add(self, photo: Input) -> None:
        other = self.photos.setdefault(photo.file_name, photo)
        if other.path != photo.path:
            raise OrdinalRCNNError(
                f"Two files are both called {photo.file_name}, but for their Unicode form, slashes "
                f"or spaces: {other.path!a} and {photo.path!a}. Rename one."
            )

    def add_folder(self, folder: Path) -> None:
        entries, prefix = list(list_folder(folder)), self.name_of(folder)
        companions = Companions(folder, (each.name for each in entries if not each.skipped))
        for entry in entries:
            name, path = photo_name(f"./{prefix}/{entry.name}"), folder / entry.name
            reason = entry.skipped or _reason_to_skip(path) or companions.reason(entry.name)
            if reason:
                if entry.name.endswith("/"):
                    name += "/"
                self.skipped[name] = PassedOver(file_name=name, reason=reason, code=entry.code)
            elif name.lower().endswith(_RAW_OR_VIDEO):
                # Pillow would take a raw file's thumbnail for the photo.
                fault = "it is a raw file or a video"
                self.add(Input(name, str(path), stamp=entry.stamp, fault=fault))
            else:
                self.add(Input(name, str(path), stamp=entry.stamp))

    def add_manifest(self, manifest: Manifest) -> None:
        """Keep a manifest's rows under their photos' names, and add the photos that are new."""
        matched = manifest.match(self.photos, self.root)
        used = {row.file_name for row in matched.values()}
        unmatched = [row for row in manifest.rows if row.file_name not in used]
        new = [self._photo_of_row(manifest, row) for row in unmatched]
        if new and not matched and not any(_exists(photo.path) for photo in new):
            raise OrdinalRCNNError(
                f"None of the photos in {manifest.path} exists; the first would be {new[0].path}. "
                "Give their folder as well, or make the names relative to the manifest."
            )
        rows = [replace(row, file_name=name) for name, row in matched.items()]
        for photo, row in zip(new, unmatched, strict=True):
            self.photos.setdefault(photo.file_name, photo)
            rows.append(replace(row, file_name=photo.file_name))
        for row in rows:
            if self.rows.setdefault(row.file_name, row) != row:
                raise OrdinalRCNNError(
                    f"{manifest.path}: {row.file_name} is listed again with other values. "
                    "Keep one row."
                )
        self.rows |= {row.display_name: row for row in manifest.photoless}

    def _photo_of_row(self, manifest: Manifest, row: ManifestRow) -> Input:
        """Look for a photo beside the manifest. One that is not there is expected in the root."""
        path = _absolute(locate_photo(manifest.path.parent, row.file_name))
        if _is_below(path, self.root):
            return Input(self.name_of(path), str(path))
        if manifest.path.parent == self.root:
            return Input(row.file_name, str(path))
        if is_outside(row.file_name) or _exists(str(path)):
            return Input(photo_name(path), str(path))
        return Input(row.file_name, str(self.root / row.file_name))


def _reason_to_skip(path: Path) -> str:
    """Return why a file is not a photo, or "" if it may be one."""
    base = path.name.lower()
    if base.endswith(_DOCUMENTS) or base in _DOCUMENT_NAMES:
        reason = "it is a document"
    elif base.startswith(".") and not any(suffix in base for suffix in PHOTO_SUFFIXES):
        reason = "it is a hidden file"
    else:
        return ""
    # A local file's first bytes can show it to be a misnamed photo. A raw file's look like TIFF.
    if not is_remote(path) and path.suffix.lower() not in _RAW_OR_VIDEO and looks_like_photo(path):
        return ""
    return reason


def _exists(path: str) -> bool:
    try:
        return as_path(path).exists()
    except (OSError, ValueError):
        return False


def _absolute(path: PathLike) -> Path:
    # Links are not followed, so that a folder of links keeps its own names.
    path = as_path(path)
    return path.resolve() if is_remote(path) else Path(os.path.normpath(path.absolute()))


def _is_below(path: Path, folder: Path) -> bool:
    """As `is_relative_to`, but False for paths on different file systems."""
    return type(path) is type(folder) and path.is_relative_to(folder)


def _common_root(folders: Sequence[Path], paths: Sequence[PathLike]) -> Path:
    if not folders:
        raise OrdinalRCNNError("No input was given. Give photos, a folder or a manifest.")
    for root in (folders[0], *folders[0].parents):
        if all(_is_below(folder, root) for folder in folders):
            return root
    raise OrdinalRCNNError(
        f"{first_few(paths)} lie on different disks or buckets. Predict on each by itself, or list "
        "the photos' URLs in one manifest."
    )
