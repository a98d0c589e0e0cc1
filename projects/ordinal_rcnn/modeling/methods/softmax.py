"""The baseline that ignores the order: cross-entropy over K grades. Paplham and Franc (arXiv
2307.04570) find it as good as ordinal losses for estimating age."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from .base import OrdinalMethod
from .registry import register_ordinal_method


@register_ordinal_method("softmax")
class Softmax(OrdinalMethod):
    """K free logits."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.linear = nn.Linear(self.in_features, self.num_grades)

    def forward(self, features: Tensor, maps: Tensor) -> Tensor:
        return self.linear(features)

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        return F.cross_entropy(outputs, grades, reduction="none")

    def probs(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)
