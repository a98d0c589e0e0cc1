import json
import shutil

import onnx
import pytest

from ordinal_rcnn import Predictions, evaluate, load_predictor
from ordinal_rcnn.cli import main
from ordinal_rcnn.core.storage import sha256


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


def test_a_broken_photo_exits_with_1_and_parts_join(trained, tmp_path, caplog):
    photos = shutil.copytree(trained.spec.parent / "val", tmp_path / "photos")
    (photos / "broken.JPG").write_bytes(b"\xff\xd8")
    codes = [
        predict(trained.weights, tmp_path / "night" / part[0], "--input", photos, "--shard", part)
        for part in ("0/2", "1/2")
    ]
    assert codes == [0, 1]
    assert "broken.JPG: " in caplog.text
    assert Predictions.load(tmp_path / "night") == load_predictor(trained.weights).predict(photos)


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
def test_bad_arguments_are_refused(trained, tmp_path, capsys, weights, words, message):
    (tmp_path / "empty.pth").touch()
    (tmp_path / "empty.onnx").touch()
    foreign = '<ir_version: 8, opset_import: ["": 17]> g (float x) => (float y) { y = Abs(x) }'
    onnx.save(onnx.parser.parse_model(foreign), tmp_path / "foreign.onnx")
    weights = tmp_path / weights if weights else trained.weights
    assert predict(weights, tmp_path / "out", "--input", trained.spec.parent, *words) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("part", ["3/2", "1/0", "1", "a/b"])
def test_a_bad_part_is_refused(capsys, part):
    with pytest.raises(SystemExit, match="2"):
        predict("m.onnx", "out", "--input", "photos", "--shard", part)
    assert "such as 2/8" in capsys.readouterr().err
