import sys

import pytest

from ordinal_rcnn.cli import main


def test_a_plain_install_is_not_told_of_a_command_that_it_did_not_give(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "ordinal_rcnn.training.runs", raising=False)
    monkeypatch.delattr("ordinal_rcnn.training.runs", raising=False)
    assert main(["distill", "--weights", "m.pth", "--dataset", "d.yaml", "--output", "out"]) == 2
    assert "error: Training needs torch" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--output teacher", "holds the teacher"),
        ("--output student OUTPUT_DIR other", "--output sets it"),
        ("--output student MODEL.TEACHER.WEIGHTS other.pth", "--weights sets it"),
    ],
)
def test_conflicting_arguments_are_refused(capsys, words, message):
    assert main(f"distill --weights teacher/m.pth --dataset d.yaml {words}".split()) == 2
    assert message in capsys.readouterr().err
