"""What is particular to Label Studio's export."""

import base64

import pytest

from ordinal_rcnn import OrdinalRCNNError
from tests.datasets.documents import (
    BOX,
    BRUSH,
    HEAVY,
    LIGHT,
    WHOLE,
    graded,
    split_of,
    task,
)
from tests.datasets.scenes import as_scene, studio_result, write


@pytest.mark.parametrize(
    ("kind", "answer"),
    [("rating", 2), ("number", 2.0), ("taxonomy", [["dirt", "2"]]), ("labels", ["2"])],
)
def test_studio_grade_controls_beside_a_plain_rectangle(tmp_path, kind, answer):
    results = [
        studio_result("r", "severity", kind, answer, **BOX),
        studio_result("r", "box", "rectangle", None, **BOX),
        studio_result("r", "what", "labels", ["mud"], **BOX),
        {"type": "relation", "from_id": "r", "to_id": "r"},
    ]
    split = split_of(tmp_path, "label_studio", "a.json", [task(*results)], grades=[1, 2, 3])
    assert as_scene(split) == {"a.jpg": [("mud", "2", (8, 10, 40, 10))]}


@pytest.mark.parametrize(
    ("kind", "geometry", "box"),
    [
        ("rectanglelabels", BOX | {"y": 50, "height": -25}, (8, 10, 40, 10)),
        # Turned in percent, this one would be 20 by 5.
        ("rectanglelabels", BOX | {"x": 50, "width": 12.5, "rotation": 90}, (30, 10, 10, 10)),
        ("polygonlabels", {"points": [[10, 25], [60, 25], [30, 50]]}, (8, 10, 40, 10)),
        ("ellipselabels", {"x": 50, "y": 50, "radiusX": 10, "radiusY": 10}, (32, 16, 16, 8)),
    ],
)
def test_studio_geometry(tmp_path, kind, geometry, box):
    split = split_of(tmp_path, "label_studio", "a.json", [task(*graded(kind=kind, **geometry))])
    assert as_scene(split) == {"a.jpg": [("mud", "heavy", box)]}


def test_studio_unfinished_photos_are_not_clean(tmp_path):
    tasks = [
        task(*graded()),
        task(image="clean.jpg"),
        {"data": {"image": "new.jpg"}, "annotations": [], "predictions": [{"result": graded()}]},
        {"data": {"image": "skip.jpg"}, "annotations": [{"was_cancelled": True, "result": []}]},
        task(studio_result("r", "label", "rectanglelabels", [], **BOX), image="blank.jpg"),
        task(studio_result("r", "label", "brushlabels", ["mud"], rle=[1]), image="brush.jpg"),
    ]
    names = [one["data"]["image"] for one in tasks]
    split = split_of(tmp_path, "label_studio", "a.json", tasks, on_disk=names)
    assert list(as_scene(split)) == ["a.jpg", "clean.jpg"]
    assert all(name in "".join(split.notes) for name in names[2:])


@pytest.mark.parametrize(("ground_truth", "grade"), [(False, "heavy"), (True, "light")])
def test_studio_takes_the_ground_truth_or_the_latest(tmp_path, ground_truth, grade):
    passes = [
        {"updated_at": "2024-02-01", "result": graded("heavy")},
        {"updated_at": "2024-01-01", "result": graded("light"), "ground_truth": ground_truth},
    ]
    tasks = [{"data": {"photo": "a.jpg", "site": "north"}, "completions": passes}]
    assert as_scene(split_of(tmp_path, "label_studio", "a.json", tasks))["a.jpg"][0][1] == grade


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("/data/upload/3/1a2b3c4d-a.jpg", "a.jpg"),
        ("/data/upload/3/1a2b3c4d-a.jpg", "1a2b3c4d-a.jpg"),
        ("/data/upload/3/1a2b3c4d-my_van_1.jpg", "my van (1).jpg"),
        ("/data/local-files/?d=fleet/van%201/a%2Bb.jpg", "van 1/a+b.jpg"),
        ("https://photos.example/x/%EC%B0%A8.jpg?signature=1", "차.jpg"),
        ("s3://bucket/20240101-a 100%.jpg", "20240101-a 100%.jpg"),
    ],
)
def test_studio_urls(tmp_path, url, name):
    tasks = [task(*graded(), image=url)]
    assert list(as_scene(split_of(tmp_path, "label_studio", "a.json", tasks, [name]))) == [name]


def test_studio_choices_with_no_geometry_label_the_photo(tmp_path):
    tasks = [task(studio_result("r", "severity", "choices", ["heavy"]))]
    split = split_of(tmp_path, "label_studio", "a.json", tasks)
    assert not split.has_boxes
    assert as_scene(split) == {"a.jpg": [("object", "heavy", WHOLE)]}


def test_studio_json_min_is_refused(tmp_path):
    with pytest.raises(OrdinalRCNNError, match="JSON-MIN"):
        split_of(tmp_path, "label_studio", "a.json", [{"image": "a.jpg", "label": []}])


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


@pytest.mark.parametrize("items", [["a.jpg", "b.jpg"], [{"url": "a.jpg"}, {"url": "b.jpg"}]])
def test_a_repeater_numbers_its_tags(tmp_path, items):
    results = [
        result | {"from_name": f"{result['from_name']}_{number}"}
        for number, grade in enumerate(["light", "heavy"])
        for result in on(grade, to_name=f"view_{number}")
    ]
    split = several(tmp_path, {"views": items}, *results)
    assert as_scene(split) == {"a.jpg": LIGHT, "b.jpg": HEAVY}


def test_tags_that_may_count_from_one_are_refused(tmp_path):
    with pytest.raises(OrdinalRCNNError, match="item_index"):
        several(tmp_path, {"views": ["a.jpg", "b.jpg"]}, *on("heavy", to_name="view_1"))
