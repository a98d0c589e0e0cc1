from ordinal_rcnn.evaluation import match
from ordinal_rcnn.evaluation.mistakes import changed_photos, find_mistakes
from ordinal_rcnn.structures.annotations import Region
from tests.evaluation.builders import (
    found,
    make_predictions,
    make_split,
    square,
)


def test_each_mistake_has_one_kind():
    classes = ("mud", "dust")
    regions = [Region(square(x), 0, 0) for x in (0, 20, 40, 60, 80, 100)]
    boxes = [
        found(square(0), 0),
        found(square(1), 0, 0.8),
        found(square(20), 1),
        found(square(40), 2),
        found(square(66), 0),
        found(square(80), 0, name="dust"),
        found(square(200), 0),
        found(square(100), 0, 0.3),
    ]
    gt = make_split({"a.jpg": regions}, classes)
    mistakes = find_mistakes(match(gt, make_predictions({"a.jpg": boxes}, classes)), 0.5)
    assert {kind: [m[1:] for m in cases] for kind, cases in mistakes.items()} == {
        "duplicate": [(1, 0)],
        "wrong_grade": [(3, 2), (2, 1)],
        "poor_box": [(4, 3)],
        "wrong_class": [(5, 4)],
        "background": [(6, None)],
        "missed": [(None, 5)],
    }


def test_changed_photos_come_by_size_of_change():
    gt = make_split({name: [Region(square(0), 0, 0)] for name in "abcd"})
    right, near = [found(square(0), 0)], [found(square(0), 1)]
    ours = match(gt, make_predictions({"a": right, "b": right, "c": near, "d": right}))
    theirs = match(gt, make_predictions({"a": near, "b": [], "c": right, "d": right}))
    changed = changed_photos(ours, theirs, 0.5)
    assert [row["file_name"] for row in changed["better"]["photos"]] == ["b", "a"]
    assert changed["worse"]["photos"] == [{"file_name": "c", "mistakes": 0.5, "other_mistakes": 0}]
