"""CORAL: Cao, Mirjalili and Raschka, "Rank consistent ordinal regression for neural networks
with application to age estimation", arXiv 1901.07884."""

from typing import Any

import torch
from torch import Tensor, nn

from .base import OrdinalMethod, mean_grade
from .cuts import GAIN, START_GAP, cut_losses, sorted_cut_probs


class CORALHead(OrdinalMethod):
    """One weight vector and K - 1 biases; the k-th logit gives P(grade > k)."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.linear = nn.Linear(self.in_features, 1, bias=False)
        cuts = torch.arange(self.num_grades - 1) + 0.5
        self.biases = nn.Parameter(START_GAP * (mean_grade(self.prior) - cuts) / GAIN)

    def forward(self, features: Tensor, maps: Tensor | None = None) -> Tensor:
        return self.linear(features) + GAIN * self.biases

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        return cut_losses(outputs, grades)

    def probs(self, outputs: Tensor) -> Tensor:
        return sorted_cut_probs(outputs)
