"""Merges a labelling tool's export into a dataset, taking only what a person has reviewed."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from scipy.optimize import linear_sum_assignment

from ..structures.annotations import Sample, Split
from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.grades import CLEAN, CLEAN_NAME, UNGRADED
from ..structures.outputs import require_new
from ..structures.storage import locked, read_json, write_text
from ..structures.tables import TABLE_SUFFIXES, fold
from ..structures.vehicles import name_key
from ..structures.wording import counted
from .audit import DecodedPhoto, box_iou
from .coco_writer import dataset_files
from .dataset import Dataset
from .duplicates import find_duplicates
from .gathering import Originals, gathered_name, is_shown
from .interpret import PHOTO_GRADE
from .labels import BLANK_VALUES, Labels, PhotoLabels, Shape
from .pool import (
    Constraint,
    NewDatasetResult,
    assign_splits,
    assign_without_leaks,
    decode_samples,
    pool_samples,
    usable_unlabelled,
)
from .preannotations import CONFIRMED, GRADE
from .readers import read_source
from .spec import SPEC_NAME, Format, GradeFrom, Source, SourceSpec, value_key

COMMENT = "From `ordinal-rcnn dataset merge`."

_SAME_BOX_IOU = 0.5
_EXPORT_SPLIT = "corrections"
_NEW = ""
"""The `split` of a photo that is not in the dataset yet."""


def read_corrections(
    dataset: Dataset, labels: Path, originals: Originals, format_: Format | None, all_reviewed: bool
) -> Split:
    """Read an export with the dataset's grades, aliases and rules for vehicles.

    Args:
        all_reviewed: take every photo in it. Otherwise those that may be untouched are left out.
    """
    format_ = format_ or _guess_format(labels)
    entry = SourceSpec(annotations=labels.resolve(), images=originals.folder, format=format_)
    if format_ in ("cvat", "label_studio"):  # they write UTF-8, whatever the dataset's tables use
        entry = entry.model_copy(update={"encoding": "utf-8-sig"})
    changes: dict[str, object] = {
        "splits": {_EXPORT_SPLIT: (entry,)},
        "unlabelled": (entry.images,),  # the folder's other photos are not labelled yet
    }
    # `split` and `merge` write `vehicle_folders: false`, which holds only for the photos they list.
    samples = (sample for name in dataset.split_names for sample in dataset.split(name).samples)
    if dataset.spec.vehicle_folders is False and any(map(_is_in_vehicle_folder, samples)):
        changes["vehicle_folders"] = None
    spec = dataset.spec.model_copy(update=changes)
    # Pre-annotations and the depot's export say `grade`, whatever the dataset's own labels do.
    preview = read_source(replace(spec.sources(_EXPORT_SPLIT)[0], grade_from=GradeFrom()))
    shapes = [shape for photo in preview.photos for shape in photo.shapes]
    if any(shape.attribute(name) is not None for shape in shapes for name in (GRADE, PHOTO_GRADE)):
        changes |= {"grade_from": GradeFrom(attribute=GRADE), "class_from": None}
    if CLEAN_NAME not in map(value_key, (*spec.grades, *spec.clean, *spec.aliases, *spec.ungraded)):
        changes["clean"] = (*spec.clean, CLEAN_NAME)
    if preview.has_boxes and not any(dataset.split(x).has_boxes for x in dataset.split_names):
        changes["classes"] = ()  # the first boxes bring their own classes

    def read_reviewed(source: Source, _: str) -> Labels:
        export, reviewed = read_source(source), []
        for photo in export.photos:
            if all_reviewed or _was_reviewed(photo, format_):
                shapes = [shape for shape in photo.shapes if not _is_blank_tag(shape)]
                reviewed.append(originals.rename(replace(photo, shapes=shapes)))
            else:
                export.notes.add(
                    "Photos left out because nothing shows that they were looked at "
                    "(--all-reviewed takes them)",
                    photo.name,
                )
        return replace(export, photos=reviewed)

    spec = dataset.spec.model_copy(update=changes)
    return Dataset(spec, dataset.path, read_reviewed, is_new=True).split(_EXPORT_SPLIT)


def _is_in_vehicle_folder(sample: Sample) -> bool:
    return sample.vehicle in sample.file_name.split("/")[:-1]


def _guess_format(labels: Path) -> Format:
    match labels.suffix.lower():
        case ".xml":
            return "cvat"
        case suffix if suffix in TABLE_SUFFIXES:
            return "csv"
        case ".json":
            return "label_studio" if isinstance(read_json(labels), list) else "coco"
        case ".zip":
            raise OrdinalRCNNError(f"{labels} is an archive. Unpack it, and give its label file.")
    raise OrdinalRCNNError(
        f"Cannot tell the format of {labels}. Give the label file itself, or add --format."
    )


def _was_reviewed(photo: PhotoLabels, format_: Format) -> bool:
    for shape in photo.shapes:
        if shape.bbox is None and (confirmed := shape.attribute(CONFIRMED)) is not None:
            return str(confirmed).lower() == "true" or shape.attribute(PHOTO_GRADE) == CLEAN_NAME
    # Label Studio's reader returns only submitted tasks. Other tools export every photo.
    return bool(photo.shapes) or photo.incomplete or format_ == "label_studio"


def _is_blank_tag(shape: Shape) -> bool:
    level = None if shape.bbox else shape.attribute(PHOTO_GRADE)
    return level is not None and set(shape.values(PHOTO_GRADE)) <= set(BLANK_VALUES)


def merge_corrections(
    dataset: Dataset, corrections: Split, labels: Path, images: Path, output: Path, split: str
) -> NewDatasetResult:
    """Write the dataset with the corrections applied. No photo changes its split.

    Args:
        corrections: what `read_corrections` read from `labels` and `images`.
        split: takes the new photos, except those whose vehicle or duplicate is in another.
    """
    result = NewDatasetResult(output / SPEC_NAME)
    new = decode_samples(dataset, [(_NEW, x) for x in corrections.every_photo()], result)
    if not new:
        reasons = "".join(f"\n  {line}" for line in (*corrections.notes, *result.problems))
        raise OrdinalRCNNError(f"{labels} has no reviewed photo that is in {images}.{reasons}")
    if resized := [
        x.sample for x in new if x.fingerprint.size != (x.sample.width, x.sample.height)
    ]:
        names = first_few([dataset.name_of(sample.path) for sample in resized])
        raise OrdinalRCNNError(
            f"{labels} was drawn on photos of another size or rotation than {names}. "
            "Give --images the folder of the photos that were labelled."
        )
    result.notes += [f"{labels.name}: {note}" for note in corrections.notes]
    old = decode_samples(dataset, pool_samples(dataset, result), result)
    classes, old, new = _unify_classes(dataset, corrections, old, new, result)
    photos = _apply_corrections(dataset, old, new, result)

    constraints = [
        Constraint(name_key(photo.sample.vehicle or "") or index, photo.split or None)
        for index, photo in enumerate(photos)
    ]
    assigned = assign_without_leaks(
        photos,
        [photo.split for photo in photos],
        lambda duplicates: assign_splits(constraints, duplicates, {split: 1}),
    ).splits

    splits: dict[str, list[Sample]] = {name: [] for name in dataset.split_names}
    added: Counter[str] = Counter()
    left_out = []
    for photo, name in zip(photos, assigned, strict=True):
        if name is None:
            left_out.append(dataset.name_of(photo.sample.path))
            continue
        splits[name].append(photo.sample)
        if photo.split == _NEW:
            added[name] += 1
    result.notes += [f"Added {counted(n, 'new photo')} to {name}." for name, n in added.items()]
    result.notes += _classes_missing_from_val(classes, splits)
    if left_out:
        result.problems.append(
            f"Left out {counted(len(left_out), 'new photo')} whose vehicles or copies are in "
            f"several splits: {first_few(left_out, 20)}."
        )

    texts = dataset_files(
        dataset,
        output,
        splits=splits,
        classes=classes,
        unlabelled=usable_unlabelled(dataset, photos, assigned, result),
        comment=COMMENT,
        extra_folders=[images.resolve()],
    )
    write_new_dataset(output, texts)
    return result


def write_new_dataset(output: Path, texts: Mapping[str, str]) -> None:
    """Write the files from `dataset_files` into a new or empty folder."""
    with locked(output):
        require_new(output)  # another run may have filled it meanwhile
        for file_name, text in texts.items():
            write_text(output / file_name, text)


def describe_removed_boxes(
    dataset: Dataset, changes: Sequence[tuple[Sample, Sample]], reason: str
) -> list[str]:
    """Name every photo that loses a box, given pairs of a photo's old and new labels.

    A box that was only adjusted, regraded or given another class is not lost.
    """
    removed: Counter[str] = Counter()
    for old, new in changes:
        before, after = ([*(r.bbox for r in x.regions), *x.ignored] for x in (old, new))
        is_same = box_iou(before, after) >= _SAME_BOX_IOU
        if lost := len(before) - int(is_same[linear_sum_assignment(is_same, maximize=True)].sum()):
            removed[dataset.name_of(old.path)] += lost
    if not removed:
        return []
    heading = (
        f"Removed {counted(removed.total(), 'box')} from {counted(len(removed), 'photo')}, "
        f"{reason}:"
    )
    return [heading, *(f"  {name}: {counted(n, 'box')}" for name, n in removed.items())]


def _unify_classes(
    dataset: Dataset,
    corrections: Split,
    old: list[DecodedPhoto],
    new: list[DecodedPhoto],
    result: NewDatasetResult,
) -> tuple[tuple[str, ...], list[DecodedPhoto], list[DecodedPhoto]]:
    """Return the merged classes, and the old and new photos with their class ids remapped.

    If either side has boxes, only the classes of boxes remain.
    """
    had_boxes = any(photo.sample.regions for photo in old)
    has_boxes = had_boxes or corrections.has_boxes
    names = {}
    if had_boxes or not has_boxes:
        names = {fold(name): name for name in dataset.classes}
    if corrections.has_boxes or not has_boxes:
        added = [name for name in corrections.classes if fold(name) not in names]
        if added:
            result.notes.append(f"New classes: {first_few(added, 20)}.")
        names |= {fold(name): name for name in added}
    if has_boxes and any(photo.sample.class_grades for photo in old):
        result.notes.append("There are boxes now, so labels on whole photos keep only their grade.")
    ids = {key: class_id for class_id, key in enumerate(names)}

    def remap(photo: DecodedPhoto, classes: Sequence[str]) -> DecodedPhoto:
        sample = photo.sample
        regions = tuple(replace(r, class_id=ids[fold(classes[r.class_id])]) for r in sample.regions)
        labels = () if has_boxes else sample.class_grades
        class_grades = tuple((ids[fold(classes[class_id])], grade) for class_id, grade in labels)
        return photo._replace(sample=replace(sample, regions=regions, class_grades=class_grades))

    old = [remap(photo, dataset.classes) for photo in old]
    new = [remap(photo, corrections.classes) for photo in new]
    return tuple(names.values()), old, new


def _apply_corrections(
    dataset: Dataset,
    old: Sequence[DecodedPhoto],
    new: Sequence[DecodedPhoto],
    result: NewDatasetResult,
) -> list[DecodedPhoto]:
    """Return the old photos, corrected, and then those that match none by path or by pixels."""
    photos = list(old)
    by_name = {dataset.name_of(photo.sample.path): [index] for index, photo in enumerate(old)}
    by_pixels, by_converted_name = defaultdict(list), defaultdict(list)
    for index, (_, sample, fingerprint) in enumerate(old):
        by_pixels[fingerprint.digest, fingerprint.size].append(index)
        if not is_shown(sample.path.name):
            by_converted_name[gathered_name(sample.path.name), fingerprint.size].append(index)
    changes = []
    for photo in new:
        # A JPEG that `--gather` made of a photo has nearly its pixels, and tells its name.
        same_pixels = by_pixels[photo.fingerprint.digest, photo.fingerprint.size] or [
            index
            for index in by_converted_name[photo.sample.path.name, photo.fingerprint.size]
            if find_duplicates([old[index].fingerprint, photo.fingerprint], [0, 1])
        ]
        matches = by_name.get(dataset.name_of(photo.sample.path), same_pixels)
        for index in matches:
            # An export may hold one photo twice, under two names. The second corrects the first.
            before = photos[index].sample
            photos[index] = old[index]._replace(sample=_correct(before, photo.sample))
            changes.append((before, photos[index].sample))
        if not matches:
            photos.append(photo)
    changed = Counter(a.split for a, b in zip(old, photos, strict=False) if a.sample != b.sample)
    result.notes += [f"Corrected {counted(n, 'photo')} of {name}." for name, n in changed.items()]
    result.notes += describe_removed_boxes(
        dataset, changes, "as the export replaces all of a photo's boxes, and lacks these"
    )
    return photos


def _correct(old: Sample, new: Sample) -> Sample:
    """Return a photo with its new labels, and those of its old ones that still apply."""
    group = new.group if new.vehicle and not old.vehicle else old.group
    columns = {**new.columns, **old.columns}
    sample = replace(new, path=old.path, file_name=old.file_name, group=group, columns=columns)
    if old.regions and not (new.boxed or new.regions):  # a dirty grade alone keeps the old boxes
        return replace(sample, regions=old.regions, boxed=old.boxed, ignored=old.ignored)
    if new.regions and new.stated_level == UNGRADED and old.stated_level > CLEAN:
        with_old_level = replace(sample, stated_level=old.stated_level)
        if not with_old_level.is_contradictory:
            return with_old_level
    return sample


def _classes_missing_from_val(
    classes: Sequence[str], splits: Mapping[str, Sequence[Sample]]
) -> list[str]:
    if "val" not in splits:  # training makes one
        return []
    boxed = {
        name: {region.class_id for x in samples for region in x.regions if not region.crowd}
        for name, samples in splits.items()
    }
    missing = set().union(*boxed.values()) - boxed["val"]
    return [
        f"Warning: val has no box of {classes[class_id]!r}, so nothing will score it. Label "
        "some on other vehicles, and merge them with --split val."
        for class_id in sorted(missing)
    ]
