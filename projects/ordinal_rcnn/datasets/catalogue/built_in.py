"""The built-in names. facts.yaml describes each, and must agree with the rules here."""

from typing import Any

from . import own_formats
from .layout import Layout, Place

_ROBOFLOW_FOLDERS = {"train": ["train"], "val": ["valid", "val"], "test": ["test"]}
_DAMAGE = ["minor", "moderate", "severe"]
_RETINOPATHY = ["no retinopathy", "mild", "moderate", "severe", "proliferative"]


def _places(folders: dict[str, list[str]], *patterns: Place) -> dict[str, list[Place]]:
    """Fill each split's folder names into patterns for its labels and photos."""
    return {
        split: [(one.format(name), other.format(name)) for name in names for one, other in patterns]
        for split, names in folders.items()
    }


def _shared(*places: Place) -> dict[str, list[Place]]:
    """Give both splits one source, which the reader divides."""
    return {"train": list(places), "val": list(places)}


def _whole_photos(subject: str, grades: list[str]) -> dict[str, Any]:
    """The spec for a reader that labels each photo with the name of its grade."""
    return {"format": "folders", "classes": [subject], "grades": grades}


def _retina(name_column: str, grade_column: str) -> dict[str, Any]:
    return {
        "format": "csv",
        "classes": ["retina"],
        "grades": _RETINOPATHY,
        "aliases": {str(level): name for level, name in enumerate(_RETINOPATHY)},
        "columns": {"file_name": name_column},
        "grade_from": {"attribute": grade_column},
    }


_LAYOUTS = [
    Layout(
        "car_dirt",
        {"format": "coco", "grades": ["light", "moderate", "heavy"], "clean": ["clean"]},
        {split: [(f"{split}_boxes.json", split)] for split in _ROBOFLOW_FOLDERS},
        photo_tables={split: f"{split}_photos.csv" for split in _ROBOFLOW_FOLDERS},
    ),
    Layout(
        "car_damage",
        {
            "format": "coco",
            "classes": ["broken", "dent", "scratch"],
            "grades": _DAMAGE,
            "grade_from": {"class_name": "{grade}-{class}"},
            # The hash after ".rf." can hold ten digits too.
            "group": [r"^(\d{7})-", r"(?<!\d)(\d{10})(?!\d).*\.rf\."],
        },
        _places(_ROBOFLOW_FOLDERS, ("{}/_annotations.coco.json", "{}")),
    ),
    Layout(
        "palm_ripeness",
        {
            "format": "yolo",
            "classes": ["bunch"],
            "grades": ["mentah", "kurang masak", "masak", "terlalu masak"],
            "grade_from": {"class_name": "{grade}"},
            "group": r"^(.+?)_mp4",
        },
        _places(_ROBOFLOW_FOLDERS, ("{}/labels", "{}/images")),
    ),
    Layout(
        "laboro_tomato",
        {
            "format": "coco",
            "classes": ["b", "l"],
            "grades": ["green", "half_ripened", "fully_ripened"],
            "grade_from": {"class_name": "{class}_{grade}"},
        },
        _places({"train": ["train"], "test": ["test"]}, ("annotations/{}.json", "{}")),
    ),
    Layout(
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
        _places(
            {"train": ["train"], "test": ["test", "val"]},
            ("tomatOD_annotations/tomatOD_{}.json", "tomatOD_images/{}"),
            ("tomatOD_annotations/tomatOD_{}.json", "tomatOD_images/val"),
        ),
        "tomatOD",
        own_formats.tomatod,
    ),
    Layout(
        "xbd",
        {
            "format": "coco",
            "classes": ["building"],
            "grades": ["no-damage", "minor-damage", "major-damage", "destroyed"],
            "ungraded": ["un-classified"],
            "grade_from": {"attribute": "subtype"},
        },
        _places(
            {"train": ["train"], "test": ["test"], "tier3": ["tier3"], "holdout": ["hold"]},
            ("{}/labels", "{}/images"),
        ),
        "xBD",
        own_formats.xbd,
    ),
    Layout(
        "woodscape_soiling",
        {"format": "coco", "classes": ["soiling"], "grades": own_formats.SOILING},
        {
            "train": [("train/gtLabels", "train/rgbImages"), ("gt_labels", "rgb_images")],
            "val": [("gt_labels", "rgb_images")],
            "test": [("test/gtLabels", "test/rgbImages")],
        },
        "soiling_dataset",
        own_formats.woodscape,
    ),
    Layout(
        "cardd",
        {
            "format": "coco",
            "classes": ["crack", "dent", "glass shatter", "lamp broken", "scratch", "tire flat"],
            "grades": _DAMAGE,
            "grade_from": "none",
        },
        _places(
            {"train": ["train"], "val": ["val"], "test": ["test"]},
            ("annotations/instances_{}2017.json", "{}2017"),
        ),
        "CarDD_COCO",
    ),
    Layout(
        "mvtec_ad",
        {"format": "coco", "classes": ["defect"], "grades": own_formats.DEFECT_AREA.names},
        _shared((".", ".")),
        "mvtec_anomaly_detection",
        own_formats.mvtec,
    ),
    Layout(
        "car_damage_severity",
        _whole_photos("damage", _DAMAGE)
        | {"aliases": {f"0{rank}-{name}": name for rank, name in enumerate(_DAMAGE, 1)}},
        _places({"train": ["training"], "val": ["validation"]}, ("{}", "{}")),
        "data3a",
    ),
    Layout(
        "aptos",
        _retina("id_code", "diagnosis"),
        _shared(("train.csv", "train_images")),
        "aptos2019-blindness-detection",
        own_formats.aptos,
    ),
    Layout(
        "eyepacs",
        _retina("image", "level") | {"group": r"^(\d+)_"},
        {
            "train": [("trainLabels.csv", "train")],
            "val": [("retinopathy_solution.csv", "test")],
            "test": [("retinopathy_solution.csv", "test")],
        },
        "diabetic-retinopathy-detection",
        own_formats.eyepacs,
    ),
    Layout(
        "utkface",
        _whole_photos("face", own_formats.UTKFACE_AGE.names),
        _shared((".", ".")),
        "UTKFace",
        own_formats.utkface,
    ),
    Layout(
        "morph2",
        _whole_photos("face", own_formats.MORPH_AGE.names),
        _shared(("morph_2008_nonCommercial.csv", ".")),
        reader=own_formats.morph,
    ),
    Layout(
        "ava",
        _whole_photos("photo", own_formats.AVA_SCORE.names),
        {
            **_shared(("AVA.txt", "images")),
            "test": [("aesthetics_image_lists/generic_test.jpgl", "images")],
        },
        "AVA_dataset",
        own_formats.ava,
    ),
    Layout(
        "aadb",
        _whole_photos("photo", own_formats.AADB_SCORE.names),
        {
            split: [(f"imgListFiles_label/imgList{name}Regression_score.txt", images)]
            for split, name, images in (
                ("train", "Train", "datasetImages_originalSize"),
                ("val", "Validation", "datasetImages_originalSize"),
                ("test", "TestNew", "AADB_newtest_originalSize"),
            )
        },
        "AADB",
        own_formats.aadb,
    ),
]

BUILT_IN = {layout.name: layout for layout in _LAYOUTS}
