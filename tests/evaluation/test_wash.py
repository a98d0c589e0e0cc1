"""What `evaluate` says about washing: its counts, its rating, and which model to use."""

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

from ordinal_rcnn import decide
from ordinal_rcnn.commands import evaluate as command
from ordinal_rcnn.structures.calibration import Calibration, CalibrationData, HeldOutCoverage
from ordinal_rcnn.structures.predictions import ModelInfo
from tests.evaluation.builders import graded_photos

LEVELS = [0, 2, 0, 3] * 25


class OneSplit:
    """Stands in for a dataset, so that no photo has to be written."""

    path, split_names = None, ("val",)

    def __init__(self, split):
        self.split = lambda name: split


def sure(true, predicted, groups=None):
    """Return a split, and predictions that leave no doubt."""
    gt, predictions = graded_photos(true, predicted, groups)
    for sample, photo in zip(gt.samples, predictions.images, strict=True):
        photo.group = sample.group
        if photo.overall:
            photo.overall.probs = np.round(photo.overall.probs).tolist()
    return gt, predictions


@pytest.fixture
def evaluate(monkeypatch):
    def run(gt, predictions, split="val", **options):
        monkeypatch.setattr(command, "load_dataset", lambda _: OneSplit(gt))
        return command.evaluate("toy", split, predictions, resamples=200, **options)

    return run


def wrong(levels, missed=0, washed=0):
    """Call the first few dirty photos clean, and the first few clean ones heavy."""
    levels = np.array(levels)
    dirty, clean = np.flatnonzero(levels)[:missed], np.flatnonzero(levels == 0)[:washed]
    levels[dirty], levels[clean] = 0, 3
    return levels.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_it_counts_as_decide_does(evaluate, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    true, predicted = rng.choice(4, (2, 80), p=[0.5, 0.2, 0.2, 0.1]).tolist()
    predicted[::9] = [None] * 9
    gt, predictions = sure(true, predicted, [f"van{n // 2}" for n in range(80)])
    for photo in predictions.images[1::5]:
        photo.brightness = 1
    del predictions.images[:7]
    monkeypatch.setattr("ordinal_rcnn.commands.decide.load_split", lambda *_: gt)
    check = decide(predictions, dataset="toy", split="val").check
    wash = evaluate(gt, predictions)["wash"]
    for key in ("table", "dirty", "missed", "clean", "needless"):
        assert wash[key] == check[key]
    assert wash["figures"]["wash_missed"]["value"] == check["missed"] / check["dirty"]


def test_a_photo_with_no_prediction_is_no_wash(evaluate):
    gt, predictions = sure([0, 0, 0, 3, 3], [0, None, 0, 3, 3])
    del predictions.images[2:4]
    scores = evaluate(gt, predictions)
    assert (scores["wash"]["needless"], scores["wash"]["missed"]) == (0, 1)
    assert scores["overall_vehicles"]["washed_from"]["moderate"]["clean_washed"] == 0


@pytest.mark.parametrize(
    ("true", "predicted", "rating"),
    [
        (LEVELS, wrong(LEVELS, missed=1, washed=2), "good"),
        (LEVELS[:12], LEVELS[:12], "unproven"),
        (LEVELS, wrong(LEVELS, missed=8), "misses"),
        (LEVELS, wrong(LEVELS, washed=15), "washes"),
        (LEVELS, [3] * 100, "chance"),
        (LEVELS, [0, 0, 3, 3] * 25, "chance"),
        ([0] * 30, [0] * 30, "unknown"),
        ([2, 3] * 30, [2, 3] * 30, "unknown"),
    ],
)
def test_the_rating_names_the_worst_fault(evaluate, true, predicted, rating):
    assert evaluate(*sure(true, predicted))["rating"] == rating


def test_training_photos_show_no_model_to_be_good(evaluate):
    assert evaluate(*sure(LEVELS, LEVELS), split="train")["rating"] == "trained_on"


def test_the_page_of_a_model_at_chance_looks_different(evaluate, tmp_path, open_page):
    looks = {}
    for opening, predicted in (("This model is fit", LEVELS), ("Do not use", [0, 0, 3, 3] * 25)):
        evaluate(*sure(LEVELS, predicted), output=tmp_path)
        verdict = open_page(tmp_path / "report.html").locator("#verdict")
        assert verdict.inner_text().startswith(opening) and verdict.bounding_box()["y"] < 200
        looks[opening] = verdict.evaluate("each => getComputedStyle(each).backgroundColor")
    assert len(set(looks.values())) == 2


@pytest.mark.parametrize(
    ("true", "ours", "theirs", "opening"),
    [
        ([3, *[0] * 40], {}, {"missed": 1}, "Label more"),
        (LEVELS, {}, {"missed": 15}, "Replace"),
        (LEVELS, {"missed": 15}, {}, "Keep"),
        (LEVELS, {}, {"washed": 15}, "Replace"),
        (LEVELS, {"washed": 15}, {}, "Keep"),
        (LEVELS, {}, {}, "Keep"),
        (LEVELS[:8], {}, {}, "Label more"),
        (LEVELS, {"washed": 50}, {"missed": 15}, "Keep"),  # it washes everything
        (LEVELS, {"missed": 1}, {"washed": 40}, "Label more"),  # its QWK is far higher
        ([3, 3, *[0] * 60], {}, {"washed": 30}, "Label more"),  # two show no model to be safe
    ],
)
def test_a_comparison_ends_with_what_to_do(evaluate, true, ours, theirs, opening):
    gt, predictions = sure(true, wrong(true, **ours))
    result = evaluate(gt, predictions, against=sure(true, wrong(true, **theirs))[1])
    assert str(result).splitlines()[-1].startswith(opening)
    assert result["against"]["recommendation"] == opening.lower().replace(" ", "_")


def test_a_gap_in_the_other_models_file_is_no_reason_to_replace_it(evaluate):
    gt, ours = sure(LEVELS, LEVELS)
    theirs = ours.model_copy(update={"images": ours.images[20:]})
    assert evaluate(gt, ours, against=theirs)["against"]["recommendation"] == "keep"


def test_coverage_is_never_measured_on_the_calibrations_photos(evaluate, tmp_path):
    gt, predictions = sure(LEVELS, LEVELS)
    for photo in predictions.images:
        photo.overall.grade_interval = (0, 3)
    held_out = HeldOutCoverage(
        coverage=0.875,
        mean_width=2,
        coverage_by_grade=[1, None, 0.75, 1],
        count_by_grade=[2, 0, 4, 2],
    )
    photos = Calibration(temperature=1, coverage=0.9, cutoffs=[0] * 4, held_out=held_out)
    elsewhere = CalibrationData(split="other", boxes=0, photo_hashes=["0"])
    for fitted_on, coverage in ((elsewhere, 1), (CalibrationData.of(gt, 0), 0.875)):
        update = {"overall": photos, "fitted_on": fitted_on}
        predictions.model = ModelInfo(
            grades_photos=True, calibration=photos.model_copy(update=update)
        )
        scores = evaluate(gt, predictions, output=tmp_path)
        assert scores["overall_calibration"]["grade_intervals"]["coverage"] == coverage
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        assert f"true grade in {coverage:.1%}" in page
        assert ("cross-validation" in page) == (coverage < 1)


def test_a_notebook_shows_the_verdict_and_not_the_whole_dictionary(evaluate):
    result = evaluate(*sure(LEVELS, LEVELS))
    shown, _ = DisplayFormatter().format(result)
    assert result.verdict in shown["text/html"] and "<table" in shown["text/html"]
    assert shown["text/plain"].startswith(result.verdict)
