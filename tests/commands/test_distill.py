import importlib
import shutil
import sys

import pytest

from ordinal_rcnn.cli import main
from ordinal_rcnn.commands.run_dataset import ExportOptions, keep_pending, prepare_dataset
from tests.training.builders import GRADES, grade_folders


def test_a_plain_install_is_not_told_of_a_command_that_it_did_not_give(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "ordinal_rcnn.training.runs", raising=False)
    monkeypatch.delattr("ordinal_rcnn.training.runs", raising=False)
    assert main(["distill", "--weights", "m.pth", "--dataset", "d.yaml", "--output", "out"]) == 2
    assert "error: Training needs torch" in capsys.readouterr().err


def test_an_export_takes_the_teachers_grades_and_its_split(trained, tmp_path, monkeypatch):
    module = importlib.import_module("ordinal_rcnn.commands.distill")
    monkeypatch.setattr(module, "train", lambda _, **flags: (flags["dataset"], flags["grades"]))
    photos, run = grade_folders(tmp_path / "photos", 5), tmp_path / "run"
    flags = {"dataset": photos, "output": tmp_path / "student"}
    assert module.distill(weights=trained.weights, **flags) == (photos, GRADES)
    prepare_dataset(photos, ExportOptions(GRADES), run, split=True, is_trained=False)
    keep_pending(run)
    teacher = shutil.copy(trained.weights, run)
    assert module.distill(weights=teacher, **flags)[0] == run / "dataset_spec/split/dataset.yaml"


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
