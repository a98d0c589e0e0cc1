import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import brier_score_loss, log_loss

from ordinal_rcnn.evaluation import calibration as fitting
from ordinal_rcnn.evaluation import match
from ordinal_rcnn.evaluation.calibration import interval_metrics, probability_metrics
from ordinal_rcnn.structures.annotations import Region
from tests.evaluation.builders import (
    GRADES,
    found,
    graded_photos,
    make_predictions,
    make_split,
    random_case,
    square,
)


def overconfident(rng, count, factor=2.5, prior=(0, 0, 0, 0)):
    """Grades drawn from known probabilities, and those probabilities made too sharp."""
    logits = np.array(prior) - (np.arange(4) - rng.uniform(0, 3, (count, 1))) ** 2
    grades = (softmax(logits, 1).cumsum(1) < rng.random((count, 1))).sum(1)
    return softmax(logits * factor, 1), grades


def held_out(calibration, probs, grades):
    return interval_metrics(fitting.predict_intervals(calibration, probs, "median"), grades, 4)


@pytest.mark.parametrize("factor", [0.5, 2.5])
def test_the_temperature_undoes_a_known_factor(factor):
    probs, grades = overconfident(np.random.default_rng(0), 5000, factor)
    assert fitting.fit_grades(probs, grades, 0.9).temperature == pytest.approx(factor, rel=0.06)


@pytest.mark.parametrize("coverage", [0.8, 0.9])
def test_intervals_cover_new_boxes_from_the_fewest_boxes_allowed(coverage):
    rng = np.random.default_rng(1)
    new = overconfident(rng, 2000)
    needed = fitting.examples_needed(coverage)
    fits = [fitting.fit_grades(*overconfident(rng, needed), coverage) for _ in range(150)]
    covered = np.mean([held_out(fit, *new)["coverage"] for fit in fits])
    assert covered == pytest.approx(coverage, abs=0.02)


def test_per_grade_cutoffs_cover_a_rare_grade():
    rng = np.random.default_rng(2)
    old, new = (overconfident(rng, 20000, prior=(0, 0, -1, -4)) for _ in range(2))
    plain, each = (held_out(fitting.fit_grades(*old, 0.9, flag), *new) for flag in (False, True))
    assert plain["coverage_by_grade"][3] < 0.5
    assert min(each["coverage_by_grade"]) > 0.86


def test_held_out_intervals_never_see_their_own_vehicle():
    probs = np.tile([0.9, 0.09, 0.01], (40, 1))
    boxes = fitting.CalibrationSet(
        "matched boxes", GRADES, probs, np.repeat([0, 2], 20), np.repeat(["a", "b"], 20)
    )
    folds = fitting.vehicle_folds(boxes, 5)
    intervals = fitting.held_out_intervals(boxes, folds, "median", 0.9, False)
    assert intervals.tolist() == [[0, 2]] * 20 + [[0, 0]] * 20


@pytest.mark.parametrize(
    ("target", "expected"),
    [(0.5, (0.5, 0.5, 5 / 6)), (0.55, (0.4, 0.6, 6 / 7)), (1, (0.2, 0.8, 0.8))],
)
def test_class_thresholds(target, expected):
    gt = [Region(square(20 * n), 0, 0) for n in range(10)] + [Region(square(0), 1, 0)]
    boxes = [found(square(20 * n), 0, (9 - n) / 10) for n in range(8)]
    boxes += [found(square(300), 0, 0.85), found(square(320), 0, 0.25)]
    boxes += [found(square(0), 0, name="dust")]
    classes = ("mud", "dust")
    matches = match(make_split({"a": gt}, classes), make_predictions({"a": boxes}, classes))
    mud, dust = fitting.class_thresholds(matches, target)
    assert (mud.threshold, mud.recall, mud.precision) == pytest.approx(expected)
    assert (dust.boxes, dust.threshold) == (1, None)


def test_a_calibration_records_its_data_and_the_models_class_names():
    split, predictions = random_case(0, photos=60)
    matches = match(split, predictions)
    fitted = fitting.fit_calibration(matches, ["Mud", "Dust"], target_recall=0.5).calibration
    assert list(fitted.class_thresholds) == ["Mud", "Dust"]
    assert fitted.fitted_on.boxes == len(matches.graded_pairs()[0])
    assert fitted.fitted_on.share_in(split) == 1


def test_per_grade_names_the_grade_that_is_short():
    gt = {str(n): [Region(square(0), 0, n % 2)] for n in range(60)}
    boxes = {name: [found(square(0), 0, grade_probs=[0.5, 0.3, 0.2])] for name in gt}
    fit = fitting.fit_calibration(match(make_split(gt), make_predictions(boxes)), per_grade=True)
    assert any("there are 0 heavy" in line for line in fit.warnings)


def test_the_overall_grade_is_fitted_where_boxes_are_too_few():
    probs, true = overconfident(np.random.default_rng(0), 1500)
    gt, predictions = graded_photos([*true, 3], [0] * 1500 + [None])
    for photo, row in zip(predictions.images, probs, strict=False):
        photo.overall.probs, photo.detections = row.tolist(), [found(square(0), 1)]
    result = fitting.fit_calibration(match(gt, predictions), use_boxes=False)
    assert result.calibration.overall.temperature == pytest.approx(2.5, rel=0.1)
    (fit,) = result.quality
    assert len(fit.examples.gt) == 1500
    assert fit.calibration.held_out.coverage == pytest.approx(0.9, abs=0.02)
    assert result.calibration.fitted_on.share_in(gt) == 1

    # With no box to go by, a region's interval holds every grade.
    assert result.calibration.intervals(np.array([[0.98, 0.01, 0.01]])).tolist() == [[0, 2]]
    assert any("50 matched boxes, and there are 0" in line for line in result.warnings)


def test_a_level_that_the_intervals_neglect_is_warned_of():
    gt, predictions = graded_photos([0] * 190 + [3] * 10, [0] * 200)
    warnings = fitting.fit_calibration(match(gt, predictions), use_boxes=False).warnings
    assert any("only 0% of the heavy photos" in line for line in warnings)


def test_probability_metrics():
    rng = np.random.default_rng(0)
    probs, true = rng.dirichlet(np.ones(3), 50), rng.integers(3, size=50)
    metrics = probability_metrics(probs, true)
    assert metrics["NLL"] == pytest.approx(log_loss(true, probs))
    assert metrics["Brier"] == pytest.approx(brier_score_loss(true, probs))

    metrics = probability_metrics(
        np.array([[0.75, 0.25, 0]] * 2 + [[0, 0, 1]]), np.array([0, 2, 2])
    )
    assert metrics["ECE"] == pytest.approx(2 * 0.25 / 3)
    assert metrics["RPS"] == pytest.approx((0.25**2 + 0.75**2 + 1) / 2 / 3)


def test_interval_metrics():
    metrics = interval_metrics(np.array([[0, 1], [1, 1], [0, 2]]), np.array([0, 0, 2]), 3)
    assert (metrics["coverage"], metrics["mean_width"]) == (pytest.approx(2 / 3), 2)
    assert metrics["coverage_by_grade"] == [0.5, None, 1]
