"""Which of the folders among a dataset's photos are vehicles, as they are for `predict --input`.

An export also has folders for its subsets, grades or classes, and those are not.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import median

from ..structures.tables import fold
from .photo_folder import PhotoFolder
from .spec import Spec, value_key

MAX_PHOTOS = 200
"""Folders that typically hold more photos are batches, unless the spec says otherwise."""

_SUBSETS = {"train", "training", "val", "valid", "validation", "test", "testing", "default"}
_WRAPPERS = {"images", "img", "imgs", "jpegimages", "photos", "data", "upload", "obj_train_data"}


class VehicleFolders:
    """Tells the vehicle of a photo from its folders.

    Args:
        folders: all the dataset's photo folders. They are listed only once a photo has a folder.
    """

    def __init__(self, spec: Spec, classes: Sequence[str], folders: Iterable[PhotoFolder]) -> None:
        self._stated, self._folders = spec.vehicle_folders, folders
        labels = (*spec.grades, *spec.clean, *spec.aliases, *spec.ungraded, *classes)
        self._labels = set(map(value_key, labels))
        self._others = _SUBSETS | _WRAPPERS | set(map(fold, spec.splits))

    def of(self, key: str) -> str | None:
        """Return the folder that is the vehicle of a photo, given its key in its photo folder."""
        if "/" not in key or self._stated is False:
            return None
        if self._stated:
            return next(iter(self._candidates(key)), None)
        depth, are_others = self._layout
        candidates = self._candidates(key)
        return None if are_others or depth >= len(candidates) else candidates[depth]

    def _candidates(self, key: str) -> list[str]:
        return [name for name in key.split("/")[:-1] if fold(name) not in self._others]

    @cached_property
    def _layout(self) -> tuple[int, bool]:
        """How many folders hold all of a source's photos, and if the next are no vehicles."""
        listings = [list(map(self._candidates, folder.files)) for folder in self._folders]
        depth = 0
        while True:
            tops = [Counter("".join(one[depth : depth + 1]) for one in each) for each in listings]
            if any(len(top) > 1 for top in tops) or not any(name for top in tops for name in top):
                break
            depth += 1
        sizes = [(name, size) for top in tops for name, size in top.items() if name]
        # A vehicle may well be numbered 1, but most of them are not named after labels.
        labelled = sum(value_key(name) in self._labels for name, _ in sizes)
        return depth, not sizes or 2 * labelled > len(sizes) or median(
            n for _, n in sizes
        ) > MAX_PHOTOS
