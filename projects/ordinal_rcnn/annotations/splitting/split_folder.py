"""The folder that `dataset split` writes: a spec, COCO labels, and the record of every choice."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel

from ...core.errors import OrdinalRCNNError, validating
from ...core.names import photo_name
from ...core.records import Sample, Split
from ...core.storage import read_json, read_text, write_json, write_text
from ..dataset import Dataset
from ..loading import SPEC_NAME
from ..writers import coco_document

RECORD_NAME = "split.json"


class Placement(BaseModel):
    """Where one photo went. It stays on record after the photo has gone from the dataset."""

    path: str
    """Relative to the dataset's root."""
    pixels: str
    """A digest, by which a renamed photo is known."""
    vehicle: str | None
    split: str


class Record(BaseModel):
    """The contents of split.json."""

    format_version: Literal[1] = 1
    dataset: str
    shares: dict[str, float] = {}
    hold_out: list[tuple[str, str]] = []
    written: dict[str, list[str]] = {}
    """SHA-256 of each file as this command wrote it, to tell whether it was edited since."""
    photos: list[Placement] = []


def open_folder(output: Path, dataset: Dataset) -> Record:
    """Return the record of earlier runs; refuse a folder where writing would lose anything."""
    for source in (s for name in dataset.split_names for s in dataset.sources[name]):
        if source.annotations.is_relative_to(output.resolve()):
            raise OrdinalRCNNError(
                f"{output} holds the labels that are being split ({source.annotations}). Split "
                "the original dataset, and give --output a folder of its own."
            )
    path = output / RECORD_NAME
    if not path.is_file():
        if output.exists() and (output.is_file() or any(output.iterdir())):
            raise OrdinalRCNNError(f"{output} holds other files. Give a new or empty folder.")
        return Record(dataset=dataset.name)
    with validating(path):
        record = Record.model_validate(read_json(path))
    if record.dataset != dataset.name:
        raise OrdinalRCNNError(
            f"{path} is a split of {record.dataset!r}, not of {dataset.name!r}. Give another "
            "folder, or give the dataset its old name."
        )
    return record


def write_folder(
    output: Path, dataset: Dataset, splits: Mapping[str, Sequence[Sample]], record: Record
) -> Path:
    """Write the record, the labels and the spec, which points at the photos where they are."""
    template = dataset.split(dataset.split_names[0])
    texts: dict[str, str] = {}
    sources: dict[str, list[dict[str, str]]] = {}
    for name, samples in splits.items():
        for number, (folder, photos) in enumerate(_by_folder(dataset, samples).items(), 1):
            file_name = f"{name}.json" if number == 1 else f"{name}.{number}.json"
            part = Split(name, template.classes, template.grades, folder, photos)
            texts[file_name] = json.dumps(coco_document(part), ensure_ascii=False) + "\n"
            images = Path(os.path.relpath(folder, output.resolve())).as_posix()
            sources.setdefault(name, []).append({"annotations": file_name, "images": images})

    is_graded = any(r.grade >= 0 for part in splits.values() for s in part for r in s.regions)
    spec = {"name": dataset.name, "format": "coco", "grades": list(template.grades)}
    spec |= {"classes": list(template.classes)} | ({} if is_graded else {"grade_from": "none"})
    texts[SPEC_NAME] = "# From `ordinal-rcnn dataset split`. Edit the original dataset.\n"
    texts[SPEC_NAME] += yaml.safe_dump(
        {**spec, "splits": sources}, sort_keys=False, default_flow_style=None, allow_unicode=True
    )

    present = {
        path.name: _digest(read_text(path))
        for path in output.glob("*")
        if path.name in texts or path.name in record.written
    }
    for name, digest in present.items():
        if digest not in record.written.get(name, ()):
            raise OrdinalRCNNError(
                f"{output / name} was edited after `dataset split` wrote it. Make those changes "
                "in the original dataset, then delete or move this file and run again."
            )
    # The record goes first and accepts old and new files alike, so a killed run can be repeated.
    written = {name: [digest] for name, digest in present.items()}
    for name, text in texts.items():
        written[name] = sorted({*written.get(name, ()), _digest(text)})
    write_json(output / RECORD_NAME, record.model_copy(update={"written": written}).model_dump())
    for name, text in texts.items():
        write_text(output / name, text)
    for name in present.keys() - texts.keys():
        (output / name).unlink()
    return output / SPEC_NAME


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _by_folder(dataset: Dataset, samples: Sequence[Sample]) -> dict[Path, tuple[Sample, ...]]:
    """Sort photos by the spec's `images` folder that holds them, and name them from there."""
    known = {s.images for name in dataset.split_names for s in dataset.sources[name]}
    folders: dict[Path, list[Sample]] = {}
    for sample in sorted(samples, key=lambda sample: sample.path):
        folder = next((each for each in sample.path.parents if each in known), sample.path.parent)
        name = photo_name(sample.path.relative_to(folder))
        group = sample.vehicle or name
        folders.setdefault(folder, []).append(replace(sample, file_name=name, group=group))
    return {folder: tuple(photos) for folder, photos in folders.items()}
