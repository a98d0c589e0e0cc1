"""Reading other detectors' COCO results, whose grade is a field or a part of the category.

Results hold image and category ids but no names, so several numberings are tried. The choice never
looks at the ground-truth boxes, which would favour the numbering with the best score.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, TypeAdapter

from ..datasets import Dataset
from ..datasets.readers.yolo import class_names
from ..datasets.spec import DEFAULT_ENCODING
from ..structures.annotations import Box
from ..structures.errors import OrdinalRCNNError, first_few, validating
from ..structures.folders import files_below
from ..structures.photos import PHOTO_SUFFIXES
from ..structures.predictions import Predictions
from ..structures.storage import read_json
from ..structures.tables import fold

_FIX = "Pass --coco-labels with the COCO file whose images and categories the results refer to."


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class _Result(_Record):
    image_id: str
    category_id: int
    bbox: Box
    score: float
    file_name: str | None = None
    grade: Any = None
    grade_probs: list[float] | None = None


class _Image(_Record):
    id: str
    file_name: str


class _Category(_Record):
    id: int
    name: str


class _Labels(_Record):
    images: list[_Image]
    categories: list[_Category]


class _Numbering(NamedTuple):
    """What a file's image ids and category ids may stand for."""

    name: str
    photos: Mapping[str, str]
    categories: Mapping[int, str]


def read_coco_results(
    path: Path, content: list[Any], dataset: Dataset, split: str, labels: Path | None = None
) -> tuple[Predictions, str]:
    """Return a list of COCO results as predictions, and a sentence on how its ids were read.

    Args:
        labels: the COCO file that gives the ids their meaning. Without it, the first numbering
            that has all the ids is taken, and one that has all their classes comes first.
    """
    with validating(path):
        results = TypeAdapter(list[_Result]).validate_python(content)
    numberings = [_coco_numbering(labels)] if labels else _candidate_numberings(dataset, split)
    converted, errors = {}, []
    for numbering in numberings:
        try:
            converted[numbering.name] = _convert(path, results, numbering, dataset)
        except OrdinalRCNNError as error:
            errors.append(error)
    if not converted:
        raise errors[0]
    boxes = {name: _box_set(predictions) for name, predictions in converted.items()}
    with_known_classes = [
        name
        for name in boxes
        if all(class_name in dataset.classes for class_name, *_ in boxes[name])
    ]
    first, *rest = with_known_classes or boxes
    note = f"The ids in {path.name} were read as those of {first}."
    if others := [name for name in rest if boxes[name] != boxes[first]]:
        note += f" They also fit {first_few(others)}. Is that what was meant? {_FIX}"
    return converted[first], note


def _candidate_numberings(dataset: Dataset, split: str) -> Iterator[_Numbering]:
    labelled, sources = dataset.split(split), dataset.spec.sources(split)
    native = [source for source in sources if source.format in ("coco", "yolo")]
    if len(native) == 1 and native[0].format == "yolo":
        # Ultralytics names a photo by its stem, and counts classes from 1; it once did from 0.
        file, names = class_names(native[0])
        on_disk = files_below(labelled.root, PHOTO_SUFFIXES) if labelled.root.is_dir() else []
        photos = _by_stem(on_disk) | _by_stem([sample.file_name for sample in labelled.samples])
        for first in (1, 0):
            categories = {number + first: name for number, name in names.items()}
            yield _Numbering(f"{file.name}, counted from {first}", photos, categories)
    elif len(native) == 1 and native[0].annotations.is_file():
        yield _coco_numbering(native[0].annotations, native[0].encoding)
    by_position = {
        str(number): sample.file_name for number, sample in enumerate(labelled.samples, 1)
    }
    yield _Numbering("`dataset export`", by_position, dict(enumerate(labelled.classes, 1)))
    yield _Numbering("Detectron2's catalog", by_position, dict(enumerate(labelled.classes)))


def _by_stem(names: Iterable[str]) -> dict[str, str]:
    """Index the names whose stem is unique. A numeric stem loses its leading zeros."""
    stems = defaultdict(list)
    for name in names:
        stem = PurePosixPath(name).stem
        stems[str(int(stem)) if stem.isdecimal() else stem].append(name)
    return {stem: found[0] for stem, found in stems.items() if len(found) == 1}


def _coco_numbering(path: Path, encoding: str = DEFAULT_ENCODING) -> _Numbering:
    with validating(path):
        labels = _Labels.model_validate(read_json(path, encoding))
    photos = {image.id: image.file_name for image in labels.images}
    return _Numbering(path.name, photos, {each.id: each.name for each in labels.categories})


def _category_meanings(dataset: Dataset) -> dict[str, tuple[str, int | None]]:
    """Map the names that a category may have, such as `heavy-mud`, to a class and a grade."""
    grades = {fold(name): grade for grade, name in enumerate(dataset.grades)}
    aliases = dataset.spec.aliases.items()
    grades |= {fold(name): grades[fold(to)] for name, to in aliases if fold(to) in grades}
    own_template = dataset.spec.grade_from.class_name if dataset.spec.grade_from else None
    templates = ["{grade} {class}", "{class} {grade}", own_template or "{class}{grade}"]
    if len(dataset.classes) == 1:
        templates.append("{grade}")
    meanings: dict[str, tuple[str, int | None]] = {
        _normalise(template.replace("{grade}", word).replace("{class}", name)): (name, grade)
        for template in templates
        for name in dataset.classes
        for word, grade in grades.items()
    }
    return meanings | {_normalise(name): (name, None) for name in dataset.classes}


def _normalise(name: str) -> str:
    return re.sub(r"[\s_\-/:()]+", " ", fold(name)).strip()


def _convert(
    path: Path, results: Sequence[_Result], numbering: _Numbering, dataset: Dataset
) -> Predictions:
    # A photo with no result is one in which nothing was found.
    photos: dict[str, list[dict[str, Any]]] = {name: [] for name in numbering.photos.values()}
    meanings = _category_meanings(dataset)
    classes = {n: meanings.get(_normalise(x), (x, None)) for n, x in numbering.categories.items()}
    for number, result in enumerate(results, 1):
        where = f"{path}: result {number}"
        own_name = result.file_name if result.file_name in photos else None
        file_name = own_name or numbering.photos.get(result.image_id)
        if file_name is None or result.category_id not in classes:
            key = "image_id" if file_name is None else "category_id"
            raise OrdinalRCNNError(
                f"{where} has the {key} {getattr(result, key)}, which is not one of "
                f"{numbering.name}. {_FIX}"
            )
        name, category_grade = classes[result.category_id]
        grade = category_grade if result.grade is None else result.grade
        if grade is None:
            raise OrdinalRCNNError(
                f"{where} has no `grade`, and its category {name!r} does not name one of "
                f"{first_few(dataset.grades)}. Add the grade to each result. For flat classes: "
                f"{_FIX}"
            )
        if category_grade not in (None, grade) and result.grade_probs:
            raise OrdinalRCNNError(f"{where} has another grade than its category. {_FIX}")
        fields = {"bbox": result.bbox, "score": result.score, "grade_probs": result.grade_probs}
        photos[file_name].append({"class": name, "grade": grade, **fields})
    with validating(path):
        return Predictions.model_validate(
            {
                "classes": list(dict.fromkeys(name for name, _ in classes.values())),
                "grades": dataset.grades,
                "score_threshold": 0,
                "images": [{"file_name": n, "detections": found} for n, found in photos.items()],
            }
        )


def _box_set(predictions: Predictions) -> set[tuple[Any, ...]]:
    return {
        (each.class_name, each.grade, each.bbox, PurePosixPath(photo.file_name).name)
        for photo in predictions.images
        for each in photo.detections
    }
