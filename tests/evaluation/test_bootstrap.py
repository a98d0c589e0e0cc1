from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from benchmarks.bootstrap_coverage import coverage, rare_grade_coverage, true_metrics
from benchmarks.seed_intervals import clear_share
from ordinal_rcnn.evaluation import match, score
from ordinal_rcnn.evaluation.bootstrap import BOX_METRICS, Bootstrap
from ordinal_rcnn.evaluation.photo_metrics import PhotoLevels
from ordinal_rcnn.structures.annotations import Region
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from tests.evaluation.builders import (
    found,
    graded_photos,
    make_predictions,
    make_split,
    random_case,
    square,
)


def in_vehicles(split, size):
    samples = (replace(s, group=f"van{n // size}") for n, s in enumerate(split.samples))
    return replace(split, samples=tuple(samples))


@pytest.mark.parametrize("seed", range(3))
def test_reweighting_equals_scoring_real_copies(seed):
    gt, predictions = random_case(seed, photos=24)
    gt = in_vehicles(gt, 3)
    bootstrap = Bootstrap(gt, 100, seed)
    draws = bootstrap.draws(match(gt, predictions), threshold=0.2)
    for row, weights in enumerate(bootstrap.weights()[:3].astype(int)):
        assert (weights.reshape(-1, 3) == weights[::3, None]).all()
        picks = dict(enumerate(np.repeat(np.arange(24), weights)))
        copies = score(
            make_split({f"{n}": gt.samples[i].regions for n, i in picks.items()}, gt.classes),
            make_predictions(
                {f"{n}": predictions.images[i].detections for n, i in picks.items()}, gt.classes
            ),
            threshold=0.2,
        )
        for name in BOX_METRICS:
            assert draws[name][row] == pytest.approx(copies[name]), name


def test_differences_are_paired():
    gt, predictions = random_case(0, photos=40)
    matches = match(gt, predictions)
    grades = matches.detections.grade.copy()
    pairs, partners = matches.graded_pairs()
    grades[pairs[::2]] = matches.gt.grade[partners[::2]]
    bootstrap = Bootstrap(gt, 200)
    old, new = (
        bootstrap.draws(m, ["gAP", "MAE"], 0.05) for m in (matches, matches.regraded(grades))
    )
    assert bootstrap.estimates(new)["gAP"]["low"] < bootstrap.estimates(old)["gAP"]["high"]
    for ours, theirs, verdict in (
        (new, old, "better"),
        (old, new, "worse"),
        (old, old, "no clear difference"),
    ):
        differences = bootstrap.compare(ours, theirs)["difference"].values()
        assert [each["verdict"] for each in differences] == [verdict] * 2


def heavy_draws(count, *hits_by_model):
    """Return a bootstrap of `count` heavy and 40 clean photos, and each model's draws."""
    true, draws = [3] * count + [0] * 40, []
    for hits in hits_by_model:
        gt, predictions = graded_photos(true, [3] * hits + [0] * (len(true) - hits))
        bootstrap = Bootstrap(gt, 400)
        draws.append(bootstrap.level_draws(PhotoLevels.of(gt, predictions).confusions()))
    return bootstrap, *draws


@pytest.mark.parametrize("count", [1, 2, 5, 20])
def test_a_share_with_no_error_has_clopper_and_pearsons_interval(count):
    bootstrap, draws = heavy_draws(count, count)
    exact = binomtest(count, count).proportion_ci()
    expected = {"value": 1, "low": exact.low, "high": 1}
    assert bootstrap.estimates(draws)["overall_found_heavy"] == pytest.approx(expected)


@pytest.mark.parametrize("count", [1, 2, 5, 6, 12])
def test_a_model_that_wins_on_every_vehicle_is_better_once_the_sign_test_agrees(count):
    bootstrap, ours, theirs = heavy_draws(count, count, 0)
    difference = bootstrap.compare(ours, theirs)["difference"]
    is_clear = binomtest(count, count).pvalue < 0.05
    assert (difference["overall_found_heavy"]["verdict"] == "better") == is_clear
    if count <= 2:
        assert {each["verdict"] for each in difference.values()} == {"no clear difference"}


@pytest.mark.parametrize("photos", [2, 30])
def test_no_interval_is_without_width(photos):
    regions = {f"{n}.jpg": [Region(square(0), 0, n % 3)] for n in range(photos)}
    gt = make_split(regions)
    perfect = {name: [found(square(0), each.grade)] for name, (each,) in regions.items()}
    bootstrap = Bootstrap(gt, 100)
    draws = bootstrap.all_draws(match(gt, make_predictions(perfect)), 0.5)
    for each in (draws, draws - draws):
        for name, estimate in bootstrap.estimates(each).items():
            assert estimate["value"] is None or estimate["high"] - estimate["low"] > 0.1, name


@pytest.mark.parametrize(("vehicles", "recall"), [(1, 0.5), (4, 0.8), (15, 0.93)])
def test_the_intervals_of_a_rare_grade_cover_the_true_value(vehicles, recall):
    assert min(rare_grade_coverage(vehicles, recall, 0.8, trials=60)) >= 0.92


def test_intervals_cover_the_true_value_only_if_vehicles_are_resampled():
    held = coverage(true_metrics(400), vehicles=12, trials=30, resamples=200)
    assert 0.9 <= np.mean(list(held["vehicles"].values())) < 0.995
    assert held["photos"]["gAP"] < 0.85 <= held["vehicles"]["gAP"]


@pytest.mark.parametrize("seeds", [2, 3])
def test_equal_methods_are_seldom_called_different_however_seeds_spread(seeds):
    assert clear_share(seeds, luck=1.5, trials=150) <= 0.08  # 5%, and the chance of 150 trials


def test_a_method_that_errs_far_more_is_called_different():
    assert clear_share(3, luck=1.1, trials=30, handicap=2) > 0.7


def test_one_vehicle_gives_no_interval():
    gt, predictions = random_case(0)
    gt = in_vehicles(gt, 100)
    bootstrap = Bootstrap(gt)
    estimate = bootstrap.estimates(bootstrap.draws(match(gt, predictions)))["gAP"]
    assert estimate == {"value": score(gt, predictions)["gAP"], "low": None, "high": None}


def test_too_few_resamples_are_refused():
    with pytest.raises(OrdinalRCNNError, match="5 resamples"):
        Bootstrap(random_case(0)[0], 5)
