from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ordinal_rcnn.fleet.policy import Policy
from ordinal_rcnn.fleet.policy_check import check_policy, count_verdicts, label_vehicles
from ordinal_rcnn.fleet.rules import OverallRule, RegionRule
from ordinal_rcnn.fleet.vehicles import group_vehicles
from ordinal_rcnn.structures.annotations import Region
from tests.evaluation.builders import make_split, random_case, square
from tests.fleet.builders import BOX, mud, photo, predicted

POLICY = Policy(predicted(), (RegionRule(1, 0.5, "mud", 0.01),))
DIRTY = [Region(BOX, 0, 2)]


def label(split, predictions, policy=POLICY):
    vehicles, _ = group_vehicles(predictions)
    return vehicles, label_vehicles(vehicles, policy, split, predictions)[0]


def test_verdicts_against_the_ground_truth():
    cases = {
        "caught": (DIRTY, [mud(1)]),
        "reviewed": (DIRTY, [mud(0, top=1)]),
        "missed": (DIRTY, []),
        "needless": ([Region(BOX, 0, 0)], [mud(2)]),
        "speck": ([Region(square(0), 0, 2)], []),
        "ungraded": ([Region(BOX, 0, -1)], [mud(2)]),
    }
    gt = {name: regions for name, (regions, _) in cases.items()} | {"unseen": DIRTY}
    photos = [photo(name, *boxes) for name, (_, boxes) in cases.items()] + [photo("unlabelled")]
    vehicles, labels = label(make_split(gt), predicted(*photos))
    scores = count_verdicts(vehicles, POLICY, labels)
    table = scores.pop("table")
    assert scores == {
        "min_scores": [0.5],
        "vehicles": 7,
        "dirty": 4,
        "clean": 2,
        "missed": 2,
        "needless": 1,
        "reviewed": 1,
        "recall": 0.5,
        "review_share": 1 / 7,
    }
    assert table["unknown"] == {"act": 1, "retake": 0, "review": 0, "ok": 1, "no verdict": 0}


def test_dirt_in_a_photo_that_was_not_predicted_counts_against_its_vehicle():
    split = make_split({"van/a": [], "van/b": DIRTY})
    split = replace(split, samples=tuple(replace(s, group="7") for s in split.samples))
    _, labels = label(split, predicted(photo("van/a")))
    assert {name: each.status for name, each in labels.items()} == {"van": "dirty"}


@pytest.mark.parametrize(("target", "expected"), [(0.2, 0.5), (0.4, 0.9), (0.6, 0.345), (1, 0.2)])
def test_the_suggested_score_is_the_highest_that_reaches_the_target(target, expected):
    photos = [
        photo("a", error="held back at any score"),
        photo("b", mud(2, 0.9)),
        photo("c", mud(0, 0.3456, top=1)),
        photo("d", mud(1, 0.2)),
        photo("e"),
    ]
    vehicles, labels = label(make_split(dict.fromkeys("abcde", DIRTY)), predicted(*photos))
    assert check_policy(vehicles, POLICY, labels, target)["suggested"]["min_scores"] == [expected]


@given(st.integers(0, 200), st.floats(0.3, 1))
def test_suggestions_reach_any_target_that_the_lowest_scores_reach(seed, target):
    rules = RegionRule(1, 0.5, "mud"), RegionRule(1, 0.5, "dust"), OverallRule(2, 0.5)
    policy = Policy(predicted(), rules)
    vehicles, labels = label(*random_case(seed, photos=25), policy)
    lowest = count_verdicts(vehicles, policy.with_scores([0.05] * 3), labels)
    suggested = check_policy(vehicles, policy, labels, target)["suggested"]
    assert suggested["recall"] >= min(target, lowest["recall"]) - 1e-9


@pytest.mark.parametrize("rule", [OverallRule(1, 0.5), RegionRule(1, 0.5), *POLICY.rules])
def test_whole_photo_grades_check_any_policy(rule):
    levels = {"clean": 0, "light": 1, "moderate": 2, "heavy": 3, "unsaid": -1}
    split = make_split(dict.fromkeys(levels, ()))
    samples = [
        replace(sample, stated_level=level, boxed=level == 0)
        for sample, level in zip(split.samples, levels.values(), strict=True)
    ]
    predictions, policy = predicted(*map(photo, levels)), Policy(predicted(), (rule,))
    _, labels = label(replace(split, samples=samples), predictions, policy)
    statuses = [labels[name].status for name in levels]
    assert statuses == ["clean", "clean", "dirty", "dirty", "unknown"]


def test_a_whole_photo_label_that_names_its_class_is_held_to_it():
    split = make_split({"mud": (), "dust": ()}, classes=("mud", "dust"))
    samples = [
        replace(sample, stated_level=3, boxed=False, class_grades=((index, 2),))
        for index, sample in enumerate(split.samples)
    ]
    _, labels = label(replace(split, samples=samples), predicted(photo("mud"), photo("dust")))
    assert (labels["mud"].status, labels["dust"].status) == ("dirty", "clean")


def test_annotated_boxes_of_an_ungraded_class_leave_a_vehicle_clean():
    predictions = predicted(photo("a"), ungraded_classes=["dust"])
    policy = Policy(predictions, (RegionRule(0, 0.5), OverallRule(1, 0.5)))
    split = make_split({"a": [Region(BOX, 1, -1)]}, classes=("mud", "dust"))
    assert label(split, predictions, policy)[1]["a"].status == "clean"
