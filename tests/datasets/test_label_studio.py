"""What is particular to Label Studio's export."""

import pytest

from ordinal_rcnn import OrdinalRCNNError
from tests.datasets.documents import BOX, WHOLE, graded, split_of, task
from tests.datasets.scenes import as_scene, studio_result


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
