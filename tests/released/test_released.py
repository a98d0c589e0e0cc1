"""What ffd7e59 stored opens whole, and gives what it gave then. make.py made the files."""

import csv
import json
from pathlib import Path

import pytest

from ordinal_rcnn import Predictions, evaluate, load_predictor
from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_split

STORED = Path(__file__).with_name("ffd7e59")
MODELS = ["boxes.pth", "calibrated.onnx", "whole_photo.pth", "whole_photo.onnx"]
every_model = pytest.mark.parametrize("model", MODELS)


def results(model):
    return STORED / model.replace(".", "_")


def spec(model):
    return STORED / "data" / ("whole_photo.yaml" if "whole_photo" in model else "dataset.yaml")


def read_json(path):
    return json.loads(path.read_bytes())


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def run(*words):
    assert main([str(word) for word in words]) == 0


def assert_holds(now, then, tolerance, where=""):
    """Every value stored then is there now; keys may have been added."""
    if isinstance(then, dict):
        for key, value in then.items():
            if key not in ("root", "format_version"):
                assert_holds(now.get(key), value, tolerance, f"{where}/{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, (new, old) in enumerate(zip(now, then, strict=True)):
            assert_holds(new, old, tolerance, f"{where}/{index}")
    else:
        # Boxes are stored to two decimals, so the last one may round the other way.
        slack = 20 * tolerance if "bbox" in where else tolerance
        assert now == pytest.approx(then, abs=slack), where


def verdicts(predictions, output):
    policy = STORED / "policy.yaml"
    run("decide", "--predictions", predictions, "--policy", policy, "--output", output)
    return {row["vehicle"]: row["verdict"] for row in read_rows(output / "decisions.csv")}


@every_model
def test_a_model_gives_the_same_predictions_and_verdicts(model, tmp_path):
    split = ["--dataset", spec(model), "--split", "val"]
    run("predict", "--weights", STORED / model, *split, "--output", tmp_path)
    then = read_json(results(model) / "predictions.json")
    assert all(image["detections"] for image in then["images"])
    assert_holds(read_json(tmp_path / "predictions.json"), then, 1e-3)
    assert verdicts(tmp_path, tmp_path) == verdicts(results(model), tmp_path / "stored")


@every_model
def test_predictions_open_whole(model, tmp_path):
    path = results(model) / "predictions.json"
    Predictions.load(path).save(tmp_path / "again.json")
    assert_holds(read_json(tmp_path / "again.json"), read_json(path), 0)


@every_model
def test_predictions_and_the_policy_give_the_same_verdicts(model, tmp_path):
    then = {row["vehicle"]: row["verdict"] for row in read_rows(results(model) / "decisions.csv")}
    assert set(then.values()) == {"act", "retake", "ok"}
    assert verdicts(results(model), tmp_path) == then


@pytest.mark.parametrize("model", ["boxes.pth", "whole_photo.onnx"])
def test_predictions_score_the_same(model):
    scores = evaluate(spec(model), "val", results(model) / "predictions.json", resamples=0)
    assert_holds(scores, read_json(results(model) / "figures.json"), 1e-6)


def test_a_spec_of_boxes_gives_every_label():
    coco = read_json(STORED / "data/val/annotations.json")
    files = {image["id"]: image["file_name"] for image in coco["images"]}
    classes = {category["id"]: category["name"] for category in coco["categories"]}
    split = load_split(spec("boxes"), "val")
    assert sorted(
        (sample.file_name, split.classes[box.class_id], split.grades[box.grade], list(box.bbox))
        for sample in split.samples
        for box in sample.regions
    ) == sorted(
        (files[x["image_id"]], classes[x["category_id"]], x["attributes"]["grade"], x["bbox"])
        for x in coco["annotations"]
    )
    assert [sample.file_name for sample in split.samples] == sorted(files.values())


def test_a_spec_of_whole_photos_gives_every_label():
    split = load_split(spec("whole_photo"), "val")
    assert [
        {"file_name": sample.file_name, "class": split.classes[name], "grade": split.grades[grade]}
        for sample in split.samples
        for name, grade in sample.class_grades
    ] == read_rows(STORED / "data/val.csv")


@pytest.mark.parametrize("name", ["boxes", "whole_photo"])
def test_a_checkpoint_still_exports(name, tmp_path):
    run("export", "--weights", STORED / f"{name}.pth", "--output", tmp_path / "model.onnx")
    then = read_json(results(f"{name}.pth") / "predictions.json")["images"][1]
    now = load_predictor(tmp_path / "model.onnx")(STORED / "data/val" / then["file_name"])
    scores = [detection["score"] for detection in then["detections"]]
    assert [detection.score for detection in now.detections] == pytest.approx(scores, abs=1e-3)
