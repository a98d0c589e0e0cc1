import unicodedata
from pathlib import Path

import pytest

from ordinal_rcnn.evaluation import score
from ordinal_rcnn.evaluation.pairing import pair_photos
from ordinal_rcnn.structures.annotations import Region
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from tests.evaluation.builders import found, make_predictions, make_split, square

DECOMPOSED = unicodedata.normalize("NFD", "차량.jpg")


def paired(wanted, given, root=None):
    gt = make_split(dict.fromkeys(wanted, ()), root=Path("/photos/val"))
    predictions = make_predictions({name: [] for name in given}, root=root)
    return [photo and photo.file_name for photo in pair_photos(gt, predictions)]


@pytest.mark.parametrize(
    ("wanted", "given", "root", "expected"),
    [
        (["a.jpg", "b.jpg"], ["b.jpg", "c.jpg"], None, [None, "b.jpg"]),
        (["차량.jpg"], [DECOMPOSED], None, [DECOMPOSED]),
        (["van/a.jpg"], [".\\van\\a.jpg"], None, [".\\van\\a.jpg"]),
        # From a parent folder, and from a child folder, that have since moved.
        (["a.jpg", "x/a.jpg"], ["val/x/a.jpg", "val/a.jpg"], None, ["val/a.jpg", "val/x/a.jpg"]),
        (["van/a.jpg", "bus/b.jpg"], ["a.jpg"], "/moved", ["a.jpg", None]),
        # The place on disk settles what names alone cannot.
        (["a.jpg"], ["train/a.jpg", "val/a.jpg"], "/photos", ["val/a.jpg"]),
        (["a.jpg", "van/a.jpg"], ["a.jpg"], "/photos/val/van", [None, "a.jpg"]),
        # A missing photo does not borrow its namesake's result.
        (["a.jpg", "b.jpg"], ["old/a.jpg", "b.jpg"], None, [None, "b.jpg"]),
    ],
)
def test_photos_pair_by_name(wanted, given, root, expected):
    assert paired(wanted, given, root) == expected


@pytest.mark.parametrize(
    ("wanted", "given", "message"),
    [
        (["a.jpg"], ["train/a.jpg", "val/a.jpg"], "any of train/a.jpg, val/a.jpg"),
        (["van/a.jpg", "bus/a.jpg"], ["a.jpg"], "'bus/a.jpg' or 'van/a.jpg'"),
        (["van/a.jpg"], ["bus/a.jpg"], "none of the photos"),
        (["a.jpg"], ["a.jpg", "./a.jpg"], "more than once"),
    ],
)
def test_doubtful_pairs_are_refused(wanted, given, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        paired(wanted, given)


def test_another_photo_size_is_refused():
    predictions = make_predictions({"a.jpg": []})
    predictions.images[0].width, predictions.images[0].height = 200, 200
    with pytest.raises(OrdinalRCNNError, match="400x400 in toy_val but 200x200"):
        score(make_split({"a.jpg": []}), predictions)


def test_classes_pair_by_name_and_unknown_ones_are_counted():
    gt = make_split({"a.jpg": [Region(square(0), 1, 0)]}, ["dust", "mud"])
    boxes = [found(square(0), 0, name="Mud"), found(square(50), 0, name="rust")]
    scores = score(gt, make_predictions({"a.jpg": boxes}, ["Mud", "rust"]))
    assert scores["per_class"]["mud"]["gAP"] == pytest.approx(100)
    assert "rust (1 detections)" in scores["notes"][0]
    assert "dust" in scores["notes"][1]


@pytest.mark.parametrize(
    "names",
    [
        {"grades": ["heavy", "moderate", "light"]},
        {"grades": ["light", "heavy"]},
        {"classes": ["fruit"]},
    ],
)
def test_another_scale_is_refused(names):
    with pytest.raises(OrdinalRCNNError, match="toy_val"):
        score(make_split({"a.jpg": []}), make_predictions({"a.jpg": []}, **names))


def test_missing_and_failed_photos_count_as_misses():
    gt = make_split({name: [Region(square(0), 0, 1)] for name in ("a", "b", "c", "d")})
    predictions = make_predictions({name: [found(square(0), 1)] for name in ("a", "b", "c")})
    predictions.images[2].error = "it is empty"
    scores = score(gt, predictions)
    assert scores["recall"] == 0.5
    assert (scores["missing_photos"], scores["failed_photos"]) == (["d"], {"c": "it is empty"})
