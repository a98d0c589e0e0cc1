import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog

from ordinal_rcnn import OrdinalDatasetMapper, OrdinalRCNNError, register_dataset
from ordinal_rcnn.config import DERIVED, flatten, load_config
from ordinal_rcnn.datasets.synthesis import synthesize
from ordinal_rcnn.structures.storage import read_json, write_json
from ordinal_rcnn.training.recipe import fit_config
from tests.training.builders import fitted

VEHICLES, R50 = "ordinal_rcnn_vehicles", "ordinal_rcnn_R50_FPN"


def outlined_dataset(folder, share_with_masks=1.0):
    """A dataset with photo grades, outlines of the vehicle, and masks on some of its boxes."""
    spec = synthesize(folder, counts={"train": 12}, size=(128, 96), boxed_share=0.7, outlines=True)
    labels = read_json(folder / "train_boxes.json")
    for box in labels["annotations"][round(share_with_masks * len(labels["annotations"])) :]:
        del box["segmentation"]
    write_json(folder / "train_boxes.json", labels)
    return spec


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


def test_the_allowance_buys_fewer_iterations_in_fp32(trained, monkeypatch):
    def iterations(dtype):
        monkeypatch.setattr("ordinal_rcnn.training.recipe.mixed_precision_type", lambda _: dtype)
        return fitted(trained.spec, "SOLVER.MAX_MEGAPIXELS", "20").SOLVER.MAX_ITER

    assert (iterations(torch.bfloat16), iterations(None)) == (72, 45)


@pytest.mark.parametrize(
    ("config", "key"), [(VEHICLES, "INPUT.VIEWS"), ("ordinal_rcnn_R18_cpu", "INPUT.WINDOW.SIZE")]
)
def test_without_views_or_windows_training_is_at_the_test_size(trained, config, key):
    cfg = fitted(trained.spec, key, 0, config=config)
    record = DatasetCatalog.get("synthetic_train")[0]
    for is_train in (True, False):
        assert OrdinalDatasetMapper(cfg, is_train)(record)["image"].shape == (3, 96, 128)


def test_a_larger_training_size_is_not_capped_by_the_test_size(trained):
    cfg = fitted(trained.spec, "INPUT.WINDOW.SIZE", 0, "INPUT.MIN_SIZE_TRAIN", (300,))
    record = DatasetCatalog.get("synthetic_train")[0]
    assert OrdinalDatasetMapper(cfg, is_train=True)(record)["image"].shape == (3, 300, 400)


@pytest.mark.parametrize(
    "key",
    [
        "INPUT.FORMAT",
        "INPUT.MIN_SIZE_TRAIN",
        "INPUT.MAX_SIZE_TRAIN",
        "MODEL.PIXEL_MEAN",
        "MODEL.PIXEL_STD",
        "MODEL.MASK_ON",
        "MODEL.ANCHOR_GENERATOR.SIZES",
        "MODEL.ROI_MASK_HEAD.NAME",
        "MODEL.ROI_MASK_HEAD.CONV_DIM",
        "SOLVER.WARMUP_ITERS",
    ],
)
def test_a_value_that_equals_detectron2s_default_stays(tmp_path, key):
    default = flatten(get_cfg())[key]
    cfg = load_config("ordinal_rcnn_instant", ["INPUT.CROP.ENABLED", True])
    cfg.merge_from_list([key, default])
    register_dataset(outlined_dataset(tmp_path), cfg)
    assert flatten(cfg)[key] == default


def test_pretrained_weights_get_their_own_normalisation_with_a_warning(trained, caplog):
    assert fitted(trained.spec).MODEL.PIXEL_STD == [58.395, 57.12, 57.375] and not caplog.text
    cfg = fitted(trained.spec, "MODEL.PIXEL_STD", [1.0, 1.0, 1.0])
    assert cfg.MODEL.PIXEL_STD == [58.395, 57.12, 57.375] and "MODEL.PIXEL_STD" in caplog.text


def test_feature_maps_that_a_timm_backbone_lacks_are_refused(trained):
    with pytest.raises(OrdinalRCNNError, match=r"ROI_HEADS\.IN_FEATURES is \['res4'\].*\[\] to"):
        fitted(trained.spec, "MODEL.ROI_HEADS.IN_FEATURES", ["res4"])


@pytest.mark.parametrize("config", ["ordinal_rcnn_R18_cpu", VEHICLES, R50])
def test_tiles_bring_windows_of_one_tile(trained, config):
    sizes = fitted(trained.spec, "INPUT.TILE.SIZE", 64, config=config).INPUT
    assert (sizes.WINDOW.SIZE, sizes.VIEWS) == (64, 0)
    with pytest.raises(OrdinalRCNNError, match=r"Set INPUT\.WINDOW\.SIZE -1"):
        fitted(trained.spec, "INPUT.TILE.SIZE", 64, "INPUT.WINDOW.SIZE", 0, config=config)


@pytest.mark.parametrize(("overrides", "expected"), [((), 64), (("INPUT.TILE.SIZE", 0), 0)])
def test_a_student_has_its_teachers_tiles_unless_it_is_told_otherwise(trained, overrides, expected):
    teacher = fitted(trained.spec, "INPUT.TILE.SIZE", 64, "INPUT.TILE.OVERLAP", 0.5)
    cfg = load_config("ordinal_rcnn_student", overrides)
    cfg.DATASETS = teacher.DATASETS
    fit_config(cfg, teacher)
    assert dict(cfg.INPUT.TILE) == {"SIZE": expected, "OVERLAP": 0.5}


@pytest.mark.parametrize(("share", "expected"), [(1, True), (0.6, True), (0.2, False)])
def test_the_mask_branch_follows_the_labels(tmp_path, share, expected):
    assert fitted(outlined_dataset(tmp_path, share)).MODEL.MASK_ON is expected


def test_the_stock_mask_head_is_refused_if_some_boxes_have_no_mask(tmp_path):
    spec = outlined_dataset(tmp_path, 0.6)
    with pytest.raises(OrdinalRCNNError, match="NAME OptionalMaskHead"):
        fitted(spec, "MODEL.ROI_MASK_HEAD.NAME", "MaskRCNNConvUpsampleHead")


def test_another_meta_architecture_is_kept_or_refused_and_never_swapped(tmp_path):
    spec, overrides = outlined_dataset(tmp_path), ["MODEL.META_ARCHITECTURE", "GeneralizedRCNN"]
    for key in ("MODEL.PHOTO_HEAD.ENABLED", "MODEL.SUBJECT.ENABLED"):
        with pytest.raises(OrdinalRCNNError, match=f"Set it to OrdinalRCNN .*`{key} 0`"):
            fitted(spec, *overrides)
        overrides += [key, 0]
    assert fitted(spec, *overrides).MODEL.META_ARCHITECTURE == "GeneralizedRCNN"
