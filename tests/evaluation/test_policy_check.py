from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ordinal_rcnn.core.records import Region
from ordinal_rcnn.decisions.policy import Policy
from ordinal_rcnn.decisions.rules import RegionRule
from ordinal_rcnn.decisions.vehicles import gather_vehicles
from ordinal_rcnn.decisions.verdicts import decide
from ordinal_rcnn.evaluation.policy_check import label_vehicles, score_decisions, suggest_policy
from tests.decisions.builders import BOX, mud, photo, predicted
from tests.evaluation.builders import make_split, random_case, square

POLICY = Policy(predicted(), (RegionRule(1, 0.5, "mud", 0.01),))
DIRTY = [Region(BOX, 0, 2)]


def labelled(split, predictions, policy=POLICY):
    vehicles, _ = gather_vehicles(predictions)
    return vehicles, label_vehicles(split, predictions, vehicles, policy)[0]


def test_verdicts_against_the_truth():
    cases = {
        "caught": (DIRTY, [mud(1)]),
        "reviewed": (DIRTY, [mud(0, top=1)]),
        "missed": (DIRTY, []),
        "needless": ([Region(BOX, 0, 0)], [mud(2)]),
        "speck": ([Region(square(0), 0, 2)], []),
        "ungraded": ([Region(BOX, 0, -1)], [mud(2)]),
    }
    truth = {name: regions for name, (regions, _) in cases.items()} | {"unseen": DIRTY}
    photos = [photo(name, *boxes) for name, (_, boxes) in cases.items()] + [photo("unlabelled")]
    vehicles, labels = labelled(make_split(truth), predicted(*photos))
    scores = score_decisions(decide(vehicles, POLICY), labels)
    table = scores.pop("table")
    assert scores == {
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
    _, labels = labelled(split, predicted(photo("van/a")))
    assert {name: label.truth for name, label in labels.items()} == {"van": "dirty"}


@pytest.mark.parametrize(("target", "expected"), [(0.2, 0.5), (0.4, 0.9), (0.6, 0.345), (1, 0.2)])
def test_the_suggested_score_is_the_highest_that_reaches_the_target(target, expected):
    photos = [
        photo("a", error="held back at any score"),
        photo("b", mud(2, 0.9)),
        photo("c", mud(0, 0.3456, top=1)),
        photo("d", mud(1, 0.2)),
        photo("e"),
    ]
    vehicles, labels = labelled(make_split(dict.fromkeys("abcde", DIRTY)), predicted(*photos))
    assert suggest_policy(vehicles, labels, POLICY, target, 0.05).rules[0].min_score == expected


@given(st.integers(0, 200), st.floats(0.3, 1))
def test_suggestions_reach_any_target_that_the_lowest_scores_reach(seed, target):
    def recall(policy):
        return score_decisions(decide(vehicles, policy), labels)["recall"]

    policy = Policy(
        predicted(), (RegionRule(1, 0.5, "mud"), RegionRule(1, 0.5, "dust"), RegionRule(2, 0.5))
    )
    vehicles, labels = labelled(*random_case(seed, photos=25), policy)
    lowest = replace(policy, rules=tuple(replace(rule, min_score=0.05) for rule in policy.rules))
    suggested = suggest_policy(vehicles, labels, policy, target, 0.05)
    assert recall(suggested) >= min(target, recall(lowest)) - 1e-9
