"""Finding the file of a labelled photo, whose name was written by a tool on another machine."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, unquote

from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.folders import files_below
from ..structures.names import PhotoIndex, photo_name
from ..structures.photos import PHOTO_SUFFIXES
from .labels import PhotoLabels

# Label Studio's id before an uploaded file's name, but not a date or the start of a UUID.
_UPLOAD_ID = re.compile(r"(?<![^/\\])(?!\d{8})[0-9a-f]{8}(?:-|__)(?![0-9a-f]{4}-)(?=[^/\\]+$)")


class PhotoFolder:
    """The photos below one folder, which is listed when they are first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def files(self) -> dict[str, str]:
        """Each photo's name, and its relative path as it is spelled on disk."""
        return {photo_name(file): file for file in files_below(self.path, PHOTO_SUFFIXES)}

    def find(self, photo: PhotoLabels) -> str | None:
        """Return the name in `files` of a labelled photo, or None if it is not there."""
        for reference in _references(photo):
            if name := self._index.find(reference, photo.origin):
                return name
        names = self._by_upload_name.get(photo.name.casefold(), []) if photo.uploaded else []
        if len(names) > 1:
            raise OrdinalRCNNError(
                f"{photo.origin}: the upload {photo.name!r} could be any of {first_few(names)} in "
                f"{self.path}. Point `images` at the one folder that the labels describe."
            )
        return names[0] if names else None

    def find_file(self, photo: PhotoLabels) -> Path | None:
        """Return the path of a labelled photo, or None if it is not there."""
        name = self.find(photo)
        return self.path / self.files[name] if name else None

    @cached_property
    def _index(self) -> PhotoIndex:
        return PhotoIndex(self.files)

    @cached_property
    def _by_upload_name(self) -> dict[str, list[str]]:
        """The photos by the base name that Label Studio's upload form would give them."""
        index = defaultdict(list)
        for name in self.files:
            base = name.casefold().rpartition("/")[2]
            index[re.sub(r"[^-\w.]", "", base.replace(" ", "_"))].append(name)
        return index


def _references(photo: PhotoLabels) -> Iterator[str]:
    """Yield the names to try. A web tool may have percent-encoded the label's or the file's."""
    yield from photo.other_names
    yield photo.name
    yield unquote(photo.name)
    yield quote(photo.name, "/\\:", errors="replace")
    yield _UPLOAD_ID.sub("", unquote(photo.name))


def are_nested(one: Path, other: Path) -> bool:
    """Tell whether two paths are the same, or one lies below the other."""
    return one.is_relative_to(other) or other.is_relative_to(one)
