from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask
from pydantic import ValidationError
from scipy import ndimage

from ordinal_rcnn.structures import masks
from ordinal_rcnn.structures.masks import covered_share
from ordinal_rcnn.structures.predictions import Predictions

SIZE = (90, 60)
pytestmark = pytest.mark.filterwarnings("ignore:__array__")  # pycocotools' own decode


@given(st.integers(0, 999), *[st.floats(-30, 80)] * 2, *[st.floats(1, 120)] * 2)
def test_a_grid_gives_the_mask_that_resizing_it_would(seed, left, top, width, height):
    probs = np.random.default_rng(seed).random((5, 7))
    y, x = (np.mgrid[:60, :90] + 0.5 - [[[top]], [[left]]]) / [[[height]], [[width]]]
    values = ndimage.map_coordinates(probs, [5 * y - 0.5, 7 * x - 0.5], order=1, mode="nearest")
    expected = (values > 0.5) & (x >= 0) & (x < 1) & (y >= 0) & (y < 1)
    mask = masks.from_grid(probs, (left, top, left + width, top + height), SIZE)
    assert np.array_equal(coco_mask.decode(mask), expected)


def test_pixels_are_those_of_pycocotools_at_any_size():
    flags = np.random.default_rng(0).random((60, 90)) > 0.5
    mask = masks.from_patch(flags, 0, 0, SIZE)
    assert np.array_equal(masks.pixels(mask, SIZE), flags)
    smaller = Image.fromarray(flags).resize((30, 20), Image.Resampling.NEAREST)
    assert np.array_equal(masks.pixels(mask, SIZE, (30, 20)), smaller)


def test_polygons_follow_each_part_with_few_corners():
    y, x = np.mgrid[:600, :900]
    flags = (np.hypot(x - 200, y - 300) < 180) | ((x > 700) & (y < 200))
    mask = masks.from_patch(flags, 0, 0, (900, 600))
    parts = masks.polygons(mask)
    assert len(parts) == 2 and max(map(len, parts)) < 150
    assert coco_mask.iou([masks.union([parts], (900, 600))], [mask], [0]) > 0.98


def test_overlaps_count_once_and_only_on_the_subject():
    def region(*bbox, segmentation=None):
        return SimpleNamespace(bbox=bbox, segmentation=segmentation)

    half = masks.from_patch(np.ones((60, 45)), 0, 0, SIZE)
    boxes = [region(0, 0, 30, 60), region(15, 0, 45, 30), region(80, 50, 1e9, 1e9)]
    assert covered_share(boxes, SIZE) == pytest.approx((1800 + 900 + 100) / 5400)
    assert covered_share(boxes, SIZE, half) == pytest.approx((1800 + 450) / 2700)
    assert covered_share([region(0, 0, 90, 60, segmentation=half)], SIZE) == 0.5


@pytest.mark.parametrize(
    "mask",
    [{"size": [60, 90], "counts": "zz"}, {"size": [2, 2], "counts": [4]}, {"counts": "4"}, [[1]]],
)
def test_predictions_with_a_bad_mask_are_refused(mask):
    found = {"bbox": [0, 0, 9, 9], "class": "mud", "score": 1, "grade": 0, "segmentation": mask}
    photo = {"file_name": "a.jpg", "width": 90, "height": 60, "detections": [found]}
    with pytest.raises(ValidationError, match=r"mask|segmentation"):
        Predictions(classes=["mud"], grades=["light", "heavy"], images=[photo])
