import base64
import io
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import cohen_kappa_score

import ordinal_rcnn
from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.datasets.coco_writer import coco_document
from ordinal_rcnn.datasets.synthesis import synthesize
from ordinal_rcnn.evaluation import score
from ordinal_rcnn.structures.annotations import Region
from ordinal_rcnn.structures.calibration import Calibration, CalibrationData
from ordinal_rcnn.structures.predictions import ModelInfo, Shard
from ordinal_rcnn.structures.storage import write_json
from tests.evaluation.builders import SIDE, found, make_predictions, make_split, random_case, square

CLASSES = ("<script>alert(1)</script>", "진흙 $5_$")
GRADES = ("=1+1", "<b>보통", "_heavy")


def write_case(folder, gt, predictions, photos=True):
    """Write a dataset, with photos of noise, and return the command's arguments."""
    write_json(folder / "val.json", coco_document(gt))
    spec = {"name": "toy", "format": "coco", "grades": gt.grades, "classes": gt.classes}
    spec["splits"] = {"val": {"annotations": "val.json", "images": "val"}}
    write_json(folder / "dataset.yaml", spec)
    (folder / "val").mkdir()
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(50, 50), dtype=np.uint8))
    for sample in gt.samples if photos else ():
        noise.resize((SIDE, SIDE), Image.Resampling.NEAREST).save(folder / "val" / sample.file_name)
    predictions.save(folder / "predictions.json")
    return [
        *("evaluate", "--dataset", str(folder), "--split", "val", "--resamples", "100"),
        *("--output", str(folder / "out"), "--predictions", str(folder / "predictions.json")),
    ]


def outputs(folder):
    text = (folder / "scores.json").read_text(encoding="utf-8")
    scores = json.loads(text, parse_constant=pytest.fail)
    return scores, (folder / "report.html").read_text(encoding="utf-8")


def pictures(page):
    encoded = re.findall(r'base64,([^"]+)"', page)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(text))), float) for text in encoded]


def test_the_whole_report_in_a_browser(tmp_path, open_page, capsys):
    gt, predictions = random_case(0, 30, CLASSES, GRADES)
    site = {"<i>site": "<img src=x>"}
    samples = (replace(s, group=f"van{n // 2}", columns=site) for n, s in enumerate(gt.samples))
    gt = replace(gt, samples=tuple(samples))
    other = predictions.model_copy(deep=True)
    for photo, theirs in zip(predictions.images, other.images, strict=True):
        del theirs.detections[::2]
        for detection in photo.detections:
            detection.grade_interval = (0, 1)
    other.save(tmp_path / "other.json")
    predictions.predicted_at = datetime(2031, 5, 6, 7, 8, tzinfo=UTC)
    predictions.images.pop()
    predictions.images[0].error = "it is <empty>"
    fitted_on = CalibrationData.of(gt, 50)
    predictions.model = ModelInfo(
        calibration=Calibration(temperature=1, coverage=0.9, cutoffs=[0] * 3, fitted_on=fitted_on)
    )
    command = write_case(tmp_path, gt, predictions)

    assert main([*command, "--against", str(tmp_path / "other.json")]) == 0
    scores, _ = outputs(tmp_path / "out")
    assert score(load_split(tmp_path, "val"), predictions).items() <= scores.items()
    assert scores["intervals"]["gAP"]["low"] < scores["gAP"] < scores["intervals"]["gAP"]["high"]
    assert scores["baselines"]["constant"]["figures"]["gAP"]["value"] == scores["gAP_constant"]
    gain = scores["gAP"] - score(load_split(tmp_path, "val"), other)["gAP"]
    assert scores["against"]["difference"]["gAP"]["value"] == pytest.approx(gain)
    assert scores["grade_intervals"] is None  # it was calibrated here, with no held-out coverage
    assert f"{scores['gAP']:.1f}" in capsys.readouterr().out

    page = open_page(tmp_path / "out" / "report.html")
    text = page.inner_text("main")
    for wanted in (
        *CLASSES,
        *GRADES,
        "<img src=x>",
        "it is <empty>",
        "29.jpg",
        "was calibrated on",
    ):
        assert wanted in text
    assert set(CLASSES) <= set(page.locator("svg text").all_text_contents())
    assert page.locator("script").count() == 0
    assert page.evaluate(
        "document.images.length && [...document.images].every(i => i.naturalWidth)"
    )
    assert "predicted on 2031-05-06 at 07:08" in text
    assert page.evaluate("[...document.links].every(a => document.querySelector(a.hash))")

    wash = scores["wash"]
    opening = page.locator(".tiles > div").first
    assert opening.inner_text().startswith(f"{wash['missed']} of {wash['dirty']}\ndirty vehicles")
    assert opening.bounding_box()["y"] < 400

    shown = page.locator(".gallery figure:visible")
    everything = shown.count()
    page.get_by_role("radio", name=CLASSES[1]).check()
    assert 0 < shown.count() < everything
    on_boxes = page.locator(".gallery figure[id^=missed]:visible").all_inner_texts()
    assert on_boxes and all(CLASSES[1] in caption for caption in on_boxes)
    picture = shown.first.locator("img")
    picture.click()
    assert picture.bounding_box()["width"] > 600
    page.keyboard.press("Escape")
    assert picture.bounding_box()["width"] < 250

    for media, width in (("screen", 1280), ("screen", 390), ("print", 690)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def one_miss(tmp_path, **options):
    gt = make_split({"a.jpg": [Region((100, 100, 120, 120), 0, 1)]})
    return write_case(tmp_path, gt, make_predictions({"a.jpg": []}), **options)


def test_redaction_blurs_outside_the_box_and_blanks_a_class(tmp_path):
    command = one_miss(tmp_path)
    assert main(command) == 0
    _whole_photo, plain = pictures(outputs(tmp_path / "out")[1])
    assert main([*command, "--redact"]) == 0
    (blurred,) = pictures(outputs(tmp_path / "out")[1])
    assert blurred[:75].std() < plain[:75].std() / 3
    assert np.abs(blurred - plain)[125:425, 125:425].mean() < 2
    assert main([*command, "--redact", "mud"]) == 0
    (blanked,) = pictures(outputs(tmp_path / "out")[1])
    assert blanked[125:425, 125:425].std() < 1 < blurred[125:425, 125:425].std()


def test_pictures_need_photos_and_metrics_do_not(tmp_path, caplog):
    command = one_miss(tmp_path)
    shutil.move(tmp_path / "val", tmp_path / "moved")
    assert main(command) == 0
    scores, page = outputs(tmp_path / "out")
    assert (scores["gAP"], pictures(page)) == (0, [])
    assert "--images" in caplog.text
    assert "could not be read are left out" in page
    assert main([*command, "--images", str(tmp_path / "moved")]) == 0
    assert len(pictures(outputs(tmp_path / "out")[1])) == 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("regions", "sentence"),
    [([], "no true boxes"), ([Region(square(0), 0, 0, crowd=True)], "no true boxes")],
)
def test_splits_with_nothing_to_find(tmp_path, regions, sentence):
    gt = make_split({"a.jpg": regions, "b.jpg": []})
    predictions = make_predictions({"a.jpg": [], "b.jpg": [found((-50, 390, 900, 0), 1)]})
    assert main(write_case(tmp_path, gt, predictions)) == 0
    scores, page = outputs(tmp_path / "out")
    assert scores["gAP"] is None
    assert sentence in page


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("boxed_share", [0, 0.5])
def test_a_released_model_is_checked_by_photo_grades(tmp_path, boxed_share):
    counts = {"val": 16}
    spec = synthesize(tmp_path / "data", counts=counts, size=(128, 96), boxed_share=boxed_share)
    weights = Path(__file__).parents[1] / "released/ffd7e59/calibrated.onnx"
    command = f"evaluate --split val --robustness-photos 1 --resamples 100 --dataset {spec}".split()
    for _ in range(2):  # it may replace its own files
        assert main([*command, "--weights", str(weights), "--output", str(tmp_path / "out")]) == 0
    scores, page = outputs(tmp_path / "out")
    true = [sample.level for sample in load_split(spec, "val").samples]
    photos = ordinal_rcnn.Predictions.load(tmp_path / "out").images
    kappa = cohen_kappa_score(
        true, [photo.overall.level for photo in photos], labels=range(4), weights="quadratic"
    )
    assert scores["overall"]["QWK"] == pytest.approx(kappa)
    assert (scores["gAP50"] is not None) == ('id="detection"' in page) == bool(boxed_share)
    if boxed_share:
        lead = scores["intervals"]["gAP50_over_constant"]["value"]
        assert lead == pytest.approx(scores["gAP50"] - scores["gAP50_constant"])


def test_shards_are_joined_and_a_missing_one_is_noticed(tmp_path, capsys):
    gt, predictions = random_case(0)
    command = write_case(tmp_path, gt, predictions, photos=False)[:-1]
    parts = [str(tmp_path / f"{index}.json") for index in (1, 2)]
    for index, part in enumerate(parts):
        shard = Shard(index=index + 1, count=2, inputs_sha256="0")
        predictions.model_copy(
            update={"shard": shard, "images": predictions.images[index::2]}
        ).save(part)
    assert main([*command, parts[0]]) == 2
    assert "2/2" in capsys.readouterr().err
    joined = ordinal_rcnn.evaluate(tmp_path, "val", parts, resamples=0)
    assert joined["gAP"] == pytest.approx(score(gt, predictions)["gAP"])


@pytest.mark.parametrize(
    "flags",
    [["--images", "nowhere"], ["--resamples", "3"], ["--score-threshold", "2"], ["--split", "vla"]],
)
def test_bad_flags_write_nothing(tmp_path, capsys, flags):
    assert main([*one_miss(tmp_path), *flags]) == 2
    assert flags[1] in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("images", ["nowhere", "val.json"])
def test_images_must_be_a_folder_with_weights_alone_too(tmp_path, capsys, images):
    without_predictions = one_miss(tmp_path)[:-2]
    weights = Path(__file__).parents[1] / "released/ffd7e59/calibrated.onnx"
    flags = ["--weights", str(weights), "--images", str(tmp_path / images)]
    assert main([*without_predictions, *flags]) == 2
    assert f"--images is {tmp_path / images}" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_both_models_are_scored_with_the_tolerance_and_the_higher_score_threshold(tmp_path):
    gt, ours = random_case(0)
    write_case(tmp_path, gt, ours, photos=False)
    theirs = ours.model_copy(update={"score_threshold": 0.7})
    scores = ordinal_rcnn.evaluate(
        tmp_path, "val", ours, against=theirs, grade_tolerance=1, resamples=0
    )
    expected, against = score(gt, ours, threshold=0.7, tolerance=1), scores["against"]
    assert (scores["score_threshold"], against["score_threshold"]) == (0.5, 0.7)
    for name in ("gAP", "recall"):
        assert against["own_figures"][name]["value"] == pytest.approx(expected[name])
        assert against["figures"][name]["value"] == pytest.approx(expected[name])
    assert any("from 0.05 and from 0.7" in warning for warning in scores["warnings"])


def test_in_python_it_returns_the_scores_and_writes_only_if_asked(tmp_path):
    gt, predictions = random_case(0)
    write_case(tmp_path, gt, predictions, photos=False)
    unwritten = ordinal_rcnn.evaluate(tmp_path, "val", predictions, resamples=0)
    assert not (tmp_path / "out").exists() and "Wrote" not in str(unwritten)
    written = ordinal_rcnn.evaluate(
        tmp_path, "val", predictions, resamples=0, output=tmp_path / "out"
    )
    assert unwritten == written == outputs(tmp_path / "out")[0]


def test_redaction_leaves_out_photos_that_have_no_boxes(tmp_path):
    spec = synthesize(tmp_path / "data", counts={"val": 6}, size=(128, 96), boxed_share=0)
    gt = load_split(spec, "val")
    blind = make_predictions({x.file_name: [] for x in gt.samples}, gt.classes, gt.grades)
    for redact, shown in ((None, True), ([], False)):
        ordinal_rcnn.evaluate(spec, "val", blind, output=tmp_path, resamples=0, redact=redact)
        assert bool(pictures(outputs(tmp_path)[1])) == shown


@pytest.mark.parametrize("name", ["scores.json", "report.html"])
def test_a_file_that_evaluate_did_not_write_is_kept(tmp_path, name):
    command = one_miss(tmp_path)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine", encoding="utf-8")
    assert main(command) == 2
    assert (tmp_path / "out" / name).read_text(encoding="utf-8") == "mine"


def test_it_runs_without_torch(tmp_path):
    program = (
        "import sys; from ordinal_rcnn.cli import main; "
        "sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, *one_miss(tmp_path)], check=True)


def test_weights_predict_and_add_their_metrics(trained, tmp_path):
    command = ["evaluate", "--dataset", str(trained.spec), "--split", "val", "--resamples", "0"]
    flags = ["--weights", str(trained.weights), "--robustness-photos", "1"]
    assert main([*command, *flags, "--output", str(tmp_path)]) == 0
    scores, page = outputs(tmp_path)
    assert scores["true_box_grades"]["boxes"] == load_split(trained.spec, "val").counts().sum()
    assert all(value > 0 for value in scores["cost"].values())
    assert len(scores["robustness"]["corruptions"]) == 5
    assert "Grades of the true boxes" in page
    assert (tmp_path / "predictions.json").is_file()


@pytest.mark.parametrize("name", ["predictions.json", "coco_instances_results.json"])
def test_training_and_evaluate_agree(trained, name):
    (folder,) = trained.output.glob("inference/*_val")
    theirs = json.loads((folder / "scores.json").read_text(encoding="utf-8"))
    ours = ordinal_rcnn.evaluate(trained.spec, "val", folder / name, resamples=0)
    assert theirs.items() <= ours.items()
