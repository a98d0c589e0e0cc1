"""The places that a verdict shows, on the wash list and in the depot."""

import io
import re

import numpy as np
import pytest
from PIL import Image

from ordinal_rcnn import decide
from ordinal_rcnn.fleet.policy import load_policy
from ordinal_rcnn.fleet.verdicts import decide_photo
from ordinal_rcnn.report.drawing import grade_colors
from ordinal_rcnn.report.tint import stencil
from ordinal_rcnn.structures import masks
from ordinal_rcnn.structures.grade_map import GradeMap
from ordinal_rcnn.structures.photo_prediction import Subject
from ordinal_rcnn.structures.predictions import ModelInfo
from tests.evaluation.builders import SIDE
from tests.fleet.builders import BOX, graded, map_of, mud, predicted
from tests.fleet.service.harness import CLEAN, running, stub_predictor

OVERALL = {"rules": [{"overall_at_least": "moderate", "min_score": 0.5}]}
REGIONS = {"rules": [{"grade_at_least": "moderate", "min_score": 0.5}]}
GRADING = ModelInfo(grades_photos=True)
LIGHT, MODERATE, HEAVY = grade_colors(3)
FAINT = map_of(((40, 240, 120, 120), (0.9, 0.3, 0.2)))
MARKED = map_of(((40, 240, 120, 120), (0.9, 0.9, 0.2)))
WHOLE = mud(1, bbox=(0, 0, SIDE, SIDE))


def decided(entry, policy=OVERALL):
    return decide_photo(entry, load_policy(policy, predicted(entry, model=GRADING)))


@pytest.mark.parametrize(
    ("entry", "policy", "verdict", "areas"),
    [
        (graded("a", 0, 0, 1, 0, grade_map=MARKED), OVERALL, "act", [(0, True), (1, True)]),
        (graded("a", 0, 0, 1, 0, grade_map=FAINT), OVERALL, "act", [(0, True), (1, False)]),
        (graded("a", 0.7, 0, 0.3, 0, grade_map=FAINT), OVERALL, "review", [(0, True), (1, False)]),
        (graded("a", 0, 0, 1, 0, boxes=[mud(0, 0.1)]), OVERALL, "act", [(1, False)]),
        (graded("a", 0, 0, 1, 0, boxes=[mud(0, 0.4)]), OVERALL, "act", []),  # the box is drawn
        (graded("a", 0, 0, 1, 0, boxes=[mud(1)], grade_map=FAINT), REGIONS, "act", [(0, True)]),
        (
            graded("a", 0, 0, 1, 0, boxes=[WHOLE], grade_map=FAINT),
            REGIONS,
            "act",
            [(0, True), (1, False)],
        ),
        (graded("a", 0, 1, 0, 0, grade_map=FAINT), OVERALL, "ok", [(0, True)]),
        (graded("a", 1, 0, 0, 0, grade_map=MARKED), OVERALL, "ok", []),
        (graded("a", 0, 1, 0, 0, grade_map=FAINT, brightness=1), OVERALL, "retake", []),
    ],
)
def test_the_areas_of_each_verdict(entry, policy, verdict, areas):
    decision = decided(entry, policy)
    assert decision.verdict == verdict
    assert [area[1:] for area in decision.areas_on(entry)] == areas


def test_an_ok_does_not_deny_what_its_picture_tints():
    decision = decided(graded("a", 0, 1, 0, 0, grade_map=MARKED))
    assert decision.words == "Nothing worse than moderate dirt in 1 photo"
    assert decided(graded("a", 1, 0, 0, 0, grade_map=MARKED)).words == "No dirt found in 1 photo"


def test_dirt_off_the_vehicle_is_tinted_only_if_the_verdict_rests_on_it():
    top = masks.from_patch(np.ones((200, SIDE)), 0, 0, (SIDE, SIDE))
    whole = graded("a", 0, 0, 1, 0).overall
    subject = Subject(segmentation=top, share=0.5, overall_with_outside=whole)
    both = map_of(((40, 240, 120, 120), (1, 1, 0)), ((40, 40, 80, 80), (0.4, 0.3, 0)))
    for probs, verdict, is_below in (((1, 0, 0, 0), "review", True), ((0, 0, 1, 0), "act", False)):
        entry = graded("a", *probs, grade_map=both, subject=subject)
        decision = decided(entry)
        flags = np.array(stencil(decision.areas_on(entry)[-1], (SIDE, SIDE)))
        assert (decision.verdict, flags[300, 100], flags[80, 80]) == (
            verdict,
            is_below,
            not is_below,
        )


def test_stacked_findings_get_one_box_in_its_own_grades_colour():
    boxes = [mud(1, 0.9), mud(1, 0.8, name="dust")]
    assert decided(graded("a", 0, 0, 0, 1, boxes=boxes, grade_map=FAINT)).boxes == [(BOX, 1)]


def marks(page):
    """Return the colours of a page's tints, and of its dashed contours."""
    dashed = re.findall(r'likeliest"><path [^>]*><path stroke="(#\w+)"', page)
    return set(re.findall(r'<path fill="(#\w+)" d="M\d', page)), set(dashed)


def test_the_wash_list_and_the_notebook_show_the_place_of_a_low_threshold(tmp_path):
    Image.new("RGB", (SIDE, SIDE), "grey").save(tmp_path / "a.png")
    run = predicted(graded("a.png", 0.7, 0, 0.3, 0, grade_map=FAINT), model=GRADING, root=tmp_path)
    policy = {"rules": [{"overall_at_least": "moderate", "min_score": 0.2}]}
    result = decide(run, policy, output=tmp_path / "out")
    assert result.verdicts == {"a.png": "act"}
    page = (tmp_path / "out/decisions.html").read_text(encoding="utf-8")
    assert marks(page) == ({LIGHT}, {MODERATE}) and "(dashed: the likeliest place)" in page
    ((jpeg, _),) = result._figures()
    pixels = np.array(Image.open(io.BytesIO(jpeg)), int)[33:433]
    assert (pixels[240:360, 40:160, 0] - pixels[240:360, 40:160, 1] > 60).sum() > 200


def mapping_predictor(monkeypatch):
    """Grades every photo heavy, and marks its left half as moderate."""
    predictor, tails = stub_predictor(grades_photos=True), np.zeros((3, 6, 8))
    tails[:, :, :4] = np.reshape((0.9, 0.9, 0.3), (3, 1, 1))
    fields = {"grade_map": GradeMap.of(tails), "overall": graded("a", 0, 0, 0, 1).overall}
    fields["detections"] = [mud(1, bbox=(0, 0, 80, 50))]
    predict = predictor.predict_or_error
    monkeypatch.setattr(
        predictor, "predict_or_error", lambda *a, **k: predict(*a, **k).model_copy(update=fields)
    )
    return predictor, fields["grade_map"]


def test_the_depot_keeps_the_map_and_staffs_grade_adds_no_place(tmp_path, monkeypatch):
    predictor, grade_map = mapping_predictor(monkeypatch)
    policy = "rules: [{overall_at_least: moderate, min_score: 0.5}]"
    with running(tmp_path, policy=policy, predictor=predictor, redact=[]) as service:
        answer = service.inspect("van", CLEAN)
        address = f"/inspections/{answer['id']}"
        (stored,) = service.http.get(f"/v1{address}").json()["photos"]
        assert GradeMap(**stored["grade_map"]) == grade_map

        picture = service.http.get(f"{address}/photos/0/large.jpg").content
        pixels = np.array(Image.open(io.BytesIO(picture)).convert("L"))
        assert pixels[:48, :35].std() > 12 > 8 > pixels[:48, 45:].std()

        for grade, expected in [
            (None, ({LIGHT, MODERATE}, {HEAVY})),
            ("heavy", ({LIGHT, MODERATE}, set())),
            ("light", ({LIGHT}, set())),
            ("clean", (set(), set())),
        ]:
            service.grade(answer, 0, grade)
            for page in ("/?show=all", address):
                assert marks(service.http.get(page).text) == expected
