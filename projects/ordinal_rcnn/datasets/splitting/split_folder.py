"""The folder that `dataset split` writes: a spec, COCO labels, and the record of every choice."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ...structures.errors import OrdinalRCNNError, validating
from ...structures.storage import locked, read_json, read_text, write_json, write_text
from ..dataset import Dataset
from ..loading import SPEC_NAME
from ..writers.dataset_files import Contents, dataset_files
from ..writers.new_folder import require_new_folder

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
        require_new_folder(output)
        return Record(dataset=dataset.name)
    with validating(path):
        record = Record.model_validate(read_json(path))
    if record.dataset != dataset.name:
        raise OrdinalRCNNError(
            f"{path} is a split of {record.dataset!r}, not of {dataset.name!r}. Give another "
            "folder, or give the dataset its old name."
        )
    return record


def write_folder(output: Path, dataset: Dataset, contents: Contents, record: Record) -> Path:
    """Write the record, the labels and the spec, and return the spec's path."""
    heading = "From `ordinal-rcnn dataset split`. Edit the original dataset."
    texts = dataset_files(dataset, contents, output, heading)
    with locked(output):
        _replace(output, texts, record)
    return output / SPEC_NAME


def _replace(output: Path, texts: Mapping[str, str], record: Record) -> None:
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


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
