"""What is particular to LabelMe files."""

import pytest

from ordinal_rcnn import OrdinalRCNNError
from tests.datasets.documents import split_of
from tests.datasets.scenes import as_scene


def labelme(folder, attribute, **fields):
    shape = {"label": "mud", "points": [[20, 20], [23, 24]], "shape_type": "circle"} | fields
    keys = {"grade_from": {"attribute": attribute}, "aliases": {"3": "heavy"}}
    return split_of(folder, "labelme", "labels/a.json", {"shapes": [shape]}, **keys)


@pytest.mark.parametrize(
    ("attribute", "fields"),
    [
        ("flags", {"flags": {"light": False, "heavy": True, "occluded": True}}),
        ("description", {"description": " Heavy"}),
        ("group_id", {"group_id": 3}),
        ("severity", {"attributes": {"severity": "heavy"}}),
    ],
)
def test_labelme_grade_places(tmp_path, attribute, fields):
    scene = as_scene(labelme(tmp_path, attribute, **fields))
    assert scene == {"a.jpg": [("mud", "heavy", (15, 15, 10, 10))]}


def test_labelme_refuses_two_ticked_grades(tmp_path):
    with pytest.raises(OrdinalRCNNError, match="several grades, light, heavy"):
        labelme(tmp_path, "flags", flags={"light": True, "heavy": True})
