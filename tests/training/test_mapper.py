import shutil

import numpy as np
import pytest
from detectron2.structures import BoxMode
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ordinal_rcnn import OrdinalDatasetMapper, OrdinalRCNNError
from ordinal_rcnn.modeling.views import add_scenes, views_of_photo
from tests.training.builders import instant_config

# Each box is painted with a red value that tells its grade.
BOXES = {-1: (10, 10, 40, 30), 0: (250, 20, 60, 60), 1: (20, 150, 30, 70), 2: (200, 160, 110, 70)}
AUGMENTATIONS = {
    "window": ("INPUT.MIN_SIZE_TEST", 240, "INPUT.MAX_SIZE_TEST", 480, "INPUT.WINDOW.SIZE", 128),
    "crop": (
        *("INPUT.WINDOW.SIZE", 0, "INPUT.MIN_SIZE_TRAIN", (160,), "INPUT.MAX_SIZE_TRAIN", 320),
        *("INPUT.CROP.ENABLED", True, "INPUT.CROP.SIZE", [0.4, 0.4]),
    ),
}


def box(bbox, grade, **more):
    return {
        "bbox": list(bbox),
        "bbox_mode": BoxMode.XYWH_ABS,
        "category_id": 0,
        "grade": grade,
    } | more


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    image = Image.new("RGB", (320, 240), (0, 0, 9))
    for grade, (x, y, width, height) in BOXES.items():
        image.paste((100 + 50 * grade, 0, 9), (x, y, x + width, y + height))
    path = tmp_path_factory.mktemp("photo") / "a.png"
    image.save(path)
    annotations = [
        box((100, 100, 50, 50), 2, iscrowd=1),
        box((400, 10, 20, 20), 2),  # outside the photo
        box((90, 90, 0, 10), 2),  # empty
        *(box(bbox, grade) for grade, bbox in BOXES.items()),
    ]
    return {"file_name": str(path), "width": 320, "height": 240, "annotations": annotations}


@pytest.fixture(scope="module", params=AUGMENTATIONS)
def mapper(request):
    cfg = instant_config(*AUGMENTATIONS[request.param], "INPUT.LIGHT_JITTER", 0)
    return OrdinalDatasetMapper(cfg, is_train=True)


@given(seed=st.integers(0, 2**31))
def test_each_grade_stays_on_its_own_box(mapper, record, seed):
    np.random.seed(seed)
    mapped = mapper(record)
    instances = mapped["instances"]
    centres = instances.gt_boxes.get_centers().long()
    red = mapped["image"][0, centres[:, 1], centres[:, 0]]
    assert red.tolist() == (100 + 50 * instances.gt_grades).tolist()


def test_light_jitter_changes_the_brightness_and_keeps_the_hue(record):
    mapper = OrdinalDatasetMapper(instant_config("INPUT.LIGHT_JITTER", 0.25), is_train=True)
    plain = OrdinalDatasetMapper(instant_config("INPUT.LIGHT_JITTER", 0), is_train=True)
    ratios = []
    for seed in range(10):
        images = []
        for each in (mapper, plain):
            np.random.seed(seed)
            images.append(each(record)["image"].float())
        assert (images[0][1] <= images[0].amin(0)).all()  # green stays the weakest channel
        ratios.append(images[0].max() / images[1].max())
    assert min(ratios) < 0.9 and max(ratios) > 1


def test_augmentation_drops_boxes_and_shows_every_one(mapper, record):
    np.random.seed(0)
    kept = [mapper(record)["instances"].gt_grades.tolist() for _ in range(40)]
    assert min(map(len, kept)) < len(BOXES)
    assert {grade for grades in kept for grade in grades} == set(BOXES)


def test_a_window_never_outgrows_its_size_and_holds_a_large_box_whole(record):
    mapper = OrdinalDatasetMapper(instant_config(*AUGMENTATIONS["window"]), is_train=True)
    np.random.seed(0)
    large = record | {"annotations": [box((20, 20, 280, 200), 1)]}
    windows = [mapper(large) for _ in range(20)]
    assert all(max(window["image"].shape) <= 128 for window in windows)
    assert sum(len(window["instances"]) for window in windows) >= 12


def test_a_clean_photo_has_empty_grades(mapper, record):
    assert mapper(record | {"annotations": []})["instances"].gt_grades.shape == (0,)


@pytest.mark.parametrize(("order", "blue"), [("RGB", 2), ("BGR", 0)])
def test_the_test_input_has_the_test_size_and_the_channel_order(record, order, blue):
    mapped = OrdinalDatasetMapper(instant_config("INPUT.FORMAT", order), is_train=False)(record)
    assert mapped["image"].shape == (3, 96, 128) and (mapped["image"][blue] == 9).all()
    assert (mapped["width"], mapped["height"]) == (320, 240)


def test_a_size_that_disagrees_and_a_missing_grade_are_refused(record):
    mapper = OrdinalDatasetMapper(instant_config(), is_train=True)
    with pytest.raises(OrdinalRCNNError, match=r"a\.png is 320x240 .* says 240x320"):
        mapper(record | {"width": 240, "height": 320})
    bare = {"bbox": [0, 0, 320, 240], "bbox_mode": BoxMode.XYWH_ABS, "category_id": 0}
    with pytest.raises(OrdinalRCNNError, match="no `grade`"):
        mapper(record | {"annotations": [bare]})


def test_a_crowd_and_an_ignored_area_are_covered_and_a_box_within_is_not(record):
    cfg = instant_config("INPUT.VIEWS", 1, "INPUT.MIN_SIZE_TEST", 0, "INPUT.MAX_SIZE_TEST", 320)
    image = OrdinalDatasetMapper(cfg, is_train=True)(record | {"ignored": [(0, 0, 80, 80)]})[
        "image"
    ]
    assert image[:, 130, 125].tolist() == image[:, 60, 60].tolist() == [115] * 3
    assert image[:, 25, 30].tolist() == [50, 0, 9]


def test_a_model_with_no_photo_head_refuses_dirt_in_an_unknown_place(mapper, record):
    with pytest.raises(OrdinalRCNNError, match="would learn it as clean"):
        mapper(record | {"annotations": [], "boxed": False, "level": 2})


def test_views_are_few_and_the_same_in_every_run(record):
    seen = []
    for seed in (0, 1):
        np.random.seed(seed)
        mapper = OrdinalDatasetMapper(instant_config("INPUT.VIEWS", 3), is_train=True)
        seen.append({mapper(record)["image"].numpy().tobytes() for _ in range(30)})
    assert len(seen[0]) == 3 and seen[0] == seen[1]


@pytest.mark.parametrize("count", [2, 3, 4])
def test_too_few_views_for_every_kind_share_the_kinds_among_the_photos(record, tmp_path, count):
    keys = "INPUT.VIEWS", count, "INPUT.VIEW_KINDS", ["far", "cast", "crop"]
    mapper = OrdinalDatasetMapper(instant_config(*keys), is_train=True)
    every = OrdinalDatasetMapper(instant_config(*keys, "INPUT.VIEWS", 4), is_train=True)
    np.random.seed(0)
    used = set()
    for number in range(8):
        photo = record | {"file_name": shutil.copy(record["file_name"], f"{tmp_path}/{number}.png")}
        seen, possible = (
            {how(photo)["image"].numpy().tobytes() for _ in range(40)} for how in (mapper, every)
        )
        assert len(seen) == count and seen <= possible and len(possible) == 4
        assert mapper(photo | {"views": 1})["image"].numpy().tobytes() in seen
        used |= set(views_of_photo(photo["file_name"], count, 4))
    assert used == {0, 1, 2, 3}


def second_view(kind, record, *overrides):
    keys = "INPUT.VIEWS", 2, "INPUT.VIEW_KINDS", [kind], "INPUT.LIGHT_JITTER", 0, *overrides
    mapper = OrdinalDatasetMapper(instant_config("INPUT.MIN_SIZE_TEST", 144, *keys), is_train=True)
    mapper.views = mapper.views[1:]
    return mapper(record)


def test_a_far_view_pastes_the_photo_with_its_boxes_and_masks_into_a_clean_one(record, tmp_path):
    Image.new("RGB", (50, 90), (0, 200, 0)).save(tmp_path / "clean.png")
    clean = {"file_name": str(tmp_path / "clean.png"), "level": 0, "annotations": []}
    unboxed = {"file_name": "dirty.png", "level": 2, "annotations": []}
    outline = [[200, 160, 310, 160, 310, 230, 200, 230]]
    dirty = record | {"annotations": [box(BOXES[2], 2, segmentation=outline)]}
    records = add_scenes([dirty, unboxed, clean])
    assert {x["scene"] for x in records} == {clean["file_name"]}
    mapped = second_view("far", records[0], "MODEL.MASK_ON", True)
    image, instances = mapped["image"], mapped["instances"]
    assert 0.5 < (image[1] == 200).float().mean() < 0.85
    painted, mask = image[0] > 175, instances.gt_masks.tensor[0]
    assert (painted & mask).sum() / (painted | mask).sum() > 0.85
    assert instances.gt_boxes.area().item() == pytest.approx(mask.sum().item(), rel=0.1)


def test_with_no_clean_photo_a_far_view_is_a_crop(record):
    (alone,) = add_scenes([record])
    assert second_view("far", alone)["image"].equal(second_view("crop", record)["image"])


def test_a_cast_dims_a_photo_and_changes_its_hue(record, tmp_path):
    colours = []
    for name in "abcdefgh":
        Image.new("RGB", (320, 240), (150, 150, 150)).save(path := tmp_path / f"{name}.png")
        grey = record | {"file_name": str(path), "annotations": []}
        colours.append(second_view("cast", grey)["image"][:, 0, 0].tolist())
    red, _, blue = np.transpose(colours)
    assert red.max() <= 150 and red.min() < 100 and (blue / red).min() < 0.7
