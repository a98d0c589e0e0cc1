"""Masks, the subject and `unfamiliar`, from the labels to the one ONNX file."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.structures import BitMasks
from detectron2.utils.events import EventStorage

from ordinal_rcnn import OrdinalTrainer, Predictions, load_predictor
from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.datasets.synthesis import synthesize
from ordinal_rcnn.modeling.crops import crop_dense_maps
from ordinal_rcnn.structures import masks
from ordinal_rcnn.training.dataset_dicts import as_record
from ordinal_rcnn.training.mapper import OrdinalDatasetMapper
from tests.training.builders import fit, instant_config, photo, scores_of, weights_of
from tests.training.test_mixed_labels import trainer_of


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder, counts = tmp_path_factory.mktemp("outlined"), {"train": 12, "val": 12}
    return synthesize(folder, counts=counts, size=(128, 96), boxed_share=0.7, outlines=True)


@pytest.fixture(scope="module", params=["vit", "convolutional"])
def run(request, spec, tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    if request.param == "vit":
        trainer_of(spec, output, output / "cache", "SOLVER.MAX_ITER", 8).train()
    else:
        fit(spec, output, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0)
    return output


def test_validation_scores_masks_and_the_outline_is_learned(spec, run):
    assert scores_of(run)["masks"]["AP"] is not None
    for entry in Predictions.load(run / "inference/synthetic_val").images:
        assert entry.features and all(each.segmentation for each in entry.detections)
    predictor, shared, either = load_predictor(run / "model_final.pth"), 0, 0
    for sample in load_split(spec, "train").samples:  # a random backbone knows no other paint
        entry = predictor(sample.path)
        both = [entry.subject.segmentation, sample.subject]
        shared += masks.area(masks.intersection(*both))
        either += masks.area(masks.union(both, (128, 96)))
    assert shared / either > 0.7  # the whole photo gives under 0.5


def test_the_onnx_file_gives_all_of_it(spec, run, tmp_path):
    calibrated, exported = tmp_path / "c.pth", tmp_path / "c.onnx"
    words = ["--weights", run / "model_final.pth", "--dataset", spec, "--split", "val"]
    assert main(["calibrate", *map(str, words), "--coverage", "0.5", f"--output={calibrated}"]) == 0
    assert main(["export", f"--weights={calibrated}", f"--output={exported}"]) == 0
    gt = load_split(spec, "val")
    ours, theirs = (
        load_predictor(path, score_threshold=0).predict_split(gt).images
        for path in (exported, calibrated)
    )
    # The photos that it was fitted to are familiar, each to its own degree.
    assert (
        len({x.unfamiliar for x in theirs}) > 6 and np.median([x.unfamiliar for x in theirs]) < 0.9
    )
    for one, other in zip(ours, theirs, strict=True):
        assert one.unfamiliar == pytest.approx(other.unfamiliar, abs=0.02)
        assert one.features == pytest.approx(other.features, abs=1e-3)
        assert one.subject.share == pytest.approx(other.subject.share, abs=0.01)
        assert one.with_outside().detections[0].segmentation
    assert load_predictor(exported)(np.full((96, 128, 3), (255, 0, 255), np.uint8)).unfamiliar == 1


def test_the_outline_changes_no_other_weight(spec, tmp_path):
    for name, enabled in (("with", 1), ("without", 0)):
        keys = ("MODEL.SUBJECT.ENABLED", enabled, "SOLVER.MAX_ITER", 2, "DATASETS.TEST", "()")
        fit(spec, tmp_path / name, *keys)
    first, second = (
        weights_of(tmp_path / name / "model_final.pth") for name in ("with", "without")
    )
    assert {key.split(".")[0] for key in first.keys() - second.keys()} == {"subject_head"}
    assert all(torch.equal(first[key], second[key]) for key in second)


def test_a_mask_stays_on_its_box_and_a_box_needs_none(spec):
    sample = next(x for x in load_split(spec, "train").samples if len(x.regions) > 1)
    first, second = sample.regions[:2]
    regions = first, replace(first, segmentation=masks.box_outline(first.bbox))
    record = as_record(replace(sample, regions=(*regions, replace(second, segmentation=None))))
    mapper = OrdinalDatasetMapper(instant_config("MODEL.MASK_ON", True), is_train=True)
    np.random.seed(0)
    torch.manual_seed(0)
    seen = []
    for _ in range(20):
        found = mapper(record)["instances"]
        cells = [-(-side // 16) for side in found.image_size]
        for each in (found, *crop_dense_maps([torch.zeros(1, *cells)], [found], 0.7)[1]):
            if not len(each):
                continue
            seen += each.gt_has_mask.tolist()
            masked = each[each.gt_has_mask]
            if len(masked):
                inside = masked.gt_masks.crop_and_resize(masked.gt_boxes.tensor, 8)
                assert inside.float().mean() > 0.5
    assert set(seen) == {True, False}


@pytest.mark.parametrize("outlined", [True, False])
def test_a_box_with_no_mask_adds_no_mask_loss(outlined):
    cfg = instant_config("MODEL.MASK_ON", True)
    record = photo([(10, 10, 60, 60)], [0], [1])
    record["instances"].gt_masks = BitMasks(torch.full((1, 96, 96), outlined))
    record["instances"].gt_has_mask = torch.tensor([outlined])
    with EventStorage():
        loss = OrdinalTrainer.build_model(cfg)([record, photo()])["loss_mask"]
    assert loss.requires_grad and (loss.item() > 0) == outlined
