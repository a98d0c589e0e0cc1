import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ordinal_rcnn.inference import backends
from ordinal_rcnn.inference.backends import OnnxBackend

WEIGHTS = Path(__file__).parents[1] / "released/ffd7e59/calibrated.onnx"


@pytest.mark.parametrize(("variable", "threads"), [("", 3), ("0", 3), ("5", 5)])
def test_onnx_takes_the_quota_unless_a_number_is_set(monkeypatch, variable, threads):
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert OnnxBackend(WEIGHTS).session.get_session_options().intra_op_num_threads == threads
    assert OnnxBackend(WEIGHTS, 2).threads == 2


def test_torch_takes_the_quota():
    code = (
        "import joblib, torch; joblib.cpu_count = lambda: 3; torch.set_num_threads(16); "
        "import ordinal_rcnn.training; print(torch.get_num_threads())"
    )
    variables = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    assert subprocess.check_output([sys.executable, "-c", code], env=variables).strip() == b"3"


@pytest.mark.parametrize("is_large", [False, True])
def test_a_backend_that_saves_memory_answers_the_same(monkeypatch, is_large):
    monkeypatch.setattr(backends, "_LARGE_MODEL_BYTES", 0 if is_large else 10**9)
    backend = OnnxBackend(WEIGHTS, 2)
    noise = np.random.default_rng(0).integers(0, 256, (96, 96, 3), dtype=np.uint8)
    expected = backend.detect(noise, 0).detections.scores
    backend.save_memory()
    assert (backend.on_one_core is backend) == is_large
    assert backend.on_one_core.detect(noise, 0).detections.scores == pytest.approx(expected, 1e-4)
