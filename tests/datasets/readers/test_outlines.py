"""Any shape that outlines a region gives a box and keeps its mask; a lost one is no background."""

import base64
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_mask

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.structures.masks import box_around, from_coco, from_patch
from tests.datasets.documents import BRUSH, coco, cvat, graded, split_of, task
from tests.datasets.scenes import BY_NAME, HEIGHT, WIDTH, studio_result, write

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

# Four by three pixels at (8, 10), less the first.
PATCH = np.arange(12).reshape(3, 4) > 0
PIXELS = np.pad(PATCH, ((10, HEIGHT - 13), (8, WIDTH - 12)))
TRIANGLE = [8, 10, 48, 10, 24, 20]
IN_PERCENT = [[10, 25], [60, 25], [30, 50]]


def encoded(pixels):
    mask = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    return mask | {"counts": mask["counts"].decode()}


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def labelme(*shapes):
    shapes = [{"label": "mud", "severity": "heavy"} | shape for shape in shapes]
    return {"shapes": shapes, "imageWidth": WIDTH, "imageHeight": HEIGHT}


def voc(inside, more=""):
    head = "<name>mud</name><severity>heavy</severity>"
    return f"<annotation>{more}<object>{head}{inside}</object></annotation>"


def tags(**texts):
    return "".join(f"<{tag}>{text}</{tag}>" for tag, text in texts.items())


def studio(kind, **geometry):
    return [task(*graded(kind=kind, **geometry))]


def vertices(points, **first):
    chain = [
        {"id": f"p{n}", "prevPointId": f"p{n - 1}", "x": x, "y": y}
        for n, (x, y) in enumerate(points)
    ]
    return [chain[0] | {"prevPointId": None} | first, *chain[1:]]


def sample_of(folder, format_, content, **keys):
    suffix = {"cvat": "xml", "voc": "xml", "yolo": "txt", "csv": "csv"}.get(format_, "json")
    if format_ == "yolo":
        write(folder / "classes.txt", "heavy-mud")
        keys["grade_from"] = BY_NAME
    (sample,) = split_of(folder, format_, f"labels/a.{suffix}", content, **keys).samples
    return sample


@pytest.mark.parametrize(
    ("format_", "content"),
    [
        ("coco", coco({"bbox": None, "segmentation": TRIANGLE})),
        ("coco", coco({"bbox": [0, 0, 0, 0], "segmentation": [TRIANGLE]})),
        ("coco", coco({"bbox": [], "segmentation": [[[[8, 10], [48, 10], [24, 20]]]]})),
        ("coco", coco({"bbox": [8, 10, 40, 10], "segmentation": [[9, 11, 10, 12], TRIANGLE]})),
        ("yolo", "0 .1 .25 .6 .25 .3 .5"),
        ("cvat", cvat(('name="a.jpg"', ['polygon points="8,10;48,10;24,20"']))),
        ("voc", voc(tags(polygon=tags(x1=8, y1=10, x2=48, y2=10, x3=24, y3=20)))),
        (
            "voc",
            voc(
                tags(
                    polygon="".join(
                        tags(pt=tags(x=x, y=y)) for x, y in ((8, 10), (48, 10), (24, 20))
                    )
                )
            ),
        ),
        ("labelme", labelme({"points": [[8, 10], [48, 10], [24, 20]]})),
        ("label_studio", studio("polygonlabels", points=IN_PERCENT)),
        ("label_studio", studio("vectorlabels", vertices=vertices(IN_PERCENT)[::-1], closed=True)),
        ("csv", f'file_name,severity,polygon\na.jpg,heavy,"{TRIANGLE}"'),
        ("csv", "file_name,severity,points\na.jpg,heavy,8 10 48 10 24 20"),
        ("csv", "file_name,severity,x1,y1,x2,y2,x3,y3\na.jpg,heavy,8,10,48,10,24,20"),
    ],
)
def test_a_polygon_is_kept(tmp_path, format_, content):
    (region,) = sample_of(tmp_path, format_, content).regions
    (ring,) = region.segmentation
    assert region.bbox == pytest.approx((8, 10, 40, 10)) and region.grade == 2
    assert sorted(np.reshape(ring, (-1, 2)).round(6).tolist()) == [[8, 10], [24, 20], [48, 10]]


@pytest.mark.parametrize(
    ("format_", "content"),
    [
        ("coco", coco({"bbox": None, "segmentation": encoded(PIXELS)})),
        (
            "coco",
            coco(
                {
                    "bbox": None,
                    "segmentation": {
                        "size": [HEIGHT, WIDTH],
                        "counts": [0, 0, 331, 2, *[37, 3] * 3, 2747],
                    },
                }
            ),
        ),
        (
            "cvat",
            cvat(('name="a.jpg"', ['mask rle="1, 11" left="8" top="10" width="4" height="3"'])),
        ),
        (
            "labelme",
            labelme(
                {
                    "shape_type": "mask",
                    "points": [[8, 10], [11, 12]],
                    "mask": png(PATCH.astype(np.uint8)),
                }
            ),
        ),
        ("label_studio", studio("brushlabels", format="rle", rle=BRUSH)),
        (
            "label_studio",
            studio(
                "bitmasklabels",
                imageDataURL="data:image/png;base64,"
                + png(PIXELS[..., None] * np.uint8([0, 0, 0, 255])),
            ),
        ),
        ("voc", voc(tags(bndbox=tags(xmin=8, ymin=10, xmax=12, ymax=13)), tags(segmented=1))),
    ],
)
def test_a_mask_is_kept(tmp_path, format_, content):
    (tmp_path / "SegmentationObject").mkdir()
    Image.fromarray(PIXELS.astype(np.uint8)).save(tmp_path / "SegmentationObject/a.png")
    (region,) = sample_of(tmp_path, format_, content).regions
    assert (region.bbox, region.grade, region.segmentation) == ((8, 10, 4, 3), 2, encoded(PIXELS))


@given(
    arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40)),
    st.integers(-9, 70),
    st.integers(-9, 70),
)
def test_run_lengths_agree_with_pycocotools(patch, left, top):
    canvas = np.zeros((130, 130), bool)
    canvas[10 + top :, 10 + left :][: patch.shape[0], : patch.shape[1]] = patch
    photo = canvas[10:60, 10:70]
    assert from_patch(patch, left, top, (60, 50)) == encoded(photo) == from_coco(encoded(photo))
    box = Image.fromarray(photo).getbbox()
    assert box_around(encoded(photo)) == (box and (*box[:2], box[2] - box[0], box[3] - box[1]))


@pytest.mark.parametrize(
    "odd",
    [
        {"size": [HEIGHT, WIDTH], "counts": [1, 2]},
        {"size": [HEIGHT, WIDTH], "counts": [3300, -100]},
        {"size": [HEIGHT, WIDTH], "counts": "b'not runs~'"},
        {"size": [HEIGHT, WIDTH], "counts": encoded(PIXELS)["counts"][:-1]},
        {"size": [10**6, 10**6], "counts": [10**12]},
        {"counts": [3200]},
        encoded(PIXELS.T),
        [[1, 2, 3, 4, 5, 6, 7]],
        [[1, 2, 3, 4, 5, None]],
        "mask.png",
    ],
)
def test_an_odd_mask_leaves_its_box_and_a_note(tmp_path, odd):
    split = split_of(tmp_path, "coco", "a.json", coco({"segmentation": odd}))
    (region,) = split.samples[0].regions
    assert (region.bbox, region.segmentation) == ((10, 10, 20, 10), None)
    assert split.notes[0].startswith("Masks that are damaged")
    with pytest.raises(OrdinalRCNNError, match="annotation 1"):
        split_of(tmp_path, "coco", "a.json", coco({"segmentation": odd, "bbox": None}))


def test_an_ellipse_keeps_its_area(tmp_path):
    shape = 'ellipse cx="40" cy="20" rx="30" ry="10" rotation="20"'
    (region,) = sample_of(tmp_path, "cvat", cvat(('name="a.jpg"', [shape]))).regions
    (mask,) = coco_mask.frPyObjects(region.segmentation, HEIGHT, WIDTH)
    assert coco_mask.area(mask) == pytest.approx(np.pi * 300, rel=0.02)
    assert coco_mask.toBbox(mask) == pytest.approx(region.bbox, abs=1.5)


CUBOID = " ".join(
    f'x{corner}{face}="{x + shift}" y{corner}{face}="{y}"'
    for face, shift in ((1, 0), (2, 5))
    for corner, x, y in (("tl", 1, 2), ("bl", 1, 8), ("tr", 9, 2), ("br", 9, 8))
)
# Its one handle is at the top of the photo, and the curve goes 4/9 of the way there.
CURVE = vertices([[10, 90], [60, 90]], isBezier=True, controlPoint2={"x": 30, "y": 0})


@pytest.mark.parametrize(
    ("format_", "content", "box"),
    [
        ("cvat", cvat(('name="a.jpg"', [f"cuboid {CUBOID}"])), (1, 2, 13, 6)),
        (
            "voc",
            voc(tags(robndbox=tags(cx=20, cy=15, w=20, h=10, angle=np.pi / 2))),
            (15, 5, 10, 20),
        ),
        ("label_studio", studio("vectorlabels", vertices=CURVE), (8, 20, 40, 16)),
    ],
)
def test_other_shapes_give_their_box(tmp_path, format_, content, box):
    (region,) = sample_of(tmp_path, format_, content).regions
    assert region.bbox == pytest.approx(box, abs=0.02)


LEFT, RIGHT = [[1, 2], [9, 2], [5, 8]], [[21, 2], [29, 2], [25, 18]]


@pytest.mark.parametrize(
    ("first", "second", "regions"),
    [
        ({"group_id": 0}, {"group_id": 0}, [((1, 2, 28, 16), 2, 2)]),
        ({"group_id": 1, "severity": ""}, {"group_id": 1}, [((1, 2, 28, 16), 2, 2)]),
        ({"group_id": 1}, {"group_id": 2}, None),
        ({"group_id": None}, {"group_id": None}, None),
        ({"group_id": 1, "label": "dust"}, {"group_id": 1}, None),
        ({"group_id": 1, "severity": "light"}, {"group_id": 1}, None),
    ],
)
def test_labelme_joins_the_parts_of_one_region(tmp_path, first, second, regions):
    document = labelme({"points": LEFT} | first, {"points": RIGHT} | second)
    found = sample_of(tmp_path, "labelme", document).regions
    if regions:
        assert [(one.bbox, one.grade, len(one.segmentation)) for one in found] == regions
    else:
        assert [one.bbox for one in found] == [(1, 2, 8, 6), (21, 2, 8, 16)]


def test_labelme_groups_that_are_grades_are_not_joined(tmp_path):
    document = labelme({"points": LEFT, "group_id": 2}, {"points": RIGHT, "group_id": 2})
    keys = {"grades": [1, 2], "grade_from": {"attribute": "group_id"}}
    assert len(sample_of(tmp_path, "labelme", document, **keys).regions) == 2


def test_cvat_joins_a_groups_polygons_and_masks_but_not_boxes(tmp_path):
    shapes = [
        'polygon points="20,20;30,20;30,30;20,30" group_id="1"',
        'mask rle="1, 11" left="8" top="10" width="4" height="3" group_id="1"',
        *['box xtl="1" ytl="1" xbr="5" ybr="5" group_id="2"'] * 2,
    ]
    joined, *boxes = sample_of(tmp_path, "cvat", cvat(('name="a.jpg"', shapes))).regions
    assert (joined.bbox, coco_mask.area(joined.segmentation), len(boxes)) == (
        (8, 10, 22, 20),
        111,
        2,
    )


def test_labelmes_reserved_labels_are_no_classes(tmp_path):
    reserved = [{"points": RIGHT, "label": name} for name in ("__ignore__", "_background_")]
    split = split_of(tmp_path, "labelme", "labels/a.json", labelme({"points": LEFT}, *reserved))
    assert (split.classes, split.samples[0].ignored) == (("mud",), ((21, 2, 8, 16),))


def with_point(format_, x, y):
    if format_ == "cvat":
        return cvat(
            ('name="a.jpg"', [f'points points="{x},{y}"', 'polygon points="8,10;48,20;8,20"'])
        )
    if format_ == "labelme":
        return labelme(
            {"points": [[x, y]], "shape_type": "point"}, {"points": [[8, 10], [48, 20], [8, 20]]}
        )
    place = {"x": 100 * x / WIDTH, "y": 100 * y / HEIGHT, "width": 1}
    return [task(studio_result("k", "spot", "keypointlabels", ["mud"], **place), *graded())]


@pytest.mark.parametrize("format_", ["cvat", "labelme", "label_studio"])
def test_a_point_outside_every_box_keeps_the_photo_from_being_background(tmp_path, format_):
    assert sample_of(tmp_path, format_, with_point(format_, 20, 15)).boxed
    assert not sample_of(tmp_path, format_, with_point(format_, 70, 30)).boxed


def test_a_damaged_brush_keeps_the_photo_from_being_background(tmp_path):
    brush = studio_result("b", "brush", "brushlabels", ["mud"], rle=BRUSH[:-6])
    assert not sample_of(tmp_path, "label_studio", [task(brush, *graded())]).boxed
