import re

import numpy as np
import onnx
import pytest

from ordinal_rcnn import OrdinalRCNNError, load_predictor
from ordinal_rcnn.cli import main
from ordinal_rcnn.commands import export


def run(*words):
    return main(["export", *map(str, words)])


def test_int8_stays_near_torch_and_says_what_it_costs(
    trained, tmp_path, capsys, caplog, monkeypatch
):
    measure = export._time_networks
    monkeypatch.setattr(export, "_time_networks", lambda *a: dict.fromkeys(measure(*a), 1.0))
    path = tmp_path / "m.onnx"
    assert (
        run("--weights", trained.weights, "--output", path, "--int8", "--dataset", trained.spec)
        == 0
    )

    printed = capsys.readouterr().out
    gap = dict(re.findall(r"^(torch|ONNX \w+) +([\d.]+)", printed, re.MULTILINE))
    assert float(gap["ONNX float32"]) == pytest.approx(float(gap["torch"]), abs=0.2)
    assert "1.00 times the speed of float32 and changes gAP by" in printed
    assert "int8 is no faster" in caplog.text
    assert any(
        each.data_type == onnx.TensorProto.INT8 for each in onnx.load(path).graph.initializer
    )

    exact, quantized = load_predictor(trained.weights), load_predictor(path, threads=1)
    assert quantized.card == exact.card
    best = [
        [photo.detections[0].score for photo in each.predict(trained.spec.parent / "val").images]
        for each in (exact, quantized)
    ]
    assert 0 < np.abs(np.subtract(*best)).mean() < 0.02


@pytest.mark.parametrize(
    ("words", "message"),
    [(["m.pth"], "ends in .onnx"), (["m.onnx", "--int8"], "Add --dataset")],
)
def test_bad_arguments_are_refused(capsys, words, message):
    assert run("--weights", "model.pth", "--output", *words) == 2
    assert message in capsys.readouterr().err


def test_an_export_replaces_an_earlier_one_but_no_other_file(trained, tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(b"someone else's model")
    with pytest.raises(OrdinalRCNNError, match="would be lost"):
        export.export(weights=trained.weights, output=path)
    path.unlink()
    for _ in range(2):
        result = export.export(weights=str(trained.weights), output=str(path))
        assert result.output == path
        assert result.compared > 0
