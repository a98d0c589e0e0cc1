from dataclasses import replace

import pytest

from ordinal_rcnn.evaluation import match, score_matches
from ordinal_rcnn.evaluation.baselines import box_baselines
from ordinal_rcnn.structures.annotations import Region
from tests.evaluation.builders import (
    found,
    make_predictions,
    make_split,
    square,
)


def sized_split(sides):
    regions = [Region(square(100 * grade, side), 0, grade) for grade, side in enumerate(sides)]
    return make_split({f"{n}.jpg": regions for n in range(20)})


def test_baselines_regrade_the_same_boxes():
    gt = sized_split([10, 30, 90])
    boxes = {s.file_name: [found(r.bbox, 0) for r in s.regions] for s in gt.samples}
    matches = match(gt, make_predictions(boxes))

    graders = box_baselines(matches)
    assert score_matches(graders["size_only"][0])["gAP"] == pytest.approx(100)
    assert "other vehicles" in graders["size_only"][1]
    assert (graders["constant"][0].detections.grade == 1).all()

    reversed_sizes = replace(sized_split([90, 30, 10]), name="toy_train")
    misled, description = box_baselines(matches, reversed_sizes)["size_only"]
    assert score_matches(misled)["MAE"] == pytest.approx(4 / 3)
    assert "toy_train" in description


def test_size_only_never_learns_from_the_vehicle_that_it_grades():
    photos = {
        f"{grade}.jpg": [Region(square(15 * n, 4 + 4 * grade), 0, grade) for n in range(20)]
        for grade in range(3)
    }
    gt = make_split(photos)
    boxes = {name: [found(r.bbox, 0) for r in regions] for name, regions in photos.items()}
    size_only, _ = box_baselines(match(gt, make_predictions(boxes)))["size_only"]
    assert score_matches(size_only)["accuracy"] == 0
