import pytest
import torch
from coral_pytorch.dataset import levels_from_labelbatch, proba_to_label
from coral_pytorch.losses import coral_loss

from ordinal_rcnn.structures.grades import decode
from tests.ordinal import builders as b


@pytest.mark.parametrize("k", [2, 3, 8])
def test_free_logits_have_the_loss_and_the_count_of_coral_pytorch(k):
    ornn, (logits, grades) = b.make_method("ornn", k), b.random_logits(k - 1, k)
    assert ornn.linear.weight.shape == (k - 1, 8)
    expected = coral_loss(logits, levels_from_labelbatch(grades, k))
    assert b.mean_loss(ornn, logits, grades) == pytest.approx(expected.item())
    assert torch.equal(decode(ornn.probs(logits)), proba_to_label(logits.sigmoid()))


def test_cuts_out_of_order_or_equal_give_a_distribution():
    above = torch.tensor([[0.2, 0.9, 0.6], [0.7, 0.7, 0.1]])
    expected = torch.tensor([[0.1, 0.3, 0.4, 0.2], [0.3, 0, 0.6, 0.1]])
    torch.testing.assert_close(b.make_method("ornn", 4).probs(above.logit()), expected)
