"""The baseline that takes the grade for a number, as Reg R-CNN does (Ramien, Jaeger, Kohl and
Maier-Hein, arXiv 1907.12915)."""

from typing import Any

import torch
from torch import Tensor, nn

from .base import OrdinalMethod, mean_grade
from .registry import register_ordinal_method


@register_ordinal_method("regression")
class Regression(OrdinalMethod):
    """One value, trained on its absolute error.

    Its distribution shares the value, clipped to the scale, between the two nearest grades. That
    says where the value lies, and not how sure the model is.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.linear = nn.Linear(self.in_features, 1)
        nn.init.constant_(self.linear.bias, mean_grade(self.prior))

    def forward(self, features: Tensor, maps: Tensor) -> Tensor:
        return self.linear(features)

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        return (outputs[:, 0] - grades).abs()

    def probs(self, outputs: Tensor) -> Tensor:
        grades = torch.arange(self.num_grades).to(outputs)
        return (1 - (outputs.clamp(0, self.num_grades - 1) - grades).abs()).relu()
