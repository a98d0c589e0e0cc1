"""Finding the file that a label means, when the label was written on another machine."""

import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.folders import files_below
from ..structures.names import PhotoIndex, photo_name
from ..structures.photos import PHOTO_SUFFIXES
from .raw import LabelledPhoto


class PhotoFolder:
    """The photos below one folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = {photo_name(name): name for name in files_below(path, PHOTO_SUFFIXES)}
        """Each photo's key, and its spelling on disk."""
        self._index = PhotoIndex(self.files)

    def find(self, photo: LabelledPhoto) -> str | None:
        """Return the key in `files` of a labelled photo, or None if it is not there."""
        for name in (*photo.other_names, photo.name):
            if found := self._index.find(name, photo.origin):
                return found
        fits = self._by_upload_name.get(photo.name.casefold(), []) if photo.uploaded else []
        if len(fits) > 1:
            raise OrdinalRCNNError(
                f"{photo.origin}: the upload {photo.name!r} could be any of {first_few(fits)} in "
                f"{self.path}. Point `images` at the one folder that the labels describe."
            )
        return fits[0] if fits else None

    @cached_property
    def _by_upload_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self.files:
            base = name.casefold().rpartition("/")[2]
            index[re.sub(r"[^-\w.]", "", base.replace(" ", "_"))].append(name)
        return index
