"""Joining a split's sources, their photos on disk and the manifest into one `Split`."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.errors import OrdinalRCNNError, suggest
from ..core.names import Manifest, photo_name, vehicle_of
from ..core.photos import PhotoError, photo_size
from ..core.records import Region, Sample, Split
from ..core.tables import fold
from .interpret import Meaning
from .photo_folder import PhotoFolder
from .raw import LabelledPhoto, Labels, Notes
from .spec import Source, Spec


@dataclass(frozen=True)
class Part:
    """One source, read and interpreted: `meanings[i][j]` is for shape j of photo i."""

    source: Source
    labels: Labels
    meanings: list[list[Meaning]]
    whole_photo: bool


def assemble(
    spec: Spec, name: str, parts: list[Part], classes: tuple[str, ...], manifest: Manifest | None
) -> Split:
    """Build the split `name`, with its photos in order of their names."""
    kinds = {part.whole_photo: part.source.annotations for part in parts if any(part.meanings)}
    if len(kinds) > 1:
        raise OrdinalRCNNError(
            f"The split {name!r} joins boxes ({kinds[False]}) and labels on whole photos "
            f"({kinds[True]}), which cannot be scored together. Give each its own spec."
        )
    root = Path(os.path.commonpath([part.source.images for part in parts]))
    assembler = _Assembler(spec, classes, root, manifest)
    for part in parts:
        assembler.add(part)
    return Split(
        name=f"{spec.name}_{name}",
        classes=classes,
        grades=spec.grades,
        root=root,
        samples=tuple(sorted(assembler.samples, key=lambda sample: sample.file_name)),
        whole_photo=True in kinds,
        notes=assembler.notes.lines(),
        unreadable=tuple(assembler.unreadable),
    )


class _Assembler:
    def __init__(
        self, spec: Spec, classes: tuple[str, ...], root: Path, manifest: Manifest | None
    ) -> None:
        self.samples: list[Sample] = []
        self.unreadable: list[Path] = []
        self.notes = Notes()
        self._spec, self._classes, self._root, self._manifest = spec, classes, root, manifest
        self._class_ids = {fold(name): class_id for class_id, name in enumerate(classes)}
        self._ignored = set(map(fold, spec.ignore_classes))
        self._labelled: dict[str, LabelledPhoto] = {}
        self._listed: dict[str, str] = {}

    def add(self, part: Part) -> None:
        self.notes.extend(part.labels.notes)
        folder = PhotoFolder(part.source.images)
        prefix = photo_name(folder.path.relative_to(self._root))
        unused = dict(folder.files)
        for name, photo, meanings in _located(part, folder):
            unused.pop(name, None)
            file_name = f"{prefix}/{name}" if prefix else name
            self._claim(file_name, photo)
            path = folder.path / folder.files.get(name, name)
            try:
                width, height = photo.size or photo_size(path)
            except PhotoError:
                self.unreadable.append(path)
                self.notes.add("Photos left out because they are missing or broken", file_name)
                continue
            regions = self._regions(photo, meanings, width, height)
            unfinished = photo.incomplete or any(not name for name, _ in meanings)
            if not regions and (unfinished or part.whole_photo):
                self.notes.add("Photos left out because none of their labels was kept", file_name)
                continue
            vehicle, columns = self._describe(photo, path, file_name)
            group = vehicle or vehicle_of(name, self._spec.group)
            group = file_name if not vehicle and group == name else group
            self.samples.append(Sample(path, file_name, width, height, group, regions, columns))
        if self._has_folder_to_itself(part.source):
            mentioned = {case for cases in part.labels.notes.cases.values() for case in cases}
            for name in unused:
                if name not in mentioned:
                    self.notes.add("Photos left out because no label mentions them", name)

    def _has_folder_to_itself(self, source: Source) -> bool:
        others = (other for split in self._spec.splits for other in self._spec.sources(split))
        return sum(other.images.is_relative_to(source.images) for other in others) == 1

    def _claim(self, file_name: str, photo: LabelledPhoto) -> None:
        first = self._labelled.setdefault(file_name, photo)
        if first is not photo:
            raise OrdinalRCNNError(
                f"The photo {self._root / file_name} is labelled twice: as {first.name!r} in "
                f"{first.origin} and as {photo.name!r} in {photo.origin}. Keep one set of labels, "
                "or, for two photos of one name, keep each in its own folder."
            )

    def _describe(
        self, photo: LabelledPhoto, path: Path, file_name: str
    ) -> tuple[str, dict[str, str]]:
        row = self._manifest and self._manifest.find(path)
        if not (self._manifest and row):
            if self._manifest:
                self.notes.add("Photos that the manifest does not list", file_name)
            return photo.vehicle, dict(photo.columns)
        first = self._listed.setdefault(row.file_name, file_name)
        if first != file_name:
            raise OrdinalRCNNError(
                f"{self._manifest.path}: the row {row.file_name!r} fits both {first} and "
                f"{file_name}. Give each photo a row, with its folder before its name."
            )
        if not (row.vehicle or photo.vehicle or self._spec.group):
            self.notes.add("Photos to which the manifest gives no `vehicle`", file_name)
        return row.vehicle or photo.vehicle, {**photo.columns, **row.columns}

    def _regions(
        self, photo: LabelledPhoto, meanings: list[Meaning], width: int, height: int
    ) -> tuple[Region, ...]:
        regions = []
        for shape, (name, grade) in zip(photo.shapes, meanings, strict=True):
            class_id = self._class_ids.get(fold(name))
            if class_id is None:
                self._leave_out(name, photo)
                continue
            bbox = shape.bbox or (0.0, 0.0, float(width), float(height))
            if photo.fractional:
                bbox = (bbox[0] * width, bbox[1] * height, bbox[2] * width, bbox[3] * height)
            x, y, w, h = bbox
            if min(x + w, width) <= max(x, 0) or min(y + h, height) <= max(y, 0):
                self.notes.add(
                    "Boxes with no area in the photo, which cannot be learnt", photo.name
                )
            regions.append(Region(bbox, class_id, grade, shape.crowd, shape.segmentation))
        return tuple(regions)

    def _leave_out(self, name: str, photo: LabelledPhoto) -> None:
        if not name:
            self.notes.add("Boxes left out because they have no class", photo.name)
        elif fold(name) in self._ignored:
            self.notes.add(f"Labels of {name!r} left out by ignore_classes", photo.name)
        else:
            raise OrdinalRCNNError(
                f"{photo.origin}: {photo.name} has the class {name!r:.60}, which the spec does "
                f"not list. {suggest(name, self._classes)} Correct the label, or add it to "
                "`classes` or `ignore_classes`."
            )


def _located(part: Part, folder: PhotoFolder) -> list[tuple[str, LabelledPhoto, list[Meaning]]]:
    """Return each photo with its name in the folder, joining a table's spellings of one name."""
    located: list[tuple[str, LabelledPhoto, list[Meaning]]] = []
    places: dict[tuple[Path, str, str], int] = {}
    for photo, meanings in zip(part.labels.photos, part.meanings, strict=True):
        name = folder.find(photo) or _below(photo.name)
        if photo.in_rows:
            spelt_folder = fold(photo.name.rpartition("/")[0])
            place = places.setdefault((photo.origin, spelt_folder, name), len(located))
            if place < len(located):
                _, first, earlier = located[place]
                joined = replace(first, shapes=first.shapes + photo.shapes)
                located[place] = name, joined, earlier + meanings
                continue
        located.append((name, photo, meanings))
    return located


def _below(name: str) -> str:
    """Return the place in the images folder of a photo that is not there."""
    name = photo_name(name)
    if name.startswith("/") or name[1:3] == ":/" or ".." in name.split("/"):
        return name.rpartition("/")[2]
    return name
