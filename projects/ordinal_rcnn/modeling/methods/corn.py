"""CORN: Shi, Cao and Raschka, "Deep neural networks for rank-consistent ordinal regression
based on conditional probabilities", arXiv 2111.08851."""

from typing import Any

import torch
from torch import Tensor, nn

from .base import OrdinalMethod
from .cuts import log_sigmoid
from .registry import register_ordinal_method


@register_ordinal_method("corn")
class CORN(OrdinalMethod):
    """K - 1 logits, of which the k-th gives P(grade > k | grade >= k).

    The loss is the mean binary cross-entropy over the cuts that each region's grade reaches.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.linear = nn.Linear(self.in_features, self.num_grades - 1)

    def forward(self, features: Tensor, maps: Tensor) -> Tensor:
        return self.linear(features)

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        return -self._log_probs(outputs).gather(1, grades[:, None])[:, 0]

    def normalizer(self, grades: Tensor) -> Tensor:
        return (grades + 1).clamp(max=self.num_grades - 1)

    def probs(self, outputs: Tensor) -> Tensor:
        return self._log_probs(outputs).exp()

    def _log_probs(self, logits: Tensor) -> Tensor:
        zero = torch.zeros_like(logits[:, :1])
        reach = torch.cat([zero, log_sigmoid(logits).cumsum(1)], dim=1)
        return reach + torch.cat([log_sigmoid(-logits), zero], dim=1)
