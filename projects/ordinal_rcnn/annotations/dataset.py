"""A dataset: a spec and its splits, each read when it is first asked for."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..core.errors import OrdinalRCNNError, first_few, suggest
from ..core.grades import UNGRADED
from ..core.names import Manifest, read_manifest
from ..core.photos import PHOTO_SUFFIXES
from ..core.records import Split
from ..core.tables import fold
from .assemble import Part, assemble
from .interpret import DEFAULT_CLASS, Interpreter, class_names
from .photo_folder import files_below
from .raw import Labels, Notes
from .readers import read_source
from .spec import Source, Spec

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
        self._parts: dict[str, list[Part]] = {}
        self._splits: dict[str, Split] = {}

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The spec's classes, or else those that have a box in any split, sorted."""
        if self.spec.classes:
            return self.spec.classes
        found = Counter(
            name
            for split in self.split_names
            for part in self._read(split)
            for meanings in part.meanings
            for name, _ in meanings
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
            self._splits[name] = assemble(self.spec, name, parts, self.classes, self._manifest)
        return self._splits[name]

    def unlabelled(self) -> list[Path]:
        """Return the photos of the spec's `unlabelled` folders, in order."""
        folders = [self.spec.root / folder for folder in self.spec.unlabelled]
        return [folder / name for folder in folders for name in files_below(folder, PHOTO_SUFFIXES)]

    def tool_default(self, split: str) -> int | None:
        """Return the grade that the annotation tool fills in by itself, where the export says."""
        for part in self._read(split):
            interpreter = Interpreter(self.spec, part.source.grade_from)
            for attribute, value in part.labels.defaults.items():
                if fold(attribute) == fold(part.source.grade_from.attribute or ""):
                    return interpreter.known_grade(value)
        return None

    @cached_property
    def _manifest(self) -> Manifest | None:
        path = self.spec.manifest
        return read_manifest(self.spec.root / path, self.spec.encoding) if path else None

    def _read(self, split: str) -> list[Part]:
        if split not in self._parts:
            self._parts[split] = [self._part(source, split) for source in self.spec.sources(split)]
        return self._parts[split]

    def _part(self, source: Source, split: str) -> Part:
        if not source.annotations.exists():
            raise OrdinalRCNNError(
                f"{self.path or self.name}: the labels of the split {split!r} are not at "
                f"{source.annotations}. Paths are relative to `root`, which is {source.root}."
            )
        labels = self._reader(source, split)
        has_boxes = labels.has_boxes
        labels = _one_kind(labels, has_boxes)
        interpreter = Interpreter(self.spec, source.grade_from)
        meanings = [interpreter.meanings(labels, photo) for photo in labels.photos]
        whole_photo = not has_boxes and any(meanings)
        return Part(source, labels, meanings, whole_photo)

    def _require_grades(self, parts: list[Part]) -> None:
        """Refuse a dataset in which no box has a grade: `grade_from` is wrong."""

        def graded(part: Part) -> bool:
            return any(grade != UNGRADED for photo in part.meanings for _, grade in photo)

        for part in parts:
            grade_from = part.source.grade_from
            if not (grade_from.attribute or grade_from.class_name) or not any(part.meanings):
                continue
            if graded(part) or any(
                graded(other) for split in self.split_names for other in self._read(split)
            ):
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


def _one_kind(labels: Labels, has_boxes: bool) -> Labels:
    """Keep a source's boxes or, if it has none, its labels on whole photos."""
    if not any(shape.bbox is None for photo in labels.photos for shape in photo.shapes):
        return labels
    notes, photos = Notes(), []
    notes.extend(labels.notes)
    for photo in labels.photos:
        if has_boxes:
            boxes = [shape for shape in photo.shapes if shape.bbox]
            for _ in range(len(photo.shapes) - len(boxes)):
                notes.add("Labels on whole photos left out, as the source has boxes", photo.name)
            photos.append(replace(photo, shapes=boxes))
        elif photo.shapes:
            photos.append(photo)
        else:
            notes.add("Photos left out because they have no label", photo.name)
    return replace(labels, photos=photos, notes=notes)
