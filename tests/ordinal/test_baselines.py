import pytest
import torch
from sklearn.metrics import log_loss

from ordinal_rcnn.structures.grades import DECODERS, decode
from tests.ordinal import builders as b

VALUES = torch.tensor([[-3.0], [0.25], [1.0], [1.75], [9.0]])


def test_the_softmax_loss_is_the_log_loss_of_its_probabilities():
    softmax, (logits, grades) = b.make_method("softmax", 5), b.random_logits(5, 5)
    expected = log_loss(grades.numpy(), softmax.probs(logits).numpy())
    assert b.mean_loss(softmax, logits, grades) == pytest.approx(expected)


def test_the_regression_loss_is_the_absolute_error_before_clipping():
    losses = b.make_method("regression", 3).loss(VALUES, torch.tensor([0, 0, 2, 1, 2]))
    assert losses.tolist() == [3, 0.25, 1, 0.75, 7]


@pytest.mark.parametrize("decoder", DECODERS)
def test_the_two_nearest_grades_share_the_value_and_every_decoder_rounds_it(decoder):
    probs = b.make_method("regression", 3).probs(VALUES)
    assert probs.tolist() == [[1, 0, 0], [0.75, 0.25, 0], [0, 1, 0], [0, 0.25, 0.75], [0, 0, 1]]
    assert decode(probs, decoder).tolist() == [0, 0, 1, 2, 2]
