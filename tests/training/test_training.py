import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ordinal_rcnn import (
    OrdinalDatasetMapper,
    OrdinalRCNNError,
    OrdinalTrainer,
    Predictions,
    evaluate,
    load_predictor,
)
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.structures.card import CARD_KEY
from ordinal_rcnn.structures.storage import locked, read_json
from ordinal_rcnn.training import runs
from ordinal_rcnn.training.checkpoint import load_model, make_card, write_checkpoint
from ordinal_rcnn.training.recipe import fit_config
from tests.training.builders import (
    fit,
    respec,
    scores_of,
    start,
    train,
    train_words,
    wait_for,
    weights_of,
)

PREDICTIONS = "inference/synthetic_val/predictions.json"


def detections(predictions):
    return [image.detections for image in predictions.images]


def test_a_run_leaves_its_record_and_its_scalars(trained):
    record = read_json(trained.output / "run.json")
    assert record["seed"] == 0 and record["versions"]["detectron2"] == "0.6"
    assert record["seconds"] > 0
    assert record["data_hash"]["train"] != record["data_hash"]["test"]
    tags = EventAccumulator(str(trained.output)).Reload().Tags()["scalars"]
    assert {"loss_grade", "lr", "grades/gAP", "bbox/AP"} <= set(tags)
    assert "NaN" not in (trained.output / "metrics.json").read_text(encoding="utf-8")
    assert "moderate" in (trained.output / "log.txt").read_text(encoding="utf-8")
    assert CARD_KEY in torch.load(trained.output / "model_best.pth", weights_only=True)


def test_training_eval_only_predict_and_evaluate_agree(trained, tmp_path):
    during = Predictions.load(trained.output / PREDICTIONS)
    assert any(detections(during))
    assert train(trained.spec, tmp_path, "--eval-only", "MODEL.WEIGHTS", trained.weights) == 0
    assert scores_of(tmp_path) == scores_of(trained.output)
    assert Predictions.load(tmp_path / PREDICTIONS) == during

    predicted = load_predictor(trained.weights).predict_split(load_split(trained.spec, "val"))
    for ours, theirs in zip(detections(predicted), detections(during), strict=True):
        assert [x.grade for x in ours] == [x.grade for x in theirs]
        assert [v for x in ours for v in x.bbox] == pytest.approx(
            [v for x in theirs for v in x.bbox], abs=0.03
        )
    scores = evaluate(trained.spec, "val", trained.output / PREDICTIONS)
    assert all(scores[key] == scores_of(trained.output)[key] for key in ("AP", "gAP", "gAP50"))


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(trained, tmp_path):
    schedule = ("SOLVER.MAX_ITER", 40, "TEST.EVAL_PERIOD", 15)
    threads = f"import torch; torch.set_num_threads({torch.get_num_threads()}); "
    command = threads + "from ordinal_rcnn.cli import main; main()"
    process = start("-c", command, *train_words(trained.spec, tmp_path, *schedule))
    wait_for(tmp_path / "model_0000019.pth", process)
    process.kill()
    process.wait()
    assert not (tmp_path / "model_final.pth").exists()

    fit(trained.spec, tmp_path, *schedule, resume=True)
    assert "Resuming from" in (tmp_path / "log.txt").read_text(encoding="utf-8")
    resumed, unbroken = weights_of(tmp_path / "model_final.pth"), weights_of(trained.weights)
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_the_best_model_outlives_a_resume_and_a_worse_score(trained, tmp_path, monkeypatch):
    def run(*gaps):
        results = iter(gaps)
        monkeypatch.setattr(
            OrdinalTrainer, "_validate", lambda *_: {"val": {"grades": {"gAP": next(results)}}}
        )
        overrides = ["OUTPUT_DIR", tmp_path, "TEST.EVAL_PERIOD", "3"]
        runs.train(runs.set_up("ordinal_rcnn_instant", trained.spec, overrides), resume=True)

    with pytest.raises(StopIteration):
        run(90.0)  # dies in the second validation, after the checkpoint of iteration 5
    assert (tmp_path / "last_checkpoint").read_text(encoding="utf-8") == "model_0000004.pth"
    run(10.0, 20.0, 30.0)
    best = torch.load(tmp_path / "model_best.pth", weights_only=True)
    assert (best["iteration"], best["merit"]) == (2, 90.0)


def test_every_earlier_run_is_kept_and_can_start_the_next(trained, tmp_path, monkeypatch):
    output = shutil.copytree(trained.output, tmp_path / "run")
    spec = shutil.copytree(trained.spec.parent, output / "data") / trained.spec.name
    overrides = ["MODEL.WEIGHTS", output / "model_final.pth", "SOLVER.MAX_ITER", 2]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(OrdinalTrainer, "run_step", lambda _: 1 / 0)
        fit(spec, output, *overrides)  # which has moved MODEL.WEIGHTS aside
    fit(spec, output, *overrides, resume=True)
    second = (output / "model_final.pth").read_bytes()
    fit(spec, output, *overrides)
    assert (tmp_path / "run.1/model_final.pth").read_bytes() == trained.weights.read_bytes()
    assert (tmp_path / "run.2/model_final.pth").read_bytes() == second
    assert spec.is_file() and not list(tmp_path.glob("*/model_0*.pth"))


def test_a_failed_save_leaves_the_old_checkpoint(trained, tmp_path):
    path = shutil.copy(trained.weights, tmp_path)
    with pytest.raises(AttributeError, match="local object"):
        write_checkpoint(path, {"model": lambda: None})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [trained.weights.read_bytes()]


def test_resume_refuses_another_config_or_other_labels(trained, tmp_path, capsys):
    output = shutil.copytree(trained.output, tmp_path / "run")
    schedule = ("--resume", "SOLVER.MAX_ITER", 40)
    assert train(trained.spec, output, *schedule, "SOLVER.BASE_LR", 0.1) == 2
    assert "SOLVER.BASE_LR was 0.003 and is 0.1" in capsys.readouterr().err
    relabelled = respec(trained.spec, tmp_path, grades=["heavy", "moderate", "light"])
    assert train(relabelled, output, *schedule) == 2
    assert "training data has changed" in capsys.readouterr().err
    fit(trained.spec, output, *schedule[1:], resume=True)  # a finished run stays as it is
    assert (output / "model_final.pth").read_bytes() == trained.weights.read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("SOLVER.MAX_ITRE", 5), "Did you mean 'SOLVER.MAX_ITER'"),
        (("SOLVER.MAX_ITER", "many"), "'many'"),
        (("SOLVER.MAX_ITER",), "pair up"),
        (("MODEL.ORDINAL_HEAD.METHOD", "cron"), "Did you mean 'corn'"),
        (("MODEL.ORDINAL_HEAD.DECODER", "average"), "median"),
        (("TEST.AUG.ENABLED", True), "drops the grades"),
        (("MODEL.WEIGHTS", "absent.pth"), "absent.pth"),
        (("MODEL.WEIGHTS", "absent.pkl"), "absent.pkl"),
        (("MODEL.DEVICE", "gpu"), "Give auto, cpu or cuda"),
        (("INPUT.LIGHT_JITTER", 25), "at least 0 and under 1"),
        (("INPUT.CROP.ENABLED", True, "INPUT.WINDOW.SIZE", 64), "has no effect unless"),
        (("MODEL.VIT.BLOCKS", [2]), "has no effect unless the backbone is a ViT"),
        (("MODEL.ANCHOR_GENERATOR.SIZES", [[8], [16]]), "one list of sizes for each"),
        (("--eval-only",), "model_final.pth"),
        (("--num-gpus=64",), "torchrun"),
    ],
)
def test_a_bad_command_is_refused_in_a_line(trained, tmp_path, capsys, words, message):
    assert train(trained.spec, tmp_path, *words) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.glob("*.pth"))


@pytest.mark.parametrize("fault", ["missing", "resized", "cut short", "unknown grade"])
def test_bad_data_is_refused_before_the_first_iteration(trained, tmp_path, capsys, fault):
    data = shutil.copytree(trained.spec.parent, tmp_path / "data")
    culprit = sorted(data.glob("val/*.jpg"))[-1]
    if fault == "missing":
        culprit.unlink()
    elif fault == "resized":
        Image.new("RGB", (96, 128)).save(culprit)
    elif fault == "cut short":
        culprit.write_bytes(culprit.read_bytes()[:-900])
    else:
        culprit = data / "val/annotations.json"
        labels = culprit.read_text(encoding="utf-8").replace('"grade": "heavy"', '"grade": "grim"')
        culprit.write_text(labels, encoding="utf-8")
    assert train(data / "dataset.yaml", tmp_path / "run") == 2
    assert culprit.name in capsys.readouterr().err
    assert not list(tmp_path.glob("run/*.pth"))


def test_a_checkpoint_with_another_scale_is_refused(trained, tmp_path, capsys):
    spec = respec(trained.spec, tmp_path, grades=["heavy", "moderate", "light"])
    assert train(spec, tmp_path, "--eval-only", "MODEL.WEIGHTS", trained.weights) == 2
    assert "['light', 'moderate', 'heavy']" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "message"),
    [("headless", "grade_head"), ("cardless", "no model card"), ("newer", "Upgrade")],
)
def test_loading_is_strict(trained, tmp_path, fault, message):
    checkpoint = torch.load(trained.weights, weights_only=True)
    if fault == "headless":
        checkpoint["model"] = {k: v for k, v in checkpoint["model"].items() if "grade" not in k}
    elif fault == "cardless":
        del checkpoint[CARD_KEY]
    else:
        checkpoint[CARD_KEY] = json.dumps(json.loads(checkpoint[CARD_KEY]) | {"format_version": 99})
    torch.save(checkpoint, tmp_path / "model.pth")
    with pytest.raises(OrdinalRCNNError, match=message):
        load_model(tmp_path / "model.pth")


def test_a_file_cut_short_is_named(trained, tmp_path):
    (tmp_path / "half.pth").write_bytes(trained.weights.read_bytes()[:50_000])
    with pytest.raises(OrdinalRCNNError, match=r"half\.pth is not a checkpoint"):
        load_model(tmp_path / "half.pth")


@pytest.mark.parametrize(
    "overrides",
    [
        ("SOLVER.AMP.ENABLED", True),
        ("INPUT.TILE.SIZE", 64),
        ("MODEL.ROI_HEADS.NAME", "FlatROIHeads"),
        ("MODEL.BACKBONE.NAME", "build_timm_vit_backbone", "MODEL.TIMM.NAME", "test_vit"),
    ],
    ids=lambda overrides: overrides[0],
)
def test_variants_train_and_predict_what_they_validated(trained, tmp_path, overrides):
    fit(trained.spec, tmp_path, *overrides)
    predictor = load_predictor(tmp_path / "model_final.pth")
    predicted = predictor.predict_split(load_split(trained.spec, "val"))
    during = Predictions.load(tmp_path / PREDICTIONS)
    scores = [[x.score for found in detections(p) for x in found] for p in (predicted, during)]
    assert scores[0] and scores[0] == pytest.approx(scores[1], abs=1e-4)


def test_photo_level_labels_train_a_grader_of_whole_photos(tmp_path):
    for split in ("train", "val"):
        for grade, grey in {"low": 20, "mid": 128, "high": 235}.items():
            (tmp_path / split / grade).mkdir(parents=True)
            for n in range(4):
                Image.new("L", (120, 96), grey + n).save(
                    tmp_path / split / grade / f"{split}{n}.png"
                )
    spec = tmp_path / "dataset.yaml"
    spec.write_text(
        "{name: shades, format: folders, grades: [low, mid, high],"
        " splits: {train: {images: train}, val: {images: val}}}",
        encoding="utf-8",
    )
    fit(spec, tmp_path / "run", "SOLVER.MAX_ITER", 80, "SOLVER.IMS_PER_BATCH", 6)
    scores = scores_of(tmp_path / "run")
    assert (scores["AP"], scores["MAE"], scores["recall"]) == (None, 0, 1)
    found = load_predictor(tmp_path / "run/model_best.pth")(tmp_path / "val/high/val0.png")
    assert [(x.bbox, x.grade_name) for x in found.detections] == [((0, 0, 120, 96), "high")]


def test_the_detector_learns_to_find_boxes(tmp_path):
    rng = np.random.default_rng(0)
    for split, count in (("train", 24), ("val", 12)):
        (tmp_path / split).mkdir()
        rows = ["file_name,class,grade,xmin,ymin,xmax,ymax"]
        for n in range(count):
            pixels = rng.integers(0, 60, (96, 96, 3), dtype=np.uint8)
            (x, y), (width, height) = rng.integers(0, 50, 2), rng.integers(24, 46, 2)
            pixels[y : y + height, x : x + width, n % 2] = 230
            Image.fromarray(pixels).save(tmp_path / split / f"{split}{n}.png")
            grade = ("low", "high")[n % 2]
            rows.append(f"{split}{n}.png,spot,{grade},{x},{y},{x + width},{y + height}")
        (tmp_path / f"{split}.csv").write_text("\n".join(rows), encoding="utf-8")
    spec = tmp_path / "dataset.yaml"
    spec.write_text(
        "{name: spots, format: csv, grades: [low, high], splits: {"
        "train: {annotations: train.csv, images: train},"
        "val: {annotations: val.csv, images: val}}}",
        encoding="utf-8",
    )
    fit(spec, tmp_path / "run", "SOLVER.MAX_ITER", 120, "SOLVER.IMS_PER_BATCH", 4)
    assert scores_of(tmp_path / "run")["gAP50"] > 80


def fitted(trained, *overrides):
    cfg = runs.set_up("ordinal_rcnn_instant", trained.spec, overrides)
    fit_config(cfg)
    return cfg


def test_what_the_user_sets_stays(trained):
    cfg = fitted(trained, "MODEL.ANCHOR_GENERATOR.SIZES", "[[20, 40]]")
    assert cfg.MODEL.ANCHOR_GENERATOR.SIZES == [[20, 40]] and len(cfg.MODEL.RPN.IN_FEATURES) > 2
    model = fitted(trained, "MODEL.ROI_HEADS.IN_FEATURES", "['p3', 'p4']").MODEL
    assert (model.ROI_HEADS.IN_FEATURES, model.FPN.IN_FEATURES) == (["p3", "p4"], ["res3", "res4"])
    assert model.RPN.IN_FEATURES == ["p3", "p4", "p5"]
    mapper = OrdinalDatasetMapper(fitted(trained, "INPUT.CROP.ENABLED", "True"), is_train=True)
    assert "RandomCrop" in str(mapper.augmentations)


def test_the_chosen_test_datasets_are_scored(trained, tmp_path):
    words = (
        "--eval-only",
        "MODEL.WEIGHTS",
        trained.weights,
        "DATASETS.TEST",
        "('synthetic_train',)",
    )
    assert train(trained.spec, tmp_path, *words) == 0
    assert scores_of(tmp_path)["photos"] == 24
    assert not fitted(trained, "DATASETS.TEST", "()").DATASETS.TEST


def test_a_class_with_no_graded_box_is_given_no_grade(trained):
    cfg = fitted(trained)
    cfg.MODEL.ORDINAL_HEAD.GRADE_COUNTS[1] = [0, 0, 0]
    assert make_card(cfg, ["mud", "car"], ["a", "b", "c"]).ungraded_classes == ["car"]


def test_a_second_run_into_one_folder_is_refused(trained, tmp_path, capsys):
    with locked(tmp_path):
        assert train(trained.spec, tmp_path) == 2
    assert "Another run is writing" in capsys.readouterr().err
    assert not (tmp_path / "log.txt").exists()


def test_a_full_disk_is_named(trained, tmp_path, capsys, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail)
    assert train(trained.spec, tmp_path) == 2
    assert "model_0000004.pth: No space left on device" in capsys.readouterr().err


def test_a_diverged_run_says_so_and_leaves_no_model(trained, tmp_path, capsys):
    assert train(trained.spec, tmp_path, "SOLVER.BASE_LR", 1e12) == 2
    assert "Training diverged at iteration" in capsys.readouterr().err
    assert not (tmp_path / "model_final.pth").exists()


def test_a_users_own_config_in_the_output_folder_is_kept(trained, tmp_path, capsys):
    (own := tmp_path / "config.yaml").write_text("SEED: 3\n", encoding="utf-8")
    assert train(trained.spec, tmp_path) == 2
    assert "would be lost" in capsys.readouterr().err
    assert own.read_text(encoding="utf-8") == "SEED: 3\n"
    assert not (tmp_path / "metrics.json").exists() and not list(tmp_path.glob("events.*"))
