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


@pytest.mark.parametrize("count", [0, 3, 12, 50])
def test_intervals_cover_new_boxes_however_few_were_fitted(count):
    rng = np.random.default_rng(1)
    new = overconfident(rng, 2000)
    fits = [fitting.fit_grades(*overconfident(rng, count), 0.9) for _ in range(40)]
    metrics = [held_out(fit, *new) for fit in fits]
    assert np.mean([each["coverage"] for each in metrics]) >= 0.9
    assert (np.mean([each["mean_width"] for each in metrics]) < 3.5) == (count > 8)


@pytest.mark.parametrize("prior", [(0, 0, 0, 0), (3, 0, -2, -4)], ids=["common", "rare"])
@pytest.mark.parametrize(("count", "allowed"), [(40, 0.03), (400, 0.02)])
def test_dirt_seldom_lies_above_its_interval_however_rare_it_is(prior, count, allowed):
    rng = np.random.default_rng(2)
    probs, grades = overconfident(rng, 5000, prior=prior)
    fits = [fitting.fit_grades(*overconfident(rng, count, prior=prior), 0.9) for _ in range(30)]
    tops = np.array([fitting.predict_intervals(fit, probs, "median")[:, 1] for fit in fits])
    for grade in (1, 2, 3):
        assert (tops[:, grades >= grade] < grade).mean() <= allowed
    assert (tops[:, grades == 0] == 3).mean() < 0.2


def test_dirt_that_the_probabilities_do_not_expect_still_raises_the_intervals():
    probs = np.array([[0.999, 0.001]] * 300 + [[0.98, 0.02]] * 4 + [[0.001, 0.999]] * 200)
    fitted = fitting.fit_grades(probs, np.repeat([0, 1], [300, 204]), 0.9)
    intervals = fitting.predict_intervals(fitted, probs[[0, 300]], "median")
    assert intervals.tolist() == [[0, 0], [0, 1]]


def test_a_few_right_answers_do_not_sharpen_the_probabilities():
    probs, grades = np.tile([[0.7, 0.3], [0.3, 0.7]], (100, 1)), np.tile([0, 1], 100)
    assert fitting.fit_grades(probs[:40], grades[:40], 0.9).temperature == 1
    assert fitting.fit_grades(probs[::2], grades[::2], 0.9).temperature == 1  # all are clean
    assert fitting.fit_grades(probs, grades, 0.9).temperature < 1


def test_per_grade_cutoffs_cover_a_rare_low_grade():
    rng = np.random.default_rng(2)
    old, new = (overconfident(rng, 20000, prior=(-4, -1, 0, 0)) for _ in range(2))
    plain, each = (held_out(fitting.fit_grades(*old, 0.9, flag), *new) for flag in (False, True))
    assert plain["coverage_by_grade"][0] < 0.5
    assert min(each["coverage_by_grade"]) > 0.86


def test_forty_distances_with_an_odd_one_give_a_limit_near_the_99th_percentile():
    rng = np.random.default_rng(0)
    limits = []
    for _ in range(30):
        quantiles = fitting.distance_quantiles([*rng.lognormal(0, 0.15, 39), 3])
        limits.append(np.quantile(quantiles, 0.99))
    assert np.mean(rng.lognormal(0, 0.15, (2000, 1)) > limits) < 0.02
    assert max(limits) < 2


@pytest.mark.parametrize("distance", [0, 0.5])
def test_equal_distances_give_finite_quantiles(distance):
    assert fitting.distance_quantiles([distance] * 5) == pytest.approx([distance] * 500, abs=0.01)


def test_held_out_intervals_never_see_their_own_vehicle():
    probs = np.repeat([[0.9, 0.09, 0.01], [0.99, 0.009, 0.001]], 20, 0)
    boxes = fitting.CalibrationSet(
        "matched box", GRADES, probs, np.repeat([0, 2], 20), np.repeat(["a", "b"], 20)
    )
    folds = fitting.vehicle_folds(boxes.vehicle)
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
    assert any("interval holds heavy" in line for line in fit.warnings)


def test_the_overall_grade_is_fitted_where_boxes_are_too_few():
    probs, true = overconfident(np.random.default_rng(0), 1500)
    gt, predictions = graded_photos([*true, 3], [0] * 1500 + [None])
    for photo, row in zip(predictions.images, probs, strict=False):
        photo.overall.probs, photo.detections = row.tolist(), [found(square(0), 1)]
    result = fitting.fit_calibration(match(gt, predictions), use_boxes=False)
    assert result.calibration.overall.temperature == pytest.approx(2.5, rel=0.1)
    (fit,) = result.quality
    assert len(fit.examples.gt) == 1500
    assert 0.9 <= fit.calibration.held_out.coverage < 1
    assert result.calibration.fitted_on.share_in(gt) == 1

    # With no box to go by, a region's interval holds every grade.
    assert result.calibration.intervals(np.array([[0.98, 0.01, 0.01]])).tolist() == [[0, 2]]


def test_out_of_fold_photos_join_a_small_split():
    probs, true = overconfident(np.random.default_rng(0), 40)
    extra = fitting.CalibrationSet("photo", ["clean", *GRADES], probs, true, np.arange(40) // 2)
    matches = match(*graded_photos([0, 3], [0, 3]))
    alone = fitting.fit_calibration(matches, use_boxes=False, whole_photo=True)
    assert "With 2 photos to calibrate on" in alone.warnings[-1]

    joined = fitting.fit_calibration(matches, use_boxes=False, whole_photo=True, out_of_fold=extra)
    boxes, photos = (each.examples for each in joined.quality)
    assert len(set(photos.vehicle)) == 22 and not joined.warnings
    assert boxes.counts == np.bincount(true)[1:].tolist()
    assert joined.calibration.overall.held_out.count == 42
    assert joined.calibration.overall.held_out.mean_width < 3.5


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
