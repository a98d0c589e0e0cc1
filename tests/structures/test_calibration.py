from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from ordinal_rcnn.structures.annotations import Region
from ordinal_rcnn.structures.calibration import Calibration, CalibrationData, OutlierModel
from ordinal_rcnn.structures.grades import DECODERS, decode
from tests.evaluation.builders import make_split, square


def calibration(cutoffs, temperature=1.0):
    return Calibration(temperature=temperature, coverage=0.9, cutoffs=cutoffs)


@pytest.mark.parametrize("temperature", [0.1, 1, 3])
def test_a_temperature_divides_the_logits(temperature):
    logits = np.random.default_rng(0).normal(0, 3, (20, 4))
    tempered = calibration([0] * 4, temperature).apply(softmax(logits, 1))
    np.testing.assert_allclose(tempered, softmax(logits / temperature, 1), atol=1e-9)


@pytest.mark.parametrize(
    ("probs", "cutoffs", "expected"),
    [
        ([0.05, 0.8, 0.15], [0.1] * 3, [1, 2]),
        ([0.45, 0.0, 0.55], [0.1] * 3, [0, 2]),  # two peaks leave no hole
        ([0.8, 0.08, 0.06, 0.06], [0.1] * 4, [0, 2]),  # a thin tail counts by its whole mass
        ([0.3, 0.4, 0.3], [1.0] * 3, [1, 1]),  # never empty
        ([0.9, 0.07, 0.03], [0.5, 0.5, 0.02], [0, 2]),  # a cutoff for each grade
    ],
)
def test_intervals(probs, cutoffs, expected):
    assert calibration(cutoffs).intervals(np.array([probs])).tolist() == [expected]


@given(st.integers(0, 99), st.integers(2, 7), st.floats(0, 1), st.sampled_from(DECODERS))
def test_an_interval_holds_its_grade_and_grows_as_the_cutoff_falls(seed, k, cutoff, decoder):
    probs = np.random.default_rng(seed).dirichlet([0.3] * k, 30)
    grades = decode(probs, decoder)
    low, high = calibration([cutoff] * k).intervals(probs, grades).T
    lower, higher = calibration([cutoff / 2] * k).intervals(probs, grades).T
    assert (np.diff([lower, low, grades, high, higher], axis=0) >= 0).all()


def test_an_upper_cutoff_raises_the_top_of_an_interval_alone():
    fitted = calibration([0.4] * 3).model_copy(update={"upper_cutoffs": [0.1, 0.1, 0.1]})
    probs = np.array([[0.8, 0.15, 0.05], [0.05, 0.15, 0.8]])
    assert fitted.intervals(probs).tolist() == [[0, 1], [2, 2]]


@pytest.mark.parametrize("normalized", [True, False])
def test_out_of_fold_distances_are_those_of_new_photos(normalized):
    training, new = np.random.default_rng(0).normal(1, 1, (2, 40, 256))
    model = OutlierModel.fit(training, normalized)
    seen, unseen = (np.mean([model.features(x)[-1] for x in each]) for each in (training, new))
    out_of_fold = model.out_of_fold_distances(training, np.arange(40) % 20).mean()
    assert seen < 0.9 * unseen and out_of_fold == pytest.approx(unseen, rel=0.04)


def test_no_regions():
    fitted = calibration([0.1] * 3, 2)
    assert fitted.intervals(fitted.apply(np.zeros((0, 3)))).shape == (0, 2)


def test_the_calibration_photos_are_known_again_under_other_names():
    def photos(numbers, folder="", shift=0):
        return {f"{folder}{n}.jpg": [Region(square(n + shift), 0, 1)] for n in numbers}

    data = CalibrationData.of(make_split(photos(range(200))), boxes=200)
    merged = replace(make_split(photos(range(400), "all/")), name="other_train")
    assert data.share_in(merged) == 1
    assert 0.25 < data.share_in(make_split(photos(range(100)))) < 0.75
    assert data.share_in(make_split(photos(range(200), shift=5))) == 0  # a camera's reused names
    assert ".jpg" not in data.model_dump_json()
