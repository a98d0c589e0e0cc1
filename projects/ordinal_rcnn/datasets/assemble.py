"""Joining a split's sources by the photos on disk, and making one `Sample` of each photo."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

from ..structures.annotations import Box, Region, Sample
from ..structures.errors import OrdinalRCNNError, suggest
from ..structures.grades import CLEAN, UNGRADED
from ..structures.masks import union
from ..structures.names import is_outside, photo_name
from ..structures.photos import PhotoError, photo_size
from ..structures.tables import fold
from .interpret import DEFAULT_CLASS, MARKED_CLEAN, Annotation, InterpretedSource
from .labels import Notes, PhotoLabels, Shape
from .photo_folder import PhotoFolder
from .readers import read_source
from .spec import Spec
from .tags import tag_names


class SourceEntry(NamedTuple):
    """What one source says of one photo."""

    source: InterpretedSource
    labels: PhotoLabels
    annotations: list[Annotation]

    @property
    def lists_all_boxes(self) -> bool:
        """Whether the photo has nothing to find but these annotations."""
        return not (self.source.is_photo_level or self.labels.incomplete)

    @property
    def is_labelled(self) -> bool:
        """Whether it says anything of the photo, if only that there is no box."""
        return bool(self.annotations) or self.lists_all_boxes


@dataclass(slots=True)
class JoinedPhoto:
    """One photo of a split, and what each source says of it."""

    path: Path
    name: str
    """Its name below its source's `images` folder."""
    entries: list[SourceEntry] = field(default_factory=list)


def join_sources(
    sources: Sequence[InterpretedSource], root: Path, folder_at: Callable[[Path], PhotoFolder]
) -> dict[str, JoinedPhoto]:
    """Return a split's photos by their names below `root`.

    A photo may be labelled once in a source of boxes, and once in a source of whole-photo grades.
    """
    photos: dict[str, JoinedPhoto] = {}
    labelled_by: dict[tuple[str, bool], PhotoLabels] = {}
    for source in sources:
        folder = folder_at(source.spec.images)
        prefix = folder_prefix(folder.path, root)
        for name, entry in _locate(source, folder):
            file_name, labels = prefix + name, entry.labels
            if file_name not in photos:
                photos[file_name] = JoinedPhoto(folder.path / folder.files.get(name, name), name)
            photos[file_name].entries.append(entry)
            if not entry.is_labelled:
                continue
            first = labelled_by.setdefault((file_name, source.is_photo_level), labels)
            if first is not labels:
                raise OrdinalRCNNError(
                    f"The photo {root / file_name} is labelled twice: as {first.name!r} in "
                    f"{first.origin} and as {labels.name!r} in {labels.origin}. Keep one set of "
                    "labels, or, for two photos of one name, keep each in its own folder."
                )
    return photos


def folder_prefix(folder: Path, root: Path) -> str:
    """Return what goes before a photo's name in `folder` to make its name below `root`."""
    below = photo_name(folder.relative_to(root))
    return f"{below}/" if below else ""


def _locate(source: InterpretedSource, folder: PhotoFolder) -> list[tuple[str, SourceEntry]]:
    """Return each photo's name in the folder. A table's rows for `a.jpg` and `A.JPG` are joined."""
    located: dict[object, tuple[str, SourceEntry]] = {}
    for labels, annotations in zip(source.labels.photos, source.annotations, strict=True):
        name = folder.find(labels) or _expected_name(labels.name)
        key: object = len(located)
        if labels.from_table:
            key = (labels.origin, fold(labels.name.rpartition("/")[0]), name)
        if key in located:
            earlier = located[key][1]
            incomplete = earlier.labels.incomplete and labels.incomplete
            labels = replace(earlier.labels, incomplete=incomplete)
            annotations = earlier.annotations + annotations
        located[key] = name, SourceEntry(source, labels, annotations)
    return list(located.values())


def _expected_name(reference: str) -> str:
    """Return where in the `images` folder a missing photo would be."""
    name = photo_name(reference)
    return name.rpartition("/")[2] if is_outside(name) or "/../" in name else name


class SampleBuilder:
    """Makes the samples of one split, and counts in `notes` whatever it leaves out.

    Args:
        has_boxes: whether the dataset has a box. If so, its classes are those of the boxes, and
            a label on a whole photo gives only a level.

    Attributes:
        unreadable: the photos that were left out because their size could not be read.
    """

    def __init__(self, spec: Spec, classes: Sequence[str], has_boxes: bool, notes: Notes) -> None:
        self.unreadable: list[Path] = []
        self._classes, self._has_boxes, self._notes = classes, has_boxes, notes
        self._class_ids = {fold(name): class_id for class_id, name in enumerate(classes)}
        self._ignored_classes = set(map(fold, spec.ignore_classes))

    def build(self, file_name: str, photo: JoinedPhoto) -> Sample | None:
        """Return a photo's sample, or None. It is opened only if its labels give no size."""
        if not any(entry.is_labelled for entry in photo.entries):
            self._notes.add("Photos left out because they have no label", file_name)
            return None
        sizes = [entry.labels.size for entry in photo.entries if entry.labels.size]
        try:
            size = sizes[0] if sizes else photo_size(photo.path)
        except PhotoError:
            self.unreadable.append(photo.path)
            self._notes.add("Photos left out because they are missing or broken", file_name)
            return None

        sample = self._sample(file_name, photo, size)
        has_labels = sample.regions or sample.class_grades or sample.stated_level > CLEAN
        if not (has_labels or sample.boxed):
            self._notes.add("Photos left out because none of their labels was kept", file_name)
            return None
        if sample.stated_level == CLEAN and sample.regions:
            reason = "Photos graded clean that have boxes, and take their worst box's grade"
            self._notes.add(reason, file_name)
        elif sample.is_contradictory:
            self._notes.add("Photos whose grade is not that of their worst box", file_name)
        return sample

    def _sample(self, file_name: str, photo: JoinedPhoto, size: tuple[int, int]) -> Sample:
        regions: list[Region] = []
        ignored: list[Box] = []
        class_grades: list[tuple[int, int]] = []
        levels: set[int] = set()
        lost_label = False  # a label was left out that may mean dirt
        for _, labels, annotations in photo.entries:
            ignored += [_box_in_pixels(box, labels, size) for box in labels.ignored]
            for annotation in annotations:
                shape, name, grade = annotation
                if fold(name) in self._ignored_classes:
                    self._notes.add(f"Labels of {name!r} left out by ignore_classes", labels.name)
                elif grade == MARKED_CLEAN and shape.bbox:
                    self._notes.add("Boxes left out because they mark a clean part", labels.name)
                elif grade == MARKED_CLEAN:
                    levels.add(CLEAN)
                elif shape.bbox and name:
                    regions.append(self._region(annotation, labels, size))
                elif shape.bbox:
                    ignored.append(_box_in_pixels(shape.bbox, labels, size))
                    self._notes.add("Boxes left out because they have no class", labels.name)
                # The rest are labels on the whole photo.
                elif self._has_boxes and grade != UNGRADED:
                    levels.add(grade + 1)
                elif self._has_boxes:
                    lost_label |= fold(name) in ("", DEFAULT_CLASS, *self._class_ids)
                    reason = "Labels on whole photos that give no grade (see `aliases`)"
                    self._notes.add(reason, f"{labels.name}: {_describe(shape)}")
                elif name:
                    class_grades.append((self._class_id(name, labels), grade))
                    if grade != UNGRADED:
                        levels.add(grade + 1)
                else:
                    lost_label = True
                    self._notes.add("Labels left out because they have no class", labels.name)

        # A shape of unknown extent was left out. A blank row in a table of grades is not one.
        lost_shape = any(
            labels.incomplete and (source.has_boxes or annotations)
            for source, labels, annotations in photo.entries
        )
        if regions and lost_shape:
            reason = "Photos that cannot teach or judge the detector, as a shape was left out"
            self._notes.add(reason, file_name)
        if len(levels) > 1 and self._has_boxes:
            self._notes.add("Photos with several grades, which take the worst", file_name)

        may_be_dirty = lost_label or lost_shape or bool(ignored or class_grades)
        level = max(levels, default=UNGRADED)
        if level == CLEAN and may_be_dirty:
            level = UNGRADED
        all_listed = any(entry.lists_all_boxes for entry in photo.entries)
        is_clean = level == CLEAN or (level == UNGRADED and all_listed and not may_be_dirty)
        return Sample(
            photo.path,
            file_name,
            *size,
            group=file_name,
            regions=tuple(regions),
            boxed=(bool(regions) or is_clean) and not lost_shape,
            stated_level=level,
            class_grades=tuple(class_grades),
            ignored=tuple(ignored),
        )

    def _region(self, annotation: Annotation, labels: PhotoLabels, size: tuple[int, int]) -> Region:
        shape, name, grade = annotation
        assert shape.bbox is not None
        x, y, w, h = box = _box_in_pixels(shape.bbox, labels, size)
        if min(x + w, size[0]) <= max(x, 0) or min(y + h, size[1]) <= max(y, 0):
            self._notes.add("Boxes with no area in the photo, which cannot be learnt", labels.name)
        segmentation = _segmentation_in_pixels(shape.segmentation, labels, size)
        return Region(box, self._class_id(name, labels), grade, shape.crowd, segmentation)

    def _class_id(self, name: str, labels: PhotoLabels) -> int:
        if fold(name) not in self._class_ids:
            raise OrdinalRCNNError(
                f"{labels.origin}: {labels.name} has the class {name!r:.60}, which the spec "
                f"does not list. {suggest(name, self._classes)} Correct the label, or add it to "
                "`classes` or `ignore_classes`."
            )
        return self._class_ids[fold(name)]


def _describe(tag: Shape) -> str:
    values = [value for name in tag.attribute_names() for value in tag.values(name)]
    return repr(" ".join(dict.fromkeys([*tag_names(tag), *values]))[:40])


def _box_in_pixels(box: Box, labels: PhotoLabels, size: tuple[int, int]) -> Box:
    if not labels.normalized:
        return box
    return box[0] * size[0], box[1] * size[1], box[2] * size[0], box[3] * size[1]


def _segmentation_in_pixels(segmentation: Any, labels: PhotoLabels, size: tuple[int, int]) -> Any:
    if not (labels.normalized and isinstance(segmentation, list)):
        return segmentation
    return [[n * side for n, side in zip(polygon, cycle(size))] for polygon in segmentation]


def read_subjects(
    spec: Spec, folder_at: Callable[[Path], PhotoFolder]
) -> dict[Path, list[PhotoLabels]]:
    """Read the spec's `subject`: by photo, the vehicle's outlines in each export that has some."""
    outlines = defaultdict(list)
    for entry in spec.subject:
        source, classes = spec.resolve(entry), set(map(fold, entry.classes))
        if not source.annotations.exists():
            raise OrdinalRCNNError(
                f"{spec.name}: the outlines of `subject` are not at {source.annotations}. Paths "
                f"are relative to `root`, which is {spec.root}."
            )
        found = False
        for photo in read_source(source).photos:
            shapes = [shape for shape in photo.shapes if shape.segmentation]
            if classes:
                shapes = [shape for shape in shapes if fold(shape.label or "") in classes]
            if shapes and (file := folder_at(source.images).find_file(photo)):
                outlines[file].append(replace(photo, shapes=shapes))
                found = True
        if not found:
            raise OrdinalRCNNError(
                f"{source.annotations} holds no polygon or mask of a photo in {source.images}. "
                "Check `images` and `classes` under `subject`; a box is not an outline."
            )
    return outlines


def with_subject(sample: Sample, outlines: Sequence[PhotoLabels]) -> Sample:
    """Give a sample the union of its outlines. With none, its subject is unknown, not empty."""
    if not outlines:
        return sample
    size, parts = (sample.width, sample.height), []
    for labels in outlines:
        if labels.size not in (None, size):
            raise OrdinalRCNNError(
                f"{labels.origin} outlines {labels.name} at a size of {labels.size}, but its "
                f"labels say {size}. Export both from the same photos."
            )
        parts += [_segmentation_in_pixels(x.segmentation, labels, size) for x in labels.shapes]
    return replace(sample, subject=union(parts, size))
