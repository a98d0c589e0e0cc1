"""The built-in names."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import OrdinalRCNNError
from ..dataset import Dataset
from ..spec import Spec


@dataclass(frozen=True)
class Layout:
    name: str
    spec: dict[str, Any]
    splits: dict[str, list[tuple[str, str]]]

    def load(self) -> Dataset:
        root = (Path(os.environ.get("DETECTRON2_DATASETS", "datasets")) / self.name).resolve()
        splits = {
            split: {"annotations": labels, "images": images}
            for split, places in self.splits.items()
            for labels, images in reversed(places)
            if (root / labels).exists()
        }
        if not splits:
            raise OrdinalRCNNError(f"{self.name} is not in {root}. Set DETECTRON2_DATASETS.")
        return Dataset(Spec(name=self.name, root=root, splits=splits, **self.spec))


_FOLDERS = {"train": ["train"], "val": ["val", "valid"], "test": ["test"]}
BUILT_IN = {
    "car_damage": Layout(
        "car_damage",
        {
            "format": "coco",
            "grades": ["minor", "moderate", "severe"],
            "classes": ["broken", "dent", "scratch"],
            "grade_from": {"class_name": "{grade}-{class}"},
            "group": [r"^(\d{7})-", r"(?<!\d)(\d{10})(?!\d).*\.rf\."],
        },
        {s: [(f"{f}/_annotations.coco.json", f) for f in fs] for s, fs in _FOLDERS.items()},
    ),
    "palm_ripeness": Layout(
        "palm_ripeness",
        {
            "format": "yolo",
            "grades": ["mentah", "kurang masak", "masak", "terlalu masak"],
            "classes": ["bunch"],
            "grade_from": {"class_name": "{grade}"},
            "group": r"^(.+?)_mp4",
        },
        {s: [(f"{f}/labels", f"{f}/images") for f in fs] for s, fs in _FOLDERS.items()},
    ),
}
