import numpy as np
import pytest

from ordinal_rcnn.inference.postprocess import to_detections
from ordinal_rcnn.structures.calibration import Calibration
from ordinal_rcnn.structures.detections import RawDetections
from ordinal_rcnn.structures.predictions import empty_predictions
from tests.inference.stub import make_card

RAW = RawDetections(
    np.float32([[0, 0, 1, 1], [10.004, 20, 40.126, 60], [0, 0, 2, 2]]),
    np.float32([0.35, 0.9, 0.349]),
    np.array([0, 1, 0]),
    np.float32([[1, 1e-9, 0], [0.45, 0.15, 0.4], [1, 0, 0]]),
)


def test_detections_are_sorted_cut_and_decoded():
    best, other = to_detections(RAW, make_card(), 0.35)  # as a float32, 0.35 is a little less
    assert (best.bbox, best.class_name, best.score) == ((10, 20, 30.13, 40), "=1+1", 0.9)
    assert (best.grade, best.grade_name, best.grade_interval) == (1, "moderate", None)
    assert other.grade_probs == [1, 1e-9, 0]
    assert to_detections(RAW, make_card().model_copy(update={"decoder": "mode"}))[0].grade == 0


def test_a_calibration_comes_before_decoding():
    calibration = Calibration(
        temperature=0.1, coverage=0.9, cutoffs=[0.1] * 3, class_thresholds={"진흙": 0.4}
    )
    card = make_card(calibration)
    best = to_detections(RAW, card)[0]
    sharpened = np.array([0.45, 0.15, 0.4]) ** 10
    assert best.grade_probs == pytest.approx(sharpened / sharpened.sum(), rel=1e-4)
    assert (best.grade, best.grade_interval) == (0, (0, 2))
    assert to_detections(RAW, card, 0.95) == []
    header = empty_predictions(card)
    assert (header.class_thresholds, header.model.calibration) == ({"진흙": 0.4}, calibration)
