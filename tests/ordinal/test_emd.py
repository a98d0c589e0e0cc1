import pytest
import torch
from dlordinal.losses import EMDLoss

from tests.ordinal import builders as b


@pytest.mark.parametrize("k", [2, 3, 8])
def test_agrees_with_dlordinal(k):
    logits, grades = b.random_logits(k, k)
    expected = EMDLoss(num_classes=k)(logits, grades).item()
    assert b.mean_loss(b.make_method("emd", k), logits, grades) == pytest.approx(expected)


def test_a_sure_answer_costs_its_distance():
    losses = b.make_method("emd", 4).loss(100 * torch.eye(4), torch.ones(4, dtype=int))
    assert losses.tolist() == pytest.approx([1, 0, 1, 2])
