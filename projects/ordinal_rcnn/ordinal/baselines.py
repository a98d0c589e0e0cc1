"""The two baselines: plain classification and plain regression."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import OrdinalMethod, mean_grade


class SoftmaxHead(OrdinalMethod):
    """K logits trained with cross-entropy, which ignores the order of the grades.

    Paplham and Franc (arXiv 2307.04570) find it as good as ordinal losses for estimating age.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.linear = nn.Linear(self.in_features, self.num_grades)

    def forward(self, features: Tensor, maps: Tensor | None = None) -> Tensor:
        return self.linear(features)

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        return F.cross_entropy(outputs, grades, reduction="none")

    def probs(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)


class RegressionHead(OrdinalMethod):
    """One value trained with the L1 loss, as in Reg R-CNN (Ramien et al., arXiv 1907.12915).

    `probs` clips the value to the scale and interpolates between the two nearest grades. That
    says where the value lies, and not how confident the model is.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.linear = nn.Linear(self.in_features, 1)
        nn.init.constant_(self.linear.bias, mean_grade(self.prior))

    def forward(self, features: Tensor, maps: Tensor | None = None) -> Tensor:
        return self.linear(features)

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        return (outputs[:, 0] - grades).abs()

    def probs(self, outputs: Tensor) -> Tensor:
        grades = torch.arange(self.num_grades).to(outputs)
        return (1 - (outputs.clamp(0, self.num_grades - 1) - grades).abs()).relu()
