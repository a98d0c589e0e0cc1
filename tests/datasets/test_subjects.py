"""The vehicle's outline, from the spec's `subject`."""

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.structures.masks import box_around
from tests.datasets.documents import coco
from tests.datasets.scenes import SCENE, export, write

SQUARE = [[10, 10, 30, 10, 30, 20, 10, 20]]


def outlined(folder, **subject):
    scene = {"a.jpg": SCENE["van1_front.jpg"], "b.jpg": []}
    path = export(folder, "coco", scene, subject={"images": "images"} | subject)
    return [sample.subject for sample in load_split(path, "train").samples]


def test_only_the_chosen_classes_outline_a_photo(tmp_path):
    write(tmp_path / "cars/classes.txt", "car\nroad")
    write(tmp_path / "cars/a.txt", "0 .25 .25 .5 .25 .5 .75 .25 .75\n1 0 0 1 0 1 1 0 1")
    first, second = outlined(tmp_path, format="yolo", annotations="cars", classes="Car")
    assert box_around(first) == (20, 10, 20, 20) and second is None


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (None, "outlines of `subject` are not at"),
        (coco({}), "a box is not an outline"),
        (
            coco(
                {"segmentation": SQUARE},
                images=[{"id": 1, "file_name": "a.jpg", "width": 99, "height": 99}],
            ),
            "Export both from the same photos",
        ),
    ],
)
def test_outlines_that_cannot_be_used_are_refused(tmp_path, document, message):
    if document:
        write(tmp_path / "cars.json", document)
    with pytest.raises(OrdinalRCNNError, match=message):
        outlined(tmp_path, annotations="cars.json")
