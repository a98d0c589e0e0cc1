"""Copies of photos for a labelling tool (`--gather`), and the way back to their originals."""

import hashlib
import io
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from PIL import ExifTags, Image
from pydantic import BaseModel

from ..structures.errors import OrdinalRCNNError, validating
from ..structures.names import photo_name
from ..structures.photos import MAX_PHOTO_BYTES, PHOTO_SUFFIXES, locate_photo, read_photo
from ..structures.storage import is_remote, read_bytes, read_json, write_json
from .coco_writer import relative_path
from .labels import PhotoLabels
from .photo_folder import PhotoFolder

# What browsers, CVAT and Label Studio all show, with Pillow's name for each format.
_SHOWN = {
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".png": "PNG",
    ".webp": "WEBP",
    ".gif": "GIF",
    ".bmp": "BMP",
}
_JPEG_SUFFIX, _QUALITY = ".jpg", 95


class Original(BaseModel):
    """The photo that one copy was made from."""

    name: str
    """Relative to the record's `root`."""
    sha256: str


class GatherRecord(BaseModel):
    """The contents of the file at `record_path`."""

    format_version: Literal[1] = 1
    root: str
    """The originals' folder, relative to this file's."""
    originals: dict[str, Original]
    """By the names of their copies."""


def record_path(folder: Path) -> Path:
    """Return where a folder's originals are listed: beside it, as it is uploaded whole."""
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}.originals.json")


def is_shown(name: str) -> bool:
    """Tell by its name whether labelling tools can show a photo."""
    return Path(name).suffix.lower() in _SHOWN


def gathered_name(name: str) -> str:
    """Return the name of a photo's copy, without the parts that would lead out of a folder.

    `a.heic` becomes `a.heic.jpg`, because a phone may have saved an `a.jpg` beside it.
    """
    parts = name.split("://")[-1].split("/")
    name = "/".join(part for part in parts if part not in ("", ".", ".."))
    return name if is_shown(name) else name + _JPEG_SUFFIX


def gather_photos(names: Sequence[str], root: Path, folder: Path) -> None:
    """Copy the photos into a new folder, each under its `gathered_name`: all of them or none."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    originals = {}
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as temporary:
        staging = Path(temporary, "photos")
        staging.mkdir()
        for name in names:
            source, target = locate_photo(root, name), staging / gathered_name(name)
            if target.exists():
                raise OrdinalRCNNError(
                    f"{source} and another photo would both be {folder / gathered_name(name)}. "
                    "Rename one of them, or predict on a folder that holds both."
                )
            target.parent.mkdir(parents=True, exist_ok=True)
            data = read_bytes(source, MAX_PHOTO_BYTES)
            if is_shown(name) and _is_shown_upright(data, target.suffix.lower()):
                target.write_bytes(data)
            else:
                read_photo(source).image.save(target, quality=_QUALITY)
            digest = hashlib.sha256(data).hexdigest()
            originals[gathered_name(name)] = Original(name=name, sha256=digest)
        staging.replace(folder)
    place = str(root) if is_remote(root) else relative_path(root, folder.parent)
    write_json(record_path(folder), GatherRecord(root=place, originals=originals).model_dump())


def _is_shown_upright(data: bytes, suffix: str) -> bool:
    """Tell whether a file holds what its suffix says, and every tool will turn it as we do."""
    try:
        image = Image.open(io.BytesIO(data), formats=[_SHOWN[suffix]])
        # Tools agree on the EXIF orientation only of a JPEG.
        return _SHOWN[suffix] == "JPEG" or image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return False


class Originals(NamedTuple):
    """Finds the photos that an export's labels are meant for.

    Attributes:
        folder: the folder that holds them.
        given: the folder that the user named, which may be one of copies.
        names: the name in `folder` of each copy in `given`.
        notes: what the user is to be told.
    """

    folder: Path
    given: PhotoFolder
    names: dict[str, str]
    notes: list[str]

    def rename(self, photo: PhotoLabels) -> PhotoLabels:
        """Return the labels of a copy under the name of its original."""
        if found := self.given.find(photo):
            name = self.names.get(found)
        else:  # perhaps the folder has `a.heic`, and the labels are those of `a.heic.jpg`
            stem = photo.name.removesuffix(_JPEG_SUFFIX)
            is_converted = Path(stem).suffix.lower() in PHOTO_SUFFIXES and not is_shown(stem)
            name = self.given.find(replace(photo, name=stem)) if is_converted else None
        return replace(photo, name=name, other_names=(), uploaded=False) if name else photo


def find_originals(images: Path) -> Originals:
    """Return the way from a gathered folder to its originals. Any other folder is its own."""
    images, path = images.resolve(), record_path(images)
    given = PhotoFolder(images)
    if not path.is_file():
        return Originals(images, given, {}, [])
    with validating(path):
        record = GatherRecord.model_validate(read_json(path))
    if is_remote(record.root):  # a dataset's photos are local files
        return Originals(images, given, {}, [])
    root, sources = (path.parent / record.root).resolve(), {}
    for name in given.files:
        original = record.originals.get(name)
        source = Path(os.path.normpath(locate_photo(root, original.name if original else name)))
        if not (original and source.is_file() and _sha256(source) == original.sha256):
            note = f"The labels are on the copies in {images}, as {source} has moved or changed."
            return Originals(images, given, {}, [note])
        sources[name] = source
    folder = Path(os.path.commonpath([root, *sources.values()]))
    names = {name: photo_name(source.relative_to(folder)) for name, source in sources.items()}
    return Originals(folder, given, names, [f"The labels are on the originals in {folder}."])


def _sha256(path: Path) -> str:
    return hashlib.sha256(read_bytes(path, MAX_PHOTO_BYTES)).hexdigest()
