from dataclasses import replace

import numpy as np
import pytest

from ordinal_rcnn.evaluation import match, score
from ordinal_rcnn.evaluation.analysis import analyse, sweep_thresholds, worst_box_scores
from ordinal_rcnn.evaluation.bootstrap import Bootstrap
from ordinal_rcnn.evaluation.scores import to_plain
from ordinal_rcnn.structures.annotations import Region
from tests.evaluation.builders import (
    found,
    graded_photos,
    make_predictions,
    make_split,
    random_case,
    square,
)


def test_the_sweep_agrees_with_scoring_at_each_threshold():
    gt, predictions = random_case(1)
    predictions.images[0].detections[0].score = 0.5
    result = to_plain(sweep_thresholds(match(gt, predictions)))
    for point in result["points"][::15]:
        scores = score(gt, predictions, threshold=point["threshold"])
        for name in ("precision", "recall", "MAE"):
            assert point[name] == pytest.approx(scores[name])
    assert result["recommended"]["F1"] == max(point["F1"] for point in result["points"])


def test_worst_grade_of_photos_and_vehicles():
    def regions(*grades):
        return [Region(square(20 * n), 0, grade) for n, grade in enumerate(grades)]

    gt = make_split({"a1": regions(0, 2), "a2": [], "b1": regions(1), "c1": regions(0, -1)})
    gt = replace(gt, samples=tuple(replace(s, group=s.file_name[0]) for s in gt.samples))
    boxes = {"a1": [found(square(0), 1)], "a2": [found(square(0), 2)], "c1": []}
    boxes["b1"] = [found(square(0), 1, 0.2)]
    metrics = worst_box_scores(match(gt, make_predictions(boxes)), 0.5)
    assert np.argwhere(metrics["photo"]["confusion"]).tolist() == [[0, 3], [2, 0], [3, 2]]
    assert np.argwhere(metrics["vehicle"]["confusion"]).tolist() == [[2, 0], [3, 3]]
    assert metrics["vehicle"]["left_out"] == 1
    assert metrics["vehicle"]["at_least"]["moderate"] == {"count": 2, "recall": 0.5, "precision": 1}


def scores_of(gt, predictions, resamples=200, **options):
    return analyse(match(gt, predictions), Bootstrap(gt, resamples), **options)


def test_a_model_that_only_knows_the_source_does_not_beat_its_baseline():
    true = [0] * 18 + [1] * 2 + [2] * 14 + [3] * 6
    columns = [{"source": "fleet" if n < 20 else "stock", "time": str(n)} for n in range(40)]
    scores = scores_of(*graded_photos(true, [0] * 20 + [2] * 20, columns=columns))
    constant, by_source = scores["overall_baselines"].values()  # `time` would learn by heart
    assert constant["figures"]["overall_QWK"]["value"] == pytest.approx(0)
    assert constant["difference"]["overall_QWK"]["verdict"] == "better"
    assert by_source["description"] == "by source: clean for fleet, moderate for stock"
    assert by_source["difference"]["overall_QWK"]["verdict"] == "no clear difference"
    stock = scores["overall_slices"]["source"]["stock"]
    assert (stock["photos"], stock["QWK"]["value"], stock["MAE"]["value"]) == (20, 0, 0.3)
    assert stock["MAE"]["low"] < 0.3 < stock["MAE"]["high"]


def test_no_mistake_among_few_vehicles_is_no_proof():
    scores = scores_of(*graded_photos(*[[0] * 20 + [2] * 20] * 2))
    assert scores["intervals"]["overall_found_moderate"]["low"] == pytest.approx(0.832, abs=1e-3)
    assert scores["intervals"]["overall_clean_called_light"]["high"] > 0.15


def test_vehicles_are_counted_once_each():
    photos = [("a", 3, 0), ("a", 2, 1), ("b", 2, 0), ("c", 2, 3), ("d", 0, 2), ("d", 0, 2)]
    groups, true, predicted = zip(*photos, ("e", 0, 0), ("f", 1, 2), strict=True)
    vehicles = scores_of(*graded_photos(true, predicted, groups))["overall_vehicles"]
    assert (vehicles["vehicles"], vehicles["clean"]) == (6, 2)
    assert vehicles["washed_from"]["moderate"] == {
        **{"dirty": 3, "missed": 2, "called_clean": 1},
        **{"clean_washed": 1, "lighter": 1, "lighter_washed": 1},
    }


def test_nobody_is_washed_for_a_grade_that_is_named_clean():
    gt, predictions = graded_photos([1, 1, 2, 2], [0, 2, 2, 2], grades=("Clean", "dirty"))
    vehicles = scores_of(gt, predictions)["overall_vehicles"]
    assert (vehicles["clean"], list(vehicles["washed_from"])) == (2, ["dirty"])
    assert vehicles["washed_from"]["dirty"]["clean_washed"] == 1


def test_two_models_are_compared_on_whole_photos():
    true = [0, 1, 2, 3] * 10
    gt, good = graded_photos(true, true)
    poor = match(gt, graded_photos(true, [3] * 40)[1])
    difference = scores_of(gt, good, other=poor)["against"]["difference"]
    for name in ("QWK", "MAE", "dirty_MAE", "clean_called_heavy"):
        assert difference[f"overall_{name}"]["verdict"] == "better"
