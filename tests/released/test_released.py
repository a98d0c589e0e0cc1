"""What each release stored opens whole, and gives what it gave then.

Verdicts may only become stricter: an `ok` may turn into a `review` or a `retake`, by checks that a
policy can turn off.

make.py made the files of ffd7e59, and make_386ab2a.py those of 386ab2a. Each test works in a copy
of a release's folder, and uses only what the documentation promises.
"""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from pycocotools.mask import area, merge

from ordinal_rcnn import Predictions, evaluate, load_predictor
from ordinal_rcnn.datasets import load_split
from tests.released.using import (
    PREDICT_FLEET,
    TAKEN_AT,
    lay_out_fleet,
    read_json,
    read_rows,
    run,
)

FIRST, SECOND = "ffd7e59", "386ab2a"
CHECKPOINTS = [
    *((FIRST, f"{name}.pth") for name in ("boxes", "whole_photo")),
    *((SECOND, f"{name}.pth") for name in ("transformer", "student", "photo_grades", "tiled")),
]
EXPORTS = [
    *((FIRST, f"{name}.onnx") for name in ("calibrated", "whole_photo")),
    *((SECOND, f"{name}.onnx") for name in ("transformer", "student", "photo_grades", "tiled")),
]
every_checkpoint = pytest.mark.parametrize(("release", "model"), CHECKPOINTS)
every_model = pytest.mark.parametrize(("release", "model"), CHECKPOINTS + EXPORTS)

OF_THE_RUN = ("root", "format_version", "predicted_at")
WORDING = ("reason", "summary", "advice")


@pytest.fixture
def release():
    return SECOND


@pytest.fixture(autouse=True)
def _in_a_copy(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(release), tmp_path / release))
    monkeypatch.delenv("ORDINAL_RCNN_DATABASE", raising=False)


def results(model):
    return Path(model.replace(".", "_"))


def spec(model):
    name = Path(model).stem
    return f"data/{name if name in ('whole_photo', 'photo_grades') else 'dataset'}.yaml"


def policy(model):
    own = results(model) / "policy.yaml"
    return own if own.exists() else "policy.yaml"


def assert_holds(now, then, tolerance, but=OF_THE_RUN, where=""):
    """Every value stored then is there now; keys may have been added."""
    if tolerance and where.endswith("/segmentation") and then:
        # With another processor or Pillow, a pixel that lies at the threshold may tip over.
        changed = area(merge([now, then])) - area(merge([now, then], intersect=True))
        assert changed <= max(4, 0.005 * area(then)), where
    elif isinstance(then, dict):
        assert isinstance(now, dict), where
        for key, value in then.items():
            if key not in but:
                assert_holds(now.get(key), value, tolerance, but, f"{where}/{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, (new, old) in enumerate(zip(now, then, strict=True)):
            assert_holds(new, old, tolerance, but, f"{where}/{index}")
    else:
        # These are stored with few decimals, so the last one may round the other way.
        coarse = any(key in where for key in ("bbox", "features", "unfamiliar"))
        assert now == pytest.approx(then, abs=tolerance * (20 if coarse else 1)), where


def assert_same_predictions(now, then, but=OF_THE_RUN):
    now, then = (read_json(Path(folder, "predictions.json")) for folder in (now, then))
    assert_holds(now, then, 1e-3, but)


def assert_same_rows(now, then):
    assert_holds(read_rows(now), read_rows(then), 0, WORDING)


def verdicts(folder):
    return {row["vehicle"]: row["verdict"] for row in read_rows(Path(folder, "decisions.csv"))}


def assert_no_laxer(now, then):
    assert now.keys() == then.keys()
    changes = {(then[name], now[name]) for name in then if then[name] != now[name]}
    assert changes <= {("ok", "review"), ("ok", "retake")}


def without_new_checks(path):
    """Return a copy of a policy that turns off what was off by default when it was written."""
    off = {"review_probability": 1, "max_unfamiliar": 1, "off_subject": "ignore"}
    keys = off | yaml.safe_load(Path(path).read_bytes())
    Path("lax.yaml").write_text(yaml.safe_dump(keys), encoding="utf-8")
    return "lax.yaml"


def card(path):
    return json.loads(torch.load(path, weights_only=True)["ordinal_rcnn"])


def predict(weights, model):
    """Predict and decide on the split that `model`'s results are of, into `now`."""
    run(f"predict --weights {weights} --dataset {spec(model)} --split val --output now")
    run(f"decide --predictions now --policy {policy(model)} --output now")


def stored_config(model):
    """Return a run's `config.yaml`. The first release's is kept only in its checkpoint."""
    path = Path(model).with_suffix(".yaml")
    if not path.exists():
        path.write_text(card(model)["config"], encoding="utf-8")
    return path


@every_model
def test_a_model_gives_the_same_predictions_and_no_laxer_verdicts(model):
    images = read_json(results(model) / "predictions.json")["images"]
    assert sum(bool(image["detections"]) for image in images) > len(images) / 2
    predict(model, model)
    assert_same_predictions("now", results(model))
    assert_no_laxer(verdicts("now"), verdicts(results(model)))


@every_checkpoint
def test_a_checkpoint_exports_to_the_same_results(model):
    run(f"export --weights {model} --output again.onnx")
    predict("again.onnx", model)
    assert_same_predictions("now", results(model), (*OF_THE_RUN, "file", "sha256"))
    assert_no_laxer(verdicts("now"), verdicts(results(model)))


@every_checkpoint
def test_a_config_trains_and_a_checkpoint_starts_it(model):
    run(
        f"train --config-file {stored_config(model)} --dataset {spec(model)} OUTPUT_DIR run "
        f"MODEL.WEIGHTS {model} SOLVER.MAX_ITER 1 SOLVER.BASE_LR 0 DATASETS.TEST ()"
    )
    now, then = (torch.load(path, weights_only=True) for path in ("run/model_final.pth", model))
    # Names may change. A step with no learning rate leaves the values, but for the outline's head,
    # which is fitted anew, and for running statistics.
    # The first release graded whole photos with a detector, which a new run does without.
    anew = ("roi_heads.", "proposal_generator.") if model == "whole_photo.pth" else "subject_head."
    kept = {values.numpy().tobytes() for values in now["model"].values()}
    assert not [
        name
        for name, values in then["model"].items()
        if name.endswith(("weight", "bias"))
        and not name.startswith(anew)
        and values.numpy().tobytes() not in kept
    ]
    keys = ("classes", "grades", "method", "decoder", "preprocessing", "whole_photo")
    assert_holds(card("run/model_final.pth"), {key: card(model)[key] for key in keys}, 0)


def test_a_killed_training_resumes_to_the_unbroken_run():
    Path("transformer.pth").write_bytes(b"")  # its start, so that it cannot begin again
    run("train --config-file killed_training/config.yaml --dataset data/dataset.yaml --resume")
    predictor = load_predictor("killed_training/model_final.pth")
    assert predictor.card.calibration
    predictor.card.calibration = None  # the release did not calibrate at the end of a training
    predictor.predict_split(load_split("data/dataset.yaml", "train")).save("now/predictions.json")
    # `features` come from the outlier model, which today's release has fitted.
    assert_same_predictions("now", "unbroken_training", (*OF_THE_RUN, "sha256", "features"))


@pytest.mark.parametrize(("release", "model"), [*CHECKPOINTS, *EXPORTS, (SECOND, "night")])
def test_predictions_open_whole(model):
    path = results(model) / "predictions.json"
    Predictions.load(path).save("again.json")
    assert_holds(read_json("again.json"), read_json(path), 0, ("root", "format_version"))


@every_model
def test_stored_verdicts_only_become_stricter_and_only_by_the_new_checks(release, model):
    then = results(model)
    assert len(set(verdicts(then).values())) > 1
    labels = f"--dataset {spec(model)} --split val" * (release != FIRST)
    run(f"decide --predictions {then} --policy {policy(model)} --output now")
    assert_no_laxer(verdicts("now"), verdicts(then))
    lax = without_new_checks(policy(model))
    run(f"decide --predictions {then} --policy {lax} {labels} --output now")
    assert verdicts("now") == verdicts(then)
    if release != FIRST:
        assert_same_rows("now/decisions.csv", then / "decisions.csv")
    if (scores := then / "decision_scores.json").exists():
        assert_holds(read_json("now/decision_scores.json"), read_json(scores), 1e-6)


@pytest.mark.parametrize(
    ("release", "model"), [(FIRST, "boxes.pth"), (FIRST, "whole_photo.onnx"), *EXPORTS[2:]]
)
def test_predictions_score_the_same(release, model):
    scores = evaluate(spec(model), "val", results(model) / "predictions.json", resamples=0)
    name = "figures.json" if release == FIRST else "scores.json"
    # The sentences have changed, and coverage is no longer measured on the calibration's photos.
    changed = {*OF_THE_RUN, "summary", "warnings", "grade_intervals"}
    assert_holds(scores, read_json(results(model) / name), 1e-6, changed)


def exported_labels(dataset):
    run(f"dataset export {dataset} --split val --output now.json")
    coco = read_json("now.json")
    files = {image["id"]: image["file_name"] for image in coco["images"]}
    classes = {category["id"]: category["name"] for category in coco["categories"]}
    return sorted(files.values()), sorted(
        (files[x["image_id"]], classes[x["category_id"]], coco["grades"][x["grade"]], x["bbox"])
        for x in coco["annotations"]
    )


@pytest.mark.parametrize("release", [FIRST])
def test_a_spec_of_boxes_gives_every_label():
    coco = read_json("data/val/annotations.json")
    files = {image["id"]: image["file_name"] for image in coco["images"]}
    classes = {category["id"]: category["name"] for category in coco["categories"]}
    boxes = sorted(
        (files[x["image_id"]], classes[x["category_id"]], x["attributes"]["grade"], x["bbox"])
        for x in coco["annotations"]
    )
    assert exported_labels("data/dataset.yaml") == (sorted(files.values()), boxes)


@pytest.mark.parametrize("release", [FIRST])
def test_a_spec_of_whole_photos_gives_every_label():
    _, boxes = exported_labels("data/whole_photo.yaml")
    assert [box[:3] for box in boxes] == [tuple(row.values()) for row in read_rows("data/val.csv")]


@pytest.mark.parametrize(
    ("folder", "split", "name"), [("data", "val", "val"), ("split", "test", "split_test")]
)
def test_a_fleets_spec_gives_every_label(folder, split, name):
    run(f"dataset export {folder}/dataset.yaml --split {split} --output now.json")
    assert_holds(read_json("now.json"), read_json(f"labels/{name}.json"), 0)
    assert_same_rows("now.photos.csv", f"labels/{name}.photos.csv")


def test_a_split_keeps_every_photo_where_it_was():
    then = read_json("split/split.json")
    run("dataset split data/dataset.yaml --output split --seed 4")
    assert_holds(read_json("split/split.json"), then, 0, ("format_version", "written"))


def test_a_nights_predictions_give_the_same_verdicts_and_rentals():
    passed_over = read_json("night/predictions.json")["passed_over"]
    assert len({each["reason"] for each in passed_over}) == 8
    assert set(verdicts("night").values()) == {"act", "retake", "review", "ok"}
    assert verdicts("night")["empty"] == "retake"
    run("decide --predictions night --policy policy.yaml --output now")
    assert_same_rows("now/decisions.csv", "night/decisions.csv")
    assert_same_rows("now/rentals.csv", "night/rentals.csv")


def test_a_killed_night_is_refused_and_then_resumes_from_its_journal():
    shutil.copy("night/predictions.json", "killed_night")
    run("decide --predictions killed_night --policy policy.yaml --output now", code=2)
    lay_out_fleet()
    _, *lines = Path("killed_night/.journal-all.jsonl").read_bytes().splitlines()
    done = [entry["file_name"] for _, entry in map(json.loads, lines) if not entry["error"]]
    assert done
    for path in (Path("fleet", name) for name in done):  # only the journal can now tell of these
        path.write_bytes(bytes(path.stat().st_size))
        os.utime(path, (TAKEN_AT, TAKEN_AT))
    run(f"{PREDICT_FLEET} --output killed_night --resume", code=1)
    assert_same_predictions("killed_night", "night", (*OF_THE_RUN, "reason", "error"))
    now, then = (read_rows(f"{folder}/predictions.csv") for folder in ("killed_night", "night"))
    assert now[0].keys() >= then[0].keys()
    assert [row["file_name"] for row in now] == [row["file_name"] for row in then]
    run("decide --predictions killed_night --policy policy.yaml --output now")
    assert verdicts("now") == verdicts("night")
