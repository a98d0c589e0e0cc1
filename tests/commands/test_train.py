import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.cli import main
from ordinal_rcnn.commands.train import train
from tests.training.builders import scores_of

INSTANT = "ordinal_rcnn_instant"


def test_python_trains_twice_and_returns_the_scores_and_a_predictor(trained, tmp_path):
    first, second = (
        train(
            config_file=INSTANT,
            dataset=trained.spec,
            output=tmp_path / name,
            opts=["SOLVER.MAX_ITER", 3],
        )
        for name in ("first", "second")
    )
    assert first.weights == tmp_path / "first/model_final.pth"
    assert first.scores == second.scores == scores_of(first.output)
    assert len(second.predictor.predict(trained.spec.parent / "val").images) == 12
    assert "second" not in (first.output / "log.txt").read_text(encoding="utf-8")


def test_eval_only_returns_the_checkpoint_that_it_scored(trained, tmp_path):
    opts = ["MODEL.WEIGHTS", trained.weights]
    run = train(opts, config_file=INSTANT, dataset=trained.spec, output=tmp_path, eval_only=True)
    assert (run.weights, run.scores) == (trained.weights, scores_of(trained.output))


def test_overrides_follow_the_flags_and_may_be_negative(trained, tmp_path, capsys):
    flags = ["--config-file", INSTANT, "--dataset", str(trained.spec), "--output", str(tmp_path)]
    assert main(["train", *flags, "SEED", "-1", "SOLVER.MAX_ITER", "1"]) == 0
    assert f"decide --weights {tmp_path}/model.onnx" in capsys.readouterr().out
    assert "\nSEED: 0\n" not in (tmp_path / "config.yaml").read_text(encoding="utf-8")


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
