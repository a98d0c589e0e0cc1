from pathlib import Path

import pytest

from ordinal_rcnn.fleet.policy import load_policy
from ordinal_rcnn.fleet.rules import OverallRule, RegionRule
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from ordinal_rcnn.structures.predictions import ModelInfo
from tests.fleet.builders import OVERALL, RULE, photo, policy_for, predicted


def test_the_example_policy_loads():
    policy = load_policy(Path(__file__).parents[2] / "docs/wash_policy.yaml", predicted())
    assert policy.rules == (OverallRule(1, 0.5), RegionRule(2, 0.5, None, 0.01))


def test_names_match_whatever_their_case(tmp_path):
    text = "rules: [{class: ' MUD', grade_at_least: Heavy, min_score: 0.05}]"
    assert policy_for(tmp_path, predicted(), text).rules == (RegionRule(2, 0.05, "mud"),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RULE.replace("mud", "mudd"), "rule 1: the model has no class 'mudd'. Did you mean 'mud'"),
        (RULE.replace("mud", ""), "no class ''"),
        (RULE.replace("moderate", "1"), "no grade '1'. Choose from: light, moderate, heavy"),
        (RULE.replace("0.5", "0.01"), "keep only scores of 0.05 or more"),
        # Each of these would make a rule that never fires, or lose one.
        (RULE.replace("0.5", "50"), "min_score: Input should be less than 1"),
        (RULE.replace("0.01", "1"), "min_area: Input should be less than 1"),
        (RULE.replace("0.5", "nan"), "min_score"),
        (RULE.replace("0.5", "0,5"), "rules.0.5"),
        (RULE + RULE.replace("mud", "dust"), "rules"),
        (RULE + "min_photo: 4", "min_photo"),
        (RULE + "min_photos: 0", "min_photos"),
        (RULE + "views: front, rear", "views: Input should be a valid list"),
        (RULE + "views: [front, ' Front']", "given twice"),
        (RULE + "views: [front, '']", "no name"),
        (RULE.replace("grade_at", "overall_at"), "takes only min_score"),
        ("rules: [{min_score: 0.5}]", "give overall_at_least, grade_at_least or a class"),
        (OVERALL.replace("moderate", "clean"), "no grade 'clean'"),
        (OVERALL.replace("0.5", "0.01"), "keep only scores of 0.05 or more"),
        (RULE + "costs: {wash: 12}", "costs.missed"),
        (RULE + "costs: {wash: -1, missed: 5}", "costs.wash"),
        ("rules: []", "at least 1 item"),
        ("", "is not a policy"),
        (RULE + "min_sharpness: 5", "give no photo's sharpness"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        policy_for(tmp_path, predicted(photo("a.jpg", sharpness=None)), text)


@pytest.mark.parametrize(("text", "ungraded"), [(RULE, ["mud"]), (OVERALL, ["mud", "dust"])])
def test_a_grade_that_the_model_never_gives_is_refused(tmp_path, text, ungraded):
    with pytest.raises(OrdinalRCNNError, match="learned no grades"):
        policy_for(tmp_path, predicted(ungraded_classes=ungraded), text)


def test_a_photos_own_grade_does_not_depend_on_the_boxes_that_were_kept():
    header = predicted(score_threshold=0.9, model=ModelInfo(grades_photos=True))
    content = {"rules": [{"overall_at_least": "light", "min_score": 0.2}]}
    assert load_policy(content, header).rules == (OverallRule(0, 0.2),)
