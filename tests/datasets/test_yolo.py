"""What is particular to YOLO labels."""

import pytest

from ordinal_rcnn import OrdinalRCNNError
from tests.datasets.documents import split_of
from tests.datasets.scenes import BY_NAME, as_scene, photos, read, spec, write


def yolo(folder, rows, **keys):
    write(folder / "labels/classes.txt", "light-mud\r\nheavy-mud\r\n")
    return split_of(folder, "yolo", "labels/a.txt", rows, grade_from=BY_NAME, **keys)


def test_yolo_polygons_become_boxes_and_a_photo_with_no_file_is_not_clean(tmp_path):
    split = yolo(tmp_path, "1 0.1 0.25 0.6 0.25 0.3 0.5\n", on_disk=["a.jpg", "b.jpg"])
    assert as_scene(split) == {"a.jpg": [("mud", "heavy", (8, 10, 40, 10))]}
    assert split.notes == ("Photos left out because no label mentions them: 1 (b.jpg)",)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2 .5 .5 .1 .1", "class 2"),
        ("-1 .5 .5 .1 .1", "class -1"),
        ("0 40 20 8 4", "40 is not a fraction"),
        ("0 .5 .5 .1 .1 .9", "5 numbers"),
        ("0 0,5 0,5 0,1 0,1", "'0,5'"),
    ],
)
def test_yolo_names_a_malformed_line(tmp_path, row, cause):
    with pytest.raises(OrdinalRCNNError, match=rf"a\.txt: line 2 .*{cause}"):
        yolo(tmp_path, f"0 .5 .5 .1 .1\n{row}")


def test_joined_yolo_exports_keep_their_own_class_ids(tmp_path):
    for batch, names in (("may", "[light-mud, heavy-mud]"), ("june", "{1: light-mud}")):
        photos(tmp_path / batch / "images", "a.jpg")
        write(tmp_path / batch / "labels/a.txt", "1 .5 .5 .5 .5")
        write(tmp_path / batch / "data.yaml", f"names: {names}")
    sources = [{"annotations": "may/labels"}, {"annotations": "june/labels"}]
    scene = read(spec(tmp_path, "yolo", grade_from=BY_NAME, splits={"train": sources}))
    grades = {name: boxes[0][1] for name, boxes in scene.items()}
    assert grades == {"may/images/a.jpg": "heavy", "june/images/a.jpg": "light"}
