"""The method in docs/methods.md, from a file outside the package."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from scipy.stats import binom

from ordinal_rcnn import load_predictor
from ordinal_rcnn.cli import main
from tests.training.builders import train_words

TRAIN_AND_EXPORT = """
import sys
from ordinal_rcnn.cli import main
export = "export --weights run/model_final.pth --output model.onnx"
sys.exit(main(sys.argv[1:]) or main(export.split()))
"""


def test_a_users_method_trains_and_exports(trained, tmp_path, capsys):
    page = (Path(__file__).parents[3] / "docs/methods.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", page, flags=re.DOTALL)
    (tmp_path / "binomial.py").write_text(code, encoding="utf-8")
    words = train_words(trained.spec, "run", "MODEL.ORDINAL_HEAD.METHOD", "binomial")
    variables = os.environ | {"ORDINAL_RCNN_METHODS": "binomial.py"}
    command = [sys.executable, "-c", TRAIN_AND_EXPORT, *words]
    subprocess.run(command, cwd=tmp_path, env=variables, check=True)

    photos = trained.spec.parent / "val"
    predictions = load_predictor(tmp_path / "model.onnx", score_threshold=0).predict(photos)
    probs = predictions.images[0].detections[0].grade_probs
    assert probs == pytest.approx(binom.pmf(range(3), 2, probs[2] ** 0.5), abs=1e-4)

    without = f"predict --weights {tmp_path}/run/model_final.pth --input {photos} --output"
    assert main([*without.split(), str(tmp_path)]) == 2
    assert "ORDINAL_RCNN_METHODS" in capsys.readouterr().err
