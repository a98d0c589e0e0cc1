import pytest
import torch
from coral_pytorch.dataset import corn_label_from_logits
from coral_pytorch.losses import corn_loss
from dlordinal import losses as dlordinal

from ordinal_rcnn.ordinal import CORNHead, CORNLoss
from ordinal_rcnn.structures.grades import decode
from tests.ordinal import builders as b


def test_golden_values():
    corn = b.make_method("corn", 5)
    assert corn.normalizer(b.GOLDEN_GRADES).sum() == 8
    assert b.mean_loss(corn, b.GOLDEN_LOGITS, b.GOLDEN_GRADES) == pytest.approx(0.336298, abs=1e-6)
    assert decode(corn.probs(b.GOLDEN_LOGITS)).tolist() == [2, 1, 3]


@pytest.mark.parametrize("k", [2, 3, 8])
def test_agrees_with_coral_pytorch_and_dlordinal(k):
    corn, (logits, grades) = b.make_method("corn", k), b.random_logits(k - 1, k)
    loss = b.mean_loss(corn, logits, grades)
    assert loss == pytest.approx(corn_loss(logits, grades, k).item())
    assert loss == pytest.approx(dlordinal.CORNLoss(k)(logits, grades).item())
    assert loss == pytest.approx(CORNLoss()(logits, grades).item())
    assert torch.equal(CORNHead(8, k).decode(logits), corn_label_from_logits(logits))


def test_the_grade_head_divides_by_the_active_cuts():
    head = b.make_head("corn", 5)
    head.method.register_forward_hook(lambda *_: b.GOLDEN_LOGITS)
    assert head.loss(*b.regions(3), b.GOLDEN_GRADES).item() == pytest.approx(0.336298, abs=1e-6)
