"""The columns of YOLO's rows and of tables are understood or refused, never misread."""

import pytest

from ordinal_rcnn import OrdinalRCNNError
from tests.datasets.documents import split_of
from tests.datasets.scenes import BY_NAME, as_scene, write

MUD = {"a.jpg": [("mud", "heavy", (48, 24, 16, 8))]}
ROW = "0 0.7 0.7 0.2 0.2"


def yolo(folder, rows, settings=""):
    write(folder / "data.yaml", f"names: [heavy-mud]\n{settings}")
    return split_of(folder, "yolo", "labels/a.txt", rows, grade_from=BY_NAME)


@pytest.mark.parametrize(
    ("more", "settings"),
    [
        ("17", ""),
        ("1", ""),
        (".65 .65", "kpt_shape: [1, 2]"),
        (".65 .65 2 0 0 0", "kpt_shape: [2, 3]"),
        (".65 .65 2", "kpt_shape: [1, 3]"),
        (".65 .65 2 9", "kpt_shape: [1, 3]"),
        ("", "kpt_shape: [2, 3]"),
    ],
)
def test_yolo_keypoints_and_track_numbers_leave_the_box(tmp_path, more, settings):
    split = yolo(tmp_path, f"{ROW} {more}", settings)
    assert as_scene(split) == MUD and split.samples[0].regions[0].segmentation is None


@pytest.mark.parametrize(
    ("more", "settings", "cause"),
    [
        ("0.91 1", "", "tracker"),
        ("0.91 35", "", "tracker"),
        (".65 .65 .75 .75", "", "kpt_shape"),
        (".1 .1 2.0 .9 .9 1.0", "", "kpt_shape"),
        (".65 .65 2", "", "kpt_shape"),
        (".65 .65", "kpt_shape: [2, 2]", "6 numbers"),
    ],
)
def test_yolo_columns_that_nothing_explains_are_refused(tmp_path, more, settings, cause):
    with pytest.raises(OrdinalRCNNError, match=rf"a\.txt: line 1 .*{cause}"):
        yolo(tmp_path, f"{ROW} {more}", settings)


@pytest.mark.parametrize(
    ("row", "settings", "box"),
    [
        ("0 .5 .5 .55 .5 .55 .55 .5 .55", "", (40, 20, 4, 2)),
        ("0 .5 .5 .9 .5 .7 1.0", "", (40, 20, 32, 20)),
        (f"{ROW} .65 .65 .75 .75", "task: segment", (16, 8, 44, 22)),
    ],
)
def test_yolo_polygons_are_not_taken_for_more_columns(tmp_path, row, settings, box):
    assert as_scene(yolo(tmp_path, row, settings))["a.jpg"][0][2] == box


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
