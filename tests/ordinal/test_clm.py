import pytest
import torch
from dlordinal.output_layers import CLM

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.ordinal import CLMHead, OrdinalCrossEntropyLoss
from tests.ordinal import builders as b


@pytest.mark.parametrize("k", [3, 8])
def test_agrees_with_dlordinal(k):
    torch.manual_seed(0)
    clm, theirs = CLMHead(8, k), CLM(k, "logit", min_distance=0.0)
    clm.gaps.data = 0.1 * torch.randn(k - 1)
    thresholds = clm.thresholds().detach()
    theirs.thresholds_b_.data, theirs.thresholds_a_.data = thresholds[:1], thresholds.diff().sqrt()
    features, grades = b.random_logits(8, k)
    outputs, expected = clm(features), theirs(clm.linear(features))
    torch.testing.assert_close(clm.probs(outputs), expected)
    likelihoods = expected[torch.arange(40), grades]
    torch.testing.assert_close(clm.loss(outputs, grades), -likelihoods.log(), rtol=1e-3, atol=1e-3)
    loss = OrdinalCrossEntropyLoss()(outputs, grades)
    torch.testing.assert_close(loss, -likelihoods.log().mean(), rtol=1e-3, atol=1e-3)


def test_no_parameters_put_the_thresholds_out_of_order():
    clm = b.make_method("clm", 6)
    clm.gaps.data = torch.tensor([3.0, -100, 0, -1, 1])
    assert (clm.thresholds().diff() > 0).all()


def test_the_worst_errors_keep_their_gradient():
    clm, score = b.make_method("clm", 4), torch.tensor([[100.0], [-100.0]], requires_grad=True)
    clm.loss(score - clm.thresholds(), torch.tensor([1, 2])).sum().backward()
    torch.testing.assert_close(score.grad, torch.tensor([[1.0], [-1.0]]))


def test_the_loss_refuses_logits_that_are_not_cumulative():
    with pytest.raises(OrdinalRCNNError, match="output of a CLMHead"):
        OrdinalCrossEntropyLoss()(b.GOLDEN_LOGITS, b.GOLDEN_GRADES)
