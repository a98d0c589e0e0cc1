"""Which photos a run reads, and the name and vehicle of each."""

from pathlib import Path
from typing import NamedTuple

from ..core.records import Split


class Input(NamedTuple):
    """One photo to read."""

    file_name: str
    path: str
    group: str | None = None


class Inputs(NamedTuple):
    """Photos, and the folder that their file names are relative to."""

    root: Path
    photos: list[Input]


def split_inputs(split: Split) -> Inputs:
    """Return the photos of a dataset's split, with its names and vehicles."""
    photos = [Input(sample.file_name, str(sample.path), sample.group) for sample in split.samples]
    return Inputs(split.root, photos)
