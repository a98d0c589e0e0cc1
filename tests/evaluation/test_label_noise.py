"""The kernel ridge grader, and the ranking of grades by its errors."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

from ordinal_rcnn.evaluation.label_noise import (
    KernelRidgeGrader,
    PhotoFeatures,
    predict_out_of_fold,
    rank_box_grades,
    rank_photo_grades,
)
from ordinal_rcnn.report.suspects_page import summarize
from ordinal_rcnn.structures.annotations import Region, Sample


def test_the_grader_is_scikit_learns_kernel_ridge():
    rng = np.random.default_rng(0)
    features, grades = rng.normal(size=(30, 5)), rng.integers(4, size=30)
    features = (features - features.mean(0)) / features.std(0)
    centred, grader = grades - grades.mean(), KernelRidgeGrader(7 * features + 3, grades)

    def oracle(rows, asked):
        ridge = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.15 / 5)
        return ridge.fit(features[rows], centred[rows]).predict(asked)

    expected = oracle(slice(None), -features) + grades.mean()
    assert grader(3 - 7 * features) == pytest.approx(expected, abs=1e-3)
    errors = [centred[n] - oracle(np.arange(30) != n, features[[n]]) for n in range(30)]
    assert grader.error_std == pytest.approx(np.std(errors), abs=1e-3)


def test_a_vehicles_own_grades_never_reach_its_estimates():
    rng = np.random.default_rng(0)
    features, grades = rng.normal(size=(60, 5)), rng.integers(4, size=60)
    vehicles = np.array([f"van{n % 15}" for n in range(60)])
    own = vehicles == "van3"
    before, after = (predict_out_of_fold(features, x, vehicles) for x in (grades, grades + 2 * own))
    assert (before[own] == after[own]).all() and (before[~own] != after[~own]).any()


def photo_features(number, level, feature, regions=(), **fields):
    name = f"{number}.jpg"
    sample = Sample(Path(name), name, 9, 9, name, regions, stated_level=level, **fields)
    return PhotoFeatures("train", sample, np.array([feature]), np.full((len(regions), 1), feature))


def test_only_grades_that_somebody_gave_are_listed():
    box = (0, 0, 5, 5)
    photos = [photo_features(n, n % 4, n % 4, boxed=not n % 4) for n in range(40)]
    photos += [photo_features(40 + n, -1, 1 + n % 3, (Region(box, 0, n % 3),)) for n in range(30)]
    photos += [
        photo_features("wrong photo", 0, 3),
        photo_features("wrong box", -1, 3, (Region(box, 0, 0),)),
        photo_features("no grade", -1, 3, (Region(box, 0, -1), Region(box, 0, 0, crowd=True))),
    ]
    for rank, count, first in ((rank_photo_grades, 41, "photo"), (rank_box_grades, 31, "box")):
        ranking = rank(photos, 3)
        assert ranking.num_labels == len(ranking.suspects) == count
        assert ranking.suspects[0].label.sample.file_name == f"wrong {first}.jpg"
        assert round(ranking.suspects[0].estimate) == 3
        assert summarize(first, ranking).startswith(f"1 of {count} {first} grades")


def test_a_ranking_with_nothing_behind_it_says_so():
    rng = np.random.default_rng(0)
    photos = [photo_features(n, n % 4, rng.normal()) for n in range(60)]
    assert summarize("photo", rank_photo_grades(photos, 3)).endswith("says little.")
    assert "not ranked" in summarize("photo", rank_photo_grades(photos[:19], 3))
