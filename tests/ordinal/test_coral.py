import pytest
import torch
from coral_pytorch.dataset import levels_from_labelbatch, proba_to_label
from coral_pytorch.layers import CoralLayer
from coral_pytorch.losses import coral_loss

from ordinal_rcnn.structures.grades import decode
from tests.ordinal import builders as b


def test_golden_value():
    loss = b.mean_loss(b.make_method("coral", 5), b.GOLDEN_LOGITS, b.GOLDEN_GRADES)
    assert loss == pytest.approx(1.765932, abs=1e-6)


@pytest.mark.parametrize("k", [2, 3, 8])
def test_agrees_with_coral_pytorch(k):
    coral, theirs = b.make_method("coral", k), CoralLayer(8, k)
    theirs.coral_weights.weight.data = coral.linear.weight.data
    theirs.coral_bias.data = coral(torch.zeros(1, 8), None)[0].data
    features, grades = b.random_logits(8, k)
    logits = coral(features, None)
    torch.testing.assert_close(logits, theirs(features))
    expected = coral_loss(logits, levels_from_labelbatch(grades, k))
    assert b.mean_loss(coral, logits, grades) == pytest.approx(expected.item())
    assert torch.equal(decode(coral.probs(logits)), proba_to_label(logits.sigmoid()))


def test_it_starts_at_the_mean_grade_with_room_for_a_middle_one():
    coral = b.make_method("coral", 5, prior=torch.tensor([0.4, 0.35, 0.15, 0.05, 0.05]))
    assert coral.probs(coral(torch.zeros(1, 8), None))[0, 1] > 0.6
