"""How Ultralytics, Label Studio and COCO lay out an export."""

import base64

import pytest

from ordinal_rcnn import OrdinalRCNNError, evaluate
from ordinal_rcnn.datasets import load_split
from tests.datasets.documents import BOX, coco, graded, split_of, task
from tests.datasets.scenes import BY_NAME, as_scene, photos, read, spec, studio_result, write
from tests.datasets.test_outlines import BRUSH

HEAVY, LIGHT = ([("mud", grade, (8, 10, 40, 10))] for grade in ("heavy", "light"))
ROW = "1 .35 .375 .5 .25"
NAMES = "names: [light-mud, heavy-mud]\n"


def yolo(folder, files, on_disk=("a.jpg",), **source):
    for name, text in ({"labels/train/a.txt": ROW} | files).items():
        write(folder / name, text)
    photos(folder / "images/train", *on_disk)
    splits = {"train": {"annotations": "labels/train", "images": "images/train"} | source}
    return spec(folder, "yolo", grade_from=BY_NAME, splits=splits)


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({"Fleet v2.yml": NAMES, "args.yaml": "{not: [yaml"}, {}),
        ({"a.yaml": NAMES, "b.yaml": NAMES}, {}),
        ({"data.yaml": '{"nc": 2, "names": ["light-mud", "heavy-mud"]}'}, {}),
        ({"old.yaml": "names: [x, y]", "new.yaml": NAMES + "train: images/train"}, {}),
        ({"a.yaml": "names: [x, y]", "cfg/b.yaml": NAMES}, {"names": "cfg/b.yaml"}),
        ({"labels/train/_darknet.labels": "light-mud\nheavy-mud"}, {}),
        (
            {
                "labels/classes.txt": "light-mud\nheavy-mud",
                "x.yaml": "names: [x]\ntrain: b",
                "b/c": "",
            },
            {},
        ),
    ],
)
def test_yolos_names_are_found(tmp_path, files, source):
    assert read(yolo(tmp_path, files, **source)) == {"a.jpg": HEAVY}


@pytest.mark.parametrize("stale", ["classes.txt", "labels/train/classes.txt"])
def test_the_yaml_beats_a_list_that_disagrees(tmp_path, stale):
    split = load_split(yolo(tmp_path, {"v.yaml": NAMES, stale: "heavy-mud\nlight-mud"}), "train")
    assert as_scene(split) == {"a.jpg": HEAVY} and stale in split.notes[0]


def test_two_yamls_that_disagree_are_refused(tmp_path):
    with pytest.raises(OrdinalRCNNError, match=r"a\.yaml, b\.yaml, whose class names differ"):
        read(yolo(tmp_path, {"a.yaml": NAMES, "b.yaml": "names: [x, y]"}))


@pytest.mark.parametrize(
    ("files", "source", "is_clean"),
    [
        ({"data.yaml": NAMES + "train: images/train"}, {}, True),
        ({"data.yaml": NAMES + "train: images/train"}, {"background": False}, False),
        ({"data.yaml": NAMES + "train: images/train", "labels/train/b (1).txt": ROW}, {}, False),
        ({"data.yaml": NAMES}, {}, False),
        ({"data.yaml": NAMES}, {"background": True}, True),
    ],
)
def test_a_photo_with_no_label_file(tmp_path, files, source, is_clean):
    split = load_split(yolo(tmp_path, files, ["a.jpg", "b.jpg"], **source), "train")
    assert as_scene(split) == {"a.jpg": HEAVY} | ({"b.jpg": []} if is_clean else {})
    assert "b.jpg" in "".join(split.notes)


def test_another_splits_photos_are_not_background(tmp_path):
    photos(tmp_path / "images/val", "c.jpg")
    path = yolo(tmp_path, {"data.yaml": NAMES + "train: images/train"}, images="images")
    assert list(read(path)) == ["train/a.jpg"]


def test_yolos_false_alarm_on_a_background_photo_counts(tmp_path):
    path = yolo(tmp_path, {"data.yaml": NAMES + "train: images/train"}, ["a.jpg", "b.jpg"])
    found = {"category_id": 2, "bbox": [8, 10, 40, 10], "score": 0.9}
    results = write(tmp_path / "results.json", [found | {"image_id": name} for name in "ab"])
    scores = evaluate(path, "train", results, resamples=0)
    assert (scores["recall"], scores["precision"]) == (1, 0.5)


@pytest.mark.parametrize(
    ("label", "photo"),
    [
        ("van%207%20%EC%B0%A8", "van 7 차.jpg"),
        ("van 7", "van%207.jpg"),
        ("100%25", "100%25.jpg"),
        ("1a2b3c4d-van", "van.jpg"),
        ("1a2b3c4d__van%207", "van 7.jpg"),
    ],
)
def test_names_that_a_web_tool_changed(tmp_path, label, photo):
    path = yolo(tmp_path, {"data.yaml": NAMES, f"labels/train/{label}.txt": ROW}, ["a.jpg", photo])
    assert read(path) == {"a.jpg": HEAVY, photo: HEAVY}


def test_cocos_files_for_other_tasks_are_passed_over(tmp_path):
    write(tmp_path / "labels/notes.json", coco() | {"annotations": [{"caption": "a van"}]})
    write(tmp_path / "labels/person_keypoints_may.json", coco({}))
    write(tmp_path / "labels/image_info_june.json", {"images": []})
    split = split_of(tmp_path, "coco", "labels/instances_may.json", coco({"bbox": [8, 10, 40, 10]}))
    assert as_scene(split) == {"a.jpg": HEAVY} and "another task: 3" in split.notes[0]


def on(grade, **target):
    return [result | {"id": grade} | target for result in graded(grade)]


def several(folder, data, *results, more=()):
    tasks = [{"data": data, "annotations": [{"result": list(results)}]}, *more]
    return split_of(folder, "label_studio", "a.json", tasks, [f"{name}.jpg" for name in "abcd"])


@pytest.mark.parametrize(
    ("data", "first", "second"),
    [
        ({"image": "a.jpg", "rear": "b.jpg"}, {"to_name": "image"}, {"to_name": "rear"}),
        ({"image2": "b.jpg", "image1": "a.jpg"}, {"to_name": "img-1"}, {"to_name": "img-2"}),
        ({"front_url": "a.jpg", "rear_url": "b"}, {"to_name": "front"}, {"to_name": "rear_url"}),
        ({"photos": ["a.jpg", "b.jpg"]}, {"item_index": 0}, {"item_index": 1}),
    ],
)
def test_each_photo_of_a_task_gets_its_own_boxes(tmp_path, data, first, second):
    split = several(tmp_path, data, *on("heavy", **second), *on("light", **first))
    assert as_scene(split) == {"a.jpg": LIGHT, "b.jpg": HEAVY}


def test_a_tasks_other_photo_is_clean_only_if_it_could_be_marked(tmp_path):
    data = {"front": "a.jpg", "rear": "b.jpg"}
    assert as_scene(several(tmp_path, data, *on("heavy", to_name="front"))) == {"a.jpg": HEAVY}
    other = {"data": {"front": "c.jpg", "rear": "d.jpg"}}
    other["annotations"] = [{"result": on("light", to_name="rear")}]
    split = several(tmp_path, data, *on("heavy", to_name="front"), more=[other])
    assert as_scene(split) == {"a.jpg": HEAVY, "b.jpg": [], "c.jpg": [], "d.jpg": LIGHT}


def test_one_grade_for_a_tasks_photos_is_no_photos_own(tmp_path):
    grade = studio_result("g", "severity", "choices", ["heavy"])
    split = several(tmp_path, {"photos": ["a.jpg", "b.jpg"]}, grade, *on("light", item_index=0))
    assert as_scene(split) == {"a.jpg": LIGHT}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"front": "a.jpg", "rear": "b.jpg"}, "any of the photos"),
        ({"all": ["a.jpg", "b.jpg"]}, "item_index"),
    ],
)
def test_a_region_that_could_be_on_either_photo_is_refused(tmp_path, data, cause):
    with pytest.raises(OrdinalRCNNError, match=cause):
        several(tmp_path, data, *on("heavy", to_name="left"))


@pytest.mark.parametrize(
    "size", [{}, {"original_width": None}, {"original_width": 1, "original_height": 1}]
)
@pytest.mark.parametrize(
    ("kind", "geometry", "box"),
    [
        ("rectanglelabels", BOX | {"x": 50, "width": 12.5, "rotation": 90}, (30, 10, 10, 10)),
        ("brushlabels", {"rle": BRUSH}, (8, 10, 4, 3)),
    ],
)
def test_a_region_with_no_size_takes_its_photos(tmp_path, size, kind, geometry, box):
    results = [
        {key: value for key, value in result.items() if "original" not in key} | size
        for result in graded(kind=kind, **geometry)
    ]
    split = split_of(tmp_path, "label_studio", "a.json", [task(*results)])
    assert as_scene(split) == {"a.jpg": [("mud", "heavy", box)]}


def test_a_target_storage_gives_each_tasks_latest_annotation(tmp_path):
    uri = base64.urlsafe_b64encode(b"s3://bucket/a.jpg").decode()
    stored = {"task": {"id": 1, "data": {"image": f"/tasks/1/resolve/?fileuri={uri}"}}}
    write(tmp_path / "labels/10", stored | {"id": 10, "result": graded("heavy")})
    write(tmp_path / "labels/11.json", stored | {"id": 11, "result": [], "was_cancelled": True})
    first = stored | {"id": 9, "result": graded("light")}
    assert as_scene(split_of(tmp_path, "label_studio", "labels/9", first)) == {"a.jpg": HEAVY}
