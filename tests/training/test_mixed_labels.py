"""Boxes and photo grades in one training, on cached features."""

import shutil

import numpy as np
import pytest
import torch
from detectron2.engine import CallbackHook

from ordinal_rcnn import OrdinalTrainer, Predictions, load_predictor
from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.datasets.synthesis import synthesize
from ordinal_rcnn.modeling.vit import ViT
from ordinal_rcnn.training import runs
from tests.training.builders import TINY_VIT, fit, scores_of, weights_of


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    counts = {"train": 16, "val": 8}
    folder = tmp_path_factory.mktemp("mixed")
    return synthesize(folder, counts=counts, size=(128, 96), boxed_share=0.5, unlabelled=4)


def trainer_of(spec, output, cache, *more):
    overrides = [*TINY_VIT, "OUTPUT_DIR", output, "DATALOADER.FEATURE_CACHE.DIR", cache, *more]
    trainer = OrdinalTrainer(runs.set_up("ordinal_rcnn_vehicles", spec, overrides))
    trainer.resume_or_load(resume=True)
    return trainer


@pytest.fixture(scope="module")
def run(spec, tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    trainer_of(spec, output, output / "cache").train()
    return output


def test_a_stopped_run_resumes_exactly_with_an_empty_cache(spec, run, tmp_path):
    stop = 7

    def interrupt(trainer):
        if trainer.iter == stop:
            raise KeyboardInterrupt

    first = trainer_of(spec, tmp_path, run / "cache")
    first.register_hooks([CallbackHook(before_step=interrupt)])
    with pytest.raises(KeyboardInterrupt):
        first.train()
    second = trainer_of(spec, tmp_path, tmp_path / "empty", "DATALOADER.FEATURE_CACHE.GB", 0)
    assert 0 < second.start_iter <= stop
    second.train()
    resumed, unbroken = (weights_of(x / "model_final.pth") for x in (tmp_path, run))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_a_second_run_never_runs_the_backbone(spec, run, tmp_path, monkeypatch):
    monkeypatch.setattr(ViT, "frozen_part", lambda *_: pytest.fail("a feature was not cached"))
    monkeypatch.setattr(OrdinalTrainer, "_validate", lambda *_: {})
    trainer_of(spec, tmp_path, run / "cache").train()


def test_validation_predict_and_onnx_give_one_answer(spec, run, tmp_path):
    weights, exported = run / "model_final.pth", tmp_path / "model.onnx"
    assert main(["export", "--weights", str(weights), "--output", str(exported)]) == 0
    during = Predictions.load(run / "inference/synthetic_val")
    assert during.model.grades_photos
    for path, tolerance in ((weights, 1e-6), (exported, 1e-3)):
        predicted = load_predictor(path).predict_split(load_split(spec, "val"))
        ours, theirs = ([x.overall.probs for x in p.images] for p in (predicted, during))
        assert np.array(ours) == pytest.approx(np.array(theirs), abs=tolerance)
    assert np.std(theirs, axis=0).max() > 1e-3


def test_the_last_block_is_tuned_on_the_cached_ones(spec, run, tmp_path):
    trainer = trainer_of(
        spec, tmp_path, tmp_path / "cache", "MODEL.BACKBONE.FREEZE_AT", 2, "SOLVER.MAX_ITER", 3
    )
    before = {key: x.clone() for key, x in trainer.model.backbone.bottom_up.state_dict().items()}
    trainer.train()
    after = trainer.model.backbone.bottom_up.state_dict()
    changed = {key.split(".attn")[0] for key in after if not torch.equal(before[key], after[key])}
    assert "network.blocks.1" in changed and "network.blocks.0" not in changed


def test_a_convolutional_recipe_takes_the_mixture_too(spec, tmp_path, caplog):
    fit(spec, tmp_path)
    assert "4 unlabelled photos are not used" in caplog.text
    assert scores_of(tmp_path)["overall"]["photos"] == 8
    weights = tmp_path / "model_final.pth"
    assert load_predictor(weights).card.grades_photos
    assert main(["export", "--weights", str(weights), "--output", str(tmp_path / "m.onnx")]) == 0


def test_a_vehicle_in_both_splits_is_reported(spec, tmp_path, caplog):
    data = shutil.copytree(spec.parent, tmp_path / "data")
    vehicle = load_split(spec, "train").samples[0].group
    (table,) = data.glob("**/val*photos.csv")
    text = table.read_text(encoding="utf-8")
    own = load_split(spec, "val").samples[0].group
    table.write_text(text.replace(f",{own}", f",{vehicle}"), encoding="utf-8")
    trainer_of(data / spec.name, tmp_path / "run", tmp_path / "cache")
    assert f"shares 1 vehicles with the training photos ({vehicle})" in caplog.text
