import os
import subprocess
import sys
from pathlib import Path

import pytest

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
