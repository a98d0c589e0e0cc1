"""What is particular to COCO files."""

import json
import math

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.datasets import load_split
from tests.datasets.documents import HEAVY, coco, split_of
from tests.datasets.scenes import (
    HEIGHT,
    WIDTH,
    as_scene,
    export,
    write,
)


def coco_regions(folder, *annotations, **keys):
    return split_of(folder, "coco", "a.json", coco(*annotations), **keys).samples[0].regions


def test_coco_numbers_match_whatever_their_type(tmp_path):
    values = [2, 2.0, "2", "02", 10, None]
    regions = coco_regions(tmp_path, *({"severity": v} for v in values), grades=list(range(1, 11)))
    assert [region.grade for region in regions] == [1, 1, 1, 1, 9, -1]


def test_coco_numbers_are_not_taken_for_positions(tmp_path):
    with pytest.raises(OrdinalRCNNError, match=r"(?s)a\.json: label 1 of a\.jpg.*'2'.*aliases"):
        coco_regions(tmp_path, {"severity": 2})


@pytest.mark.parametrize(
    ("fields", "attribute"),
    [
        ({"extra": {"user": {"level": "light"}}}, "extra.user.level"),
        ({"attributes": {"level": "light"}}, "attributes.level"),
        ({"attributes": {"심각도": "light"}}, "심각도"),
        ({"attributes": {"Level": "light"}}, "level"),
        ({"attributes": {"occluded": False}, "score": "light"}, "score"),
    ],
)
def test_coco_attribute_places(tmp_path, fields, attribute):
    assert coco_regions(tmp_path, fields, grade_from={"attribute": attribute})[0].grade == 0


def test_cvat_masks_are_not_crowds_but_true_crowds_are(tmp_path):
    mask = {"iscrowd": 1, "segmentation": {"counts": [1, 2], "size": [HEIGHT, WIDTH]}}
    regions = coco_regions(tmp_path, mask | {"attributes": {"occluded": False}}, mask)
    assert [region.crowd for region in regions] == [False, True]


def test_cvat_coco_rotation_turns_the_box(tmp_path):
    regions = coco_regions(tmp_path, {"attributes": {"occluded": False, "rotation": 90.0}})
    assert regions[0].bbox == pytest.approx((15, 5, 10, 20))


def test_coco_polygon_stands_in_for_a_missing_box(tmp_path):
    (region,) = coco_regions(tmp_path, {"bbox": [], "segmentation": [[1, 2, 9, 2, 5, 8]]})
    assert (region.bbox, region.segmentation) == ((1, 2, 8, 6), [[1, 2, 9, 2, 5, 8]])


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        ({"image_id": 7}, "image_id 7"),
        ({"category_id": 7}, "category_id 7"),
        ({"bbox": [1, 2, 3]}, r"\[1, 2, 3\]"),
        ({"bbox": [1, 2, 3, math.nan]}, "nan"),
        ({"bbox": None}, "'bbox' is missing"),
    ],
)
def test_coco_names_a_malformed_annotation(tmp_path, annotation, cause):
    with pytest.raises(OrdinalRCNNError, match=rf"a\.json: annotation 2 .*{cause}"):
        coco_regions(tmp_path, {}, annotation)


def test_coco_refuses_a_repeated_image_id(tmp_path):
    images = [{"id": 1, "file_name": name} for name in ("a.jpg", "b.jpg")]
    with pytest.raises(OrdinalRCNNError, match="two images have the id 1"):
        split_of(tmp_path, "coco", "a.json", coco({}, images=images))


def test_ai_hub_files(tmp_path):
    row = {"category_id": "as-01", "segmentation": [[[[1, 2], [3, 4]]]], "level": None}
    document = coco(
        row | {"damage": "Scratched", "level": 2},
        row | {"damage": None, "part": "Bonnet"},
        images={"id": 1, "file_name": "a.jpg", "width": WIDTH, "height": HEIGHT},
        categories={"id": "as-01", "supercategory_name": "Sedan"},
    )
    keys = {"class_from": "damage", "grade_from": {"attribute": "level"}, "grades": [1, 2, 3, 4]}
    split = split_of(tmp_path, "coco", "labels/a.json", document, **keys)
    assert as_scene(split) == {"a.jpg": [("Scratched", "2", (10, 10, 20, 10))]}
    assert split.notes == ("Boxes left out because they have no class: 1 (a.jpg)",)


def test_a_coco_category_with_a_null_name_is_no_class(tmp_path):
    path = export(tmp_path, "coco")
    document = json.loads((tmp_path / "labels.json").read_bytes())
    next(each for each in document["categories"] if each["name"] == "mud")["name"] = None
    write(tmp_path / "labels.json", document)
    split = load_split(path, "train")
    assert split.classes == ("water stain",) and "they have no class" in "".join(split.notes)


def test_cocos_files_for_other_tasks_are_passed_over(tmp_path):
    write(tmp_path / "labels/notes.json", coco() | {"annotations": [{"caption": "a van"}]})
    write(tmp_path / "labels/person_keypoints_may.json", coco({}))
    write(tmp_path / "labels/image_info_june.json", {"images": []})
    split = split_of(tmp_path, "coco", "labels/instances_may.json", coco({"bbox": [8, 10, 40, 10]}))
    assert as_scene(split) == {"a.jpg": HEAVY} and "another task: 3" in split.notes[0]
