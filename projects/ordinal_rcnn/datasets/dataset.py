"""A dataset: a spec and its splits, each read when it is first asked for."""

import os
from collections import Counter
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

from ..structures.errors import OrdinalRCNNError, first_few, suggest
from ..structures.grades import UNGRADED
from ..structures.manifest import Manifest, read_manifest
from ..structures.names import photo_name
from ..structures.records import Sample, Split
from ..structures.storage import read_text
from ..structures.tables import fold
from ..structures.vehicle_names import assign_vehicles, vehicle_of
from .assemble import Assembler, Part
from .interpret import DEFAULT_CLASS, NOTHING, Interpreter, class_names
from .photo_folder import PhotoFolder
from .raw import Labels
from .readers import read_source
from .spec import Source, Spec
from .subjects import Outlined, read_subjects, with_subjects
from .vehicle_folders import VehicleFolders

Reader = Callable[[Source, str], Labels]
"""Reads one source of the named split."""


class Dataset:
    """The splits that a spec describes. They share their classes and grades.

    Args:
        spec: the spec, with an absolute `root`.
        path: the file that it came from; a built-in dataset has none.
        reader: takes the place of the format's reader, for a layout of its own.
    """

    def __init__(self, spec: Spec, path: Path | None = None, reader: Reader | None = None) -> None:
        self.spec, self.path = spec, path
        self.name, self.grades, self.split_names = spec.name, spec.grades, tuple(spec.splits)
        self._reader = reader or (lambda source, _: read_source(source))
        self.sources = {split: spec.sources(split) for split in self.split_names}
        self._folder_at = cache(PhotoFolder)
        self._parts: dict[str, list[Part]] = {}
        self._splits: dict[str, Split] = {}

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The spec's classes, or else those of the boxes (with no box, of the labels), sorted."""
        if self.spec.classes:
            return self.spec.classes
        parts = [part for split in self.split_names for part in self._read(split)]
        has_boxes = any(part.has_boxes for part in parts)
        found = Counter(
            name
            for part in parts
            for photo, meanings in zip(part.labels.photos, part.meanings, strict=True)
            for shape, (name, grade) in zip(photo.shapes, meanings, strict=True)
            if grade != NOTHING and (shape.bbox or not has_boxes)
        )
        ignored = {"", *map(fold, self.spec.ignore_classes)}
        names = class_names(item for item in found.items() if fold(item[0]) not in ignored)
        return names or (DEFAULT_CLASS,)

    def split(self, name: str) -> Split:
        """Return one split. Photos are opened only where the labels do not give their size."""
        if name not in self.split_names:
            raise OrdinalRCNNError(
                f"{self.path or self.name} has no split {name!r}. {suggest(name, self.split_names)}"
            )
        if name not in self._splits:
            parts = self._read(name)
            self._require_grades(parts)
            has_boxes = any(part.has_boxes for part in parts) or (
                any(part.grades_photos for part in parts) and self._has_boxes()
            )
            assembler = Assembler(
                self.spec,
                self.classes,
                has_boxes,
                self._manifest,
                self._folder_at,
                self._vehicle_of,
            )
            split = assembler.split(name, parts, self._own_folders(name))
            self._splits[name] = with_subjects(split, self._outlined)
        return self._splits[name]

    def unlabelled(self) -> list[Path]:
        """Return the photos of the spec's `unlabelled` folders, in order.

        Those in a split or in `unlabelled_except` are not among them.
        """
        return [sample.path for sample in self.unlabelled_samples]

    @cached_property
    def unlabelled_samples(self) -> list[Sample]:
        """The unlabelled photos with their vehicles, named from the spec's root, with no size."""
        taken: set[str] = set()
        if listed := self.spec.unlabelled_except:
            taken.update(map(photo_name, read_text(self.spec.root / listed).splitlines()))
        samples = []
        for folder in self.unlabelled_folders:
            if not folder.is_dir():
                raise OrdinalRCNNError(
                    f"{self.path or self.name}: the `unlabelled` folder {folder} is not there. "
                    f"Paths are relative to `root`, which is {self.spec.root}."
                )
            for split, sources in self.sources.items():
                if any(
                    s.images.is_relative_to(folder) or s.images in folder.parents for s in sources
                ):
                    taken.update(self.name_of(one.path) for one in self.split(split).every_photo())
            files = self._folder_at(folder).files
            named = {key: self._vehicle_of(key) for key in files}
            vehicles = assign_vehicles(
                files, root=folder, manifest=self._manifest, recorded=named, by_folder=False
            ).vehicles
            for key, file in files.items():
                if (name := self.name_of(folder / file)) not in taken:
                    taken.add(name)
                    group = name if vehicles[key] == key else vehicles[key]
                    samples.append(Sample(folder / file, name, 1, 1, group, boxed=False))
        return samples

    def name_of(self, photo: Path) -> str:
        """Return a photo's path from the spec's root, which is the same in every split."""
        return photo_name(os.path.relpath(photo, self.spec.root))

    @property
    def unlabelled_folders(self) -> list[Path]:
        """The spec's `unlabelled` folders, as absolute paths."""
        return [(self.spec.root / folder).resolve() for folder in self.spec.unlabelled]

    def files(self) -> list[Path]:
        """Return the spec, the manifest and the labels, which no output may replace."""
        manifest = self.spec.manifest and self.spec.root / self.spec.manifest
        labels = (source.annotations for own in self.sources.values() for source in own)
        outlines = (self.spec.resolve(entry).annotations for entry in self.spec.subject)
        return [path for path in (self.path, manifest, *labels, *outlines) if path]

    def tool_default(self, split: str) -> int | None:
        """Return the grade that the annotation tool fills in by itself, where the export says."""
        for part in self._read(split):
            interpreter = Interpreter(self.spec, part.source.grade_from)
            for attribute, value in part.labels.defaults.items():
                if fold(attribute) == fold(part.source.grade_from.attribute or ""):
                    return interpreter.known_grade(value)
        return None

    @cached_property
    def _outlined(self) -> Outlined:
        return read_subjects(self.spec, self._folder_at)

    @cached_property
    def _manifest(self) -> Manifest | None:
        path = self.spec.manifest
        return read_manifest(self.spec.root / path, self.spec.encoding) if path else None

    def _vehicle_of(self, key: str, is_sorted_by_grade: bool = False) -> str | None:
        """Return the vehicle that a photo's key in its own folder gives, if it gives one."""
        vehicle = vehicle_of(key, self.spec.group, by_folder=False)
        # The folders of a built-in dataset are never vehicles.
        by_folder = self.spec.vehicle_folders or (self.path and not is_sorted_by_grade)
        if by_folder and vehicle == vehicle_of(key, by_folder=False):
            vehicle = self._vehicle_folders.of(key) or vehicle
        return None if vehicle == key else vehicle

    @cached_property
    def _vehicle_folders(self) -> VehicleFolders:
        images = [s.images for own in self.sources.values() for s in own if s.format != "folders"]
        folders = map(self._folder_at, dict.fromkeys([*images, *self.unlabelled_folders]))
        return VehicleFolders(self.spec, self.classes, folders)

    def _has_boxes(self) -> bool:
        """Whether any split has a box. One that is not on this machine does not count."""
        here = (
            name for name, own in self.sources.items() if all(s.annotations.exists() for s in own)
        )
        return any(part.has_boxes for name in here for part in self._read(name))

    def _own_folders(self, split: str) -> set[Path]:
        """Return the split's photo folders that hold no other source's photos."""
        folders = {source.images for source in self.sources[split]}
        others = {s.images for name, own in self.sources.items() if name != split for s in own}
        others.update(self.unlabelled_folders)
        return folders - others - {above for one in folders | others for above in one.parents}

    def _read(self, split: str) -> list[Part]:
        if split not in self._parts:
            self._parts[split] = [self._part(source, split) for source in self.sources[split]]
        return self._parts[split]

    def _part(self, source: Source, split: str) -> Part:
        if not source.annotations.exists():
            raise OrdinalRCNNError(
                f"{self.path or self.name}: the labels of the split {split!r} are not at "
                f"{source.annotations}. Paths are relative to `root`, which is {source.root}."
            )
        labels = self._reader(source, split)
        interpreter = Interpreter(self.spec, source.grade_from)
        meanings = [interpreter.meanings(labels, photo) for photo in labels.photos]
        return Part(source, labels, meanings, labels.has_boxes)

    def _require_grades(self, parts: list[Part]) -> None:
        """Refuse a dataset in which no box has a grade: `grade_from` is wrong."""

        def graded(part: Part) -> bool:
            return any(grade != UNGRADED for photo in part.meanings for _, grade in photo)

        @cache
        def any_graded(of_boxes: bool) -> bool:
            everything = (part for split in self.split_names for part in self._read(split))
            return any(graded(part) for part in everything if part.has_boxes == of_boxes)

        for part in parts:
            grade_from = part.source.grade_from
            if not (grade_from.attribute or grade_from.class_name) or not any(part.meanings):
                continue
            if graded(part) or any_graded(part.has_boxes):
                continue
            shapes = [shape for photo in part.labels.photos for shape in photo.shapes][:1000]
            attributes = sorted({name for shape in shapes for name in shape.attribute_names()})
            place = (
                f"the attribute {grade_from.attribute!r}"
                if grade_from.attribute
                else f"its class name, read as {grade_from.class_name!r}"
            )
            raise OrdinalRCNNError(
                f"{part.source.annotations}: no box has a grade in {place}.\n"
                f"Attributes seen: {first_few(attributes, 12) or 'none'}. Class names seen: "
                f"{first_few(sorted({shape.label or DEFAULT_CLASS for shape in shapes}), 12)}.\n"
                "Set `grade_from` in the spec to {attribute: NAME} or {class_name: "
                '"{grade}-{class}"}, or to `none` for boxes with no grades. Label Studio keeps '
                "grades only in its JSON export."
            )
