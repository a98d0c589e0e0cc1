"""Reading other detectors' COCO results, whose grade is a field or a part of the category.

Results hold ids and no names. The ids may be those of the dataset's own label file, of
`dataset export`, or of Detectron2's catalog, so each numbering that fits is tried.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter

from ..annotations import Dataset
from ..annotations.readers.yolo import class_names
from ..annotations.spec import DEFAULT_ENCODING
from ..core.errors import OrdinalRCNNError, first_few, validating
from ..core.predictions import Predictions
from ..core.records import Box, Split
from ..core.storage import read_json
from ..core.tables import fold
from .matching import match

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


@dataclass(frozen=True)
class _Numbering:
    name: str
    photos: Mapping[str, str]
    categories: Mapping[int, str]
    stated: bool = False
    """A COCO file gives these ids, so they are believed unless others fit better."""


def read_coco_results(
    path: Path, content: list[Any], dataset: Dataset, split: str, labels: Path | None = None
) -> tuple[Predictions, str]:
    """Return a list of COCO results as predictions, and a sentence on how its ids were read.

    Args:
        labels: the COCO file that gives the ids their meaning, if it is not the dataset's own.
    """
    with validating(path):
        results = TypeAdapter(list[_Result]).validate_python(content)
    truth = dataset.split(split)
    meanings = _category_meanings(dataset)
    readings: list[tuple[int, _Numbering, Predictions]] = []
    faults = []
    for numbering in [_of_file(labels)] if labels else _numberings(dataset, split):
        try:
            predictions = _convert(path, results, numbering, truth, meanings)
            if all(_boxes(predictions) != _boxes(other) for _, _, other in readings):
                hits = len(match(truth, predictions).hits()[0])
                readings.append((hits, numbering, predictions))
        except OrdinalRCNNError as error:
            faults.append(error)
    if not readings:
        raise faults[0]
    (hits, best, predictions), *others = sorted(readings, key=lambda reading: -reading[0])
    if others and not best.stated and 2 * others[0][0] > hits:
        raise OrdinalRCNNError(
            f"The ids in {path} fit both {best.name} and {others[0][1].name}. {_FIX}"
        )
    return predictions, f"The ids in {path.name} were read as those of {best.name}."


def _numberings(dataset: Dataset, split: str) -> Iterator[_Numbering]:
    truth, (source, *more) = dataset.split(split), dataset.spec.sources(split)
    counted = {str(number): sample.file_name for number, sample in enumerate(truth.samples, 1)}
    if not more and source.format == "coco" and source.annotations.is_file():
        yield _of_file(source.annotations, source.encoding)
    if not more and source.format == "yolo":
        # Ultralytics names a photo by its stem, and has counted its classes from 0 and from 1.
        file, names = class_names(source)
        stems = defaultdict(list)
        for sample in truth.samples:
            stem = PurePosixPath(sample.file_name).stem
            stems[str(int(stem)) if stem.isdecimal() else stem].append(sample.file_name)
        photos = {stem: found[0] for stem, found in stems.items() if len(found) == 1}
        for first in (0, 1):
            categories = {number + first: name for number, name in names.items()}
            yield _Numbering(f"{file.name}, counted from {first}", photos, categories)
    yield _Numbering("`dataset export`", counted, dict(enumerate(truth.classes, 1)))
    yield _Numbering("Detectron2's catalog", counted, dict(enumerate(truth.classes)))


def _of_file(path: Path, encoding: str = DEFAULT_ENCODING) -> _Numbering:
    with validating(path):
        labels = _Labels.model_validate(read_json(path, encoding))
    photos = {image.id: image.file_name for image in labels.images}
    categories = {category.id: category.name for category in labels.categories}
    return _Numbering(path.name, photos, categories, stated=True)


def _category_meanings(dataset: Dataset) -> dict[str, tuple[str, int | None]]:
    """Map the names that a category may have, such as `heavy-mud`, to a class and a grade."""
    grades = {fold(name): grade for grade, name in enumerate(dataset.grades)}
    grades |= {fold(name): grades[fold(to)] for name, to in dataset.spec.aliases.items()}
    template = dataset.spec.grade_from and dataset.spec.grade_from.class_name
    templates = ["{grade} {class}", "{class} {grade}", template or "{class}{grade}"]
    templates += ["{grade}"] * (len(dataset.classes) == 1)
    meanings: dict[str, tuple[str, int | None]] = {
        _key(form.replace("{grade}", word).replace("{class}", name)): (name, grade)
        for form in templates
        for name in dataset.classes
        for word, grade in grades.items()
    }
    return meanings | {_key(name): (name, None) for name in dataset.classes}


def _key(name: str) -> str:
    return re.sub(r"[\s_\-/:()]+", " ", fold(name)).strip()


def _convert(
    path: Path,
    results: Sequence[_Result],
    numbering: _Numbering,
    truth: Split,
    meanings: Mapping[str, tuple[str, int | None]],
) -> Predictions:
    # A photo with no result is one in which nothing was found.
    photos: dict[str, list[dict[str, Any]]] = {name: [] for name in numbering.photos.values()}
    classes = {
        number: meanings.get(_key(name), (name, None))
        for number, name in numbering.categories.items()
    }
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
        name, grade = classes[result.category_id]
        grade = grade if result.grade is None else result.grade
        if grade is None:
            raise OrdinalRCNNError(
                f"{where} has no `grade`, and its category {name!r} does not name one of "
                f"{first_few(truth.grades)}. Add the grade to each result. For flat classes: {_FIX}"
            )
        fields = {"bbox": result.bbox, "score": result.score, "grade_probs": result.grade_probs}
        photos[file_name].append({"class": name, "grade": grade, **fields})
    with validating(path):
        return Predictions.model_validate(
            {
                "classes": list(dict.fromkeys(name for name, _ in classes.values())),
                "grades": truth.grades,
                "score_threshold": 0,
                "images": [{"file_name": n, "detections": found} for n, found in photos.items()],
            }
        )


def _boxes(predictions: Predictions) -> set[tuple[Any, ...]]:
    return {
        (PurePosixPath(photo.file_name).name, found.bbox, found.class_name, found.grade)
        for photo in predictions.images
        for found in photo.detections
    }
