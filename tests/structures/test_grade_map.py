"""Storing, resampling and measuring a map of grades."""

import numpy as np
import pytest
from pydantic import ValidationError

from ordinal_rcnn.structures import masks
from ordinal_rcnn.structures.grade_map import GradeMap


def test_probabilities_survive_json_to_within_a_byte():
    tails = np.random.default_rng(0).uniform(-0.2, 1.2, (3, 16, 21))
    stored = GradeMap.model_validate_json(GradeMap.of(tails).model_dump_json())
    assert stored.tails() == pytest.approx(tails.clip(0, 1), abs=0.51 / 255)


@pytest.mark.parametrize(
    ("shape", "data"),
    [
        ((1, 2, 2), "AAAA"),
        ((1, 1, 3), "AA A"),
        ((1, 1, 3), "진흙"),
        ((0, 1, 1), ""),
        ((3,), "AAAA"),
    ],
)
def test_data_that_does_not_fit_its_shape_is_refused(shape, data):
    with pytest.raises(ValidationError):
        GradeMap(shape=shape, data=data)


def test_resampling_takes_a_width_and_a_height_and_aligns_the_cells_centres():
    tails = GradeMap.of(np.array([[[0.0, 1.0]]])).tails((4, 3))
    assert tails == pytest.approx(np.tile([0, 0.25, 0.75, 1], (1, 3, 1)))


def test_points_keep_the_grades_in_order_and_exceed_no_cell():
    cells = np.random.default_rng(0).choice([0, 0.4], (3, 16, 21))
    points = GradeMap.of(cells).points()
    assert (np.diff(points, axis=0) <= 0).all()
    assert points.min() == 0 and points.max() == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("width", "share"),
    [
        (None, 0.25),
        (200, 0.5),
        (50, 1),
        (0, 0.25),  # an empty mask must not hide the dirt
    ],
)
def test_points_measure_a_share_of_a_mask_or_of_the_photo(width, share):
    cells = np.zeros((1, 15, 20))
    cells[..., :5] = 1
    flags = np.tile(np.arange(400) < (width or 0), (300, 1))
    within = None if width is None else masks.from_patch(flags, 0, 0, (400, 300))
    assert (GradeMap.of(cells).points(within) >= 0.5).mean() == pytest.approx(share, abs=0.01)
