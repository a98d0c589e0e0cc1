import json
import shutil

import pytest
import torch

from ordinal_rcnn import Predictions, evaluate, register_dataset
from ordinal_rcnn.cli import main
from ordinal_rcnn.config import parse_config
from ordinal_rcnn.datasets.synthetic import synthesize
from ordinal_rcnn.training.checkpoint import load_model
from ordinal_rcnn.training.compare.shared_detector import pool_regions
from tests.training.builders import TINY_VIT, start, wait_for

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


def test_flat_is_scored_both_ways_beside_the_simple_graders(full):
    rows = rows_of(full)
    assert list(rows) == ["corn", "flat_pooled", "flat_stock", "size_only", "constant"]
    assert comparison_in(full)["baseline"] == "flat_pooled"
    assert all(rows["corn"]["cost"].values())
    assert rows["corn"]["cost"]["parameters"] > rows["flat_pooled"]["cost"]["parameters"]
    (stock,) = full.glob("flat/seed0/inference/*/predictions_stock.json")
    found = [one for photo in Predictions.load(stock).images for one in photo.detections]
    assert found and all(max(one.grade_probs) == 1 for one in found)


def test_the_figures_are_those_of_evaluate(trained, full):
    rows = rows_of(full)
    files = sorted(full.glob("corn/seed*/inference/*/predictions.json"))
    expected = [evaluate(trained.spec, "val", file, resamples=0)["gAP50"] for file in files]
    figure = rows["corn"]["figures"]["gAP50"]
    assert expected[0] != expected[1] and figure["by_seed"] == pytest.approx(expected)
    assert figure["deviation"] == pytest.approx(abs(expected[0] - expected[1]) / 2**0.5)
    gain = figure["value"] - rows["flat_pooled"]["figures"]["gAP50"]["value"]
    assert rows["corn"]["difference"]["gAP50"]["value"] == pytest.approx(gain)


def test_runs_of_another_config_are_not_reused(trained, full, capsys):
    assert main(words(trained.spec, full, *FULL, "SOLVER.MAX_ITER", 21)) == 2
    assert "SOLVER.MAX_ITER was 20 and is 21" in capsys.readouterr().err


def test_the_page_shows_the_rows_and_their_plots(full, open_page):
    page = open_page(full / "comparison.html")
    assert page.locator("#figures tbody th").all_inner_texts() == list(rows_of(full))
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


def test_the_quick_mode_changes_only_the_grades(trained, tmp_path, capsys):
    quick = ("--quick", "--weights", trained.weights, "--head-steps", 5, "--seeds", 2)
    command = words(trained.spec, tmp_path, *quick, "--methods", "softmax", "ord2seq")
    assert main(command) == 0
    assert "The detector was shared" in capsys.readouterr().out
    files = list(tmp_path.glob("heads/*/seed*/predictions.json"))
    found = [[x for photo in Predictions.load(f).images for x in photo.detections] for f in files]
    assert len({str([(x.bbox, x.score) for x in run]) for run in found}) == 1
    assert len({str([x.grade_probs for x in run]) for run in found}) == 4

    heads = stamps(tmp_path, "head.pth")
    assert main([*command, "regression"]) == 0
    assert heads.items() < stamps(tmp_path, "head.pth").items()
    assert "regression" in rows_of(tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--methods corn corm", "no ordinal method 'corm'"),
        ("--methods corn SOLVER.BASE_RL 1", "Did you mean 'SOLVER.BASE_LR'"),
        ("--sweep SOLVER.BASE_RL 1 2", "Unknown config key SOLVER.BASE_RL"),
        ("--sweep MODEL.ORDINAL_HEAD.DECODER median middle", "DECODER is 'middle'"),
        ("--methods sord --sweep MODEL.ORDINAL_HEAD.SORD.SHARPNESS 1 0", "SHARPNESS is 0"),
        ("--methods corn --sweep MODEL.ORDINAL_HEAD.SORD.SHARPNESS 1 2", "no effect on corn"),
        ("--methods corn --baseline sord", "no row"),
        ("--quick --methods corn flat", "no grade head"),
        ("--quick --sweep SOLVER.BASE_LR 1 2", "belongs to the detector"),
        ("--seeds 0", "1 or more"),
    ],
)
def test_a_fault_is_refused_before_the_first_run(trained, tmp_path, capsys, flags, message):
    assert main(words(trained.spec, tmp_path, *flags.split())) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_quick_mode_pools_in_full_precision_whatever_training_did(trained):
    model, card = load_model(trained.weights, "cpu")
    cfg, pooled = parse_config(card.config), []
    register_dataset(trained.spec)
    for mixed in (False, True):
        cfg.SOLVER.AMP.ENABLED = mixed
        pooled.append(pool_regions(model, cfg, steps=1))
    assert all(map(torch.equal, *pooled))
    assert not torch.equal(pooled[1].boxes, pooled[1].boxes.bfloat16().float())


@pytest.mark.parametrize("flags", ["", "--quick --head-steps 2"])
def test_mixed_labels_are_compared(tmp_path, flags):
    counts = {"train": 16, "val": 8}
    spec = synthesize(tmp_path / "data", counts=counts, size=(128, 96), boxed_share=0.5)
    rest = f"--seeds 1 {flags} --methods corn SOLVER.MAX_ITER 2".split()
    assert main(words(spec, tmp_path, *rest)) == 0
    figures = rows_of(tmp_path)["corn"]["figures"]
    assert figures["overall_MAE"]["value"] > 0 and figures["gAP50"]["value"] is not None
    assert "constant_level" in rows_of(tmp_path)


def test_the_quick_mode_shares_a_detector_on_a_transformer(tmp_path):
    counts = {"train": 8, "val": 4}
    spec = synthesize(tmp_path / "data", counts=counts, size=(128, 96), boxed_share=0.5)
    quick = "--config-file ordinal_rcnn_vehicles --seeds 1 --quick --head-steps 2 --methods"
    keys = *TINY_VIT, "SOLVER.MAX_ITER", 2, "DATALOADER.FEATURE_CACHE.DIR", tmp_path / "cache"
    assert main(words(spec, tmp_path, *quick.split(), "corn", "softmax", *keys)) == 0
    rows = rows_of(tmp_path)
    assert rows["corn"]["figures"]["AP50"]["value"] == rows["softmax"]["figures"]["AP50"]["value"]
    assert len({x.read_text() for x in tmp_path.glob("heads/*/seed*/predictions.json")}) == 2
