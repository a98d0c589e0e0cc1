import json
from dataclasses import replace

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ordinal_rcnn.evaluation import score
from ordinal_rcnn.report.metric_text import format_scores
from ordinal_rcnn.structures.annotations import Region
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from tests.evaluation.builders import (
    found,
    graded_photos,
    make_predictions,
    make_split,
    random_case,
    square,
)


def worked_example():
    gt = {"1.jpg": [(0, 0), (20, 2), (40, -1)], "2.jpg": [(0, 1), (20, 0), (40, 0)]}
    detections = {
        "1.jpg": [(0.9, 0, 0), (0.8, 1, 1), (0.7, 40, 2), (0.6, 20, 1)],
        "2.jpg": [(0.55, 60, 2), (0.4, 20, 2), (0.3, 0, 1)],
    }
    return (
        make_split({n: [Region(square(x), 0, g) for x, g in row] for n, row in gt.items()}),
        make_predictions(
            {n: [found(square(x), g, s) for s, x, g in row] for n, row in detections.items()}
        ),
    )


def even_split():
    return make_split(
        {f"{n}.jpg": [Region(square(20 * g), 0, g) for g in range(3)] for n in range(20)}
    )


def regraded(split, change):
    return make_predictions(
        {s.file_name: [found(r.bbox, change(r.grade)) for r in s.regions] for s in split.samples}
    )


def test_worked_example(monkeypatch):
    gt, predictions = worked_example()
    scores = score(gt, predictions)
    assert scores["AP50"] == pytest.approx(65.417, abs=5e-4)
    assert scores["gAP50"] == pytest.approx(42.362, abs=5e-4)
    assert scores["confusion"] == {
        "table": [[1, 0, 0], [0, 0, 0], [0, 1, 0]],
        "missed": [2, 1, 0],
        "false_alarms": [0, 1, 1],
    }
    assert (scores["recall"], scores["precision"], scores["MAE"]) == (0.5, 0.6, 0.5)
    assert "3*" in format_scores(scores)
    monkeypatch.setattr("ordinal_rcnn.evaluation.box_metrics.RARE_COUNT", 1)
    assert score(gt, predictions)["gAP50"] == pytest.approx(100 * 338 / 707)


@pytest.mark.parametrize(
    ("change", "tolerance", "expected"),
    [
        (lambda grade: grade, None, 100),
        (lambda grade: abs(grade - 1), None, 100 * 51 / 101),
        (lambda grade: abs(grade - 1), 1, 100 / 101),
        (lambda grade: 1, None, 100 * 67 / 101),
    ],
)
def test_perfect_boxes_earn_by_distance(change, tolerance, expected):
    gt = even_split()
    scores = score(gt, regraded(gt, change), tolerance=tolerance)
    assert scores["AP"] == pytest.approx(100)
    assert scores["gAP"] == pytest.approx(expected)


def test_best_constant_grade():
    gt = even_split()
    scores = score(gt, regraded(gt, lambda grade: grade))
    assert (scores["constant_grade"], round(scores["gAP_constant"])) == (1, 66)


def stock_coco(gt, predictions, category):
    labels, results = [], []
    for number, (sample, photo) in enumerate(zip(gt.samples, predictions.images, strict=True)):
        for r in sample.regions:
            label = {"category_id": category(r.class_id, r.grade), "iscrowd": r.crowd}
            label |= {"bbox": list(r.bbox), "area": r.bbox[2] * r.bbox[3]}
            labels.append({"id": len(labels) + 1, "image_id": number, **label})
        for d in photo.detections:
            result = {"category_id": category(gt.classes.index(d.class_name), d.grade)}
            results.append({"image_id": number, "bbox": list(d.bbox), "score": d.score, **result})
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in range(len(gt.samples))],
        "categories": [{"id": number} for number in range(6)],
        "annotations": labels,
    }
    coco.createIndex()
    run = COCOeval(coco, coco.loadRes(results), "bbox")
    run.evaluate()
    run.accumulate()
    run.summarize()
    return [None if value < 0 else 100 * value for value in run.stats[:6]]


@pytest.mark.parametrize("seed", range(3))
def test_ap_is_stock_coco(seed):
    gt, predictions = random_case(seed)
    scores = score(gt, predictions)
    ours = [scores[name] for name in ("AP", "AP50", "AP75", "APs", "APm", "APl")]
    assert ours == pytest.approx(stock_coco(gt, predictions, lambda class_id, _: class_id))
    gt, predictions = random_case(seed, odd_boxes=False)
    flat = stock_coco(gt, predictions, lambda class_id, grade: 3 * class_id + grade)
    assert score(gt, predictions)["AP_strict"] == pytest.approx(flat[0])


def test_crowds_and_ungraded_boxes_cost_nothing():
    regions = [Region(square(0), 0, 1), Region(square(50), 0, -1)]
    gt = make_split({"a.jpg": [*regions, Region(square(100, 90), 0, 0, crowd=True)]})
    boxes = [found(square(0), 1, 0.6), found(square(50), 1), found(square(120), 1)]
    scores = score(gt, make_predictions({"a.jpg": boxes}))
    for name in ("AP", "gAP", "AP_strict"):
        assert scores[name] == pytest.approx(100)
    assert (scores["precision"], scores["matched"]) == (1, 1)


@pytest.mark.filterwarnings("error")
def test_undefined_metrics_are_none():
    nothing = make_predictions({"a.jpg": []})
    blind = score(make_split({"a.jpg": [Region(square(0), 0, 1)]}), nothing)
    assert (blind["AP"], blind["gAP"], blind["recall"], blind["MAE"]) == (0, 0, 0, None)
    clean = score(make_split({"a.jpg": []}), nothing)
    assert (clean["AP"], clean["gAP"], clean["recall"]) == (None, None, None)
    ungraded = score(make_split({"a.jpg": [Region(square(0), 0, -1)]}), nothing)
    assert (ungraded["AP"], ungraded["gAP"], ungraded["AP_strict"]) == (0, None, None)
    for scores in (blind, clean, ungraded):
        json.dumps(scores, allow_nan=False)
        assert "toy_val" in format_scores(scores)


def test_a_released_whole_photo_model_is_graded_by_class():
    gt, _ = graded_photos([3], [0])
    whole = found(square(0, 400), 1, 0.3, "object")
    scores = score(gt, make_predictions({"0.jpg": [whole]}, ["object"]))
    assert (scores["AP"], scores["gAP"], scores["MAE"], scores["whole_photo"]) == (
        None,
        None,
        1,
        True,
    )
    assert "AP" not in format_scores(scores)


def test_an_overall_grade_fills_the_grade_metrics_of_a_split_with_no_box():
    scores = score(*graded_photos([0, 1, 2, 3, 3], [0, 1, 2, 1, 0]))
    assert (scores["recall"], scores["precision"], scores["MAE"]) == (0.75, 1, pytest.approx(2 / 3))


def test_box_metrics_rest_on_the_boxed_photos_alone():
    gt, predictions = random_case(0, photos=30)
    samples = [
        replace(s, regions=(), boxed=False, stated_level=2) if n % 3 == 0 else s
        for n, s in enumerate(gt.samples)
    ]
    gt = replace(gt, samples=tuple(samples))
    mixed, alone = score(gt, predictions), score(gt.boxed(), predictions)
    for name in ("gAP", "AP", "AP_strict", "per_class", "confusion", "boxed_photos"):
        assert mixed[name] == alone[name]
    assert (mixed["photos"], mixed["boxed_photos"]) == (30, 20)


def test_a_detection_with_no_grade_finds_its_box_and_earns_no_grade_credit():
    gt = make_split({"a.jpg": [Region(square(0), 0, 0)]})
    boxes = [found(square(0), None), found(square(50), None, 0.6)]
    scores = score(gt, make_predictions({"a.jpg": boxes}, ungraded_classes=["mud"]))
    assert (scores["AP"], scores["AP_strict"], scores["MAE"]) == (pytest.approx(100), 0, None)
    assert (scores["gAP"], scores["precision"]) == (pytest.approx(100 / 101), 0.5)


def test_detections_in_an_ignored_area_count_for_nothing():
    gt = make_split({"a.jpg": [Region(square(0), 0, 1)]})
    gt = replace(gt, samples=(replace(gt.samples[0], ignored=(square(100, 90),)),))
    boxes = [found(square(0), 1, 0.6), found(square(120), 1)]
    assert score(gt, make_predictions({"a.jpg": boxes}))["precision"] == 1


def test_a_crowded_photo_is_warned_of():
    gt = make_split({"a.jpg": [Region(square(3 * n, 2), 0, 0) for n in range(101)]})
    scores = score(gt, regraded(gt, lambda grade: grade))
    assert scores["recall"] == 100 / 101
    assert "Only 100 detections" in scores["notes"][0]


@pytest.mark.parametrize("options", [{"tolerance": 0}, {"threshold": 0.01}, {"threshold": 50}])
def test_senseless_settings_are_refused(options):
    with pytest.raises(OrdinalRCNNError):
        score(*worked_example(), **options)
