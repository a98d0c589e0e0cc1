import sys

from ordinal_rcnn.cli import main


def test_a_plain_install_is_not_told_of_a_command_that_it_did_not_give(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "ordinal_rcnn.training.processes", raising=False)
    assert main(["distill", "--weights", "m.pth", "--dataset", "d.yaml", "--output", "out"]) == 2
    assert "error: Training needs torch" in capsys.readouterr().err
