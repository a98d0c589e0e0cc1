"""What is particular to CSV files."""

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.datasets import load_split
from tests.datasets.documents import WHOLE, split_of
from tests.datasets.scenes import HEIGHT, WIDTH, as_scene, photos, read, spec, write


def test_csv_as_a_spreadsheet_saves_it(tmp_path):
    text = (
        "Wash log;;\r\n\r\nFile Name; Class ;SEVERITY;xMin;yMin;xMax;yMax;Vehicle\r\n"
        "day\\a.jpg;Mud;Heavy ;1,5;2;9;8;van 7\r\n;;;;;;;\r\nDAY/A.JPG;mud;;1;2;9;8;\r\n"
    )
    split = split_of(tmp_path, "csv", "a.csv", text, on_disk=["day/a.jpg"])
    boxes = [("mud", "heavy", (1.5, 2, 7.5, 6)), ("mud", None, (1, 2, 8, 6))]
    assert as_scene(split) == {"day/a.jpg": boxes}
    assert split.samples[0].group == "van 7"


def test_csv_in_another_encoding(tmp_path):
    photos(tmp_path / "images", "a.jpg", "b.jpg")
    write(tmp_path / "a.csv", "사진,등급\na.jpg,심각\nb.jpg,\n", "cp949")
    keys = {"grades": ["양호", "심각"], "grade_from": {"attribute": "등급"}}
    keys["columns"] = {"file_name": "사진"}
    with pytest.raises(OrdinalRCNNError, match="UTF-8"):
        read(spec(tmp_path, "csv", "a.csv", **keys))
    split = load_split(spec(tmp_path, "csv", "a.csv", encoding="cp949", **keys), "train")
    assert not split.has_boxes
    assert as_scene(split) == {"a.jpg": [("object", "심각", WHOLE)]}


@pytest.mark.parametrize(("cells", "size"), [("160,80", (160, 80)), ("8,6", (WIDTH, HEIGHT))])
def test_csv_width_is_the_photos_unless_it_is_the_boxs(tmp_path, cells, size):
    text = f"filename,width,height,severity,xmin,ymin,xmax,ymax\na.jpg,{cells},heavy,1,2,9,8"
    (sample,) = split_of(tmp_path, "csv", "a.csv", text).samples
    assert (sample.width, sample.height) == size


@pytest.mark.parametrize(
    ("columns", "cells", "cause"),
    [
        ("x,y,width", "1,2,3", "not all of xmin"),
        ("xmin,ymin,xmax,ymax", ".1,.2,.3,.4", "fractions"),
        ("xmin,ymin,xmax,ymax", ",,,", "line 2: a.jpg has a label but no box"),
        ("xmin,ymin,xmax,ymax", "1,2,,4", "line 2: xmax is ''"),
    ],
)
def test_csv_refuses_what_would_misread(tmp_path, columns, cells, cause):
    with pytest.raises(OrdinalRCNNError, match=cause):
        split_of(tmp_path, "csv", "a.csv", f"file_name,severity,{columns}\na.jpg,heavy,{cells}")
