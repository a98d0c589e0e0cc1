"""Coverage, findings off the subject, and unfamiliar photos."""

import numpy as np
import pytest

from ordinal_rcnn.fleet.policy import load_policy
from ordinal_rcnn.fleet.policy_check import covers_sample
from ordinal_rcnn.fleet.runs import decide_batch
from ordinal_rcnn.fleet.thresholds import score_vehicles
from ordinal_rcnn.structures import masks
from ordinal_rcnn.structures.annotations import Region, Sample
from ordinal_rcnn.structures.calibration import Calibration
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from ordinal_rcnn.structures.photo_prediction import Detection, Subject
from ordinal_rcnn.structures.predictions import ModelInfo
from tests.evaluation.builders import SIDE
from tests.fleet.builders import graded, map_of, mud, photo, predicted

COVERAGE = {"rules": [{"grade_at_least": "moderate", "min_coverage": 0.2}]}
HEAVY = {"rules": [{"grade_at_least": "heavy", "min_score": 0.5}]}
TOP_HALF = masks.from_patch(np.ones((SIDE // 2, SIDE)), 0, 0, (SIDE, SIDE))


def strip(start, share):
    return (start * SIDE, 0, share * SIDE, SIDE)


def decide_photo(policy, entry):
    run = predicted(entry)
    (decision,), notes = decide_batch(run, load_policy(policy, run))
    return decision, " ".join(notes)


@pytest.mark.parametrize(
    ("second", "verdict"),
    [
        (mud(2, bbox=strip(0.5, 0.1)), "act"),
        (mud(2, bbox=strip(0.05, 0.1)), "ok"),  # within the first
        (mud(2, 0.4, bbox=strip(0.5, 0.1)), "ok"),
        (mud(0, bbox=strip(0.5, 0.1)), "ok"),
        (mud(0, top=1, bbox=strip(0.5, 0.1)), "review"),
    ],
)
def test_regions_add_up_to_a_coverage(second, verdict):
    decision, _ = decide_photo(COVERAGE, photo("a.jpg", mud(1, bbox=strip(0, 0.15)), second))
    assert decision.verdict == verdict
    assert verdict == "ok" or "oderate mud on 25% of the photo" in decision.words


def test_coverage_is_of_the_subject_and_a_stated_one_counts():
    region = mud(1, bbox=(0, 0, 0.3 * SIDE, SIDE / 2))
    assert decide_photo(COVERAGE, photo("a.jpg", region))[0].verdict == "ok"
    outlined = photo("a.jpg", region, subject=Subject(segmentation=TOP_HALF, share=0.5))
    assert decide_photo(COVERAGE, outlined)[0].words == "Moderate mud on 30% of the vehicle"
    assert decide_photo(COVERAGE, photo("a.jpg", coverage={"moderate": 0.3}))[0].verdict == "act"


@pytest.mark.parametrize(
    ("share", "grade", "covers"), [(0.3, 1, True), (0.1, 1, False), (0.3, -1, None)]
)
def test_the_labels_coverage(share, grade, covers):
    (rule,) = load_policy(COVERAGE, model := predicted()).rules
    sample = Sample("a", "a", SIDE, SIDE, "a", (Region(strip(0, share), 0, grade),))
    assert covers_sample(rule, sample, ["mud"], model) is covers


@pytest.mark.parametrize("grade", ["light", "moderate"])
def test_an_ungraded_class_adds_to_no_coverage_in_labels_or_in_predictions(grade):
    content = {"rules": [{"grade_at_least": grade, "min_coverage": 0.2}]}
    litter = Detection(bbox=strip(0.5, 0.4), class_name="dust", score=0.9, grade=None)
    entry = photo("a.jpg", mud(1, bbox=strip(0, 0.1)), litter)
    run = predicted(entry, ungraded_classes=["dust"])
    policy = load_policy(content, run)
    assert decide_batch(run, policy)[0][0].verdict == "ok"
    regions = Region(strip(0, 0.1), 0, 1), Region(strip(0.5, 0.4), 1, -1)
    sample = Sample("a", "a", SIDE, SIDE, "a", regions)
    assert covers_sample(policy.rules[0], sample, run.classes, run) is False


def test_a_photos_grade_alone_leaves_its_coverage_open():
    (rule,) = load_policy(COVERAGE, model := predicted()).rules
    sample = Sample("a", "a", SIDE, SIDE, "a", boxed=False, stated_level=3)
    assert covers_sample(rule, sample, ["mud"], model) is None


def test_a_coverage_that_cannot_be_measured_is_taken_to_be_enough():
    unsized = photo("a.jpg", mud(1), width=None, height=None)
    assert decide_photo(COVERAGE, unsized)[0].verdict == "act"


@pytest.mark.parametrize(
    ("off_subject", "verdict"), [("ignore", "ok"), ("Review", "review"), ("", "review")]
)
@pytest.mark.parametrize("by_boxes", [True, False])
def test_what_lies_off_the_subject_never_acts_and_is_always_reported(
    off_subject, verdict, by_boxes
):
    whole = graded("x", 0, 0, 0, 1).overall
    subject = Subject(
        segmentation=TOP_HALF, share=0.5, outside=[mud(2)], overall_with_outside=whole
    )
    entry = graded("a.jpg", 1, 0, 0, 0, subject=subject)
    rules = HEAVY if by_boxes else {"rules": [{"overall_at_least": "heavy", "min_score": 0.5}]}
    keys = rules | {"off_subject": off_subject} if off_subject else rules
    decision, notes = decide_photo(keys, entry)
    assert (decision.verdict, decision.words) == (verdict, "Heavy mud, but off the vehicle")
    assert ("are `ok` only because" in notes) == (verdict == "ok")
    scores = score_vehicles([decision.vehicle], load_policy(keys, predicted(entry)), {"a.jpg": [0]})
    assert scores.verdicts([0.5])[1].item() == (verdict == "ok")


@pytest.mark.parametrize(("unfamiliar", "verdict"), [(0.99, "ok"), (1, "retake"), (None, "retake")])
def test_an_unfamiliar_photo_is_a_retake(unfamiliar, verdict):
    run = predicted(photo("v/a.jpg", unfamiliar=0), photo("v/b.jpg", unfamiliar=unfamiliar))
    (decision,), _ = decide_batch(run, load_policy(HEAVY | {"max_unfamiliar": 0.99}, run))
    assert decision.verdict == verdict and bool(decision.advice) == (verdict == "retake")
    by_default = decide_batch(run, load_policy(HEAVY, run))[0][0].verdict
    assert by_default == ("retake" if unfamiliar == 1 else "ok")
    assert decide_batch(run, load_policy(HEAVY | {"max_unfamiliar": 1}, run))[0][0].verdict == "ok"


def test_max_unfamiliar_needs_a_model_that_gives_it():
    policy = HEAVY | {"max_unfamiliar": 0.99}
    for run in (predicted(photo("a.jpg")), predicted()):
        with pytest.raises(OrdinalRCNNError, match="ordinal-rcnn calibrate"):
            load_policy(policy, run)
    scaled = Calibration(temperature=1, coverage=0.9, cutoffs=[0, 0, 0], distances=[1])
    assert (
        load_policy(policy, predicted(model=ModelInfo(calibration=scaled)))
        .photo_limits[-1]
        .explicit
    )


def left(share, *tails):
    return map_of(((0, 0, share * SIDE, SIDE), tails))


LOOSE = mud(1, bbox=strip(0, 0.6))


@pytest.mark.parametrize(
    ("keys", "grade_map", "boxes", "verdict", "words"),
    [
        ({}, left(0.3, 1, 1, 0), [], "act", "Moderate dirt on 30% of the photo"),
        ({}, left(0.3, 1, 1, 0), [LOOSE], "act", "Moderate mud on 30% of the photo"),
        ({}, left(0.1, 1, 1, 0), [LOOSE], "ok", ""),  # the box overstates it
        ({}, left(0.3, 1, 0.3, 0), [], "review", "Possibly moderate dirt on 30% of the photo"),
        ({}, left(0.3, 1, 0.05, 0), [], "ok", ""),
        ({}, left(0.3, 0.4, 0.4, 0), [], "ok", ""),
        ({}, left(0.3, 0, 0, 0), [LOOSE], "review", "Possibly moderate mud on 60% of the photo"),
        ({"min_score": 0.3}, left(0.3, 0.4, 0.4, 0), [], "act", "Moderate dirt on 29%"),
        ({"min_score": 0.8}, left(0.3, 0.7, 0.7, 0), [], "ok", ""),
        ({"class": "mud"}, left(0.3, 1, 1, 0), [], "ok", ""),
        ({"class": "mud"}, left(0.1, 1, 1, 0), [LOOSE], "act", "Moderate mud on 60%"),
        ({"min_area": 0.1}, left(0.1, 1, 1, 0), [LOOSE], "act", "Moderate mud on 60%"),
    ],
)
def test_coverage_reads_the_map_unless_the_rule_is_about_regions(
    keys, grade_map, boxes, verdict, words
):
    policy = {"rules": [COVERAGE["rules"][0] | keys]}
    decision, _ = decide_photo(policy, photo("a.jpg", *boxes, grade_map=grade_map))
    assert decision.verdict == verdict and decision.words.startswith(words)


@pytest.mark.parametrize(
    ("bbox", "verdict", "words"),
    [
        ((0, 0, 120, 200), "act", "Moderate dirt on 30% of the vehicle"),
        ((0, 240, 400, 160), "review", "Moderate dirt on 40% of the photo, but off the vehicle"),
    ],
)
def test_the_maps_coverage_is_of_the_subject(bbox, verdict, words):
    subject = Subject(segmentation=TOP_HALF, share=0.5)
    entry = photo("a.jpg", grade_map=map_of((bbox, (1, 1, 0))), subject=subject)
    decision, _ = decide_photo(COVERAGE, entry)
    assert (decision.verdict, decision.words) == (verdict, words)


@pytest.mark.parametrize(("tails", "verdict"), [((1, 1, 0), "ok"), ((0, 0, 0), "review")])
def test_a_dirty_photo_is_in_doubt_if_its_map_does_not_account_for_it(tails, verdict):
    entry = graded("a.jpg", 0, 0, 1, 0, boxes=[mud(1)], grade_map=left(0.1, *tails))
    run = predicted(entry, model=ModelInfo(grades_photos=True))
    assert decide_batch(run, load_policy(COVERAGE, run))[0][0].verdict == verdict
