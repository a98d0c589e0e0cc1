"""Names that labelling tools reserve are no classes."""

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.commands.dataset.init import init
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.structures.masks import area, union
from tests.datasets.documents import coco, split_of
from tests.datasets.scenes import GRADES, HEIGHT, WIDTH, WRITERS, export, photos, write

MUD, OTHER = ("mud", "heavy", (8, 4, 24, 16)), (40, 20, 32, 12)
OUTER, INNER = [10, 10, 50, 10, 50, 30, 10, 30], [20, 15, 30, 15, 30, 25, 20, 25]
EDGE = [40, 0, 60, 0, 60, 40, 40, 40]


@pytest.mark.parametrize("format_", WRITERS)
def test_reserved_names_on_boxes(tmp_path, format_):
    scene = {
        "a.jpg": [MUD, ("Background", None, OTHER), ("_background_", None, OTHER)],
        "b.jpg": [MUD, ("__ignore__", None, OTHER), ("DontCare", None, OTHER)],
        "c.jpg": [("ignored", None, OTHER)],
    }
    export(tmp_path, format_, scene).unlink()
    (split,) = init(tmp_path, grades=GRADES).splits
    assert split.classes == ("mud",)
    assert [(len(one.regions), len(one.ignored)) for one in split.samples] == [(1, 0), (1, 2)]


def shape_of(split):
    ((region,),) = (sample.regions for sample in split.samples)
    return region.bbox, area(union([region.segmentation], (WIDTH, HEIGHT)))


@pytest.mark.parametrize(
    ("hole", "layer", "expected"),
    [
        (INNER, 1, ((10, 10, 40, 20), 700)),
        (INNER, 0, ((10, 10, 40, 20), 700)),
        (INNER, -1, ((10, 10, 40, 20), 800)),
        (EDGE, 1, ((10, 10, 30, 20), 600)),
        ([0, 0, 80, 0, 80, 40, 0, 40], 0, ((10, 10, 40, 20), 800)),
    ],
)
def test_cvats_background_cuts_what_lies_beneath(tmp_path, hole, layer, expected):
    outer, hole = (",".join(map(str, points)) for points in (OUTER, hole))
    text = f"""<annotations><image name="a.jpg" width="{WIDTH}" height="{HEIGHT}">
    <polygon label="background" points="{hole}" z_order="{layer}"/>
    <polygon label="mud" points="{outer}" z_order="0"/></image></annotations>"""
    assert shape_of(split_of(tmp_path, "cvat", "a.xml", text, grade_from="none")) == expected


def test_a_hole_in_labelme_and_in_coco(tmp_path):
    shapes = [
        {"label": label, "points": list(zip(points[::2], points[1::2], strict=True))}
        for label, points in (("mud", OUTER), ("_background_", INNER))
    ]
    file = {"shapes": shapes, "imageWidth": WIDTH, "imageHeight": HEIGHT}
    split = split_of(tmp_path, "labelme", "labels/a.json", file, grade_from="none")
    assert shape_of(split)[1] == 700
    file = coco(
        {"segmentation": [OUTER], "bbox": [10, 10, 40, 20]},
        {"segmentation": [INNER], "bbox": [20, 15, 10, 10], "category_id": 2},
        {"ignore": 1},
        categories=[{"id": 1, "name": "mud"}, {"id": 2, "name": "background"}],
    )
    assert shape_of(split_of(tmp_path, "coco", "a.json", file))[1] == 700


@pytest.mark.parametrize("name", ["no_label", "_unlabeled", "Unlabeled"])
@pytest.mark.parametrize("column", [None, "label", "grade"])
def test_a_photo_with_no_label_is_left_out(tmp_path, name, column):
    values = ["clean", "light", "heavy", name]
    names = [f"p{n}.jpg" if column else f"{value}/p{n}.jpg" for n, value in enumerate(values)]
    photos(tmp_path, *names)
    if column:
        rows = map(",".join, zip(["image", *names], [column, *values], strict=True))
        write(tmp_path / "a.csv", "\n".join(rows))
    (split,) = init(tmp_path, grades=GRADES).splits
    assert sorted(sample.level for sample in split.samples) == [0, 1, 3]


def test_labelmes_ignore_flag_leaves_its_photo_out(tmp_path):
    file = {"shapes": [], "flags": {"__ignore__": True, "heavy": True}}
    assert not split_of(tmp_path, "labelme", "labels/a.json", file).samples


@pytest.mark.parametrize("slip", ["water stain.", "water_stain", "'water stain'"])
def test_a_class_that_differs_by_punctuation_is_refused(tmp_path, slip):
    scene = {"a.jpg": [(name, "heavy", OTHER) for name in ("water stain", slip)]}
    path = export(tmp_path, "csv", scene, classes=["water stain", slip])
    assert len(load_split(path, "train").classes) == 2
    with pytest.raises(OrdinalRCNNError, match="mistyped"):
        load_split(export(tmp_path, "csv", scene), "train")
    with pytest.raises(OrdinalRCNNError, match="mistyped"):
        init(tmp_path, output=tmp_path / "new.yaml", grades=GRADES)
