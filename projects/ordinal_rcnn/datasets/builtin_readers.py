"""Readers for the built-in benchmarks that have an annotation format of their own."""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from ..structures.folders import files_below
from ..structures.masks import from_patch
from ..structures.photos import PHOTO_SUFFIXES
from ..structures.storage import read_json, read_text
from ..structures.tables import read_table
from .labels import Labels, PhotoLabels, Shape
from .readers import coco, read_source
from .readers.files import label_files, parsing
from .readers.geometry import Outline, corner_box, polygons, size_of
from .spec import Source

GradeOf = Callable[[float], str]
"""Bins a number, such as an age, and returns the name of its grade."""

_MIN_REGION_AREA = 16  # pixels


def _hash_split(group: str) -> str:
    """Put a fifth of all groups in `val`, by a hash that is the same on every machine."""
    return "val" if int(hashlib.sha256(group.encode()).hexdigest(), 16) % 5 == 0 else "train"


def read_tomatod(source: Source, split: str) -> Labels:
    """Take the categories from the training file: the test file has all three names in one."""
    training = source.annotations.with_name("tomatOD_train.json")
    path = training if training.exists() else source.annotations
    with parsing(path, "the file", "COCO"):
        categories = read_json(path)["categories"]
        if isinstance(names := categories[0]["name"], list):
            categories = [{"id": id_, "name": name} for id_, name in enumerate(names, 1)]
    return coco.read(source, categories)


def read_xbd(source: Source, split: str) -> Labels:
    """Read the post-disaster tiles, whose buildings are WKT polygons in pixels."""
    labels = Labels()
    for path in label_files(source, ".json"):
        if not path.stem.endswith("_post_disaster"):
            continue
        with parsing(path, "the file", "xBD"):
            document = read_json(path)
            metadata = document.get("metadata", {})
            size = size_of(metadata.get("width"), metadata.get("height"))
            photo = PhotoLabels(path.stem, path, size)
            photo.columns = {"disaster": path.stem.partition("_")[0]}
            for building in document["features"]["xy"]:
                outer_ring = building["wkt"].rpartition("((")[2].partition(")")[0]
                box, outline = polygons(outer_ring.replace(",", " ").split())
                photo.shapes.append(Shape(None, box, building["properties"], False, outline))
        labels.photos.append(photo)
    return labels


def read_woodscape(source: Source, split: str, grade_of: GradeOf) -> Labels:
    """Box each connected patch of soiling, and grade it by the median of its mask values."""
    labels = Labels()
    is_unsplit = source.annotations.name == "gt_labels"
    for path in label_files(source, ".png"):
        # Neighbouring frames are near-duplicates, so each hundred of them stays in one split.
        run = f"frames {path.stem.partition('_')[0][:-2]}xx" if is_unsplit else ""
        if is_unsplit and _hash_split(run) != split:
            continue
        photo = PhotoLabels(path.stem, path, vehicle=run)
        photo.columns = {"camera": path.stem.rpartition("_")[2]}
        with parsing(path, "the mask", "WoodScape soiling"):
            for (box, outline), values in _components(path, photo, labels):
                if values.max() > 3:
                    raise ValueError(f"it holds the value {values.max()}; values are 0 to 3")
                grade = grade_of(float(np.median(values)))
                photo.shapes.append(Shape(None, box, {"grade": grade}, False, outline))
        labels.photos.append(photo)
    return labels


def read_mvtec(source: Source, split: str, grade_of: GradeOf) -> Labels:
    """Box each connected defect. Only the publisher's test photos have any, so we split those."""
    labels = Labels()
    for name in files_below(source.images, PHOTO_SUFFIXES):
        parts = name.split("/")
        if len(parts) != 4 or parts[1] not in ("train", "test"):
            continue
        category, official_split, defect, base = parts
        if split != ("train" if official_split == "train" else _hash_split(name)):
            continue
        photo = PhotoLabels(name, source.images, vehicle=name)
        photo.columns = {"category": category, "defect": defect}
        if defect != "good":
            mask = (
                source.images / category / "ground_truth" / defect / f"{Path(base).stem}_mask.png"
            )
            for (box, outline), pixels in _components(mask, photo, labels):
                grade = grade_of(float(pixels.size / np.prod(photo.size or 1)))
                photo.shapes.append(Shape(None, box, {"grade": grade}, False, outline))
        labels.photos.append(photo)
    return labels


def _components(
    path: Path, photo: PhotoLabels, labels: Labels
) -> Iterator[tuple[Outline, np.ndarray]]:
    """Yield each connected component's outline and mask values, and set `photo.size`."""
    from scipy import ndimage  # slow to import, and few datasets need it

    with Image.open(path) as image:
        photo.size, mask = image.size, np.asarray(image.getchannel(0))
    component_ids, _ = ndimage.label(mask, structure=np.ones((3, 3)))
    for number, (rows, columns) in enumerate(ndimage.find_objects(component_ids), 1):
        patch = component_ids[rows, columns] == number
        values = mask[rows, columns][patch]
        box = corner_box(columns.start, rows.start, columns.stop, rows.stop)
        if values.size < _MIN_REGION_AREA:
            photo.ignored.append(box)
            labels.notes.add(f"Specks of under {_MIN_REGION_AREA} pixels left out", photo.name)
        else:
            yield (box, from_patch(patch, columns.start, rows.start, image.size)), values


def read_aptos(source: Source, split: str) -> Labels:
    """Split the training table, because the test labels are withheld."""
    labels = read_source(source)
    return replace(labels, photos=[one for one in labels.photos if _hash_split(one.name) == split])


def read_eyepacs(source: Source, split: str) -> Labels:
    """Take the public part of the test set as `val`, and the private part as `test`."""
    labels = read_source(source)
    if usage := {"val": "Public", "test": "Private"}.get(split):
        labels.photos = [one for one in labels.photos if one.shapes[0].attribute("usage") == usage]
    return labels


def read_utkface(source: Source, split: str, grade_of: GradeOf) -> Labels:
    """Read the age from each name. Other fields are sometimes missing, and are not used."""
    labels = Labels()
    for name in files_below(source.images, PHOTO_SUFFIXES):
        stem = name.rpartition("/")[2].partition(".")[0]  # shared by a photo and its crop
        if _hash_split(stem) != split:
            continue
        if age := re.match(r"(\d+)_", stem):
            labels.photos.append(_graded_photo(name, source.images, grade_of(int(age[1])), stem))
        else:
            labels.notes.add("Photos left out because their names hold no age", name)
    return labels


def read_morph(source: Source, split: str, grade_of: GradeOf) -> Labels:
    """Bin the ages, and keep each person in one split."""
    table = read_table(source.annotations, ["id_num", "age", "photo"])
    person, age, name = (table.column(key) or key for key in ("id_num", "age", "photo"))
    return Labels(
        [
            _graded_photo(
                row[name], table.path, grade_of(table.number(line, age, row[age])), row[person]
            )
            for line, row in table.rows
            if _hash_split(row[person]) == split
        ]
    )


def read_ava(source: Source, split: str, grade_of: GradeOf) -> Labels:
    """Bin each photo's mean vote. Every download lacks a few photos, which are skipped."""
    path = source.root / "AVA.txt"
    test_list = source.root / "aesthetics_image_lists" / "generic_test.jpgl"
    test = set(read_text(test_list).split()) if test_list.exists() else set()
    on_disk = {Path(name).stem for name in files_below(source.images, PHOTO_SUFFIXES)}
    labels = Labels()
    for number, fields in _rows(path):
        with parsing(path, f"line {number}", "AVA"):
            id_, votes = fields[1], [int(fields[column]) for column in range(2, 12)]
        if split != ("test" if id_ in test else _hash_split(id_)):
            continue
        if id_ in on_disk and any(votes):
            mean = sum(score * count for score, count in enumerate(votes, 1)) / sum(votes)
            labels.photos.append(_graded_photo(id_, path, grade_of(mean)))
        else:
            labels.notes.add("Photos left out because they are not on disk or have no vote", id_)
    return labels


def read_aadb(source: Source, split: str, grade_of: GradeOf) -> Labels:
    """Bin the scores of one list."""
    labels, path = Labels(), source.annotations
    for number, fields in _rows(path):
        with parsing(path, f"line {number}", "AADB"):
            name, score = fields
            labels.photos.append(_graded_photo(name, path, grade_of(float(score))))
    return labels


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if fields := line.split():
            yield number, fields


def _graded_photo(name: str, origin: Path, grade: str, group: str = "") -> PhotoLabels:
    return PhotoLabels(name, origin, shapes=[Shape(grade, None)], vehicle=group)
