from dataclasses import replace

import pytest

from ordinal_rcnn.evaluation import match, score
from ordinal_rcnn.evaluation.scores import to_plain
from ordinal_rcnn.evaluation.slices import MAX_VALUES, slice_boxes, slice_boxes_by_column
from ordinal_rcnn.structures.annotations import Region
from tests.evaluation.builders import (
    found,
    make_predictions,
    make_split,
    random_case,
    square,
)


def test_a_slice_scores_like_its_photos_alone():
    gt, predictions = random_case(2, photos=40)
    columns = [{"site": "north" if n % 3 else "", "time": str(n)} for n in range(40)]
    samples = [replace(s, columns=row) for s, row in zip(gt.samples, columns, strict=True)]
    slices = slice_boxes_by_column(match(replace(gt, samples=tuple(samples)), predictions), 0.5)
    alone = score(replace(gt, samples=gt.samples[::3]), predictions)
    for name in ("photos", "matched", "gAP", "AP50", "recall", "MAE"):
        assert slices["site"]["(blank)"][name] == pytest.approx(alone[name])
    assert slices["time"][f"({40 - MAX_VALUES} other values)"]["photos"] == 40 - MAX_VALUES


def test_box_slices():
    regions = [Region(square(0), 0, 0), Region(square(20, 50), 0, 2), Region(square(80, 50), 0, 2)]
    boxes = [found(square(0), 0), found(square(20, 50), 0)]
    slices = slice_boxes(match(make_split({"a": regions}), make_predictions({"a": boxes})), 0.5)
    for key, expected in (
        ("grade", [(1, 1, 0), (0, None, None), (2, 0.5, 2)]),
        ("size", [(1, 1, 0), (2, 0.5, 2), (0, None, None)]),
    ):
        assert [
            (r["boxes"], r["recall"], r["MAE"]) for r in to_plain(slices[key]).values()
        ] == expected
