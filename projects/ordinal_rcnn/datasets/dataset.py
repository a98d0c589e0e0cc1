"""A dataset: a spec and its splits, each read when it is first asked for."""

import os
from collections import Counter
from collections.abc import Callable, Container, Iterator
from functools import cache, cached_property
from pathlib import Path

from ..structures.annotations import Sample, Split
from ..structures.errors import OrdinalRCNNError, first_few, suggest
from ..structures.names import photo_name
from ..structures.storage import read_text
from ..structures.tables import fold
from .assemble import SampleBuilder, folder_prefix, join_sources, read_subjects, with_subject
from .interpret import DEFAULT_CLASS, MARKED_CLEAN, InterpretedSource, interpret, refuse_lookalikes
from .labels import Labels, Notes, PhotoLabels
from .model_labels import ModelLabels, read_model_labels
from .photo_folder import PhotoFolder, are_nested
from .readers import read_source
from .spec import Source, Spec
from .vehicles import DatasetVehicles

Reader = Callable[[Source, str], Labels]
"""Reads one source of the named split."""


class Dataset:
    """The splits that a spec describes. They share their classes and grades.

    Args:
        spec: the spec, with an absolute `root`.
        path: the file that it came from; a built-in dataset has none.
        reader: replaces the format's reader, for a built-in dataset with a layout of its own.
        is_new: the splits hold photos to be merged, so the `inherited_manifests` apply to them.
    """

    def __init__(
        self,
        spec: Spec,
        path: Path | None = None,
        reader: Reader | None = None,
        is_new: bool = False,
    ) -> None:
        self.spec, self.path = spec, path
        self.name, self.grades, self.split_names = spec.name, spec.grades, tuple(spec.splits)
        self.sources = {split: spec.sources(split) for split in self.split_names}
        self.unlabelled_folders = [(spec.root / folder).resolve() for folder in spec.unlabelled]
        self._reader, self._is_new = reader, is_new
        self._folder_at = cache(PhotoFolder)
        self._interpreted: dict[str, list[InterpretedSource]] = {}
        self._splits: dict[str, Split] = {}

    def split(self, name: str) -> Split:
        """Return one split, with its samples sorted by name."""
        if name not in self.split_names:
            raise OrdinalRCNNError(
                f"{self.path or self.name} has no split {name!r}. {suggest(name, self.split_names)}"
            )
        if name not in self._splits:
            self._splits[name] = self._build_split(name)
        return self._splits[name]

    def _build_split(self, name: str) -> Split:
        sources, notes = self._read(name), Notes()
        for source in sources:
            self._require_grades(source)
            notes.extend(source.labels.notes)
        noted = {case for cases in notes.cases.values() for case in cases}
        builder = SampleBuilder(self.spec, self.classes, self._has_boxes(sources), notes)

        root = Path(os.path.commonpath([source.images for source in self.sources[name]]))
        photos = join_sources(sources, root, self._folder_at)
        built = (builder.build(file_name, photo) for file_name, photo in photos.items())
        samples = self._vehicles.assign([each for each in built if each], photos, root, notes)
        samples = [with_subject(each, self._subjects.get(each.path, ())) for each in samples]
        for file in self._unmentioned_photos(name, root, photos):
            if file not in noted:
                notes.add("Photos left out because no label mentions them", file)
        return Split(
            name=f"{self.name}_{name}",
            classes=self.classes,
            grades=self.grades,
            root=root,
            samples=tuple(sorted(samples, key=lambda sample: sample.file_name)),
            notes=notes.lines(),
            unreadable=tuple(builder.unreadable),
        )

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The spec's classes, or else those of the boxes (with no box, of the labels), sorted."""
        if self.spec.classes:
            return self.spec.classes
        sources = list(self._read_all())
        has_boxes = any(source.has_boxes for source in sources)
        counts = Counter(
            name
            for source in sources
            for shape, name, grade in source.all_annotations()
            if name and grade != MARKED_CLEAN and (shape.bbox or not has_boxes)
        )
        # Each class takes its commonest spelling; in a tie, the one in lower case.
        spellings: dict[str, str] = {}
        for name in sorted(counts, key=lambda name: (-counts[name], name.swapcase())):
            spellings.setdefault(fold(name), name)
        for name in self.spec.ignore_classes:
            spellings.pop(fold(name), None)
        refuse_lookalikes(spellings.values(), self.path or self.name)
        return tuple(sorted(spellings.values())) or (DEFAULT_CLASS,)

    def unlabelled(self) -> list[Path]:
        """Return the paths of `unlabelled_samples`."""
        return [sample.path for sample in self.unlabelled_samples]

    @cached_property
    def unlabelled_samples(self) -> list[Sample]:
        """The photos in the `unlabelled` folders, but for those in a split or `unlabelled_except`.

        They have their vehicles and are named as by `name_of`. They are not opened, so their size
        is a placeholder.
        """
        taken: set[str] = set()
        if excepted := self.spec.unlabelled_except:
            taken.update(map(photo_name, read_text(self.spec.root / excepted).splitlines()))
        samples = []
        for folder in self.unlabelled_folders:
            if not folder.is_dir():
                raise OrdinalRCNNError(
                    f"{self.path or self.name}: the `unlabelled` folder {folder} is not there. "
                    f"Paths are relative to `root`, which is {self.spec.root}."
                )
            for split, sources in self.sources.items():
                if any(are_nested(folder, source.images) for source in sources):
                    taken.update(self.name_of(one.path) for one in self.split(split).every_photo())
            photos = self._folder_at(folder)
            for name, vehicle in self._vehicles.of_unlabelled(photos).items():
                path = folder / photos.files[name]
                file_name = self.name_of(path)
                if file_name not in taken:
                    taken.add(file_name)
                    group = file_name if vehicle == name else vehicle
                    samples.append(Sample(path, file_name, 1, 1, group, boxed=False))
        return samples

    @cached_property
    def model_labels(self) -> ModelLabels | None:
        """The soft labels that training adds to `train`, if the spec names any."""
        return read_model_labels(self.spec)

    def name_of(self, photo: Path) -> str:
        """Return a photo's path from the spec's root, which is the same in every split."""
        return photo_name(os.path.relpath(photo, self.spec.root))

    def files(self) -> list[Path]:
        """Return the spec, the manifests and the labels, which no output may replace."""
        files = [self.path] if self.path else []
        files += [self.spec.root / self.spec.model_labelled] if self.spec.model_labelled else []
        files += [manifest.path for manifest in self.spec.manifests()]
        files += [source.annotations for sources in self.sources.values() for source in sources]
        return files + [self.spec.resolve(entry).annotations for entry in self.spec.subject]

    def tool_default(self, split: str) -> int | None:
        """Return the grade that the labelling tool fills in by itself, if an export says."""
        defaults = (source.default_grade for source in self._read(split))
        return next((grade for grade in defaults if grade is not None), None)

    def _read(self, split: str) -> list[InterpretedSource]:
        """Read and interpret a split's sources, once."""
        if split not in self._interpreted:
            self._interpreted[split] = [self._read_source(x, split) for x in self.sources[split]]
        return self._interpreted[split]

    def _read_all(self) -> Iterator[InterpretedSource]:
        for split in self.split_names:
            yield from self._read(split)

    def _read_source(self, source: Source, split: str) -> InterpretedSource:
        if not source.annotations.exists():
            raise OrdinalRCNNError(
                f"{self.path or self.name}: the labels of the split {split!r} are not at "
                f"{source.annotations}. Paths are relative to `root`, which is {source.root}."
            )
        labels = self._reader(source, split) if self._reader else read_source(source)
        return interpret(self.spec, source, labels)

    def _require_grades(self, source: InterpretedSource) -> None:
        """Refuse a source if neither it nor any like it has a grade: `grade_from` is wrong."""
        attribute, template = (
            source.spec.grade_from.attribute,
            source.spec.grade_from.class_name,
        )
        if not (attribute or template) or not any(source.annotations) or source.has_grades:
            return
        if any(each.has_grades and each.has_boxes == source.has_boxes for each in self._read_all()):
            return
        shapes = source.labels.shapes()[:1000]
        attributes = sorted({name for shape in shapes for name in shape.attribute_names()})
        labels = sorted({shape.label or DEFAULT_CLASS for shape in shapes})
        where = (
            f"the attribute {attribute!r}" if attribute else f"its class name, read as {template!r}"
        )
        raise OrdinalRCNNError(
            f"{source.spec.annotations}: no box has a grade in {where}.\n"
            f"Attributes seen: {first_few(attributes, 12) or 'none'}. Class names seen: "
            f"{first_few(labels, 12)}.\n"
            "Set `grade_from` in the spec to {attribute: NAME} or {class_name: "
            '"{grade}-{class}"}, or to `none` for boxes with no grades. Label Studio keeps '
            "grades only in its JSON export."
        )

    def _has_boxes(self, sources: list[InterpretedSource]) -> bool:
        """Tell whether the dataset has a box. Other splits are read only if it matters."""
        if any(source.has_boxes for source in sources):
            return True
        if not any(source.is_photo_level for source in sources):
            return False
        for split, others in self.sources.items():
            is_on_disk = all(source.annotations.exists() for source in others)
            if is_on_disk and any(source.has_boxes for source in self._read(split)):
                return True
        return False

    def _unmentioned_photos(self, split: str, root: Path, labelled: Container[str]) -> list[str]:
        """Return the unlabelled photos in those `images` folders that only this split uses."""
        own = dict.fromkeys(source.images for source in self.sources[split])
        shared = set(self.unlabelled_folders)
        for other in self.sources.keys() - {split}:
            shared.update(source.images for source in self.sources[other])
        shared |= {parent for folder in (*own, *shared) for parent in folder.parents}
        unmentioned = []
        for folder in own:
            if folder not in shared:
                prefix, files = folder_prefix(folder, root), self._folder_at(folder).files
                unmentioned += [name for name in files if prefix + name not in labelled]
        return unmentioned

    @cached_property
    def _subjects(self) -> dict[Path, list[PhotoLabels]]:
        return read_subjects(self.spec, self._folder_at)

    @cached_property
    def _vehicles(self) -> DatasetVehicles:
        paths = []
        if self.path:  # the folders of a built-in dataset are never guessed to be vehicles
            sources = (source for own in self.sources.values() for source in own)
            paths = [source.images for source in sources if source.format != "folders"]
            paths += self.unlabelled_folders
        folders = [self._folder_at(path) for path in dict.fromkeys(paths)]
        return DatasetVehicles(self.spec, self.classes, folders, self._is_new)
