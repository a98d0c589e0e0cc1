"""Datasets in Detectron2's catalog: converting between `Split` and dataset dicts, and hashing."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ..datasets import Dataset
from ..datasets.model_labels import ModelLabels
from ..structures.annotations import Region, Sample, Split
from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.grades import UNGRADED
from ..structures.storage import sha256

COCO_DROPS_GRADES = (
    "Detectron2's register_coco_instances drops that key, even if the COCO file has it. Register "
    "the file with register_dataset and a spec from `ordinal-rcnn dataset init`, or load it with "
    'load_coco_json(..., extra_annotation_keys=["grade"]) and set `grade_names` in its metadata.'
)


def add_to_catalog(dataset: Dataset) -> list[str]:
    """Register each split as `<name>_<split>`, in place of an earlier one of that name."""
    names = []
    for split in dataset.split_names:
        name = f"{dataset.name}_{split}"
        for catalog in (DatasetCatalog, MetadataCatalog):
            catalog.pop(name, None)
        DatasetCatalog.register(name, partial(_load_dicts, dataset, split))
        MetadataCatalog.get(name).set(
            thing_classes=list(dataset.classes),
            grade_names=list(dataset.grades),
            evaluator_type="ordinal_coco",
            load_split=partial(dataset.split, split),
            load_unlabelled=lambda: dataset.unlabelled_samples,
            load_model_labels=(lambda: dataset.model_labels) if split == "train" else None,
        )
        names.append(name)
    return names


def _load_dicts(dataset: Dataset, split: str) -> list[dict[str, Any]]:
    samples = dataset.split(split).samples
    return [as_record(sample) | {"image_id": n} for n, sample in enumerate(samples, start=1)]


def as_record(sample: Sample) -> dict[str, Any]:
    """Return a photo's dataset dict. If `boxed` is False, no region may serve as a negative."""
    return {
        "file_name": str(sample.path),
        "width": sample.width,
        "height": sample.height,
        "annotations": [_annotation(region) for region in sample.regions],
        "boxed": sample.boxed,
        "level": sample.level,
        "class_grades": sample.class_grades,
        "ignored": sample.ignored,
    }


def _annotation(region: Region) -> dict[str, Any]:
    annotation = {
        "bbox": list(region.bbox),
        "bbox_mode": BoxMode.XYWH_ABS,
        "category_id": region.class_id,
        "grade": region.grade,
        "iscrowd": int(region.crowd),
    }
    if region.segmentation:
        annotation["segmentation"] = region.segmentation
    return annotation


def catalog_split(name: str) -> Split:
    """Return any registered dataset as a `Split`, in the order of its dataset dicts."""
    if name not in DatasetCatalog:
        raise OrdinalRCNNError(
            f"The dataset {name!r} is not registered. Pass --dataset, or call register_dataset."
        )
    metadata = MetadataCatalog.get(name)
    if load_split := metadata.get("load_split"):
        return load_split()

    dicts = DatasetCatalog.get(name)  # Detectron2's COCO loader sets `thing_classes` as it runs
    boxes = [box for record in dicts for box in record["annotations"]]
    if metadata.get("json_file") and boxes and not any("grade" in box for box in boxes):
        raise OrdinalRCNNError(f"The boxes of {name!r} have no `grade`. {COCO_DROPS_GRADES}")
    classes, grades = metadata.get("thing_classes"), metadata.get("grade_names")
    if not classes or not grades:
        raise OrdinalRCNNError(
            f"The metadata of {name!r} needs `thing_classes` and `grade_names`, low to high."
        )
    paths = [Path(record["file_name"]).absolute() for record in dicts]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    samples = []
    for record, path in zip(dicts, paths, strict=True):
        file_name = path.relative_to(root).as_posix()
        regions = tuple(_region(box, path, classes, grades) for box in record["annotations"])
        sample = Sample(path, file_name, record["width"], record["height"], file_name, regions)
        level = record.get("level", UNGRADED)
        samples.append(replace(sample, boxed=record.get("boxed", True), stated_level=level))
    return Split(name, tuple(classes), tuple(grades), root, tuple(samples))


def joined_split(names: Sequence[str]) -> Split:
    """Return several registered datasets as one `Split`."""
    first, *others = splits = [catalog_split(name) for name in names]
    if not others:
        return first
    root = Path(os.path.commonpath([split.root for split in splits]))
    samples = {}
    for sample in (sample for split in splits for sample in split.samples):
        name = sample.path.relative_to(root).as_posix()
        samples[name] = replace(sample, file_name=name, group=sample.vehicle or name)
    return Split("+".join(names), first.classes, first.grades, root, tuple(samples.values()))


def _region(box: dict[str, Any], path: Path, classes: list[str], grades: list[str]) -> Region:
    # Detectron2's own range check fails silently, because it uses the removed `np.int`.
    for key, names, lowest in (("category_id", classes, 0), ("grade", grades, UNGRADED)):
        if box.get(key) not in range(lowest, len(names)):
            raise OrdinalRCNNError(
                f"A box of {path} has {key} {box.get(key)!r}. Use an integer from {lowest} to "
                f"{len(names) - 1}, for {first_few(names)}."
            )
    x, y, width, height = BoxMode.convert(list(box["bbox"]), box["bbox_mode"], BoxMode.XYWH_ABS)
    crowd, mask = bool(box.get("iscrowd")), box.get("segmentation")
    if not isinstance(mask, list | dict):  # neither polygons nor RLE
        mask = None
    return Region((x, y, width, height), box["category_id"], box["grade"], crowd, mask)


def class_and_grade_names(cfg: CfgNode) -> tuple[list[str], list[str]]:
    """Return the class and grade names that all the config's datasets must share."""
    names = [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]
    if not names:
        raise OrdinalRCNNError("The config names no dataset. Pass --dataset with a spec file.")
    first, *others = (catalog_split(name) for name in names)
    for other in others:
        if (other.classes, other.grades) != (first.classes, first.grades):
            raise OrdinalRCNNError(
                f"{first.name} has classes {first.classes} and grades {first.grades}, but "
                f"{other.name} has {other.classes} and {other.grades}. Make them one dataset "
                "spec, whose splits may list several sources."
            )
    return list(first.classes), list(first.grades)


def unlabelled_photos(names: Sequence[str]) -> list[Sample]:
    """Return the unlabelled photos that the specs of some registered datasets name, each once."""
    loaders = [MetadataCatalog.get(name).get("load_unlabelled", tuple) for name in names]
    return list({sample.path: sample for load in loaders for sample in load()}.values())


def model_labels_of(names: Sequence[str]) -> list[ModelLabels]:
    """Return the model labels that go with some registered datasets. Only `train` has any."""
    loaders = filter(None, (MetadataCatalog.get(name).get("load_model_labels") for name in names))
    return [labels for load in loaders if (labels := load())]


def data_hash(names: Sequence[str]) -> str:
    """Return a SHA-256 of the datasets' labels and of their photos' names and sizes in bytes.

    Checkpoints store it, so hashing anything differently would stop earlier runs from resuming.
    """
    digest = hashlib.sha256()
    for split in map(catalog_split, names):
        digest.update(repr((split.classes, split.grades)).encode())
        for sample in split.samples:
            boxes = [(*map(float, r.bbox), r.class_id, r.grade, r.crowd) for r in sample.regions]
            digest.update(repr((sample.file_name, sample.path.stat().st_size, boxes)).encode())
            if sample.stated_level != UNGRADED or not sample.boxed or sample.ignored:
                labels = sample.stated_level, sample.boxed, sample.class_grades, sample.ignored
                digest.update(repr(labels).encode())
            if sample.subject:
                digest.update(sample.subject["counts"].encode())
    return digest.hexdigest()


def training_hash(cfg: CfgNode) -> str:
    """Hash all that a run learns from: its data, and any model labels, masks and teacher."""
    names = cfg.DATASETS.TRAIN
    parts = [data_hash(names), *(sha256(labels.path) for labels in model_labels_of(names))]
    if cfg.MODEL.MASK_ON:
        samples = (sample for split in map(catalog_split, names) for sample in split.samples)
        masks = [region.segmentation for sample in samples for region in sample.regions]
        parts.append(hashlib.sha256(repr(masks).encode()).hexdigest())
    if cfg.MODEL.TEACHER.WEIGHTS:
        parts.append(sha256(cfg.MODEL.TEACHER.WEIGHTS))
    return "+".join(parts)
