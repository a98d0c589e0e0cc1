from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, log_loss

from ordinal_rcnn.evaluation import match, score
from ordinal_rcnn.evaluation.against import changed_photos
from ordinal_rcnn.evaluation.mistakes import find_mistakes
from ordinal_rcnn.evaluation.probabilities import interval_metrics, probability_metrics
from ordinal_rcnn.evaluation.slices import (
    MAX_VALUES,
    box_slices,
    column_slices,
    worst_grade_metrics,
)
from ordinal_rcnn.evaluation.sweep import sweep
from ordinal_rcnn.structures.records import Region
from tests.evaluation.builders import found, make_predictions, make_split, random_case, square


def test_each_mistake_has_one_kind():
    classes = ("mud", "dust")
    regions = [Region(square(x), 0, 0) for x in (0, 20, 40, 60, 80, 100)]
    boxes = [
        found(square(0), 0),
        found(square(1), 0, 0.8),
        found(square(20), 1),
        found(square(40), 2),
        found(square(66), 0),
        found(square(80), 0, name="dust"),
        found(square(200), 0),
        found(square(100), 0, 0.3),
    ]
    truth = make_split({"a.jpg": regions}, classes)
    mistakes = find_mistakes(match(truth, make_predictions({"a.jpg": boxes}, classes)), 0.5)
    assert {kind: [m[1:] for m in cases] for kind, cases in mistakes.items()} == {
        "duplicate": [(1, 0)],
        "wrong_grade": [(3, 2), (2, 1)],
        "poor_box": [(4, 3)],
        "wrong_class": [(5, 4)],
        "background": [(6, None)],
        "missed": [(None, 5)],
    }


def test_the_sweep_agrees_with_scoring_at_each_threshold():
    truth, predictions = random_case(1)
    predictions.images[0].detections[0].score = 0.5
    result = sweep(match(truth, predictions))
    for point in result["points"][::15]:
        scores = score(truth, predictions, threshold=point["threshold"])
        for name in ("precision", "recall", "MAE"):
            assert point[name] == pytest.approx(scores[name])
    assert result["recommended"]["F1"] == max(point["F1"] for point in result["points"])


def test_a_slice_scores_like_its_photos_alone():
    truth, predictions = random_case(2, photos=40)
    columns = [{"site": "north" if n % 3 else "", "time": str(n)} for n in range(40)]
    samples = [replace(s, columns=row) for s, row in zip(truth.samples, columns, strict=True)]
    slices = column_slices(match(replace(truth, samples=tuple(samples)), predictions), 0.5, None)
    alone = score(replace(truth, samples=truth.samples[::3]), predictions)
    for name in ("photos", "matched", "gAP", "AP50", "recall", "MAE"):
        assert slices["site"]["(blank)"][name] == pytest.approx(alone[name])
    assert slices["time"][f"({40 - MAX_VALUES} other values)"]["photos"] == 40 - MAX_VALUES


def test_box_slices():
    regions = [Region(square(0), 0, 0), Region(square(20, 50), 0, 2), Region(square(80, 50), 0, 2)]
    boxes = [found(square(0), 0), found(square(20, 50), 0)]
    slices = box_slices(match(make_split({"a": regions}), make_predictions({"a": boxes})), 0.5)
    for key, expected in (
        ("grade", [(1, 1, 0), (0, None, None), (2, 0.5, 2)]),
        ("size", [(1, 1, 0), (2, 0.5, 2), (0, None, None)]),
    ):
        assert [(r["boxes"], r["recall"], r["MAE"]) for r in slices[key].values()] == expected


def test_worst_grade_of_photos_and_vehicles():
    def regions(*grades):
        return [Region(square(20 * n), 0, grade) for n, grade in enumerate(grades)]

    truth = make_split({"a1": regions(0, 2), "a2": [], "b1": regions(1), "c1": regions(0, -1)})
    truth = replace(truth, samples=tuple(replace(s, group=s.file_name[0]) for s in truth.samples))
    boxes = {"a1": [found(square(0), 1)], "a2": [found(square(0), 2)], "c1": []}
    boxes["b1"] = [found(square(0), 1, 0.2)]
    figures = worst_grade_metrics(match(truth, make_predictions(boxes)), 0.5)
    assert np.argwhere(figures["photo"]["confusion"]).tolist() == [[0, 3], [2, 0], [3, 2]]
    assert np.argwhere(figures["vehicle"]["confusion"]).tolist() == [[2, 0], [3, 3]]
    assert figures["vehicle"]["left_out"] == 1
    assert figures["vehicle"]["at_least"]["moderate"] == {"count": 2, "recall": 0.5, "precision": 1}


def test_probability_metrics():
    rng = np.random.default_rng(0)
    probs, true = rng.dirichlet(np.ones(3), 50), rng.integers(3, size=50)
    figures = probability_metrics(probs, true)
    assert figures["NLL"] == pytest.approx(log_loss(true, probs))
    assert figures["Brier"] == pytest.approx(brier_score_loss(true, probs))

    figures = probability_metrics(
        np.array([[0.75, 0.25, 0]] * 2 + [[0, 0, 1]]), np.array([0, 2, 2])
    )
    assert figures["ECE"] == pytest.approx(2 * 0.25 / 3)
    assert figures["RPS"] == pytest.approx((0.25**2 + 0.75**2 + 1) / 2 / 3)


def test_interval_metrics():
    figures = interval_metrics(np.array([[0, 1], [1, 1], [0, 2]]), np.array([0, 0, 2]), 3)
    assert (figures["coverage"], figures["mean_width"]) == (pytest.approx(2 / 3), 2)
    assert figures["coverage_by_grade"] == [0.5, None, 1]


def test_changed_photos_come_by_size_of_change():
    truth = make_split({name: [Region(square(0), 0, 0)] for name in "abcd"})
    right, near = [found(square(0), 0)], [found(square(0), 1)]
    ours = match(truth, make_predictions({"a": right, "b": right, "c": near, "d": right}))
    theirs = match(truth, make_predictions({"a": near, "b": [], "c": right, "d": right}))
    changed = changed_photos(ours, theirs, 0.5, None)
    assert [row["file_name"] for row in changed["better"]["photos"]] == ["b", "a"]
    assert changed["worse"]["photos"] == [{"file_name": "c", "mistakes": 0.5, "other_mistakes": 0}]
