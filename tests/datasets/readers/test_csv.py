"""What is particular to CSV files."""

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.datasets import load_split
from tests.datasets.documents import (
    MUD,
    WHOLE,
    split_of,
)
from tests.datasets.scenes import (
    HEIGHT,
    WIDTH,
    as_scene,
    photos,
    read,
    spec,
    write,
)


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


def table(folder, header, row, **keys):
    return split_of(folder, "csv", "a.csv", f"{header},severity\n{row},heavy", **keys)


@pytest.mark.parametrize(
    ("columns", "cells", "named"),
    [
        ("x,y,w,h", "48,24,16,8", None),
        ("X_top,Y_top,W,H", "48,24,16,8", None),
        ("left,top,width,height", "48,24,16,8", None),
        ("x1,y1,w,h", "48,24,16,8", None),
        ("width,height,bbox_x,bbox_y,bbox_width,bbox_height", "80,40,48,24,16,8", None),
        ("x_center,y_center,width,height", "56,28,16,8", None),
        ("x0,y0,x1,y1", "48,24,64,32", None),
        ("x1,y1,x2,y2,width,height", "48,24,64,32,80,40", None),
        ("top,left,bottom,right", "24,48,32,64", None),
        ("a,b,c,d", "48,24,16,8", {"xmin": "a", "ymin": "b", "width": "c", "height": "d"}),
        ("x,y,w,h", "56,28,16,8", {"xcenter": "x", "ycenter": "y"}),
        ("x,y,w,h", "48,24,64,32", {"xmax": "w", "ymax": "h"}),
    ],
)
def test_a_tables_box_under_its_usual_names(tmp_path, columns, cells, named):
    split = table(tmp_path, f"image_name,label,{columns}", f"a.jpg,mud,{cells}", columns=named)
    assert as_scene(split) == MUD


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("pos_x,pos_y,size_x,size_y", "1,2,3,4"),
        ("start_x,start_y,w,h", "1,2,3,4"),
        ("row_min,col_min,row_max,col_max", "1,2,3,4"),
        ("xmin,ymin,xmax,width,height", "1,2,3,80,40"),
        ("bbox", '"[1, 2, 3, 4]"'),
        ("region_shape_attributes", '"{""x"":1,""y"":2,""width"":3,""height"":4}"'),
    ],
)
def test_a_box_under_other_names_never_labels_the_whole_photo(tmp_path, columns, cells):
    with pytest.raises(OrdinalRCNNError, match="name your own in the spec"):
        table(tmp_path, f"file_name,{columns}", f"a.jpg,{cells}")


def test_a_whole_photos_other_columns_are_no_box(tmp_path):
    header = "file_name,region,points,gps_x,gps_y,labelled_at,boxes"
    (sample,) = table(tmp_path, header, "a.jpg,north,3,1.5,2.5,2024-01-02 10:00:00,0").samples
    assert (sample.level, sample.regions, sample.columns["region"]) == (3, (), "north")


def test_a_label_column_may_hold_the_grade(tmp_path):
    keys = {"grade_from": {"attribute": "label"}}
    split = split_of(tmp_path, "csv", "a.csv", "image,label\na.jpg,light", **keys)
    assert (split.classes, split.samples[0].level) == (("object",), 1)


def test_an_empty_label_column_is_no_class(tmp_path):
    assert as_scene(table(tmp_path, "file_name,label,x,y,w,h", "a.jpg,,1,2,3,4"))["a.jpg"]
