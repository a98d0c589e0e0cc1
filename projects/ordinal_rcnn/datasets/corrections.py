"""Reading a labelling tool's export as corrections: only what a person has vouched for."""

from dataclasses import replace
from pathlib import Path

from ..structures.errors import OrdinalRCNNError
from ..structures.grades import CLEAN, CLEAN_NAME, UNGRADED
from ..structures.records import Sample, Split
from ..structures.storage import read_json
from .dataset import Dataset
from .interpret import BLANK_VALUES, PHOTO_GRADE, raw_values
from .raw import LabelledPhoto, Labels, Shape
from .readers import read_source
from .spec import Format, GradeFrom, Source, SourceSpec, value_key
from .writers.preannotations import CONFIRMED, GRADE

_SPLIT = "corrections"


def read_corrections(
    dataset: Dataset, labels: Path, images: Path, format_: Format | None, all_reviewed: bool
) -> Split:
    """Read an export by the dataset's grades, aliases and rules for vehicles.

    Args:
        all_reviewed: take every photo in it. Otherwise those that may be untouched are left out.
    """
    if not (labels.exists() and images.is_dir()):
        missing = f"The folder {images}" if labels.exists() else f"The export {labels}"
        raise OrdinalRCNNError(f"{missing} is not there. Check the path.")
    format_ = format_ or _format_of(labels)
    place = SourceSpec(annotations=labels.resolve(), images=images.resolve(), format=format_)
    # The folder's other photos are simply not labelled yet.
    changes = {"splits": {_SPLIT: (place,)}, "unlabelled": (place.images,)}
    spec = dataset.spec.model_copy(update=changes)
    # Pre-annotations and the depot's marks say `grade`, whatever the dataset's own labels do.
    found = read_source(replace(spec.sources(_SPLIT)[0], grade_from=GradeFrom()))
    shapes = [shape for photo in found.photos for shape in photo.shapes]
    if any(shape.attribute(name) is not None for shape in shapes for name in (GRADE, PHOTO_GRADE)):
        spec = spec.model_copy(
            update={"grade_from": GradeFrom(attribute=GRADE), "class_from": None}
        )
    if CLEAN_NAME not in map(value_key, (*spec.grades, *spec.clean, *spec.aliases, *spec.ungraded)):
        spec = spec.model_copy(update={"clean": (*spec.clean, CLEAN_NAME)})
    if found.has_boxes and not any(dataset.split(name).has_boxes for name in dataset.split_names):
        spec = spec.model_copy(update={"classes": ()})

    def reviewed(source: Source, _: str) -> Labels:
        read, kept = read_source(source), []
        for photo in read.photos:
            if all_reviewed or _was_reviewed(photo, format_):
                kept.append(
                    replace(photo, shapes=[s for s in photo.shapes if not _is_blank_tag(s)])
                )
            else:
                read.notes.add(
                    "Photos left out because nothing shows that they were looked at "
                    "(--all-reviewed takes them)",
                    photo.name,
                )
        return replace(read, photos=kept)

    return Dataset(spec, dataset.path, reviewed).split(_SPLIT)


def corrected(old: Sample, new: Sample) -> Sample:
    """Return a photo with its new labels. An old label stays if the new ones leave it standing."""
    result = replace(new, path=old.path, file_name=old.file_name, group=old.group)
    result = replace(result, columns={**new.columns, **old.columns})
    if new.vehicle and not old.vehicle:
        result = replace(result, group=new.group)
    if old.regions and not (new.boxed or new.regions):
        return replace(result, regions=old.regions, boxed=old.boxed, ignored=old.ignored)
    if new.regions and new.stated_level == UNGRADED and old.stated_level > CLEAN:
        kept = replace(result, stated_level=old.stated_level)
        return result if kept.is_contradictory else kept
    return result


def _format_of(labels: Path) -> Format:
    match labels.suffix.lower():
        case ".xml":
            return "cvat"
        case ".csv":
            return "csv"
        case ".json":
            return "label_studio" if isinstance(read_json(labels), list) else "coco"
    raise OrdinalRCNNError(f"Cannot tell the format of {labels}. Unpack it, or give --format.")


def _was_reviewed(photo: LabelledPhoto, format_: Format) -> bool:
    """Label Studio's reader returns what was submitted. Other tools export every photo."""
    for shape in photo.shapes:
        if (ticked := shape.attribute(CONFIRMED)) is not None and shape.bbox is None:
            return str(ticked).lower() == "true" or shape.attribute(PHOTO_GRADE) == CLEAN_NAME
    return bool(photo.shapes) or photo.incomplete or format_ == "label_studio"


def _is_blank_tag(shape: Shape) -> bool:
    level = None if shape.bbox else shape.attribute(PHOTO_GRADE)
    return level is not None and set(raw_values(level)) <= set(BLANK_VALUES)
