from dataclasses import replace

import numpy as np
import pytest

from benchmarks.bootstrap_coverage import coverage, true_metrics
from benchmarks.seed_intervals import clear_share
from ordinal_rcnn.evaluation import match, score
from ordinal_rcnn.evaluation.bootstrap import BOX_METRICS, Bootstrap, verdict
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from tests.evaluation.builders import make_predictions, make_split, random_case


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
    old, new = (bootstrap.draws(m, ["gAP", "MAE"]) for m in (matches, matches.regraded(grades)))
    assert bootstrap.estimate(new["gAP"])["low"] < bootstrap.estimate(old["gAP"])["high"]
    for name in ("gAP", "MAE"):
        assert verdict(name, bootstrap.estimate(new[name] - old[name])) == "better"
        assert verdict(name, bootstrap.estimate(old[name] - new[name])) == "worse"
        assert verdict(name, bootstrap.estimate(old[name] - old[name])) == "no clear difference"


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
    estimate = bootstrap.estimate(bootstrap.draws(match(gt, predictions))["gAP"])
    assert estimate == {"value": score(gt, predictions)["gAP"], "low": None, "high": None}


def test_too_few_resamples_are_refused():
    with pytest.raises(OrdinalRCNNError, match="5 resamples"):
        Bootstrap(random_case(0)[0], 5)
