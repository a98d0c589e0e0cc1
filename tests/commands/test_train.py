import shutil

import numpy as np
import pytest

from ordinal_rcnn import OrdinalRCNNError, OrdinalTrainer, decide, load_predictor
from ordinal_rcnn.cli import main
from ordinal_rcnn.commands import run_ending
from ordinal_rcnn.commands.train import train
from tests.training.builders import GRADES, grade_folders, scores_of

INSTANT = "ordinal_rcnn_instant"


def contents(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def fail(*_, **__):
    raise RuntimeError("no such operator")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A whole run on folders of photos. Leave it unchanged."""
    folder = tmp_path_factory.mktemp("finished")
    photos = grade_folders(folder / "photos", 5)
    before = contents(photos)
    run = train(dataset=photos, grades=GRADES, output=folder / "run", config_file=INSTANT)
    assert contents(photos) == before
    return run


def test_folders_of_photos_end_as_a_finished_model(finished):
    run, photos = finished, finished.output.parent / "photos"
    assert run.scores == scores_of(run.output) and run.scores["photos"] == 4
    card = run.predictor.card
    assert card.calibration and card.familiar and card == load_predictor(run.onnx).card
    assert decide(run.predictor.predict(photos / "heavy")).verdicts
    assert run.report.is_file() and run.dataset.is_file()
    assert "only 4 validation photos" in " ".join(str(run).split())
    assert f"decide --weights {run.onnx}" in str(run) and "report.html" in run._repr_html_()
    models = list(run.output.glob("*.pth"))
    assert len(models) == 2 and all(map(run.weights.samefile, models))
    log = (run.output / "log.txt").read_text(encoding="utf-8")
    assert "Losses: total" in log and "held out" in log


def test_an_earlier_best_model_knows_unfamiliar_photos_too(finished, tmp_path, monkeypatch):
    gaps = iter([90.0])
    monkeypatch.setattr(
        OrdinalTrainer, "_validate", lambda *_: {"val": {"grades": {"gAP": next(gaps, 10.0)}}}
    )
    words = ["train", "--config-file", INSTANT, f"--dataset={finished.dataset}"]
    for resume in ([], ["--resume"]):
        assert main([*words, f"--output={tmp_path}", *resume, "TEST.EVAL_PERIOD", "3"]) == 0
        best = tmp_path / "model_best.pth"
        assert not best.samefile(tmp_path / "model_final.pth")
        assert load_predictor(best)(np.full((96, 128, 3), (255, 0, 255), np.uint8)).unfamiliar > 0.9


def test_a_refused_run_moves_nothing_and_the_next_moves_all(finished, tmp_path, monkeypatch):
    shutil.copytree(finished.output.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run_ending, "export", fail)
    before = contents(tmp_path / "run")
    (tmp_path / "run/notes.txt").write_text("mine", encoding="utf-8")
    words = f"train --config-file {INSTANT} --dataset photos --output run --grades".split()
    assert main([*words, *GRADES, "caked", "MODEL.WEIGHTS", "absent.pth"]) == 2
    assert before.items() <= contents(tmp_path / "run").items() and not list(tmp_path.glob("run.*"))

    overrides = ["MODEL.WEIGHTS", "run/model_final.pth", "SEED", "-1", "SOLVER.MAX_ITER", "1"]
    assert main([*words, *GRADES, *overrides]) == 0
    assert contents(tmp_path / "run.1") == before
    assert (tmp_path / "run/notes.txt").is_file() and not (tmp_path / "run/model.onnx").exists()
    assert "\nSEED: 0\n" not in (tmp_path / "run/config.yaml").read_text(encoding="utf-8")


def test_resume_finishes_an_ending_that_failed(tmp_path, monkeypatch):
    photos = grade_folders(tmp_path / "photos", 1)  # too few for a `val` split
    shutil.rmtree(photos / "moderate")
    flags = {"dataset": photos, "grades": GRADES, "output": tmp_path / "run"}
    monkeypatch.setattr(run_ending, "export", fail)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(run_ending, "calibrate_checkpoint", fail)
        train(config_file=INSTANT, **flags)
    run = train(config_file=INSTANT, resume=True, **flags)
    assert run.predictor.card.calibration and run.report.is_file()
    assert (run.onnx, run.scores) == (None, {}) and not (tmp_path / "run.1").exists()
    text = " ".join(str(run).split())
    for words in ("not been measured", "No training photo is moderate", "no such operator"):
        assert words in text
    assert f"decide --weights {run.weights}" in text


def test_eval_only_returns_the_checkpoint_that_it_scored(trained, tmp_path):
    opts = ["MODEL.WEIGHTS", trained.weights]
    run = train(opts, config_file=INSTANT, dataset=trained.spec, output=tmp_path, eval_only=True)
    assert (run.weights, run.scores) == (trained.weights, scores_of(trained.output))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"output": "a", "opts": ["OUTPUT_DIR", "b"]}, "--output sets it"),
        ({"output": "s3://fleet/run"}, "is a URL"),
        ({"machine_rank": 1}, "--machine-rank is 1"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        train(config_file=INSTANT, **arguments)
