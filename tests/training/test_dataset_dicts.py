import itertools
from pathlib import Path

import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog

from ordinal_rcnn import OrdinalRCNNError, register_dataset
from ordinal_rcnn.config import DERIVED, flatten, load_config
from ordinal_rcnn.training.dataset_dicts import catalog_split, scale_of
from ordinal_rcnn.training.loader import TrainLoader, repeat_factors
from tests.training.builders import respec


def fitted(dataset, *overrides, config="ordinal_rcnn_R18_cpu"):
    cfg = load_config(config, overrides)
    register_dataset(dataset, cfg)
    return cfg


def test_registering_again_replaces_the_scale(trained, tmp_path):
    assert register_dataset(trained.spec) == ["synthetic_train", "synthetic_val"]
    before = [box["grade"] for x in DatasetCatalog.get("synthetic_val") for box in x["annotations"]]
    register_dataset(respec(trained.spec, tmp_path, grades=["heavy", "moderate", "light"]))
    after = [box["grade"] for x in DatasetCatalog.get("synthetic_val") for box in x["annotations"]]
    assert MetadataCatalog.get("synthetic_val").grade_names == ["heavy", "moderate", "light"]
    assert after == [2 - grade for grade in before] and before


def test_sets_with_opposite_scales_are_not_joined(trained, tmp_path):
    cfg = fitted(trained.spec)
    register_dataset(
        respec(trained.spec, tmp_path, name="b", grades=["heavy", "moderate", "light"])
    )
    cfg.DATASETS.TRAIN += ("b_train",)
    with pytest.raises(OrdinalRCNNError, match="b_train has"):
        scale_of(cfg)


@pytest.mark.parametrize(("key", "value"), [("category_id", 2), ("grade", 3), ("grade", None)])
def test_a_users_own_dicts_are_range_checked(trained, key, value):
    register_dataset(trained.spec)
    dicts = [x for x in DatasetCatalog.get("synthetic_val") if x["annotations"]]
    dicts[0]["annotations"][0][key] = value
    name = f"own_{key}_{value}"
    DatasetCatalog.register(name, lambda: dicts)
    MetadataCatalog.get(name).set(thing_classes=["a", "b"], grade_names=["x", "y", "z"])
    with pytest.raises(OrdinalRCNNError, match=f"{Path(dicts[0]['file_name']).name} has {key}"):
        catalog_split(name)


def test_fitting_leaves_nothing_open_and_keeps_what_is_explicit(trained):
    open_keys = [k for k, v in flatten(load_config("ordinal_rcnn_R18_cpu")).items() if v == DERIVED]
    values = flatten(fitted(trained.spec))
    assert [key for key in open_keys if values[key] == DERIVED] == ["MODEL.RPN.BOUNDARY_THRESH"]
    assert values["MODEL.ROI_HEADS.NUM_CLASSES"] == 2
    assert values["INPUT.MIN_SIZE_TEST"] == 96  # never more than the photos have
    assert values["OUTPUT_DIR"] == "output/synthetic"

    cfg = fitted(trained.spec, "SOLVER.MAX_ITER", "200", "INPUT.MIN_SIZE_TEST", "160")
    assert (cfg.SOLVER.MAX_ITER, cfg.SOLVER.WARMUP_ITERS, cfg.INPUT.MIN_SIZE_TEST) == (200, 10, 160)


def test_small_boxes_get_more_pixels(real_data):
    palm, car = fitted("palm_ripeness"), fitted("car_damage")
    assert palm.INPUT.MIN_SIZE_TEST < 256 < car.INPUT.MIN_SIZE_TEST


def test_the_input_leaves_large_boxes_room_in_a_window(real_data):
    assert fitted("car_damage").INPUT.MIN_SIZE_TEST < 400
    assert fitted("car_damage", "INPUT.WINDOW.SIZE", "448").INPUT.MIN_SIZE_TEST == 512


def test_the_allowance_buys_fewer_steps_in_fp32(trained, monkeypatch):
    def steps(dtype):
        monkeypatch.setattr("ordinal_rcnn.training.recipe.mixed_precision_type", lambda _: dtype)
        return fitted(trained.spec, "SOLVER.MAX_MEGAPIXELS", "20").SOLVER.MAX_ITER

    assert (steps(torch.bfloat16), steps(None)) == (72, 45)


def test_photos_of_rare_pairs_are_drawn_more_often():
    def photos(count, *grades):
        return [{"annotations": [{"category_id": 0, "grade": x} for x in grades]}] * count

    factors = repeat_factors(photos(900, 0) + photos(40, 0, 1) + photos(1, 2) + photos(59), 0.16)
    # sqrt(0.16 / 0.04); a pair in one photo counts as one in ten.
    assert factors[[0, 900, 940, 941]].tolist() == pytest.approx([1, 2, 4, 1])


def test_an_epoch_shows_every_photo_once_clean_ones_too(trained):
    cfg = fitted(trained.spec, "DATALOADER.REPEAT_THRESHOLD", "0", config="ordinal_rcnn_instant")
    dicts = DatasetCatalog.get("synthetic_train")
    assert any(not record["annotations"] for record in dicts)
    batches = itertools.islice(TrainLoader(cfg), len(dicts) // 2)
    assert sorted(x["image_id"] for batch in batches for x in batch) == [
        x["image_id"] for x in dicts
    ]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_steps_batch_is_the_same_from_any_start_with_any_workers(trained):
    cfg = fitted(trained.spec, config="ordinal_rcnn_instant")
    unbroken = next(itertools.islice(TrainLoader(cfg), 15, None))
    loader = TrainLoader(cfg, num_workers=2)
    loader.start_iter = 15
    for expected, record in zip(unbroken, next(iter(loader)), strict=True):
        assert torch.equal(expected["image"], record["image"])
