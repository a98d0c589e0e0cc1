"""The built-in benchmarks: where each lies under `DETECTRON2_DATASETS`, and the spec that reads it.

builtin.yaml describes them for `dataset list`, and must agree with the specs here.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..structures.errors import OrdinalRCNNError
from ..structures.storage import read_yaml
from . import builtin_readers as readers
from .dataset import Dataset, Reader
from .spec import Spec

Location = tuple[str, str]
"""The paths of a split's annotations and photos, relative to the dataset's folder."""


def datasets_folder() -> Path:
    """Return the folder of the built-in datasets, by Detectron2's convention."""
    return Path(os.environ.get("DETECTRON2_DATASETS") or "datasets").expanduser().resolve()


def read_catalogue() -> list[dict[str, str]]:
    """Return the descriptions of the public datasets, including those with no built-in name."""
    return read_yaml(Path(__file__).with_suffix(".yaml"))


@dataclass(frozen=True)
class BuiltinDataset:
    """A public dataset that can be loaded by name.

    Attributes:
        spec: its spec, without `name`, `root` and `splits`.
        splits: each split's possible locations. A split that is at none of them is left out.
        archive_folder: the folder that the download unpacks to. It may lie inside the folder
            `name`, or take its place.
        reader: replaces the format's reader.
        photo_tables: for each split, a CSV of photo grades to read beside its annotations.
    """

    name: str
    spec: dict[str, Any]
    splits: dict[str, list[Location]]
    archive_folder: str = ""
    reader: Reader | None = None
    photo_tables: dict[str, str] = field(default_factory=dict)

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
                if table := self.photo_tables.get(split):
                    splits[split].append({"format": "csv", "annotations": table, "images": images})
            if splits:
                found = {"name": self.name, "root": root.resolve(), "splits": splits}
                return Spec.model_validate(self.spec | found)
        return None

    def load(self) -> Dataset:
        """Return the dataset, or raise an error that says where it should be."""
        if spec := self.find():
            return Dataset(spec, reader=self.reader)
        expected = datasets_folder() / self.name / self.splits["train"][0][0]
        raise OrdinalRCNNError(
            f"The dataset {self.name} is not on disk: there is no {expected}. Set "
            f"DETECTRON2_DATASETS to the folder that holds {self.name}/. "
            f"`ordinal-rcnn dataset list {self.name}` says how to get it."
        )


_ROBOFLOW_FOLDERS = {"train": ["train"], "val": ["valid", "val"], "test": ["test"]}
_DAMAGE = ["minor", "moderate", "severe"]
_RETINOPATHY = ["no retinopathy", "mild", "moderate", "severe", "proliferative"]


def _locations(folders: dict[str, list[str]], *patterns: Location) -> dict[str, list[Location]]:
    """Fill each split's possible folder names into the patterns."""
    return {
        split: [
            (labels.format(name), images.format(name))
            for name in names
            for labels, images in patterns
        ]
        for split, names in folders.items()
    }


def _unsplit(labels: str, images: str) -> dict[str, list[Location]]:
    """Give `train` and `val` the same source, which the dataset's reader divides between them."""
    return {"train": [(labels, images)], "val": [(labels, images)]}


def _whole_photos(class_name: str, grades: list[str]) -> dict[str, Any]:
    """Return the spec for a reader that labels each photo with the name of its grade."""
    return {"format": "folders", "classes": [class_name], "grades": grades}


def _retina(name_column: str, grade_column: str) -> dict[str, Any]:
    return {
        "format": "csv",
        "classes": ["retina"],
        "grades": _RETINOPATHY,
        "aliases": {str(grade): name for grade, name in enumerate(_RETINOPATHY)},
        "columns": {"file_name": name_column},
        "grade_from": {"attribute": grade_column},
    }


_DATASETS = [
    BuiltinDataset(
        "car_dirt",
        {"format": "coco", "grades": ["light", "moderate", "heavy"], "clean": ["clean"]},
        {split: [(f"{split}_boxes.json", split)] for split in _ROBOFLOW_FOLDERS},
        photo_tables={split: f"{split}_photos.csv" for split in _ROBOFLOW_FOLDERS},
    ),
    BuiltinDataset(
        "car_damage",
        {
            "format": "coco",
            "classes": ["broken", "dent", "scratch"],
            "grades": _DAMAGE,
            "grade_from": {"class_name": "{grade}-{class}"},
            # The hash after ".rf." can hold ten digits too.
            "group": [r"^(\d{7})-", r"(?<!\d)(\d{10})(?!\d).*\.rf\."],
        },
        _locations(_ROBOFLOW_FOLDERS, ("{}/_annotations.coco.json", "{}")),
    ),
    BuiltinDataset(
        "palm_ripeness",
        {
            "format": "yolo",
            "classes": ["bunch"],
            "grades": ["mentah", "kurang masak", "masak", "terlalu masak"],
            "grade_from": {"class_name": "{grade}"},
            "group": r"^(.+?)_mp4",
        },
        _locations(_ROBOFLOW_FOLDERS, ("{}/labels", "{}/images")),
    ),
    BuiltinDataset(
        "laboro_tomato",
        {
            "format": "coco",
            "classes": ["b", "l"],
            "grades": ["green", "half_ripened", "fully_ripened"],
            "grade_from": {"class_name": "{class}_{grade}"},
        },
        _locations({"train": ["train"], "test": ["test"]}, ("annotations/{}.json", "{}")),
    ),
    BuiltinDataset(
        "tomatod",
        {
            "format": "coco",
            "classes": ["tomato"],
            "grades": ["unripe", "semi-ripe", "fully-ripe"],
            "aliases": {
                f"{degree}{gap}ripe": f"{degree}-ripe"
                for degree in ("semi", "fully")
                for gap in " _"
            },
            "grade_from": {"class_name": "{grade}"},
        },
        _locations(
            {"train": ["train"], "test": ["test", "val"]},
            ("tomatOD_annotations/tomatOD_{}.json", "tomatOD_images/{}"),
            ("tomatOD_annotations/tomatOD_{}.json", "tomatOD_images/val"),
        ),
        "tomatOD",
        readers.read_tomatod,
    ),
    BuiltinDataset(
        "xbd",
        {
            "format": "coco",
            "classes": ["building"],
            "grades": ["no-damage", "minor-damage", "major-damage", "destroyed"],
            "ungraded": ["un-classified"],
            "grade_from": {"attribute": "subtype"},
        },
        _locations(
            {"train": ["train"], "test": ["test"], "tier3": ["tier3"], "holdout": ["hold"]},
            ("{}/labels", "{}/images"),
        ),
        "xBD",
        readers.read_xbd,
    ),
    BuiltinDataset(
        "woodscape_soiling",
        {"format": "coco", "classes": ["soiling"], "grades": readers.SOILING},
        {
            "train": [("train/gtLabels", "train/rgbImages"), ("gt_labels", "rgb_images")],
            "val": [("gt_labels", "rgb_images")],
            "test": [("test/gtLabels", "test/rgbImages")],
        },
        "soiling_dataset",
        readers.read_woodscape,
    ),
    BuiltinDataset(
        "cardd",
        {
            "format": "coco",
            "classes": ["crack", "dent", "glass shatter", "lamp broken", "scratch", "tire flat"],
            "grades": _DAMAGE,
            "grade_from": "none",
        },
        _locations(
            {"train": ["train"], "val": ["val"], "test": ["test"]},
            ("annotations/instances_{}2017.json", "{}2017"),
        ),
        "CarDD_COCO",
    ),
    BuiltinDataset(
        "mvtec_ad",
        {"format": "coco", "classes": ["defect"], "grades": readers.DEFECT_AREA.names},
        _unsplit(".", "."),
        "mvtec_anomaly_detection",
        readers.read_mvtec,
    ),
    BuiltinDataset(
        "car_damage_severity",
        _whole_photos("damage", _DAMAGE)
        | {"aliases": {f"0{rank}-{name}": name for rank, name in enumerate(_DAMAGE, 1)}},
        _locations({"train": ["training"], "val": ["validation"]}, ("{}", "{}")),
        "data3a",
    ),
    BuiltinDataset(
        "aptos",
        _retina("id_code", "diagnosis"),
        _unsplit("train.csv", "train_images"),
        "aptos2019-blindness-detection",
        readers.read_aptos,
    ),
    BuiltinDataset(
        "eyepacs",
        _retina("image", "level") | {"group": r"^(\d+)_"},
        {
            "train": [("trainLabels.csv", "train")],
            "val": [("retinopathy_solution.csv", "test")],
            "test": [("retinopathy_solution.csv", "test")],
        },
        "diabetic-retinopathy-detection",
        readers.read_eyepacs,
    ),
    BuiltinDataset(
        "utkface",
        _whole_photos("face", readers.UTKFACE_AGE.names),
        _unsplit(".", "."),
        "UTKFace",
        readers.read_utkface,
    ),
    BuiltinDataset(
        "morph2",
        _whole_photos("face", readers.MORPH_AGE.names),
        _unsplit("morph_2008_nonCommercial.csv", "."),
        reader=readers.read_morph,
    ),
    BuiltinDataset(
        "ava",
        _whole_photos("photo", readers.AVA_SCORE.names),
        {
            **_unsplit("AVA.txt", "images"),
            "test": [("aesthetics_image_lists/generic_test.jpgl", "images")],
        },
        "AVA_dataset",
        readers.read_ava,
    ),
    BuiltinDataset(
        "aadb",
        _whole_photos("photo", readers.AADB_SCORE.names),
        {
            split: [(f"imgListFiles_label/imgList{name}Regression_score.txt", images)]
            for split, name, images in (
                ("train", "Train", "datasetImages_originalSize"),
                ("val", "Validation", "datasetImages_originalSize"),
                ("test", "TestNew", "AADB_newtest_originalSize"),
            )
        },
        "AADB",
        readers.read_aadb,
    ),
]

BUILT_IN = {dataset.name: dataset for dataset in _DATASETS}
