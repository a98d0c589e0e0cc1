"""Two processes under torchrun, on gloo and the loopback address."""

import os
import signal
import subprocess
import sys

import pytest
import torch

from ordinal_rcnn import Predictions
from ordinal_rcnn.datasets.synthesis import synthesize
from tests.training.builders import scores_of, train, train_words, wait_for, weights_of

# The `train` command, with a hook that tells what each process saw and ended with.
SCRIPT = """
import os, sys, torch
from pathlib import Path
from detectron2.engine import CallbackHook
from ordinal_rcnn import OrdinalTrainer
from ordinal_rcnn.cli import main

own = Path(sys.argv[1], os.environ["RANK"])
own.with_suffix(".pid").write_text(str(os.getpid()))
foreground = []

def note(trainer):
    foreground.append(trainer.storage.history("roi_head/num_fg_samples").latest())

def save(trainer):
    weights = trainer.model.module.state_dict()
    torch.save({"model": weights, "foreground": foreground}, own.with_suffix(".pt"))

build_hooks = OrdinalTrainer.build_hooks
OrdinalTrainer.build_hooks = lambda self: [
    *build_hooks(self), CallbackHook(after_step=note, after_train=save)
]
sys.exit(main(sys.argv[2:]))
"""
OVERRIDES = ("SOLVER.MAX_ITER", 40, "TEST.EVAL_PERIOD", 12, "MODEL.DEVICE", "cpu")


def torchrun(spec, output, *flags):
    output.mkdir(exist_ok=True)
    (output / "script.py").write_text(SCRIPT, encoding="utf-8")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    words = [output / "script.py", output, *train_words(spec, output, *flags, *OVERRIDES)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.Popen([*launcher, *words], env=os.environ | loopback)


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    counts = {"train": 24, "val": 7}
    return synthesize(tmp_path_factory.mktemp("data"), counts=counts, size=(128, 96))


@pytest.fixture(scope="module")
def unbroken(spec, tmp_path_factory):
    output = tmp_path_factory.mktemp("two")
    assert torchrun(spec, output).wait(timeout=300) == 0
    return output


def test_the_ranks_end_equal_though_one_had_no_foreground(unbroken):
    first, second = (torch.load(unbroken / f"{rank}.pt") for rank in (0, 1))
    iterations = zip(first["foreground"], second["foreground"], strict=True)
    assert any((a == 0) != (b == 0) for a, b in iterations)
    torch.testing.assert_close(first["model"], second["model"], rtol=0, atol=0)
    torch.testing.assert_close(first["model"], weights_of(unbroken / "model_final.pth"))


def test_one_process_scores_those_weights_the_same(spec, unbroken, tmp_path):
    assert train(spec, tmp_path, "--eval-only", "MODEL.WEIGHTS", unbroken / "model_final.pth") == 0
    for key in ("AP", "gAP", "gAP50"):
        assert scores_of(tmp_path)[key] == pytest.approx(scores_of(unbroken)[key], abs=1e-6)
    one, two = (
        [found.score for image in Predictions.load(path).images for found in image.detections]
        for folder in (tmp_path, unbroken)
        for path in folder.glob("inference/*/predictions.json")
    )
    assert one and one == pytest.approx(two, abs=1e-5)


def test_two_processes_resume_exactly_after_a_kill(spec, unbroken, tmp_path):
    process = torchrun(spec, tmp_path)
    wait_for(tmp_path / "model_0000019.pth", process)
    for rank in (0, 1):
        os.kill(int((tmp_path / f"{rank}.pid").read_text(encoding="utf-8")), signal.SIGKILL)
    process.wait(timeout=300)
    assert not (tmp_path / "model_final.pth").exists()

    assert torchrun(spec, tmp_path, "--resume").wait(timeout=300) == 0
    assert len(torch.load(tmp_path / "0.pt")["foreground"]) < 40
    resumed, expected = (weights_of(x / "model_final.pth") for x in (tmp_path, unbroken))
    torch.testing.assert_close(resumed, expected, rtol=0, atol=0)
