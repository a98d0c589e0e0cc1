"""OR-NN: Niu, Zhou, Wang, Gao and Hua, "Ordinal regression with multiple output CNN for age
estimation", CVPR 2016."""

from typing import Any

from torch import Tensor, nn

from .base import OrdinalMethod
from .cuts import cut_losses, sorted_cut_probs


class ORNNHead(OrdinalMethod):
    """K - 1 independent logits; the k-th gives P(grade > k). They may be out of order."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.linear = nn.Linear(self.in_features, self.num_grades - 1)

    def forward(self, features: Tensor, maps: Tensor | None = None) -> Tensor:
        return self.linear(features)

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        return cut_losses(outputs, grades)

    def probs(self, outputs: Tensor) -> Tensor:
        return sorted_cut_probs(outputs)
