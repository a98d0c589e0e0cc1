import pytest

from ordinal_rcnn.fleet.policy import find_blind_spots
from ordinal_rcnn.fleet.runs import decide_batch
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from ordinal_rcnn.structures.photo_prediction import Detection, PhotoPrediction
from ordinal_rcnn.structures.predictions import ModelInfo, PassedOver
from ordinal_rcnn.structures.vehicles import read_manifest
from tests.evaluation.builders import SIDE, square
from tests.fleet.builders import BOX, OVERALL, RULE, graded, mud, photo, policy_for, predicted

CLEAN = photo("v/clean.jpg")


@pytest.fixture
def run(tmp_path):
    def run(*photos, policy=RULE, manifest=None, patterns=(), **header):
        predictions = predicted(*photos, **header)
        if manifest:
            (tmp_path / "m.csv").write_text(f"file_name,vehicle\n{manifest}", encoding="utf-8")
            manifest = read_manifest(tmp_path / "m.csv")
        policy = policy_for(tmp_path, predictions, policy)
        decisions, run.notes = decide_batch(predictions, policy, manifest, patterns)
        return {decision.vehicle.name: decision for decision in decisions}

    return run


def verdicts(decisions):
    return {name: decision.verdict for name, decision in decisions.items()}


@pytest.mark.parametrize(
    ("second", "verdict", "reason"),
    [
        (photo("v/a", mud(1, 0.5)), "act", "moderate mud (score 0.50, 1% of the photo)"),
        (photo("v/a", mud(1), mud(2, 0.6)), "act", "heavy mud (score 0.60"),
        (photo("v/a", mud(1), brightness=5), "act", "also v/a is too dark"),
        (photo("v/a", mud(1, bbox=square(0)), width=None), "act", "(score 0.90)"),
        (photo("v/a", error="cut short"), "retake", "v/a is unreadable (cut short)"),
        (photo("v/a", error=""), "retake", "unreadable"),
        (photo("v/a", error="gone", error_code="missing"), "retake", "v/a is missing (gone)"),
        (PhotoPrediction(file_name="v/a"), "retake", "has no result"),
        (photo("v/a", brightness=0), "retake", "too dark (brightness 0, needs 30)"),
        (photo("v/a", mud(0, top=1), crispness=0.2), "retake", "too blurred"),
        (photo("v/a", mud(0, top=2)), "review", "mud looks light but could be heavy"),
        (photo("v/a", mud(0)), "ok", "2 photos"),
        (photo("v/a", mud(2, 0.49), mud(0, 0.49, top=2)), "ok", ""),
        (photo("v/a", mud(2, bbox=square(0, 39))), "ok", ""),
        (photo("v/a", mud(2, name="dust")), "ok", ""),
    ],
)
def test_the_first_verdict_that_applies(run, second, verdict, reason):
    decision = run(CLEAN, second)["v"]
    assert decision.verdict == verdict
    assert reason in decision.reason
    assert decision.photo == (None if verdict == "ok" else second)


@pytest.mark.parametrize(
    ("key", "fields", "verdict"),
    [
        ("min_photos: 3", {}, "retake"),
        ("min_photos: 2", {}, "ok"),
        ("min_brightness: 100", {"brightness": 99}, "retake"),
        ("min_brightness: 0", {"brightness": 0}, "ok"),
        ("min_sharpness: 5", {"sharpness": None}, "retake"),
        ("", {"sharpness": None, "crispness": None}, "ok"),
        ("", {"sharpness": 9, "crispness": None}, "retake"),
        ("max_glare: 0.9", {"glare": None}, "retake"),
    ],
)
def test_photo_limits(run, key, fields, verdict):
    assert run(CLEAN, photo("v/a", **fields), policy=RULE + key)["v"].verdict == verdict


def test_the_most_urgent_come_first(run):
    decisions = run(
        photo("a/1"),
        photo("b/1", mud(0, 0.9, top=1)),
        photo("c/1", mud(0, 0.6, top=2)),
        photo("d/1", error="gone"),
        photo("e/1", mud(1, 0.7)),
        photo("f/1", mud(1, 0.99)),
        photo("g/1", mud(2, 0.6)),
    )
    assert "".join(decisions) == "gfedcba"


def test_where_a_vehicle_comes_from(run):
    decisions = run(
        photo("x/car1-a.jpg", group="g"),
        photo("x/car2-a.jpg", group="g"),
        photo("x/b.jpg", group="g"),
        photo("Van 7/c.jpg"),
        photo("van 7/closeups/d.jpg"),
        photo("e.jpg"),
        manifest="car1-a.jpg,listed",
        patterns=[r"^(car\d)-"],
    )
    sizes = {name: len(decision.vehicle.photos) for name, decision in decisions.items()}
    assert sizes == {"listed": 1, "car2": 1, "g": 1, "Van 7": 2, "e.jpg": 1}
    assert [note.split("(")[1][0] for note in run.notes[:3]] == ["5", "4", "1"]


def test_a_vehicle_that_was_not_wholly_seen_is_never_ok(run):
    rows = "a.jpg,whole\nb.jpg,part\nc.jpg,part\nd.jpg,lost\n,never"
    decisions = run(photo("a.jpg"), photo("b.jpg"), manifest=rows)
    assert verdicts(decisions) == dict.fromkeys(["part", "lost", "never"], "retake") | {
        "whole": "ok"
    }
    assert decisions["part"].reason.startswith("c.jpg is missing")
    assert decisions["never"].words == "Photo is missing"


def test_an_empty_folder_is_a_vehicle_with_no_photos(run):
    empty = [
        PassedOver(file_name=name, reason="", code="empty_folder") for name in ("w/end/", "v/more/")
    ]
    assert verdicts(run(CLEAN, passed_over=empty)) == {"w": "retake", "v": "ok"}


def test_a_row_left_blank_is_a_photo_not_taken(run):
    assert verdicts(run(CLEAN, manifest="v/clean.jpg,van7\n,van7")) == {"van7": "retake"}


def test_a_photo_that_the_manifest_forgot_counts_against_its_folders_vehicle(run):
    decisions = run(CLEAN, photo("v/extra.jpg", mud(2)), manifest="v/clean.jpg,12가3456")
    assert verdicts(decisions) == {"12가3456": "act"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("front.jpg,van7", "could be any of a/front.jpg, b/front.jpg"),
        ("other.jpg,van7", "none of the predicted photos"),
    ],
)
def test_a_manifest_that_could_misplace_a_photo_is_refused(run, rows, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        run(photo("a/front.jpg"), photo("b/front.jpg"), manifest=rows)


@pytest.mark.parametrize(
    ("photos", "expected"),
    [
        ([photo("a", mud(0), unfamiliar=0)], []),
        ([photo("a")], ["a photo of something else can pass"]),
        (
            [photo("a", Detection(bbox=BOX, class_name="mud", score=1, grade=0), unfamiliar=0)],
            ["1 region cannot be found doubtful"],
        ),
        ([photo("a", brightness=None, unfamiliar=0)], ["cannot be found too dark (1): a"]),
    ],
)
def test_blind_spots(tmp_path, photos, expected):
    predictions = predicted(*photos)
    notes = find_blind_spots(policy_for(tmp_path, predictions), predictions.images)
    for note, text in zip(notes, [*expected, "never change a verdict (1): dust"], strict=True):
        assert text in note


GRADING = {"model": ModelInfo(grades_photos=True)}


@pytest.mark.parametrize(
    ("entry", "verdict", "words"),
    [
        (graded("v/a", 0.1, 0.1, 0.2, 0.6), "act", "Heavy overall"),
        (graded("v/a", 0.1, 0.1, 0.7, 0.1, boxes=[mud(1, 0.4)]), "act", "Moderate mud"),
        # No one level is likely, but moderate or above is.
        (graded("v/a", 0.4, 0.1, 0.25, 0.25), "act", "Possibly moderate overall"),
        (graded("v/a", 0.4, 0.11, 0.25, 0.24), "review", "Possibly heavy overall"),
        (graded("v/a", 0.9, 0, 0.1, 0), "review", "Possibly moderate overall"),
        (graded("v/a", 0.91, 0, 0.09, 0), "ok", "No dirt found in 1 photo"),
        (graded("v/a", 0.1, 0.9, 0, 0), "ok", "Nothing worse than light dirt in 1 photo"),
        (graded("v/a", 0.1, 0.6, 0.3, 0, interval=(1, 2)), "review", "Possibly moderate overall"),
        (
            graded("v/a", 0.7, 0.3, 0, 0, interval=(0, 1), boxes=[mud(2)]),
            "ok",
            "Nothing to act on in 1 photo",
        ),
    ],
)
def test_an_overall_rule_reads_the_chance_of_at_least_its_level(run, entry, verdict, words):
    decision = run(entry, policy=OVERALL, **GRADING)["v"]
    assert (decision.verdict, decision.words) == (verdict, words)


@pytest.mark.parametrize(
    ("box", "verdict"),
    [
        (mud(1), "act"),
        (mud(0), "ok"),
        (mud(0, top=1), "review"),
        (mud(2, 0.4), "review"),
        (mud(2, 0.09), "ok"),
    ],
)
def test_an_overall_rule_serves_a_model_that_has_only_boxes(run, box, verdict):
    assert run(photo("v/a", box), policy=OVERALL)["v"].verdict == verdict


@pytest.mark.parametrize("key", ["overall_at_least", "grade_at_least"])
def test_whole_photo_findings_that_share_their_score_do_not_clear_a_vehicle(run, key):
    classes = ["mud", "dust", "salt"]
    boxes = [mud(2, 0.46, bbox=square(0, SIDE), name=name) for name in classes]
    policy = f"rules: [{{{key}: heavy, min_score: 0.5}}]"
    decisions = run(photo("v/a", *boxes), photo("w/a", boxes[0]), policy=policy, classes=classes)
    assert verdicts(decisions) == {"v": "act", "w": "review" if key == "overall_at_least" else "ok"}


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        ("grade_at_least: light", "ok"),
        ("overall_at_least: light", "ok"),
        ("class: dust", "act"),
        ("class: dust, grade_at_least: light", "act"),
    ],
)
def test_an_ungraded_class_counts_only_where_a_rule_names_it(run, rule, verdict):
    box = Detection(bbox=BOX, class_name="dust", score=0.9, grade=None)
    policy = f"rules: [{{{rule}, min_score: 0.5}}]"
    decision = run(photo("v/a", box), policy=policy, ungraded_classes=["dust"])["v"]
    assert decision.verdict == verdict
    assert decision.words == "Dust" or "never change a verdict (1): dust" in run.notes[-1]


def test_reasons_are_structured_and_in_plain_words(run):
    worst = mud(2, 0.7)
    photos = photo("v/a", mud(1)), photo("v/b", mud(1), worst), photo("v/c", brightness=1)
    decision = run(*photos)["v"]
    first = decision.reasons[0]
    assert (first.class_name, first.grade, first.file_name) == ("mud", 2, "v/b")
    assert (decision.words, first.regions) == ("Heavy mud", (worst,))
    assert decision.boxes == [(BOX, 2)]
    assert (decision.reasons[-1].kind, decision.reasons[-1].file_name) == ("dark", "v/c")
    assert "light" in decision.advice


@pytest.mark.parametrize(
    ("probs", "boxes", "words", "drawn"),
    [((0, 0, 0, 1), (0, 1), "Heavy mud", [2, 0]), ((0, 0, 1, 0), (2,), "Moderate mud", [2])],
)
def test_the_worst_box_is_drawn_no_lighter_than_the_words_say(run, probs, boxes, words, drawn):
    dirty = graded("v/a", *probs, boxes=[mud(k, 0.4, bbox=(50 * k, 0, 40, 40)) for k in boxes])
    decision = run(dirty, policy=OVERALL, **GRADING)["v"]
    assert (decision.words, [grade for _, grade in decision.boxes]) == (words, drawn)


@pytest.mark.parametrize(
    "rule", ["grade_at_least: moderate", "class: mud", "class: mud, min_coverage: 0.5"]
)
@pytest.mark.parametrize(
    ("entry", "keys", "verdict"),
    [
        (graded("v/a", 0, 0, 0, 1), "", "review"),
        (graded("v/a", 0, 0, 0, 1, boxes=[mud(2, 0.3)]), "", "review"),
        (graded("v/a", 0, 0, 0, 1), "review_probability: 1\n", "ok"),
        (graded("v/a", 0, 1, 0, 0), "", "ok"),
        # The box accounts for the photo's grade, and the policy lets so small a one pass.
        (graded("v/a", 0, 0, 0, 1, boxes=[mud(2)]), "", "ok"),
    ],
)
def test_a_dirty_photo_with_no_box_is_doubted_by_rules_on_boxes(run, rule, entry, keys, verdict):
    policy = f"{keys}rules: [{{{rule}, min_score: 0.5, min_area: 0.2}}]"
    assert run(entry, policy=policy, **GRADING)["v"].verdict == verdict


@pytest.mark.parametrize(("probs", "verdict"), [([0.8, 0.2, 0], "review"), ([0.95, 0.05, 0], "ok")])
def test_a_box_with_no_interval_is_doubted_by_its_probabilities(run, probs, verdict):
    box = Detection(bbox=BOX, class_name="mud", score=0.9, grade=0, grade_probs=probs)
    assert run(photo("v/a", box))["v"].verdict == verdict


@pytest.mark.parametrize(
    ("probs", "reason"),
    [
        ((0, 0, 0.48, 0.52), "heavy overall (probability 0.52)"),
        ((0.1, 0.1, 0.5, 0.3), "moderate overall (probability 0.80 of moderate or worse)"),
    ],
)
def test_a_probability_is_that_of_the_grade_beside_it(run, probs, reason):
    assert run(graded("v/a", *probs), policy=OVERALL, **GRADING)["v"].reason == reason


@pytest.mark.parametrize("policy", [OVERALL, "rules: [{grade_at_least: heavy, min_score: 0.5}]"])
def test_a_dataset_with_no_classes_finds_dirt_and_not_objects(run, policy):
    dirty = graded("v/a", 0, 0, 0, 1, boxes=[mud(2, name="object")])
    decision = run(dirty, policy=policy, classes=["object"], **GRADING)["v"]
    assert decision.words == "Heavy dirt" and "object" not in decision.reason


@pytest.mark.parametrize(
    ("measure", "off"),
    [({"unfamiliar": 1}, "max_unfamiliar: 1"), ({"resolution": 0.2}, "min_resolution: 0")],
)
def test_nothing_counts_in_a_photo_that_the_model_cannot_judge(run, measure, off):
    photos = photo("v/a", mud(2), **measure), photo("w/a", **measure)
    assert verdicts(run(*photos)) == {"v": "retake", "w": "retake"}
    assert verdicts(run(*photos, policy=f"{off}\n{RULE}")) == {"v": "act", "w": "ok"}
    assert run(photos[0], photo("v/b", mud(1)))["v"].words == "Moderate mud"
