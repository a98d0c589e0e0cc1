"""A small model taught by another."""

from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.engine import CallbackHook

from ordinal_rcnn import OrdinalTrainer, load_predictor
from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.datasets.synthesis import synthesize
from ordinal_rcnn.modeling.vit import ViT
from ordinal_rcnn.training import runs
from tests.training.builders import TINY_VIT, respec, weights_of

SMALL = (
    *("MODEL.TIMM.NAME", "test_resnet.r160_in1k", "MODEL.TIMM.PRETRAINED", "False"),
    *("MODEL.BACKBONE.FREEZE_AT", "0", "MODEL.TIMM.MAP_DIM", "32"),
    *("MODEL.ROI_BOX_HEAD.FC_DIM", "32", "SOLVER.IMS_PER_BATCH", "4", "SOLVER.MAX_ITER", "12"),
    *("TEST.EVAL_PERIOD", "0", "INPUT.WINDOW.SIZE", "96"),
)


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    options = {"size": (128, 96), "boxed_share": 0.5, "unlabelled": 4, "outlines": True}
    return synthesize(tmp_path_factory.mktemp("data"), counts={"train": 12, "val": 4}, **options)


@pytest.fixture(scope="module")
def teacher(spec, tmp_path_factory):
    output = tmp_path_factory.mktemp("teacher")
    words = [*TINY_VIT, "OUTPUT_DIR", output, "DATALOADER.FEATURE_CACHE.DIR", output / "cache"]
    runs.train(runs.set_up("ordinal_rcnn_vehicles", spec, words), resume=False)
    return output / "model_final.pth"


def cache_of(teacher):
    return "DATALOADER.FEATURE_CACHE.DIR", teacher.parent / "cache"


def distill(teacher, spec, output, *more):
    flags = "--weights", teacher, "--dataset", spec, "--output", output
    return main(["distill", *map(str, (*flags, *SMALL, *cache_of(teacher), *more))])


def trainer_of(teacher, spec, output, *more):
    words = [*SMALL, *cache_of(teacher), "MODEL.TEACHER.WEIGHTS", teacher, "OUTPUT_DIR", output]
    trainer = OrdinalTrainer(runs.set_up("ordinal_rcnn_student", spec, [*words, *more]))
    trainer.resume_or_load(resume=True)
    return trainer


def test_the_student_is_an_ordinary_model_that_knows_all_its_teacher_does(spec, teacher, tmp_path):
    bare = respec(spec, tmp_path, subject=[])
    assert distill(teacher, bare, tmp_path / "student") == 0
    exported = tmp_path / "student/model.onnx"
    own, theirs = load_predictor(exported, score_threshold=0), load_predictor(teacher)
    assert own.card.calibration and own.card.preprocessing == theirs.card.preprocessing
    result = own(load_split(spec, "val").samples[0].path)
    assert result.features and 0 < result.subject.share < 1 and own.card.grades_photos
    assert "masks" in [output.name for output in own.backend.session.get_outputs()]
    assert result.grade_map.shape == (3, 6, 8)


def test_the_students_map_comes_to_match_the_teachers(spec, teacher, tmp_path):
    trainer = trainer_of(teacher, spec, tmp_path, "SOLVER.MAX_ITER", 60, "MODEL.SUBJECT.ENABLED", 0)
    key = "roi_heads.grade_head.map_fc.weight"
    assert torch.equal(trainer.model.state_dict()[key], weights_of(teacher)[key])
    trainer.train()
    for name in ("loss_map", "loss_evidence"):
        losses = [value for value, _ in trainer.storage.history(name).values()]
        assert np.mean(losses[-10:]) < 0.8 * np.mean(losses[:10])
    assert len(trainer.data_loader.dicts) == 12 + 4


def test_the_teacher_gives_boxes_to_photos_that_had_none(spec, teacher, tmp_path):
    trainer = trainer_of(teacher, spec, tmp_path, "SOLVER.MAX_ITER", 1, "MODEL.SUBJECT.ENABLED", 0)
    trainer._teacher.predictor.score_threshold = 0  # so short a training leaves no confident box
    trainer.train()
    records = {record["file_name"]: record for record in trainer.data_loader.dicts}
    unboxed = [sample for sample in load_split(spec, "train").samples if not sample.boxed]
    labelled = [(x.level, records[str(x.path)]) for x in unboxed if records[str(x.path)]["boxed"]]
    assert labelled
    for level, record in labelled:
        assert record["annotations"][0]["grade"] == level - 1
        assert not any(any(box["grade_probs"][level:]) for box in record["annotations"])


def test_a_stopped_run_resumes_exactly_and_only_with_its_teacher(spec, teacher, tmp_path, capsys):
    def interrupt(trainer):
        if trainer.iter == 7:
            raise KeyboardInterrupt

    trainer_of(teacher, spec, tmp_path / "whole").train()
    first = trainer_of(teacher, spec, tmp_path / "parts")
    first.register_hooks([CallbackHook(before_step=interrupt)])
    with pytest.raises(KeyboardInterrupt):
        first.train()
    flags = ["distill", "--resume", "--dataset", spec, "--output", tmp_path / "parts", "--weights"]
    words = [*SMALL, *cache_of(teacher)]
    assert main(list(map(str, [*flags, teacher.with_name("model_best.pth"), *words]))) == 2
    assert "or the teacher has changed" in capsys.readouterr().err
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ViT, "frozen_part", lambda *_: pytest.fail("a feature was not cached"))
        assert main(list(map(str, [*flags, teacher, *words]))) == 0
    parts, whole = (weights_of(tmp_path / x / "model_final.pth") for x in ("parts", "whole"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)


def test_a_pyramid_of_another_width_teaches_at_another_size(trained, tmp_path):
    assert distill(trained.weights, trained.spec, tmp_path, "INPUT.MIN_SIZE_TEST", 64) == 0
    card = load_predictor(tmp_path / "model_final.pth").card
    assert card.preprocessing.min_size == 64 and not card.grades_photos


@pytest.mark.parametrize(
    ("weights", "output", "message"),
    [
        ("model.onnx", "student", "Give the .pth it was exported from"),
        ("other", "student", "Give one with the teacher's classes"),
        ("own", "own", "holds the teacher"),
        ("missing.pth", "student", "There is no checkpoint"),
    ],
)
def test_what_cannot_teach_is_refused(
    spec, teacher, trained, tmp_path, capsys, weights, output, message
):
    path = {"own": teacher, "other": trained.weights}.get(weights, Path(tmp_path, weights))
    assert distill(path, spec, teacher.parent if output == "own" else tmp_path / output) == 2
    assert message in capsys.readouterr().err
