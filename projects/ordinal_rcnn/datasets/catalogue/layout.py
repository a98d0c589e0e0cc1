"""Where a built-in dataset lies under `DETECTRON2_DATASETS`, and the spec that reads it."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...structures.errors import OrdinalRCNNError
from ..dataset import Dataset, Reader
from ..spec import Spec

Place = tuple[str, str]
"""A split's labels and its photos, below the dataset's folder."""


def datasets_folder() -> Path:
    """Return the folder that holds the built-in datasets, as Detectron2 names it."""
    return Path(os.environ.get("DETECTRON2_DATASETS") or "datasets").expanduser().resolve()


@dataclass(frozen=True)
class Layout:
    """One built-in dataset."""

    name: str
    spec: dict[str, Any]
    """Its spec, but for `name`, `root` and `splits`."""
    splits: dict[str, list[Place]]
    """The places where each split may be. A split that is in none of them is not offered."""
    archive_folder: str = ""
    """The folder that the download unpacks to, which may stand inside or in place of `name`."""
    reader: Reader | None = None
    photo_tables: dict[str, str] = field(default_factory=dict)
    """For each split, a CSV that grades its whole photos, which is read beside its labels."""

    def find(self) -> Spec | None:
        """Return the spec for what is on disk, or None if no split is."""
        base = datasets_folder()
        top = self.archive_folder or self.name
        for root in (base / self.name / top, base / self.name, base / top):
            splits = {}
            for split, places in self.splits.items():
                present = [place for place in places if (root / place[0]).exists()]
                if present:
                    labels, images = max(present, key=lambda place: (root / place[1]).exists())
                    splits[split] = [{"annotations": labels, "images": images}]
                    if table := self.photo_tables.get(split):
                        splits[split] += [{"format": "csv", "annotations": table, "images": images}]
            if splits:
                entries = {"name": self.name, "root": root.resolve(), "splits": splits}
                return Spec.model_validate(self.spec | entries)
        return None

    def load(self) -> Dataset:
        """Return the dataset, or say where it should be."""
        if spec := self.find():
            return Dataset(spec, reader=self.reader)
        expected = datasets_folder() / self.name / self.splits["train"][0][0]
        raise OrdinalRCNNError(
            f"The dataset {self.name} is not on disk: there is no {expected}. Set "
            f"DETECTRON2_DATASETS to the folder that holds {self.name}/. "
            f"`ordinal-rcnn dataset list {self.name}` says how to get it."
        )
