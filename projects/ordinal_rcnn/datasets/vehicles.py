"""The vehicles of a dataset's photos.

The rules are those of `structures.vehicles`, with one difference: an export also has folders for
its splits, grades or classes, so a photo's top folder need not be its vehicle.
"""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from statistics import median

from ..structures.annotations import Sample
from ..structures.errors import OrdinalRCNNError
from ..structures.names import photo_name
from ..structures.tables import fold
from ..structures.vehicles import (
    Manifest,
    VehicleAssignment,
    assign_vehicles,
    name_key,
    read_manifest,
    vehicle_of,
)
from .assemble import JoinedPhoto
from .labels import Notes
from .photo_folder import PhotoFolder
from .readers.subsets import NO_SUBSET, SPLIT_WORDS
from .spec import ManifestSpec, Spec, value_key

MAX_PHOTOS = 200
"""Folders that typically hold more photos are batches, unless the spec says otherwise."""

_SPLITS = {*SPLIT_WORDS, NO_SUBSET}
_WRAPPERS = {"images", "img", "imgs", "jpegimages", "photos", "data", "upload", "obj_train_data"}


class DatasetVehicles:
    """Gives a dataset's photos their vehicles.

    Args:
        folders: the dataset's photo folders, from which to guess whether subfolders are vehicles.
            With none, they are vehicles only if the spec says so.
        is_new: the `inherited_manifests` apply to labelled photos, as well as to unlabelled ones.
    """

    def __init__(
        self, spec: Spec, classes: Sequence[str], folders: Sequence[PhotoFolder], is_new: bool
    ) -> None:
        self._spec, self._folders = spec, folders
        self._manifests = spec.manifests(inherited=is_new)
        self._read = cache(_read_manifest)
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
        found = self._look_up(self._manifests, root, by_name, stated, columns)
        if self._manifests:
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
        return self._look_up(self._spec.manifests(), folder.path, by_name, {}, {}).vehicles

    def _look_up(
        self,
        entries: Sequence[ManifestSpec],
        root: Path,
        by_name: Mapping[str, str | None],
        stated: Mapping[str, str],
        columns: Mapping[str, Mapping[str, str]],
    ) -> VehicleAssignment:
        """Apply the manifests in turn to the photos in `by_name`. A later one's row wins."""
        manifests: list[Manifest | None] = [
            _without_namesakes(self._read(entry), by_name, root) for entry in entries
        ]
        rows = {}
        for manifest in manifests or [None]:
            found = assign_vehicles(
                by_name,
                root=root,
                manifest=manifest,
                stated=stated,
                recorded=by_name,
                columns=columns,
                by_folder=False,
            )
            rows.update(found.rows)
            listed = {name: row.vehicle for name, row in found.rows.items() if row.vehicle}
            by_name, stated, columns = found.vehicles, {**stated, **listed}, found.columns
        return replace(found, rows=rows)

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


def _read_manifest(entry: ManifestSpec) -> Manifest:
    if not entry.path.exists():
        raise OrdinalRCNNError(
            f"The manifest {entry.path} is not there. Correct its path in the spec, under "
            "`manifest` or `inherited_manifests`."
        )
    return read_manifest(entry.path, entry.encoding)


def _without_namesakes(manifest: Manifest, names: Collection[str], root: Path) -> Manifest:
    """Drop the row `a.jpg` if the `a.jpg` in `root` has a row of its own, such as `may/a.jpg`."""
    folder = photo_name(os.path.relpath(root, manifest.path.parent.resolve()))
    prefixes = {f"{folder}/", f"{photo_name(root)}/", f"{photo_name(root.name)}/"}
    listed = {row.file_name for row in manifest.rows}
    # The row `may/a.jpg` may instead mean a photo of that name, in a subfolder of `root`.
    elsewhere = listed.difference(names)
    shadowed = {name for name in names if any(each + name in elsewhere for each in prefixes)}
    rows = [row for row in manifest.rows if row.file_name not in shadowed]
    return Manifest(manifest.path, [*rows, *manifest.photoless])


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
