import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from ordinal_rcnn import load_predictor
from ordinal_rcnn.cli import main
from ordinal_rcnn.commands.calibrate import CalibrateResult, _threshold_table, calibrate_checkpoint
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.evaluation import match
from ordinal_rcnn.evaluation.calibration import (
    fit_calibration,
    interval_metrics,
)
from ordinal_rcnn.structures.annotations import Region
from ordinal_rcnn.structures.storage import write_csv
from ordinal_rcnn.training.checkpoint import read_checkpoint
from tests.evaluation.builders import found, make_predictions, make_split, square


def calibrate(weights, spec, output, *flags):
    paths = [f"--weights={weights}", f"--dataset={spec}", f"--output={output}"]
    return main(["calibrate", *paths, "--split=val", *flags])


@pytest.fixture(scope="module")
def spec(trained, tmp_path_factory):
    """Labels on the tiny model's own boxes, so that enough match however little it has learned."""
    folder, split = tmp_path_factory.mktemp("labels"), load_split(trained.spec, "val")
    rows = []
    for photo in load_predictor(trained.weights).predict_split(split).images:
        for number, each in enumerate(photo.detections[:8]):
            x, y, width, height = each.bbox
            grade = split.grades[(each.grade + (number == 0)) % 3]
            rows.append([photo.file_name, each.class_name, grade, x, y, x + width, y + height])
    header = ["file_name", "class", "grade", "xmin", "ymin", "xmax", "ymax"]
    write_csv(folder / "labels.csv", header, rows)
    (folder / "spec.yaml").write_text(
        f"name: own\nformat: csv\ngrades: [{', '.join(split.grades)}]\n"
        f"splits: {{val: {{annotations: labels.csv, images: '{split.root}'}}}}",
        encoding="utf-8",
    )
    return folder / "spec.yaml"


def test_the_stored_calibration_covers_its_split(trained, spec, tmp_path, capsys):
    output = tmp_path / "calibrated.pth"
    assert calibrate(trained.weights, spec, output, "--coverage=0.7") == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("NLL", "Brier", "ECE", "held-out vehicles", "heavy"))

    split, predictor = load_split(spec, "val"), load_predictor(output)
    predictions = predictor.predict_split(split)
    matches = match(split, predictions)
    hits, true = matches.graded_pairs()
    metrics = interval_metrics(matches.detections.interval[hits], matches.gt.grade[true], 3)
    assert metrics["coverage"] >= 0.7
    assert predictions.model.calibration.fitted_on.share_in(split) == 1
    assert predictions.class_thresholds

    # In place, and from the network's own probabilities again.
    assert calibrate(output, spec, output, "--coverage=0.7") == 0
    assert load_predictor(output).card == predictor.card


def test_a_released_whole_photo_model_is_calibrated_by_photo_grades(tmp_path, capsys):
    released = Path(__file__).parents[1] / "released/ffd7e59"
    weights, spec = released / "whole_photo.pth", released / "data/whole_photo.yaml"
    assert calibrate(weights, spec, tmp_path / "out.pth", "--coverage=0.7") == 0
    split = load_split(spec, "val")
    photos = load_predictor(tmp_path / "out.pth").predict_split(split).images
    spans = [photo.overall.grade_interval for photo in photos]
    held = [low <= x.level <= high for x, (low, high) in zip(split.samples, spans, strict=True)]
    assert sum(held) >= 0.7 * len(held)
    assert all(photo.detections[0].grade_interval for photo in photos)

    other = shutil.copy(weights, tmp_path / "other.pth")
    assert calibrate(weights, spec, other, "--coverage=0.7") == 2
    assert "would be lost" in capsys.readouterr().err


def test_one_matched_box_is_counted_in_the_singular():
    gt = {str(n): [Region(square(0), 0, 1)] for n in range(60)}
    boxes = {name: [] for name in gt} | {"0": [found(square(0), 1, grade_probs=[0.2, 0.5, 0.3])]}
    result = fit_calibration(match(make_split(gt), make_predictions(boxes)))
    printed = str(CalibrateResult(Path("out.pth"), result, {}))
    assert "1 matched box of 1 vehicle:" in printed and "60 photos of 60 vehicles:" in printed


@pytest.mark.parametrize("val_photos", [None, 0, 1, 3])
def test_few_photos_calibrate_a_training_in_place(trained, tmp_path, val_photos):
    weights = Path(shutil.copy(trained.weights, tmp_path))
    train, val = (load_split(trained.spec, name) for name in ("train", "val"))
    val = None if val_photos is None else replace(val, samples=val.samples[:val_photos])
    calibrate_checkpoint(weights, train, val)
    assert read_checkpoint(weights).keys() == read_checkpoint(trained.weights).keys()
    assert load_predictor(weights)(train.samples[0].path).overall.grade_interval


@pytest.mark.parametrize("name", ["model_final.pth", "renamed.pth"])
def test_another_trainings_calibrated_checkpoint_is_kept(trained, tmp_path, capsys, name):
    other = Path(shutil.copy(trained.weights, tmp_path / name))
    assert calibrate(other, trained.spec, other) == 0
    assert calibrate(trained.weights, trained.spec, other) == 2
    assert "would be lost" in capsys.readouterr().err


def test_a_calibrated_copy_is_replaced(trained, tmp_path):
    for _ in range(2):
        assert calibrate(trained.weights, trained.spec, tmp_path / "calibrated.pth") == 0


@pytest.mark.parametrize(
    ("weights", "output", "flags", "message"),
    [
        ("model.onnx", "out.pth", [], "Calibrate its checkpoint"),
        ("model.pth", "out.onnx", [], "such as calibrated.pth"),
        ("model.pth", "out.pth", ["--coverage=90"], "such as 0.9"),
        ("model.pth", "out.pth", ["--target-recall=nan"], "--target-recall is nan"),
    ],
)
def test_refusals(weights, output, flags, message, capsys):
    assert calibrate(weights, "spec.yaml", output, *flags) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("recall", "last"), [(0.95, "precision"), (0.5, "note")])
def test_the_table_of_classes_has_no_empty_column(recall, last):
    row = SimpleNamespace(name="mud", boxes=40, threshold=0.3, recall=recall, precision=0.8)
    table = _threshold_table([row], 0.9)
    assert table.header[-1] == last and table.rows[0][len(table.header) - 1]
