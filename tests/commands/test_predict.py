import io
import json
import shutil
import sys

import numpy as np
import onnx
import pytest
import torch

from ordinal_rcnn import OrdinalRCNNError, Predictions, evaluate, load_predictor
from ordinal_rcnn.cli import main
from ordinal_rcnn.commands import predict as command
from ordinal_rcnn.inference import Predictor
from ordinal_rcnn.structures.storage import sha256
from tests.inference.stub import ONNX, PHOTOS, RELEASED, StubBackend, write_photos


def predict(weights, output, *words):
    return main(["predict", *map(str, ("--weights", weights, "--output", output, *words))])


def test_a_split_scores_what_training_scored(trained, tmp_path):
    assert predict(trained.weights, tmp_path, "--dataset", trained.spec, "--split", "val") == 0
    predictions = Predictions.load(tmp_path / "predictions.json")
    assert predictions.model.sha256 == sha256(trained.weights)
    assert all(photo.group for photo in predictions.images)
    assert any(photo.detections for photo in predictions.images)

    (path,) = trained.output.glob("inference/*/scores.json")
    expected = json.loads(path.read_text(encoding="utf-8"))
    scores = evaluate(trained.spec, "val", tmp_path / "predictions.json", resamples=0)
    for name in ("AP", "AP50", "gAP", "gAP50"):
        assert scores[name] == pytest.approx(expected[name], abs=1e-6)


def test_a_broken_photo_exits_with_1_and_parts_join(tmp_path, caplog):
    photos = shutil.copytree(PHOTOS, tmp_path / "photos")
    (photos / "broken.JPG").write_bytes(b"\xff\xd8")
    codes = [
        predict(ONNX, tmp_path / "night" / part[0], "--input", photos, "--shard", part)
        for part in ("0/2", "1/2")
    ]
    assert codes == [0, 1]
    assert "broken.JPG: " in caplog.text
    assert Predictions.load(tmp_path / "night") == load_predictor(ONNX).predict(photos)


@pytest.mark.parametrize(
    ("weights", "words", "message"),
    [
        ("missing.pth", [], "no model file"),
        ("empty.pth", [], "not a checkpoint"),
        ("empty.onnx", [], "Cannot load"),
        ("foreign.onnx", [], "does not describe its classes"),
        ("foreign.onnx", ["--device", "cuda"], "CPU only"),
        (None, ["--score-threshold", "50"], "from 0 to 1"),
        (None, ["--threads", "0"], "1 or more"),
        (None, ["--split", "val"], "go together"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, capsys, weights, words, message):
    (tmp_path / "empty.pth").touch()
    (tmp_path / "empty.onnx").touch()
    foreign = '<ir_version: 8, opset_import: ["": 17]> g (float x) => (float y) { y = Abs(x) }'
    onnx.save(onnx.parser.parse_model(foreign), tmp_path / "foreign.onnx")
    weights = tmp_path / weights if weights else ONNX
    assert predict(weights, tmp_path / "out", "--input", PHOTOS, *words) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("part", ["3/2", "1/0", "1", "a/b"])
def test_a_bad_part_is_refused(capsys, part):
    assert predict("m.onnx", "out", "--input", "photos", "--shard", part) == 2
    assert "such as 2/8" in capsys.readouterr().err


@pytest.mark.parametrize(("value", "message"), [(np.nan, "is not a number"), (3e38, "too large")])
@pytest.mark.parametrize("suffix", [".pth", ".onnx"])
def test_a_model_with_broken_weights_is_refused(tmp_path, capsys, suffix, value, message):
    path = tmp_path / f"model{suffix}"
    if suffix == ".pth":
        checkpoint = torch.load(RELEASED / "boxes.pth", weights_only=True)
        checkpoint["model"]["roi_heads.box_predictor.cls_score.weight"][0, 0] = value
        torch.save(checkpoint, path)
    else:
        graph = onnx.load(ONNX)
        (layer,) = [each for each in graph.graph.initializer if "cls_score.weight" in each.name]
        values = onnx.numpy_helper.to_array(layer).copy()
        values[0, 0] = value
        layer.raw_data = values.tobytes()
        onnx.save(graph, path)
    assert predict(path, tmp_path / "out", "--input", PHOTOS) == 2
    assert message in capsys.readouterr().err


def test_korean_names_do_not_end_a_run_on_a_western_console(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "load_predictor", lambda *_, **__: Predictor(StubBackend()))
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert predict("stub", tmp_path / "out", "--input", write_photos(tmp_path / "photos", 1)) == 0
    console.seek(0)
    assert ascii("진흙")[1:-1] in console.read()


def test_a_model_whose_sound_weights_give_no_number_is_refused(tmp_path):
    checkpoint = torch.load(RELEASED / "boxes.pth", weights_only=True)
    name = next(key for key in checkpoint["model"] if key.endswith("running_var"))
    checkpoint["model"][name][0] = -1
    torch.save(checkpoint, tmp_path / "model.pth")
    with pytest.raises(OrdinalRCNNError, match="no score for any box"):
        load_predictor(tmp_path / "model.pth")
