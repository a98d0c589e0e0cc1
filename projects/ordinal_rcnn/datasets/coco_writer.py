"""Writes splits and whole datasets as COCO with grades, which the COCO reader reads back."""

import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from ..structures.annotations import Region, Sample, Split
from ..structures.grades import CLEAN, CLEAN_NAME, UNGRADED, level_names
from ..structures.names import photo_name
from ..structures.storage import write_csv
from ..structures.tables import column_key
from .dataset import Dataset
from .photo_folder import PhotoFolder
from .spec import SPEC_NAME

FORMAT_VERSION = 1
EXCLUDED_NAME = "unlabelled_except.txt"

Record = dict[str, Any]
"""A COCO category, image or annotation."""


def coco_categories(classes: Sequence[str]) -> list[Record]:
    """Return the `categories` of a COCO file, in which class c has the id c + 1."""
    return [{"id": id_, "name": name} for id_, name in enumerate(classes, 1)]


def coco_records(photos: Iterable[tuple[Record, Sequence[Record]]]) -> dict[str, list[Record]]:
    """Number the `images` and `annotations` of a COCO file, given each image with its own.

    Ids start at 1, because pycocotools takes a match with id 0 for no match.
    """
    images: list[Record] = []
    annotations: list[Record] = []
    for image_id, (image, own) in enumerate(photos, 1):
        images.append({"id": image_id, **image})
        for annotation in own:
            annotations.append({"id": len(annotations) + 1, "image_id": image_id, **annotation})
    return {"images": images, "annotations": annotations}


def coco_document(split: Split) -> dict[str, Any]:
    """Return a split's boxes as COCO or, in a dataset with no boxes, its whole-photo labels.

    Each `grade` indexes the top-level `grades`; -1 is ungraded.
    """
    is_boxless = any(sample.class_grades for sample in split.samples)
    return _photo_document(split) if is_boxless else _box_document(split)


def _box_document(split: Split) -> dict[str, Any]:
    photos = []
    for sample in split.samples:
        if not (sample.boxed or sample.regions):
            continue  # it is dirty but has no box, so any COCO reader would take it for background
        image = _image(sample)
        if sample.ignored:
            image["ignored"] = [list(box) for box in sample.ignored]
        if not sample.boxed:
            image["incomplete"] = True
        photos.append((image, [_annotation(region) for region in sample.regions]))
    return _header(split, whole_photo=False) | coco_records(photos)


def _photo_document(split: Split) -> dict[str, Any]:
    """Give each whole-photo label a box that fills its photo. A clean one's grade is "clean"."""
    photos = []
    for sample in split.samples:
        if not sample.class_grades and sample.stated_level == UNGRADED:
            continue
        box = (0, 0, sample.width, sample.height)
        labels = sample.class_grades or [(0, sample.stated_level - 1)]
        annotations = [_annotation(Region(box, class_id, grade)) for class_id, grade in labels]
        if sample.stated_level == CLEAN:
            annotations[-1]["grade"] = CLEAN_NAME
        photos.append((_image(sample), annotations))
    return _header(split, whole_photo=True) | coco_records(photos)


def _header(split: Split, whole_photo: bool) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "info": {"description": split.name},
        "grades": list(split.grades),
        "whole_photo": whole_photo,
        "categories": coco_categories(split.classes),
    }


def _image(sample: Sample) -> Record:
    image: Record = {"file_name": sample.file_name, "width": sample.width, "height": sample.height}
    if sample.vehicle:
        image["vehicle"] = sample.vehicle
    if sample.columns:
        image["columns"] = dict(sample.columns)
    return image


def _annotation(region: Region) -> Record:
    annotation = {
        "category_id": region.class_id + 1,
        "bbox": list(region.bbox),
        "area": region.bbox[2] * region.bbox[3],
        "iscrowd": int(region.crowd),
        "grade": region.grade,
    }
    if region.segmentation:
        annotation["segmentation"] = region.segmentation
    return annotation


def write_photo_grades(path: Path, split: Split) -> None:
    """Write a CSV of each photo's own grade, vehicle and manifest columns."""
    fixed = ["file_name", "grade", "vehicle"]
    names = [*level_names(split.grades), ""]  # the last is for UNGRADED
    columns = list(dict.fromkeys(column for sample in split.samples for column in sample.columns))
    reserved = set(map(column_key, [*fixed, "class"]))  # the CSV reader gives these a meaning
    header = fixed + [f"other_{name}" if column_key(name) in reserved else name for name in columns]
    rows = (
        [sample.file_name, names[sample.stated_level], sample.vehicle or ""]
        + [sample.columns.get(column, "") for column in columns]
        for sample in split.samples
    )
    write_csv(path, header, rows)


def dataset_files(
    source: Dataset,
    output: Path,
    *,
    splits: Mapping[str, Sequence[Sample]],
    classes: tuple[str, ...],
    unlabelled: Collection[Path],
    comment: str,
    extra_folders: Collection[Path] = (),
) -> dict[str, str]:
    """Return the text of each file of a new dataset, with the spec last. No photo is copied.

    Args:
        source: gives the name, the grades, the `subject` outlines and the `unlabelled` folders.
        output: the folder that the paths in the spec are relative to.
        unlabelled: the photos in those folders that training may use.
        comment: the spec's first line.
        extra_folders: photo folders besides those of `source`.
    """
    output = output.resolve()
    known_folders = {*extra_folders, *(x.images for own in source.sources.values() for x in own)}
    texts: dict[str, str] = {}
    entries: dict[str, list[dict[str, str]]] = {}
    for name, samples in splits.items():
        for number, (folder, photos) in enumerate(_by_folder(known_folders, samples).items(), 1):
            part = Split(name, classes, source.grades, folder, photos)
            stem = name if number == 1 else f"{name}+{number}"  # no split has a + in its name
            documents = [x for x in (_box_document(part), _photo_document(part)) if x["images"]]
            for suffix, document in zip((".json", ".photos.json"), documents, strict=False):
                texts[stem + suffix] = json.dumps(document, ensure_ascii=False) + "\n"
                entry = {"annotations": stem + suffix, "images": relative_path(folder, output)}
                if {each["grade"] for each in document["annotations"]} == {UNGRADED}:
                    entry["grade_from"] = "none"
                entries.setdefault(name, []).append(entry)

    labelled = [sample for samples in splits.values() for sample in samples]
    spec: dict[str, Any] = {"name": source.name, "format": "coco", "grades": list(source.grades)}
    if any(sample.stated_level == CLEAN for sample in labelled):
        spec["clean"] = [CLEAN_NAME]
    # The labels name every vehicle, so none is to be guessed from a folder.
    spec |= {"classes": list(classes), "vehicle_folders": False, "splits": entries}
    if source.spec.group:  # for the photos that are merged in later
        spec["group"] = list(source.spec.group)
    # Not as `manifest`: its rows may fit other photos, or several, now that splits are pooled.
    if manifests := source.spec.manifests():
        spec["inherited_manifests"] = [
            manifest.model_dump(exclude_defaults=True)
            | {"path": relative_path(manifest.path.parent.resolve() / manifest.path.name, output)}
            for manifest in manifests
        ]
    if source.spec.subject:
        spec["subject"] = _subject_entries(source, output)
    if folders := source.unlabelled_folders:
        spec["unlabelled"] = [relative_path(folder, output) for folder in folders]
        present = {path / name for path in folders for name in PhotoFolder(path).files.values()}
        if excluded := present.difference(unlabelled, (sample.path for sample in labelled)):
            names = sorted(photo_name(relative_path(path, output)) for path in excluded)
            texts[EXCLUDED_NAME] = "".join(f"{name}\n" for name in names)
            spec["unlabelled_except"] = EXCLUDED_NAME
    text = yaml.safe_dump(spec, sort_keys=False, default_flow_style=None, allow_unicode=True)
    return texts | {SPEC_NAME: f"# {comment}\n{text}"}


def _subject_entries(source: Dataset, output: Path) -> list[dict[str, Any]]:
    """Point at the original outline files, so that later corrections to them still apply."""
    entries = []
    for original in source.spec.subject:
        resolved = source.spec.resolve(original)
        entry = original.model_dump(mode="json", exclude_defaults=True)
        for key in ("annotations", "images", "only", "names"):
            if path := getattr(resolved, key):
                entry[key] = relative_path(path, output)
        entries.append(entry | {"format": resolved.format, "encoding": resolved.encoding})
    return entries


def relative_path(path: Path, start: Path) -> str:
    """Return a path as a spec in the folder `start` writes it."""
    return Path(os.path.relpath(path, start)).as_posix()


def _by_folder(
    known: Collection[Path], samples: Sequence[Sample]
) -> dict[Path, tuple[Sample, ...]]:
    """Group photos by the `images` folder that holds them, and name them relative to it."""
    folders: dict[Path, list[Sample]] = {}
    for sample in sorted(samples, key=lambda sample: sample.path):
        folder = next((each for each in sample.path.parents if each in known), sample.path.parent)
        name = photo_name(sample.path.relative_to(folder))
        renamed = replace(sample, file_name=name, group=sample.vehicle or name)
        folders.setdefault(folder, []).append(renamed)
    return {folder: tuple(photos) for folder, photos in folders.items()}
