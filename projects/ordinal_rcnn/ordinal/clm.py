"""The cumulative link model: Vargas, Gutierrez and Hervas-Martinez, "Cumulative link models for
deep ordinal classification", arXiv 1905.13392."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..structures.errors import OrdinalRCNNError
from .base import OrdinalMethod, mean_grade, select_graded
from .cuts import GAIN, START_GAP, log_probs_between

_MIN_GAP = 0.01


class CLMHead(OrdinalMethod):
    """One score and K - 1 increasing thresholds: P(grade > k) = sigmoid(score - threshold k).

    It returns the (N, K - 1) logits score - threshold. Train it with `OrdinalCrossEntropyLoss`.
    `probs` and `decode` turn the logits into probabilities and grades.
    """

    def __init__(self, in_features: int, num_grades: int | None = None, **kwargs: Any) -> None:
        super().__init__(in_features, num_grades, **kwargs)
        self.linear = nn.Linear(in_features, 1)
        middle = (self.num_grades - 1) / 2
        nn.init.constant_(self.linear.bias, START_GAP * (mean_grade(self.prior) - middle))
        start = math.log(math.expm1(START_GAP - _MIN_GAP)) / GAIN
        self.gaps = nn.Parameter(torch.full((self.num_grades - 1,), start))

    def thresholds(self) -> Tensor:
        """Return the (K - 1,) thresholds, which are centred on 0."""
        thresholds = (F.softplus(GAIN * self.gaps) + _MIN_GAP).cumsum(0)
        return thresholds - thresholds.mean()

    def forward(self, features: Tensor, maps: Tensor | None = None) -> Tensor:
        return self.linear(features) - self.thresholds()

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        return _negative_log_likelihood(outputs, grades)

    def probs(self, outputs: Tensor) -> Tensor:
        return log_probs_between(outputs).exp()


class OrdinalCrossEntropyLoss(nn.Module):
    """The mean negative log-likelihood of a cumulative link model with the logit link.

    It maps `CLMHead`'s (N, K - 1) logits and (N,) grades to a scalar. Samples of grade -1 are
    ignored; if none is left, the loss is a differentiable 0.
    """

    def forward(self, logits: Tensor, grades: Tensor) -> Tensor:
        logits, grades = select_graded(logits, grades, logits.shape[-1] + 1)
        if (logits[:, 1:] > logits[:, :-1]).any():
            raise OrdinalRCNNError(
                "OrdinalCrossEntropyLoss takes the logits of P(grade > k), which decrease along "
                "each row, and these do not. Give it the output of a CLMHead."
            )
        return _negative_log_likelihood(logits, grades).sum() / max(len(grades), 1)


def _negative_log_likelihood(logits: Tensor, grades: Tensor) -> Tensor:
    log_probs = log_probs_between(logits, min_gap=_MIN_GAP / 2)
    return -log_probs.gather(1, grades[:, None])[:, 0]
