import itertools
import re

import numpy as np
import pytest

from ordinal_rcnn.fleet import thresholds
from ordinal_rcnn.fleet.check_text import tabulate_check
from ordinal_rcnn.fleet.policy import Costs, Policy
from ordinal_rcnn.fleet.policy_check import check_policy, count_verdicts
from ordinal_rcnn.fleet.rules import OverallRule, RegionRule
from ordinal_rcnn.fleet.thresholds import VehicleScores, estimate_costs
from tests.evaluation.builders import make_split, random_case
from tests.fleet.builders import mud, photo, predicted
from tests.fleet.test_policy_check import DIRTY, label

COSTS = Costs(wash=12, missed=60, review=1)


def priced(*rules):
    return Policy(predicted(), rules, costs=COSTS)


def cost_by_deciding(vehicles, policy, labels):
    dirty, clean, _ = count_verdicts(vehicles, policy, labels)["table"].values()
    total = 12 * (dirty["act"] + clean["act"]) + 60 * (dirty["ok"] + dirty["no verdict"])
    total += 13 * (dirty["review"] + dirty["retake"]) + clean["review"] + clean["retake"]
    return total / (sum(dirty.values()) + sum(clean.values()))


def test_each_outcome_has_its_price():
    cases = {
        "washed": (DIRTY, photo("washed", mud(2, 0.9))),
        "missed": (DIRTY, photo("missed", mud(2, 0.3))),
        "reviewed": (DIRTY, photo("reviewed", mud(0, top=1))),
        "needless": ([], photo("needless", mud(2, 0.6))),
        "retaken": ([], photo("retaken", error="cut short")),
        "clean": ([], photo("clean", mud(2, 0.1))),
    }
    split = make_split({name: gt for name, (gt, _) in cases.items()})
    policy = priced(RegionRule(1, 0.5))
    vehicles, labels = label(split, predicted(*(each for _, each in cases.values())), policy)
    costs = check_policy(vehicles, policy, labels, 0.9)["costs"]
    totals = {"policy": 98, "cheapest": 50, "wash_all": 72, "wash_none": 180}
    assert {name: 6 * costs[name]["cost"]["value"] for name in totals} == pytest.approx(totals)
    assert costs["cheapest"]["min_scores"][0]["value"] == 0.21  # the middle of 0.11 to 0.30
    assert [costs["policy"][key] for key in ("missed", "needless", "looked_at")] == [1, 1, 2]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "rules", [[OverallRule(2, 0.5)], [RegionRule(2, 0.5, n) for n in ("mud", "dust")]]
)
def test_no_scores_are_cheaper_when_decided_in_full(seed, rules, monkeypatch):
    monkeypatch.setattr(thresholds, "RESAMPLES", 5)
    policy = priced(*rules)
    vehicles, labels = label(*random_case(seed, photos=20), policy)
    cheapest = check_policy(vehicles, policy, labels, 0.9)["costs"]["cheapest"]
    best = policy.with_scores([score["value"] for score in cheapest["min_scores"]])
    assert cheapest["cost"]["value"] == pytest.approx(cost_by_deciding(vehicles, best, labels))
    for scores in itertools.product([0.1, 0.3, 0.5, 0.7, 0.9], repeat=len(rules)):
        other = cost_by_deciding(vehicles, policy.with_scores(scores), labels)
        assert cheapest["cost"]["value"] <= other + 1e-9


def test_the_interval_of_a_rule_that_changes_nothing_holds_every_score():
    scores = np.array([[0.8, -1], [0.2, -1]] * 20)
    vehicles = VehicleScores(scores, scores, scores > 0.5)
    costs = estimate_costs(vehicles, priced(OverallRule(1, 0.5), RegionRule(2, 0.5)), COSTS)
    spans = [(each["low"], each["high"]) for each in costs["cheapest"]["min_scores"]]
    assert spans == [(0.21, 0.8), (0.05, 0.99)]


def test_calibrated_scores_give_the_threshold_of_decision_theory():
    rng = np.random.default_rng(0)
    scores = rng.random((3000, 1))
    vehicles = VehicleScores(scores, scores, rng.random((3000, 1)) < scores)
    cheapest = estimate_costs(vehicles, priced(OverallRule(1, 0.5)), COSTS)["cheapest"]
    (threshold,) = cheapest["min_scores"]
    assert 0.1 < threshold["low"] <= COSTS.wash / COSTS.missed <= threshold["high"] < 0.3
    assert cheapest["cost"]["low"] < 10.8 < cheapest["cost"]["high"]
    assert cheapest["unseen_cost"] > cheapest["cost"]["value"]


@pytest.mark.parametrize(
    ("dirty_scores", "clean_scores", "opening"),
    [
        ([0.9, 0.3], [0.1, 0.1], "Set min_score to 0.21 for"),
        ([0.9, 0.9], [0.1, 0.1], "Keep this policy: at 6.00 a vehicle, it saves 6.00"),
        ([0.9, 0.01], [0.9, 0.01], "Washing all vehicles is cheaper"),
    ],
)
def test_the_recommendation_is_the_cheapest_option(
    dirty_scores, clean_scores, opening, monkeypatch
):
    monkeypatch.setattr(thresholds, "RESAMPLES", 20)
    cases = [(DIRTY, score) for score in dirty_scores] + [([], score) for score in clean_scores]
    cases = {str(n): case for n, case in enumerate(cases * 10)}
    split = make_split({name: gt for name, (gt, _) in cases.items()})
    run = predicted(*(photo(name, mud(2, score, top=2)) for name, (_, score) in cases.items()))
    policy = priced(RegionRule(1, 0.5))
    vehicles, labels = label(split, run, policy)
    check = check_policy(vehicles, policy, labels, 0.9) | {"split": "val"}
    assert check["recommendation"].startswith(opening)
    assert "recall" not in str(tabulate_check(check, policy))  # those thresholds may cost more
    if opening.startswith("Set"):
        followed = cost_by_deciding(vehicles, policy.with_scores([0.21]), labels)
        saving = cost_by_deciding(vehicles, policy, labels) - followed
        stated = float(re.search(r"saves about ([\d.]+)", check["recommendation"])[1])
        assert 0.9 * saving < stated <= saving


@pytest.mark.parametrize(("clean", "words"), [(0, "Label clean ones"), (1, "Keep this policy")])
def test_a_policy_is_not_recommended_on_dirty_vehicles_alone(clean, words):
    cases = {"dirty": (DIRTY, 0.9)} | ({"clean": ([], 0.1)} if clean else {})
    split = make_split({name: gt for name, (gt, _) in cases.items()})
    run = predicted(*(photo(name, mud(2, score, top=2)) for name, (_, score) in cases.items()))
    policy = Policy(predicted(), (RegionRule(1, 0.5),))
    vehicles, labels = label(split, run, policy)
    assert words in check_policy(vehicles, policy, labels, 0.9)["recommendation"]
