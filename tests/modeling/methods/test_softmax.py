import pytest
from sklearn.metrics import log_loss

from tests.modeling.methods import builders as b


def test_the_loss_is_the_log_loss_of_its_probabilities():
    softmax, (logits, grades) = b.make_method("softmax", 5), b.random_logits(5, 5)
    expected = log_loss(grades.numpy(), softmax.probs(logits).numpy())
    assert b.mean_loss(softmax, logits, grades) == pytest.approx(expected)
