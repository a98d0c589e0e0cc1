"""The quick grader, and the ranking of grades by it."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

from ordinal_rcnn.evaluation.quick_grader import QuickGrader, out_of_fold
from ordinal_rcnn.evaluation.suspect_grades import Described, rank_box_grades, rank_photo_grades
from ordinal_rcnn.report.suspects_page import summary
from ordinal_rcnn.structures.records import Region, Sample


def test_the_grader_is_scikit_learns_kernel_ridge():
    rng = np.random.default_rng(0)
    features, grades = rng.normal(size=(30, 5)), rng.integers(4, size=30)
    features = (features - features.mean(0)) / features.std(0)
    centred, grader = grades - grades.mean(), QuickGrader(7 * features + 3, grades)

    def oracle(rows, asked):
        ridge = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.15 / 5)
        return ridge.fit(features[rows], centred[rows]).predict(asked)

    expected = oracle(slice(None), -features) + grades.mean()
    assert grader(3 - 7 * features) == pytest.approx(expected, abs=1e-3)
    errors = [centred[n] - oracle(np.arange(30) != n, features[[n]]) for n in range(30)]
    assert grader.spread == pytest.approx(np.std(errors), abs=1e-3)


def test_a_vehicles_own_grades_never_reach_its_estimates():
    rng = np.random.default_rng(0)
    features, grades = rng.normal(size=(60, 5)), rng.integers(4, size=60)
    vehicles = np.array([f"van{n % 15}" for n in range(60)])
    own = vehicles == "van3"
    before, after = (out_of_fold(features, x, vehicles) for x in (grades, grades + 2 * own))
    assert (before[own] == after[own]).all() and (before[~own] != after[~own]).any()


def described(number, level, looks, regions=(), **fields):
    name = f"{number}.jpg"
    sample = Sample(Path(name), name, 9, 9, name, regions, stated_level=level, **fields)
    return Described("train", sample, np.array([looks]), np.full((len(regions), 1), looks))


def test_only_grades_that_somebody_gave_are_listed():
    box = (0, 0, 5, 5)
    photos = [described(n, n % 4, n % 4, boxed=not n % 4) for n in range(40)]
    photos += [described(40 + n, -1, 1 + n % 3, (Region(box, 0, n % 3),)) for n in range(30)]
    photos += [
        described("wrong photo", 0, 3),
        described("wrong box", -1, 3, (Region(box, 0, 0),)),
        described("no grade", -1, 3, (Region(box, 0, -1), Region(box, 0, 0, crowd=True))),
    ]
    for rank, count, first in ((rank_photo_grades, 41, "photo"), (rank_box_grades, 31, "box")):
        ranking = rank(photos, 3)
        assert ranking.labels == len(ranking.suspects) == count
        assert ranking.suspects[0].label.sample.file_name == f"wrong {first}.jpg"
        assert round(ranking.suspects[0].estimate) == 3
        assert summary(first, ranking).startswith(f"1 of {count} {first} grades")


def test_a_ranking_with_nothing_behind_it_says_so():
    rng = np.random.default_rng(0)
    photos = [described(n, n % 4, rng.normal()) for n in range(60)]
    assert summary("photo", rank_photo_grades(photos, 3)).endswith("says little.")
    assert "not ranked" in summary("photo", rank_photo_grades(photos[:19], 3))
