"""The vehicles of a dataset's photos.

The rules are those of `structures.vehicles`, with one difference: an export also has folders for
its splits, grades or classes, so a photo's top folder need not be its vehicle.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import median

from ..structures.annotations import Sample
from ..structures.tables import fold
from ..structures.vehicles import assign_vehicles, name_key, read_manifest, vehicle_of
from .assemble import JoinedPhoto
from .labels import Notes
from .photo_folder import PhotoFolder
from .readers.subsets import NO_SUBSET, SPLIT_WORDS
from .spec import Spec, value_key

MAX_PHOTOS = 200
"""Folders that typically hold more photos are batches, unless the spec says otherwise."""

_SPLITS = {*SPLIT_WORDS, NO_SUBSET}
_WRAPPERS = {"images", "img", "imgs", "jpegimages", "photos", "data", "upload", "obj_train_data"}


class DatasetVehicles:
    """Gives a dataset's photos their vehicles.

    Args:
        folders: the dataset's photo folders, from which to guess whether subfolders are vehicles.
            With none, they are vehicles only if the spec says so.
    """

    def __init__(self, spec: Spec, classes: Sequence[str], folders: Sequence[PhotoFolder]) -> None:
        self._spec, self._folders = spec, folders
        self._manifest = None
        if spec.manifest:
            self._manifest = read_manifest(spec.root / spec.manifest, spec.encoding)
        labels = (*spec.grades, *spec.clean, *spec.aliases, *spec.ungraded, *classes)
        self._label_names = set(map(value_key, labels))
        self._never_vehicles = _SPLITS | _WRAPPERS | set(map(fold, spec.splits))

    def assign(
        self, samples: Sequence[Sample], photos: Mapping[str, JoinedPhoto], root: Path, notes: Notes
    ) -> list[Sample]:
        """Return a split's samples with their vehicles and columns."""
        kept = {sample.file_name: photos[sample.file_name] for sample in samples}
        stated, columns = _stated_in_labels(kept, notes)
        by_name = {}
        for name, photo in kept.items():
            in_grade_folder = any(each.source.spec.format == "folders" for each in photo.entries)
            by_name[name] = self._by_name(photo.name, in_grade_folder)
        found = assign_vehicles(
            kept,
            root=root,
            manifest=self._manifest,
            stated=stated,
            recorded=by_name,
            columns=columns,
            by_folder=False,
        )
        if self._manifest:
            for name in kept:
                if name not in found.rows:
                    notes.add("Photos that the manifest does not list", name)
                elif not (found.rows[name].vehicle or stated[name] or by_name[name]):
                    notes.add("Photos to which the manifest gives no `vehicle`", name)
        return [
            replace(sample, group=found.vehicles[name], columns=found.columns[name])
            for name, sample in zip(kept, samples, strict=True)
        ]

    def of_unlabelled(self, folder: PhotoFolder) -> dict[str, str]:
        """Return the vehicle of each photo in a folder that has no labels."""
        by_name = {name: self._by_name(name) for name in folder.files}
        found = assign_vehicles(
            by_name, root=folder.path, manifest=self._manifest, recorded=by_name, by_folder=False
        )
        return found.vehicles

    def _by_name(self, name: str, in_grade_folder: bool = False) -> str | None:
        """Return the vehicle in a photo's name below `images`: by pattern, folder or stem."""
        vehicle = vehicle_of(name, self._spec.group, by_folder=False)
        if vehicle == vehicle_of(name, by_folder=False):  # no pattern gave another
            vehicle = self._vehicle_folder(name, in_grade_folder) or vehicle
        return None if vehicle == name else vehicle

    def _vehicle_folder(self, name: str, in_grade_folder: bool) -> str | None:
        if "/" not in name:
            return None
        if self._spec.vehicle_folders:
            depth: int | None = 0
        elif self._spec.vehicle_folders is None and not in_grade_folder:
            depth = self._guessed_depth
        else:
            return None
        folders = self._possible_vehicles(name)
        return folders[depth] if depth is not None and depth < len(folders) else None

    def _possible_vehicles(self, name: str) -> list[str]:
        """Return the folders in a photo's name, but for those such as `train` and `images`."""
        return [each for each in name.split("/")[:-1] if fold(each) not in self._never_vehicles]

    @cached_property
    def _guessed_depth(self) -> int | None:
        """Which of a photo's `_possible_vehicles` is its vehicle, or None if folders are not."""
        listings = [list(map(self._possible_vehicles, folder.files)) for folder in self._folders]
        depth = 0
        while True:  # go down past folders that hold all of their source's photos
            counts = [
                Counter(folders[depth] if depth < len(folders) else "" for folders in listing)
                for listing in listings
            ]
            sizes = [(name, size) for count in counts for name, size in count.items() if name]
            if not sizes:
                return None
            if any(len(count) > 1 for count in counts):
                break
            depth += 1
        # The folders are labels only if most match one: a vehicle called 1 may match grade 1.
        are_labels = sum(value_key(name) in self._label_names for name, _ in sizes) > len(sizes) / 2
        are_batches = median(size for _, size in sizes) > MAX_PHOTOS
        return None if are_labels or are_batches else depth


def _stated_in_labels(
    photos: Mapping[str, JoinedPhoto], notes: Notes
) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
    """Return each photo's vehicle and columns, from the first source that gives each.

    As in a manifest, values that differ only in letter case take their first spelling.
    """
    vehicles: dict[str, str] = {}
    columns: dict[str, dict[str, str]] = {}
    spellings: dict[tuple[str, str], str] = {}
    for name, photo in photos.items():
        stated, own = [], columns.setdefault(name, {})
        for _, labels, _ in photo.entries:
            if labels.vehicle:
                stated.append(spellings.setdefault(("", name_key(labels.vehicle)), labels.vehicle))
            for column, cell in labels.columns.items():
                if not own.get(column):
                    own[column] = spellings.setdefault((column, fold(cell)), cell)
        if len(set(stated)) > 1:
            notes.add("Photos with two vehicles, which take the first", name)
        vehicles[name] = stated[0] if stated else ""
    return vehicles, columns
