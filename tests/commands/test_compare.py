import json
import shlex
import shutil

import pytest

from ordinal_rcnn import Predictions, evaluate
from ordinal_rcnn.cli import main
from ordinal_rcnn.commands.compare import compare
from ordinal_rcnn.datasets.synthesis import synthesize
from tests.training.builders import start, wait_for

FULL = ("--methods", "corn", "flat", "--seeds", "2")


def words(spec, output, *rest):
    config = ("--config-file", "ordinal_rcnn_instant")
    return list(map(str, ("compare", *config, "--dataset", spec, "--output", output, *rest)))


def comparison_in(folder):
    return json.loads((folder / "comparison.json").read_text(encoding="utf-8"))


def rows_of(folder):
    return {row["name"]: row for row in comparison_in(folder)["rows"]}


def stamps(folder, name):
    return {path: path.stat().st_mtime_ns for path in folder.rglob(name)}


@pytest.fixture(scope="module")
def full(trained, tmp_path_factory):
    """A comparison that was killed in its second run and then finished."""
    output = tmp_path_factory.mktemp("full")
    command = words(trained.spec, output, *FULL, "SOLVER.MAX_ITER", 20)
    process = start("-m", "ordinal_rcnn", *command)
    wait_for(output / "flat/seed0/last_checkpoint", process)
    process.kill()
    process.wait()
    finished = stamps(output, "model_final.pth")
    assert list(finished) == [output / "corn/seed0/model_final.pth"]

    assert main(command) == 0
    assert finished.items() <= stamps(output, "model_final.pth").items()
    assert "Resuming" in (output / "flat/seed0/log.txt").read_text(encoding="utf-8")
    return output


def test_flat_is_scored_both_ways_beside_the_trivial_baselines(full):
    rows = rows_of(full)
    assert list(rows) == ["corn", "flat_pooled", "flat_stock", "size_only", "constant"]
    assert comparison_in(full)["baseline"] == "flat_pooled"
    assert all(rows["corn"]["cost"].values())
    assert rows["corn"]["cost"]["parameters"] > rows["flat_pooled"]["cost"]["parameters"]
    (stock,) = full.glob("flat/seed0/inference/*/predictions_stock.json")
    found = [one for photo in Predictions.load(stock).images for one in photo.detections]
    assert found and all(max(one.grade_probs) == 1 for one in found)


def test_the_metrics_are_those_of_evaluate(trained, full):
    rows = rows_of(full)
    files = sorted(full.glob("corn/seed*/inference/*/predictions.json"))
    expected = [evaluate(trained.spec, "val", file, resamples=0)["gAP50"] for file in files]
    metric = rows["corn"]["figures"]["gAP50"]
    assert expected[0] != expected[1] and metric["by_seed"] == pytest.approx(expected)
    assert metric["deviation"] == pytest.approx(abs(expected[0] - expected[1]) / 2**0.5)
    gain = metric["value"] - rows["flat_pooled"]["figures"]["gAP50"]["value"]
    assert rows["corn"]["difference"]["gAP50"]["value"] == pytest.approx(gain)


def test_runs_of_another_config_are_not_reused(trained, full, capsys):
    assert main(words(trained.spec, full, *FULL, "SOLVER.MAX_ITER", 21)) == 2
    assert "SOLVER.MAX_ITER was 20 and is 21" in capsys.readouterr().err


def test_the_page_shows_the_rows_and_their_plots(full, open_page):
    page = open_page(full / "comparison.html")
    assert page.locator("#metrics tbody th").all_inner_texts() == list(rows_of(full))
    assert "no clear difference" in page.locator("#differences").inner_text()
    assert page.locator("figure svg, figure img").count() >= 2


def test_any_key_can_be_swept_and_a_plain_run_is_picked_up(trained, tmp_path):
    kept = shutil.copytree(trained.output, tmp_path / "corn,SOLVER.MAX_ITER=40/seed0")
    before = stamps(kept, "model_final.pth")
    assert (
        main(words(trained.spec, tmp_path, "--seeds", 1, "--sweep", "SOLVER.MAX_ITER", 2, 40)) == 0
    )
    rows = rows_of(tmp_path)
    assert [rows[f"corn,MAX_ITER={n}"]["settings"]["SOLVER.MAX_ITER"] for n in (2, 40)] == [2, 40]
    assert stamps(kept, "model_final.pth") == before


def test_python_takes_a_grid_and_records_the_command_that_repeats_it(trained, tmp_path):
    sweep = {"SOLVER.MAX_ITER": [1, 2], "MODEL.PHOTO_HEAD.ENABLED": [-1]}
    result = compare(
        config_file="ordinal_rcnn_instant",
        dataset=trained.spec,
        output=tmp_path,
        methods="softmax",
        seeds=1,
        sweep=sweep,
        opts=["SOLVER.WARMUP_ITERS", -1],
    )
    assert result.comparison == comparison_in(tmp_path)
    names = [f"softmax,MAX_ITER={count},ENABLED=-1" for count in (1, 2)]
    assert list(rows_of(tmp_path))[:2] == names

    before = stamps(tmp_path, "model_final.pth")
    assert main(shlex.split(result.comparison["command"])[1:]) == 0
    assert stamps(tmp_path, "model_final.pth") == before
    assert comparison_in(tmp_path)["command"] == result.comparison["command"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--methods corn corm", "no ordinal method 'corm'"),
        ("--methods corn SOLVER.BASE_RL 1", "Did you mean 'SOLVER.BASE_LR'"),
        ("--sweep SOLVER.BASE_RL 1 2", "Unknown config key SOLVER.BASE_RL"),
        ("--sweep MODEL.ORDINAL_HEAD.DECODER median middle", "DECODER is 'middle'"),
        ("--methods sord --sweep MODEL.ORDINAL_HEAD.SORD.GRADE_VALUES [1,2,4] [1,2]", "3 rising"),
        ("--methods corn --sweep MODEL.ORDINAL_HEAD.ORD2SEQ.DIM 8 16", "no effect on corn"),
        ("--methods corn --baseline sord", "no row"),
        ("--sweep SOLVER.BASE_LR 1 --sweep SOLVER.BASE_LR 2", "--sweep SOLVER.BASE_LR once"),
        ("--sweep SOLVER.BASE_LR SOLVER.MAX_ITER 2", "followed by its values"),
        ("--sweep SOLVER.BASE_LR 1 2 OUTPUT_DIR here", "Leave out OUTPUT_DIR"),
        ("--methods corn TRACKER mlflow SOLVER.BASE_RL 1", "Unknown config key"),
        ("--score-threshold 0.01", "0.05 to 1"),
        ("--seeds 0", "1 or more"),
    ],
)
def test_a_fault_is_refused_before_the_first_run(trained, tmp_path, capsys, flags, message):
    assert main(words(trained.spec, tmp_path, *flags.split())) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_mixed_labels_are_compared(tmp_path):
    counts = {"train": 16, "val": 8}
    spec = synthesize(tmp_path / "data", counts=counts, size=(128, 96), boxed_share=0.5)
    rest = ["--seeds", "1", "--methods", "corn", "SOLVER.MAX_ITER", "2"]
    assert main(words(spec, tmp_path, *rest)) == 0
    metrics = rows_of(tmp_path)["corn"]["figures"]
    assert metrics["overall_MAE"]["value"] > 0 and metrics["gAP50"]["value"] is not None
    assert "constant_level" in rows_of(tmp_path)
