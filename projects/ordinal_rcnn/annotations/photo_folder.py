"""Finding the file that a label means, when the label was written on another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from ..core.errors import OrdinalRCNNError, first_few
from ..core.names import path_endings, photo_name
from ..core.photos import PHOTO_SUFFIXES
from .raw import LabelledPhoto

MAX_FOLDER_DEPTH = 32


def files_below(folder: Path, suffixes: frozenset[str] | set[str]) -> Iterator[str]:
    """Yield the relative paths of a folder's files, in order, passing over hidden ones."""
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=_refuse_unreadable, followlinks=True):
        parts = Path(parent).relative_to(folder).parts
        if len(parts) > MAX_FOLDER_DEPTH:
            raise OrdinalRCNNError(
                f"{folder} is nested past the limit of {MAX_FOLDER_DEPTH} folders. Flatten it."
            )
        if (real := os.path.realpath(parent)) in seen:  # a link back to a folder above
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        prefix = "".join(f"{part}/" for part in parts)
        for name in sorted(names):
            if name[name.rfind(".") :].lower() in suffixes and not name.startswith("._"):
                yield prefix + name


def _refuse_unreadable(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):  # those just hold no files
        raise OrdinalRCNNError(
            f"Cannot list the folder {error.filename}: {error.strerror}. Check its permissions."
        )


class PhotoFolder:
    """The photos below one folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = {photo_name(name): name for name in files_below(path, PHOTO_SUFFIXES)}
        """Each photo's name in NFC, and its spelling on disk."""

    def find(self, photo: LabelledPhoto) -> str | None:
        """Return the key in `files` of a labelled photo, or None if it is not there.

        Letter case and a missing extension are forgiven, and either the label or the disk may
        have more folders in front. Folders that disagree never match.
        """
        for name in map(photo_name, (*photo.other_names, photo.name)):
            if name in self.files:
                return name
            key = name.casefold()
            if found := self._matches(key) or (photo.uploaded and self._by_upload_name.get(key)):
                if len(found) > 1:
                    raise OrdinalRCNNError(
                        f"{photo.origin}: {name!r} could be any of {first_few(found)} in "
                        f"{self.path}. Put its folder and extension in the labels, or point "
                        "`images` at the one folder that they describe."
                    )
                return found[0]
        return None

    def _matches(self, name: str) -> list[str]:
        for ending in path_endings(name):
            if found := self._by_path.get(ending):
                return found
            if ending == name and (found := self._by_ending.get(name)):
                return found
        return []

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self.files:
            key = name.casefold()
            index[key].append(name)
            index[key.rpartition(".")[0]].append(name)
        return index

    @cached_property
    def _by_upload_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self.files:
            base = name.casefold().rpartition("/")[2]
            index[re.sub(r"[^-\w.]", "", base.replace(" ", "_"))].append(name)
        return index

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = defaultdict(list)
        for key, names in self._by_path.items():
            for ending in path_endings(key)[1:]:
                index[ending] += names
        return index
