"""What is particular to each tool's export."""

import json
import math

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.annotations import load_dataset, load_split
from tests.annotations.scenes import (
    BY_NAME,
    HEIGHT,
    SCENE,
    WIDTH,
    as_scene,
    export,
    photos,
    read,
    spec,
    studio_result,
    write,
)

WHOLE = (0, 0, WIDTH, HEIGHT)
BOX = {"x": 10, "y": 25, "width": 50, "height": 25}  # (8, 10, 40, 10) in pixels


def split_of(folder, format_, name, content, on_disk=("a.jpg",), **keys):
    photos(folder / "images", *on_disk)
    write(folder / name, content)
    return load_split(spec(folder, format_, name.partition("/")[0], **keys), "train")


def coco(*annotations, **sections):
    defaults = {"image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 10], "severity": "heavy"}
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": 1, "name": "mud"}],
        "annotations": [defaults | annotation for annotation in annotations],
    } | sections


def coco_regions(folder, *annotations, **keys):
    return split_of(folder, "coco", "a.json", coco(*annotations), **keys).samples[0].regions


def test_coco_numbers_match_whatever_their_type(tmp_path):
    values = [2, 2.0, "2", "02", 10, None]
    regions = coco_regions(tmp_path, *({"severity": v} for v in values), grades=list(range(1, 11)))
    assert [region.grade for region in regions] == [1, 1, 1, 1, 9, -1]


def test_coco_numbers_are_not_taken_for_positions(tmp_path):
    with pytest.raises(OrdinalRCNNError, match=r"(?s)a\.json: label 1 of a\.jpg.*'2'.*aliases"):
        coco_regions(tmp_path, {"severity": 2})


@pytest.mark.parametrize(
    ("fields", "attribute"),
    [
        ({"extra": {"user": {"level": "light"}}}, "extra.user.level"),
        ({"attributes": {"level": "light"}}, "attributes.level"),
        ({"attributes": {"심각도": "light"}}, "심각도"),
        ({"attributes": {"Level": "light"}}, "level"),
        ({"attributes": {"occluded": False}, "score": "light"}, "score"),
    ],
)
def test_coco_attribute_places(tmp_path, fields, attribute):
    assert coco_regions(tmp_path, fields, grade_from={"attribute": attribute})[0].grade == 0


def test_cvat_masks_are_not_crowds_but_true_crowds_are(tmp_path):
    mask = {"iscrowd": 1, "segmentation": {"counts": [1, 2], "size": [HEIGHT, WIDTH]}}
    regions = coco_regions(tmp_path, mask | {"attributes": {"occluded": False}}, mask)
    assert [region.crowd for region in regions] == [False, True]


def test_cvat_coco_rotation_turns_the_box(tmp_path):
    regions = coco_regions(tmp_path, {"attributes": {"occluded": False, "rotation": 90.0}})
    assert regions[0].bbox == pytest.approx((15, 5, 10, 20))


def test_coco_polygon_stands_in_for_a_missing_box(tmp_path):
    (region,) = coco_regions(tmp_path, {"bbox": [], "segmentation": [[1, 2, 9, 2, 5, 8]]})
    assert (region.bbox, region.segmentation) == ((1, 2, 8, 6), [[1, 2, 9, 2, 5, 8]])


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        ({"image_id": 7}, "image_id 7"),
        ({"category_id": 7}, "category_id 7"),
        ({"bbox": [1, 2, 3]}, r"\[1, 2, 3\]"),
        ({"bbox": [1, 2, 3, math.nan]}, "nan"),
        ({"bbox": None}, "'bbox' is missing"),
    ],
)
def test_coco_names_a_malformed_annotation(tmp_path, annotation, cause):
    with pytest.raises(OrdinalRCNNError, match=rf"a\.json: annotation 2 .*{cause}"):
        coco_regions(tmp_path, {}, annotation)


def test_coco_refuses_a_repeated_image_id(tmp_path):
    images = [{"id": 1, "file_name": name} for name in ("a.jpg", "b.jpg")]
    with pytest.raises(OrdinalRCNNError, match="two images have the id 1"):
        split_of(tmp_path, "coco", "a.json", coco({}, images=images))


def test_ai_hub_files(tmp_path):
    row = {"category_id": "as-01", "segmentation": [[[[1, 2], [3, 4]]]], "level": None}
    document = coco(
        row | {"damage": "Scratched", "level": 2},
        row | {"damage": None, "part": "Bonnet"},
        images={"id": 1, "file_name": "a.jpg", "width": WIDTH, "height": HEIGHT},
        categories={"id": "as-01", "supercategory_name": "Sedan"},
    )
    keys = {"class_from": "damage", "grade_from": {"attribute": "level"}, "grades": [1, 2, 3, 4]}
    split = split_of(tmp_path, "coco", "labels/a.json", document, **keys)
    assert as_scene(split) == {"a.jpg": [("Scratched", "2", (10, 10, 20, 10))]}
    assert split.notes == ("Boxes left out because they have no class: 1 (a.jpg)",)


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


def test_voc_with_a_stale_name_no_size_and_a_part(tmp_path):
    corners = "<bndbox><ymax>9</ymax><xmin>1</xmin><ymin>2</ymin><xmax>8.5</xmax></bndbox>"
    text = f"""<annotation><filename>IMG_01.jpg</filename><size><width>0</width></size><object>
        <part><name>edge</name>{corners.replace("9", "5")}</part>
        <name>mud</name><severity>heavy</severity>{corners}</object></annotation>"""
    split = split_of(tmp_path, "voc", "labels/a.xml", text)
    assert as_scene(split) == {"a.jpg": [("mud", "heavy", (1, 2, 7.5, 7))]}
    assert split.samples[0].width == WIDTH


def cvat(*images, meta=""):
    attribute = '<attribute name="severity">heavy</attribute>'
    body = "".join(
        f'<image {head} width="{WIDTH}" height="{HEIGHT}">'
        + "".join(f'<{shape} label="mud">{attribute}</{shape.split()[0]}>' for shape in shapes)
        + "</image>"
        for head, shapes in images
    )
    return f"<annotations><meta>{meta}</meta>{body}</annotations>"


def test_cvat_shapes(tmp_path):
    shapes = {
        'box xtl="10" ytl="10" xbr="30" ybr="20" rotation="90"': (15, 5, 10, 20),
        'polygon points="1,2;9,2;5,8"': (1, 2, 8, 6),
        'polyline points="1,2;9,4"': (1, 2, 8, 2),
        'ellipse cx="20" cy="20" rx="10" ry="5" rotation="90"': (15, 10, 10, 20),
        'mask rle="0, 12" left="3" top="4" width="4" height="3"': (3, 4, 4, 3),
    }
    text = cvat(('name="a.jpg"', [*shapes, "tag"]), ('name="b.jpg"', ['points points="1,1"']))
    split = split_of(tmp_path, "cvat", "a.xml", text, on_disk=["a.jpg", "b.jpg"])
    assert as_scene(split) == {"a.jpg": [("mud", "heavy", box) for box in shapes.values()]}
    assert len(split.notes) == 2  # the point, and the photo that had only the point


def test_cvat_tags_label_whole_photos(tmp_path):
    split = split_of(tmp_path, "cvat", "a.xml", cvat(('name="a.jpg"', ["tag"]), ('name="b"', [])))
    assert not split.has_boxes
    assert as_scene(split) == {"a.jpg": [("mud", "heavy", WHOLE)]}


def test_cvat_project_subsets_and_declared_default(tmp_path):
    meta = """<project><labels><label><attributes><attribute><name>severity</name>
        <default_value>moderate</default_value></attribute></attributes></label></labels></project>"""
    box = 'box xtl="1" ytl="1" xbr="5" ybr="5"'
    images = ('name="a.jpg" subset="Train"', [box]), ('name="a.jpg" subset="Test"', [])
    write(tmp_path / "a.xml", cvat(*images, meta=meta))
    photos(tmp_path / "images", "Train/a.jpg", "Test/a.jpg")
    folders = {"train": "images/Train", "test": "images/Test", "all": "images"}
    splits = {name: {"annotations": "a.xml", "images": path} for name, path in folders.items()}
    dataset = load_dataset(spec(tmp_path, "cvat", splits=splits))
    assert as_scene(dataset.split("test")) == {"a.jpg": []}
    assert list(as_scene(dataset.split("all"))) == ["Test/a.jpg", "Train/a.jpg"]
    assert "subset 'Test'" in dataset.split("all").notes[1] and not dataset.split("test").notes
    assert dataset.tool_default("train") == 1


def test_cvat_for_video_is_refused_by_name(tmp_path):
    with pytest.raises(OrdinalRCNNError, match="CVAT for video"):
        split_of(tmp_path, "cvat", "a.xml", '<annotations><track id="0"/></annotations>')


def task(*results, image="a.jpg"):
    return {"data": {"image": image}, "annotations": [{"result": list(results)}]}


def graded(grade="heavy", kind="rectanglelabels", **box):
    return [
        studio_result("r", "severity", "choices", [grade], **(box or BOX)),
        studio_result("r", "label", kind, ["mud"], **(box or BOX)),
    ]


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


def test_folders_for_each_class_and_grade(tmp_path):
    photos(tmp_path / "images", "mud/Heavy/a.jpg", "dust/light/van1/a.jpg", "mud/unsorted.jpg")
    keys = {"grade_from": {"class_name": "{class}/{grade}"}}
    split = load_split(spec(tmp_path, "folders", splits={"t": {"images": "images"}}, **keys), "t")
    assert as_scene(split) == {
        "dust/light/van1/a.jpg": [("dust", "light", WHOLE)],
        "mud/Heavy/a.jpg": [("mud", "heavy", WHOLE)],
    }
    assert split.notes == (
        "Photos left out because they are in no grade's folder: 1 (mud/unsorted.jpg)",
    )


@pytest.mark.parametrize("format_", ["coco", "label_studio", "labelme"])
def test_a_wrong_value_anywhere_in_json_is_never_a_traceback(tmp_path, format_):
    path = export(tmp_path, format_, {"a.jpg": SCENE["van1_front.jpg"][:1]})
    (file,) = tmp_path.rglob("*.json")
    refused = 0
    for document in _mutations(json.loads(file.read_bytes())):
        write(file, json.dumps(document))
        try:
            read(path)
        except OrdinalRCNNError:
            refused += 1
    assert refused > 20


def _mutations(value):
    yield from (None, 7, "text", [[]], {"key": {}})
    if isinstance(value, dict):
        for key, item in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: changed} for changed in _mutations(item))
    elif isinstance(value, list) and value:
        yield from ([changed, *value[1:]] for changed in _mutations(value[0]))


def test_a_coco_category_with_a_null_name_is_no_class(tmp_path):
    path = export(tmp_path, "coco")
    document = json.loads((tmp_path / "labels.json").read_bytes())
    next(each for each in document["categories"] if each["name"] == "mud")["name"] = None
    write(tmp_path / "labels.json", document)
    split = load_split(path, "train")
    assert split.classes == ("water stain",) and "they have no class" in "".join(split.notes)
