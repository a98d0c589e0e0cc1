"""`dataset outline`: have published models outline the vehicles in a sample of the photos."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ...datasets import Dataset, load_dataset
from ...structures import masks
from ...structures.card import Preprocessing
from ...structures.coverage import covered_share
from ...structures.errors import OrdinalRCNNError, needs_detectron2
from ...structures.photo_prediction import LEAST_SUBJECT_SHARE
from ...structures.photos import PhotoError, read_photo
from ...structures.records import Sample
from ...structures.storage import PathLike, write_json

DETECTOR, SEGMENTER = "facebook/detr-resnet-50", "facebook/sam-vit-base"
VEHICLES = ("car", "truck", "bus")
DEFAULT_PHOTOS, DEFAULT_SIZE = 150, 448

_LEAST_PART = 0.01
"""A piece of an outline with less than this share of its area is a speck."""
_LEAST_FILL = 0.5
"""A vehicle fills this much of the box around it, and this much of a labelled box lies on it."""


@dataclass(frozen=True)
class Outlines:
    """What was written, and how a spec names it."""

    outlined: list[str]
    empty: list[str]
    """The photos in which no plausible subject was found. They are left out."""
    failed: list[str]
    """Those that cannot be read, or are not the size that their labels say."""
    spec_line: str


def outline(
    dataset: PathLike | Dataset,
    output: PathLike,
    *,
    split: str = "train",
    photos: int = DEFAULT_PHOTOS,
    classes: Sequence[str] = VEHICLES,
    size: int = DEFAULT_SIZE,
    detector: str = DETECTOR,
    segmenter: str = SEGMENTER,
    device: str = "auto",
) -> Outlines:
    """Write model-labelled polygons as COCO. docs/subject.md describes the options."""
    output, dataset = Path(output).resolve(), load_dataset(dataset)
    if output.exists():
        raise OrdinalRCNNError(f"{output} exists, and may hold corrections. Give another --output.")
    if photos < 1:
        raise OrdinalRCNNError(f"--photos is {photos}. Give 1 or more.")
    if size not in range(224, 1025, 16):
        raise OrdinalRCNNError(f"--size is {size}. Give a multiple of 16 from 224 to 1024.")
    source = dataset.split(split)
    with needs_detectron2("`dataset outline`"):
        from ...training.outliner import Outliner

    outliner = Outliner(detector, segmenter, list(classes), size, device)
    keys = {
        "format": "coco",
        "annotations": Path(os.path.relpath(output, dataset.spec.root)).as_posix(),
        "images": Path(os.path.relpath(source.root, dataset.spec.root)).as_posix(),
    }
    result = Outlines([], [], [], f"subject: {json.dumps(keys, ensure_ascii=False)}")
    images: list[dict[str, Any]] = []
    parts: list[dict[str, Any]] = []
    resized = Preprocessing(min_size=size, max_size=size).resized
    for sample in tqdm(_varied(source.samples)[:photos], unit="photo", disable=None):
        try:
            photo = read_photo(sample.path, resized)
        except PhotoError:
            photo = None
        # The spec would refuse an outline of another size than the photo's labels.
        if not photo or (photo.width, photo.height) != (sample.width, sample.height):
            result.failed.append(sample.file_name)
            continue
        probs = outliner(photo.image)
        found = [] if probs is None else _parts(probs, (photo.width, photo.height))
        found = found if is_plausible(found, sample) else []
        (result.outlined if found else result.empty).append(sample.file_name)
        if found:
            named = {"id": len(images) + 1, "file_name": sample.file_name}
            images.append(named | {"width": photo.width, "height": photo.height})
            parts += [{"image_id": len(images), **part} for part in found]
    if not (images or result.empty):
        raise OrdinalRCNNError(
            f"No photo of {source.name} can be read in {source.root}. Check `images` in the spec."
        )
    if not images:
        raise OrdinalRCNNError(
            f"{detector} finds no {' or '.join(classes)} with a sound outline in {source.name}. "
            "Raise --photos, change --classes, or draw the outlines in a labelling tool."
        )
    document = {
        "info": {"description": f"Outlines, model-labelled by {detector} and {segmenter}"},
        "categories": [{"id": 1, "name": "subject"}],
        "images": images,
        "annotations": [{"id": number, **part} for number, part in enumerate(parts, 1)],
    }
    write_json(output, document, indent=None)
    return result


def _varied(samples: Sequence[Sample]) -> list[Sample]:
    """Shuffle photos, with one of every vehicle before a second of any."""
    vehicles: dict[str, list[Sample]] = {}
    for row in np.random.default_rng(0).permutation(len(samples)):
        vehicles.setdefault(samples[row].group, []).append(samples[row])
    return [sample for turn in zip_longest(*vehicles.values()) for sample in turn if sample]


def is_plausible(parts: Sequence[dict[str, Any]], sample: Sample) -> bool:
    """Tell whether COCO annotations can be the vehicle that a photo is of.

    In a close-up the detector often finds only a car behind it, or SAM traces scraps. Either would
    teach that dirty paint is background.
    """
    if not parts:
        return False
    size, largest = (sample.width, sample.height), max(parts, key=lambda part: part["area"])
    whole = masks.union([part["segmentation"] for part in parts], size)
    return (
        largest["area"] >= LEAST_SUBJECT_SHARE * size[0] * size[1]
        and largest["area"] >= _LEAST_FILL * largest["bbox"][2] * largest["bbox"][3]
        and all(
            covered_share([box], size, whole) * masks.area(whole)
            >= _LEAST_FILL * covered_share([box], size) * size[0] * size[1]
            for box in sample.regions
        )
    )


def _parts(probs: np.ndarray, size: masks.Size) -> list[dict[str, Any]]:
    whole = masks.from_grid(probs, (0, 0, *size), size)
    pieces = ((each, masks.union([[each]], size)) for each in masks.polygons(whole))
    return [
        {
            "category_id": 1,
            "segmentation": [polygon],
            "bbox": masks.box_around(mask),
            "area": masks.area(mask),
            "iscrowd": 0,
            "attributes": {"source": "model-labelled"},
        }
        for polygon, mask in pieces
        if masks.area(mask) > _LEAST_PART * masks.area(whole)
    ]
