"""Joining a split's sources, their photos on disk and the manifest into one `Split`."""

import os
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from ..structures.errors import OrdinalRCNNError, suggest
from ..structures.grades import CLEAN, UNGRADED
from ..structures.manifest import Manifest
from ..structures.names import is_outside, photo_name
from ..structures.photos import PhotoError, photo_size
from ..structures.records import Box, Region, Sample, Split
from ..structures.tables import fold
from ..structures.vehicle_names import assign_vehicles
from .interpret import DEFAULT_CLASS, NOTHING, Meaning
from .photo_folder import PhotoFolder
from .raw import LabelledPhoto, Labels, Notes, Shape
from .spec import Source, Spec


@dataclass(frozen=True)
class Part:
    """One source, read and interpreted: `meanings[i][j]` is for shape j of photo i."""

    source: Source
    labels: Labels
    meanings: list[list[Meaning]]
    has_boxes: bool

    @property
    def grades_photos(self) -> bool:
        """Whether it has labels on whole photos alone, and so says nothing of where dirt is."""
        return not self.has_boxes and any(self.meanings)


class _Entry(NamedTuple):
    """What one source says of one photo."""

    labelled: LabelledPhoto
    meanings: list[Meaning]
    of_boxes: bool
    """The source lists every box, so that a photo with none is clean."""
    has_boxes: bool


@dataclass(slots=True)
class _Photo:
    """One photo, and what each source says of it."""

    path: Path
    name: str
    """Its name in its source's folder."""
    entries: list[_Entry] = field(default_factory=list)
    is_sorted_by_grade: bool = False


class Assembler:
    """Builds one split.

    Args:
        has_boxes: whether the dataset has a box. If so, its classes are those of the boxes, and
            a label on a whole photo gives a level alone.
        folder_at: returns the photos below a folder.
        vehicle_of: returns the vehicle that a photo's name in its folder gives, if any. It is
            also told whether the photo's folders are grades.
    """

    def __init__(
        self,
        spec: Spec,
        classes: tuple[str, ...],
        has_boxes: bool,
        manifest: Manifest | None,
        folder_at: Callable[[Path], PhotoFolder],
        vehicle_of: Callable[[str, bool], str | None],
    ) -> None:
        self._spec, self._classes, self._has_boxes = spec, classes, has_boxes
        self._manifest, self._folder_at, self._vehicle_of = manifest, folder_at, vehicle_of
        self._class_ids = {fold(name): class_id for class_id, name in enumerate(classes)}
        self._ignored = set(map(fold, spec.ignore_classes))
        self._notes = Notes()
        self._unreadable: list[Path] = []
        self._spellings: dict[tuple[str, str], str] = {}

    def split(self, name: str, parts: Sequence[Part], own_folders: Container[Path]) -> Split:
        """Return the split, with its photos in order of their names.

        Args:
            own_folders: those in which every photo should have a label in this split.
        """
        root = Path(os.path.commonpath([part.source.images for part in parts]))
        photos = self._gather(parts, root)
        kept = filter(None, (self._sample(file_name, photo) for file_name, photo in photos.items()))
        samples = self._with_vehicles(list(kept), photos, root)
        mentioned = {
            case for p in parts for cases in p.labels.notes.cases.values() for case in cases
        }
        for path in dict.fromkeys(part.source.images for part in parts):
            prefix = _prefix(path, root)
            for file in self._folder_at(path).files if path in own_folders else ():
                if prefix + file not in photos and file not in mentioned:
                    self._notes.add("Photos left out because no label mentions them", file)
        return Split(
            name=f"{self._spec.name}_{name}",
            classes=self._classes,
            grades=self._spec.grades,
            root=root,
            samples=tuple(sorted(samples, key=lambda sample: sample.file_name)),
            notes=self._notes.lines(),
            unreadable=tuple(self._unreadable),
        )

    def _gather(self, parts: Sequence[Part], root: Path) -> dict[str, _Photo]:
        """Return the photos by name. Each may be in one source of boxes and in one of grades."""
        photos: dict[str, _Photo] = {}
        claims: dict[tuple[str, bool], LabelledPhoto] = {}
        for part in parts:
            self._notes.extend(part.labels.notes)
            folder, of_boxes = self._folder_at(part.source.images), not part.grades_photos
            prefix = _prefix(folder.path, root)
            for name, labelled, meanings in _located(part, folder):
                if (photo := photos.get(file_name := prefix + name)) is None:
                    path = folder.path / folder.files.get(name, name)
                    photo = photos[file_name] = _Photo(path, name)
                photo.entries.append(_Entry(labelled, meanings, of_boxes, part.has_boxes))
                photo.is_sorted_by_grade |= part.source.format == "folders"
                if not meanings and (labelled.incomplete or not of_boxes):
                    continue
                first = claims.setdefault((file_name, of_boxes), labelled)
                if first is not labelled:
                    raise OrdinalRCNNError(
                        f"The photo {root / file_name} is labelled twice: as {first.name!r} in "
                        f"{first.origin} and as {labelled.name!r} in {labelled.origin}. Keep one "
                        "set of labels, or, for two photos of one name, keep each in its own "
                        "folder."
                    )
        return photos

    def _sample(self, file_name: str, photo: _Photo) -> Sample | None:
        if not any(e.meanings or (e.of_boxes and not e.labelled.incomplete) for e in photo.entries):
            self._notes.add("Photos left out because they have no label", file_name)
            return None
        sizes = (entry.labelled.size for entry in photo.entries if entry.labelled.size)
        try:
            width, height = next(sizes, None) or photo_size(photo.path)
        except PhotoError:
            self._unreadable.append(photo.path)
            self._notes.add("Photos left out because they are missing or broken", file_name)
            return None
        labels = self._labels(Sample(photo.path, file_name, width, height, file_name), photo)
        if not (
            labels.boxed or labels.regions or labels.class_grades or labels.stated_level > CLEAN
        ):
            self._notes.add("Photos left out because none of their labels was kept", file_name)
            return None
        self._note_contradictions(labels)
        return labels

    def _labels(self, sample: Sample, photo: _Photo) -> Sample:
        """Return the sample with its boxes and its labels on the whole photo."""
        regions: list[Region] = []
        class_grades: list[tuple[int, int]] = []
        levels: set[int] = set()
        ignored: list[Box] = []
        searched = False  # somebody looked for boxes
        unplaced = False  # a shape of unknown extent was lost
        doubtful = False  # a label that was left out may mean dirt
        for labelled, meanings, of_boxes, has_boxes in photo.entries:
            searched |= of_boxes and not labelled.incomplete
            unplaced |= labelled.incomplete and (has_boxes or bool(meanings))
            ignored += [_in_pixels(box, labelled, sample) for box in labelled.ignored]
            for shape, (name, grade) in zip(labelled.shapes, meanings, strict=True):
                if fold(name) in self._ignored:
                    self._notes.add(f"Labels of {name!r} left out by ignore_classes", labelled.name)
                elif grade == NOTHING and shape.bbox:
                    self._notes.add("Boxes left out because they mark a clean part", labelled.name)
                elif grade == NOTHING:
                    levels.add(CLEAN)
                elif shape.bbox is None and self._has_boxes:
                    if grade == UNGRADED:
                        doubtful |= fold(name) in ("", DEFAULT_CLASS, *self._class_ids)
                        self._notes.add("Labels on whole photos that give no grade", labelled.name)
                    else:
                        levels.add(grade + 1)
                elif not name:
                    doubtful = True
                    ignored += [_in_pixels(shape.bbox, labelled, sample)] if shape.bbox else []
                    kind = "Boxes" if shape.bbox else "Labels"
                    self._notes.add(f"{kind} left out because they have no class", labelled.name)
                elif shape.bbox is None:
                    class_grades.append((self._class_id(name, labelled), grade))
                    levels |= set() if grade == UNGRADED else {grade + 1}
                else:
                    regions.append(self._region(sample, labelled, shape, name, grade))
        level = max(levels, default=UNGRADED)
        doubtful |= unplaced or bool(ignored or class_grades)
        if level == CLEAN and doubtful:
            level = UNGRADED
        if regions and unplaced:
            reason = "Photos that cannot teach or judge the detector, as a shape was left out"
            self._notes.add(reason, sample.file_name)
        if len(levels) > 1 and self._has_boxes:
            self._notes.add("Photos with several grades, which take the worst", sample.file_name)
        is_clean = level == CLEAN or (level == UNGRADED and searched and not doubtful)
        return replace(
            sample,
            regions=tuple(regions),
            boxed=(bool(regions) or is_clean) and not unplaced,
            ignored=tuple(ignored),
            stated_level=level,
            class_grades=tuple(class_grades),
        )

    def _note_contradictions(self, sample: Sample) -> None:
        if sample.stated_level == CLEAN and sample.regions:
            reason = "Photos graded clean that have boxes, and take their worst box's grade"
        elif sample.is_contradictory:
            reason = "Photos whose grade is not that of their worst box"
        else:
            return
        self._notes.add(reason, sample.file_name)

    def _with_vehicles(
        self, samples: list[Sample], photos: Mapping[str, _Photo], root: Path
    ) -> list[Sample]:
        """Give each sample its vehicle and columns, from the manifest, the labels or its name."""
        stated, named, columns = {}, {}, {}
        for sample in samples:
            key, photo = sample.file_name, photos[sample.file_name]
            stated[key], columns[key] = self._described(photo, key)
            named[key] = self._vehicle_of(photo.name, photo.is_sorted_by_grade)
        found = assign_vehicles(
            stated,
            root=root,
            manifest=self._manifest,
            stated=stated,
            recorded=named,
            by_folder=False,
        )
        for key in stated if self._manifest else ():
            if key not in found.rows:
                self._notes.add("Photos that the manifest does not list", key)
            elif not (found.rows[key].vehicle or stated[key] or named[key]):
                self._notes.add("Photos to which the manifest gives no `vehicle`", key)
        return [
            replace(one, group=found.vehicles[key], columns=columns[key] | found.columns[key])
            for one, key in zip(samples, stated, strict=True)
        ]

    def _described(self, photo: _Photo, file_name: str) -> tuple[str, dict[str, str]]:
        """Return the vehicle and the columns that the labels give."""
        vehicles = []
        columns: dict[str, str] = {}
        for labelled, *_ in photo.entries:
            vehicles += [self._spelt("", labelled.vehicle)] if labelled.vehicle else []
            for column, cell in labelled.columns.items():
                if not columns.get(column):
                    columns[column] = self._spelt(column, cell)
        if len(set(vehicles)) > 1:
            self._notes.add("Photos with two vehicles, which take the first", file_name)
        return next(iter(vehicles), ""), columns

    def _spelt(self, column: str, cell: str) -> str:
        """Return the first spelling of values that differ only in letter case."""
        return self._spellings.setdefault((column, fold(cell)), cell)

    def _region(
        self, sample: Sample, labelled: LabelledPhoto, shape: Shape, name: str, grade: int
    ) -> Region:
        assert shape.bbox is not None
        width, height, outline = sample.width, sample.height, shape.segmentation
        x, y, w, h = _in_pixels(shape.bbox, labelled, sample)
        if labelled.fractional and isinstance(outline, list):
            outline = [
                [n * side for n, side in zip(one, cycle((width, height)))] for one in outline
            ]
        if min(x + w, width) <= max(x, 0) or min(y + h, height) <= max(y, 0):
            self._notes.add(
                "Boxes with no area in the photo, which cannot be learnt", labelled.name
            )
        class_id = self._class_id(name, labelled)
        return Region((x, y, w, h), class_id, grade, shape.crowd, outline)

    def _class_id(self, name: str, labelled: LabelledPhoto) -> int:
        if fold(name) not in self._class_ids:
            raise OrdinalRCNNError(
                f"{labelled.origin}: {labelled.name} has the class {name!r:.60}, which the spec "
                f"does not list. {suggest(name, self._classes)} Correct the label, or add it to "
                "`classes` or `ignore_classes`."
            )
        return self._class_ids[fold(name)]


def _in_pixels(box: Box, labelled: LabelledPhoto, sample: Sample) -> Box:
    across, down = (sample.width, sample.height) if labelled.fractional else (1, 1)
    return box[0] * across, box[1] * down, box[2] * across, box[3] * down


def _prefix(folder: Path, root: Path) -> str:
    below = photo_name(folder.relative_to(root))
    return f"{below}/" if below else ""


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
                incomplete = first.incomplete and photo.incomplete
                joined = replace(first, shapes=first.shapes + photo.shapes, incomplete=incomplete)
                located[place] = name, joined, earlier + meanings
                continue
        located.append((name, photo, meanings))
    return located


def _below(name: str) -> str:
    """Return the place in the images folder of a photo that is not there."""
    name = photo_name(name)
    return name.rpartition("/")[2] if is_outside(name) or "/../" in name else name
