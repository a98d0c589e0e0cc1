import math

import pytest
import torch
from dlordinal import losses as dlordinal

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.ordinal import SORDLoss
from tests.ordinal import builders as b


def test_golden_target():
    expected = [0.0675, 0.1834, 0.4984, 0.1834, 0.0675]
    assert b.make_head("sord", 5).method.targets[2].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("k", "sharpness"), [(2, 1.0), (3, 0.5), (8, 3.0)])
def test_agrees_with_dlordinal(k, sharpness):
    sord = b.make_head("sord", k, SORD__SHARPNESS=sharpness).method
    logits, grades = b.random_logits(k, k)
    expected = dlordinal.SORDLoss(sharpness, k, grades)(logits, grades).item()
    assert b.mean_loss(sord, logits, grades) == pytest.approx(expected, rel=1e-5)
    assert SORDLoss(sharpness=sharpness)(logits, grades).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("distance", "from_the_middle"),
    [
        ("absolute", [1, 0, 6]),
        ("squared", [1, 0, 36]),
        ("squared_log", [math.log(2) ** 2, 0, math.log(4) ** 2]),
    ],
)
def test_distances_between_uneven_values(distance, from_the_middle):
    sord = b.make_head("sord", 3, SORD__DISTANCE=distance, SORD__GRADE_VALUES="[1, 2, 8]").method
    torch.testing.assert_close(sord.targets[1], (-1.0 * torch.tensor(from_the_middle)).softmax(0))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"SORD__DISTANCE": "square"}, "Did you mean 'squared'"),
        ({"SORD__SHARPNESS": 0}, "above 0"),
        ({"SORD__GRADE_VALUES": [1, 2]}, "Give 3 rising numbers"),
        ({"SORD__GRADE_VALUES": [1, 3, 2]}, "Give 3 rising numbers"),
        ({"SORD__GRADE_VALUES": ["a", "b", "c"]}, "Give 3 rising numbers"),
        ({"SORD__GRADE_VALUES": [0, 1, 2], "SORD__DISTANCE": "squared_log"}, "numbers above 0"),
    ],
)
def test_bad_settings_are_refused(keys, message):
    with pytest.raises(OrdinalRCNNError, match=f"MODEL.ORDINAL_HEAD.SORD.*{message}"):
        b.make_head("sord", 3, **keys)
