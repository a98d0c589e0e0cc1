"""The public datasets of builtin.yaml, and how to find them under `DETECTRON2_DATASETS`."""

import os
from bisect import bisect_right
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..structures.errors import OrdinalRCNNError
from ..structures.storage import read_yaml
from . import builtin_readers
from .dataset import Dataset
from .spec import Spec


def datasets_folder() -> Path:
    """Return the folder of the built-in datasets, by Detectron2's convention."""
    return Path(os.environ.get("DETECTRON2_DATASETS") or "datasets").expanduser().resolve()


class BuiltinDataset(BaseModel, extra="forbid"):
    """A public dataset that can be loaded by name: the `load` section of its entry.

    Attributes:
        spec: its spec, without `name`, `root` and `splits`.
        splits: each split's possible locations, as the paths of its annotations and its photos. A
            split that is at none of them is left out. Splits that share a location are told apart
            by the reader.
        archive_folder: the folder that the download unpacks to. It may lie inside the folder
            `name`, or take its place.
        reader: a function of `builtin_readers`, which replaces the format's reader.
        bin_edges: where each grade after the first begins, if the labels are numbers such as ages.
            The reader then takes `grade_of`.
        photo_table: a CSV of photo grades to read beside the annotations, with `{}` for the split.
    """

    name: str
    spec: dict[str, Any]
    splits: dict[str, list[tuple[str, str]]]
    archive_folder: str = ""
    reader: str = ""
    bin_edges: list[float] = []
    photo_table: str = ""

    def find(self) -> Spec | None:
        """Return the spec of the splits that are on disk, or None if there is none."""
        base = datasets_folder()
        top = self.archive_folder or self.name
        for root in (base / self.name / top, base / self.name, base / top):
            splits = {}
            for split, locations in self.splits.items():
                present = [location for location in locations if (root / location[0]).exists()]
                if not present:
                    continue
                labels, images = max(present, key=lambda location: (root / location[1]).exists())
                splits[split] = [{"annotations": labels, "images": images}]
                if table := self.photo_table.format(split):
                    splits[split].append({"format": "csv", "annotations": table, "images": images})
            if splits:
                found = {"name": self.name, "root": root.resolve(), "splits": splits}
                return Spec.model_validate(self.spec | found)
        return None

    def load(self) -> Dataset:
        """Return the dataset, or raise an error that says where it should be."""
        spec = self.find()
        if spec is None:
            expected = datasets_folder() / self.name / self.splits["train"][0][0]
            raise OrdinalRCNNError(
                f"The dataset {self.name} is not on disk: there is no {expected}. Set "
                f"DETECTRON2_DATASETS to the folder that holds {self.name}/. "
                f"`ordinal-rcnn dataset list {self.name}` says how to get it."
            )
        if not self.reader:
            return Dataset(spec)
        reader = getattr(builtin_readers, self.reader)
        if self.bin_edges:
            reader = partial(reader, grade_of=self.grade_of)
        return Dataset(spec, reader=reader)

    def grade_of(self, value: float) -> str:
        """Return the name of a number's grade. A value on an edge goes to the higher grade."""
        return self.spec["grades"][bisect_right(self.bin_edges, value)]


CATALOGUE: dict[str, dict[str, Any]] = read_yaml(Path(__file__).with_suffix(".yaml"))
BUILT_IN = {
    name: BuiltinDataset(name=name, **entry["load"])
    for name, entry in CATALOGUE.items()
    if "load" in entry
}
