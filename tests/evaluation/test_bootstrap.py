from dataclasses import replace

import numpy as np
import pytest

from benchmarks.bootstrap_coverage import coverage, true_figures
from benchmarks.seed_intervals import clear_share
from ordinal_rcnn.evaluation import match, score, score_matches
from ordinal_rcnn.evaluation.baselines import baselines
from ordinal_rcnn.evaluation.bootstrap import METRICS, Bootstrap, verdict
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from ordinal_rcnn.structures.records import Region
from tests.evaluation.builders import found, make_predictions, make_split, random_case, square


def in_vehicles(split, size):
    samples = (replace(s, group=f"van{n // size}") for n, s in enumerate(split.samples))
    return replace(split, samples=tuple(samples))


@pytest.mark.parametrize("seed", range(3))
def test_reweighting_equals_scoring_real_copies(seed):
    truth, predictions = random_case(seed, photos=24)
    truth = in_vehicles(truth, 3)
    bootstrap = Bootstrap(truth, 100, seed)
    draws = bootstrap.draws(match(truth, predictions), threshold=0.2)
    for row, weights in enumerate(bootstrap.weights()[:3].astype(int)):
        assert (weights.reshape(-1, 3) == weights[::3, None]).all()
        picks = dict(enumerate(np.repeat(np.arange(24), weights)))
        copies = score(
            make_split({f"{n}": truth.samples[i].regions for n, i in picks.items()}, truth.classes),
            make_predictions(
                {f"{n}": predictions.images[i].detections for n, i in picks.items()}, truth.classes
            ),
            threshold=0.2,
        )
        for name in METRICS:
            assert draws[name][row] == pytest.approx(copies[name]), name


def test_differences_are_paired():
    truth, predictions = random_case(0, photos=40)
    matches = match(truth, predictions)
    grades = matches.found.grade.copy()
    pairs, partners = matches.graded_hits()
    grades[pairs[::2]] = matches.true.grade[partners[::2]]
    bootstrap = Bootstrap(truth, 200)
    old, new = (bootstrap.draws(m, ["gAP", "MAE"]) for m in (matches, matches.regraded(grades)))
    assert bootstrap.estimate(new["gAP"])["low"] < bootstrap.estimate(old["gAP"])["high"]
    for name in ("gAP", "MAE"):
        assert verdict(name, bootstrap.estimate(new[name] - old[name])) == "better"
        assert verdict(name, bootstrap.estimate(old[name] - new[name])) == "worse"
        assert verdict(name, bootstrap.estimate(old[name] - old[name])) == "no clear difference"


def test_intervals_cover_the_truth_only_if_vehicles_are_resampled():
    held = coverage(true_figures(400), vehicles=12, trials=30, resamples=200)
    assert 0.9 <= np.mean(list(held["vehicles"].values())) < 0.995
    assert held["photos"]["gAP"] < 0.85 <= held["vehicles"]["gAP"]


@pytest.mark.parametrize("seeds", [2, 3])
def test_equal_methods_are_seldom_called_different_however_seeds_spread(seeds):
    assert clear_share(seeds, luck=1.5, trials=150) <= 0.08  # 5%, and the chance of 150 trials


def test_a_method_that_errs_far_more_is_called_different():
    assert clear_share(3, luck=1.1, trials=30, handicap=2) > 0.7


def test_one_vehicle_gives_no_interval():
    truth, predictions = random_case(0)
    truth = in_vehicles(truth, 100)
    bootstrap = Bootstrap(truth)
    estimate = bootstrap.estimate(bootstrap.draws(match(truth, predictions))["gAP"])
    assert estimate == {"value": score(truth, predictions)["gAP"], "low": None, "high": None}


def test_too_few_resamples_are_refused():
    with pytest.raises(OrdinalRCNNError, match="5 resamples"):
        Bootstrap(random_case(0)[0], 5)


def sized_split(sides):
    regions = [Region(square(100 * grade, side), 0, grade) for grade, side in enumerate(sides)]
    return make_split({f"{n}.jpg": regions for n in range(20)})


def test_baselines_regrade_the_same_boxes():
    truth = sized_split([10, 30, 90])
    boxes = {s.file_name: [found(r.bbox, 0) for r in s.regions] for s in truth.samples}
    matches = match(truth, make_predictions(boxes))

    graders = baselines(matches)
    assert score_matches(graders["size_only"].matches)["gAP"] == pytest.approx(100)
    assert "other vehicles" in graders["size_only"].description
    assert (graders["constant"].matches.found.grade == 1).all()

    reversed_sizes = replace(sized_split([90, 30, 10]), name="toy_train")
    misled = baselines(matches, reversed_sizes)["size_only"]
    assert score_matches(misled.matches)["MAE"] == pytest.approx(4 / 3)
    assert "toy_train" in misled.description


def test_size_only_never_learns_from_the_vehicle_that_it_grades():
    photos = {
        f"{grade}.jpg": [Region(square(15 * n, 4 + 4 * grade), 0, grade) for n in range(20)]
        for grade in range(3)
    }
    truth = make_split(photos)
    boxes = {name: [found(r.bbox, 0) for r in regions] for name, regions in photos.items()}
    size_only = baselines(match(truth, make_predictions(boxes)))["size_only"]
    assert score_matches(size_only.matches)["accuracy"] == 0
