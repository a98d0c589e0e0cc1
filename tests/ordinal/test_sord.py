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
    logits, grades = b.random_logits(k, k)
    expected = dlordinal.SORDLoss(sharpness, k, grades)(logits, grades).item()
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
    labels = SORDLoss(distance=distance, grade_values=[1, 2, 8]).soft_labels(3).float()
    torch.testing.assert_close(labels[1], (-1.0 * torch.tensor(from_the_middle)).softmax(0))


def test_the_registered_method_has_the_same_loss_and_reads_the_config():
    sord = b.make_head("sord", 3, SORD__GRADE_VALUES="[1, 2, 8]").method
    logits, grades = b.random_logits(3, 3)
    expected = SORDLoss(grade_values=[1, 2, 8])(logits, grades).item()
    assert b.mean_loss(sord, logits, grades) == pytest.approx(expected)
    with pytest.raises(OrdinalRCNNError, match=r"ORDINAL_HEAD\.SORD, .*Give 3 rising numbers"):
        b.make_head("sord", 3, SORD__GRADE_VALUES=[1, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"distance": "square"}, "Did you mean 'squared'"),
        ({"sharpness": 0}, "above 0"),
        ({"grade_values": [1, 3, 2]}, "Give 3 rising numbers"),
        ({"grade_values": ["a", "b", "c"]}, "Give 3 rising numbers"),
        ({"grade_values": [0, 1, 2], "distance": "squared_log"}, "numbers above 0"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        SORDLoss(**arguments)(*b.random_logits(3, 3))
