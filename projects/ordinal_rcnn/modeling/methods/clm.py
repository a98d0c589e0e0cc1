"""The cumulative link model: Vargas, Gutierrez and Hervas-Martinez, "Cumulative link models for
deep ordinal classification", arXiv 1905.13392."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import OrdinalMethod, mean_grade
from .cuts import GAIN, START_GAP, log_probs_between
from .registry import register_ordinal_method

_MIN_GAP = 0.01


@register_ordinal_method("clm")
class CLM(OrdinalMethod):
    """One score and K - 1 rising thresholds, with P(grade > k) = sigmoid(score - threshold k).

    The loss is the negative log-likelihood of the true grade.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.linear = nn.Linear(self.in_features, 1)
        middle = (self.num_grades - 1) / 2
        nn.init.constant_(self.linear.bias, START_GAP * (mean_grade(self.prior) - middle))
        start = math.log(math.expm1(START_GAP - _MIN_GAP)) / GAIN
        self.gaps = nn.Parameter(torch.full((self.num_grades - 1,), start))

    def thresholds(self) -> Tensor:
        """Return the (K - 1,) thresholds, which are centred on 0."""
        ladder = (F.softplus(GAIN * self.gaps) + _MIN_GAP).cumsum(0)
        return ladder - ladder.mean()

    def forward(self, features: Tensor, maps: Tensor) -> Tensor:
        return self.linear(features) - self.thresholds()

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        return -log_probs_between(outputs).gather(1, grades[:, None])[:, 0]

    def probs(self, outputs: Tensor) -> Tensor:
        return log_probs_between(outputs).exp()
