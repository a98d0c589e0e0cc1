"""What an ordinal method is."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn


class OrdinalMethod(nn.Module, ABC):
    """The last layers of the grade head, with their loss and their probabilities.

    A subclass passes `**kwargs` on to this constructor, builds its layers from the attributes
    below, and defines `forward`, `loss` and `probs`. These run in fp32, treat each region on its
    own, and may be given no region at all. The grade head leaves out ungraded regions, weighs
    the rest and takes the mean.

    Attributes:
        in_features: D, the width of a region's feature vector.
        map_shape: the channels, height and width of its pooled map.
        num_grades: K, at least 2.
        prior: (K,) positive shares of the grades in the training data, for starting values.
    """

    def __init__(self, *, in_features: int, map_shape: tuple[int, int, int], prior: Tensor) -> None:
        super().__init__()
        self.in_features, self.map_shape = in_features, map_shape
        self.num_grades, self.prior = len(prior), prior

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Return the further keyword arguments of the method's own constructor."""
        return {}

    @abstractmethod
    def forward(self, features: Tensor, maps: Tensor) -> Any:
        """Map (R, D) features and (R, *map_shape) maps to what `loss` and `probs` take."""

    @abstractmethod
    def loss(self, outputs: Any, grades: Tensor) -> Tensor:
        """Return the (R,) losses of regions whose (R,) true grades lie in 0..K-1."""

    def normalizer(self, grades: Tensor) -> Tensor:
        """Return what each region adds, (R,), to the divisor of the summed losses."""
        return torch.ones_like(grades)

    @abstractmethod
    def probs(self, outputs: Any) -> Tensor:
        """Return (R, K) probabilities, each row of which sums to 1."""


def mean_grade(prior: Tensor) -> float:
    """Return the mean of a (K,) distribution over grades."""
    return float((prior * torch.arange(len(prior))).sum())


def with_spare_row(regions: Tensor) -> Tensor:
    """Append a row of zeros, for ONNX operators that fail on a tensor with no rows."""
    return torch.cat([regions, regions.new_zeros(1, *regions.shape[1:])])


def expected_loss(
    method: OrdinalMethod, outputs: Any, targets: Tensor, weights: Tensor | None = None
) -> Tensor:
    """Return the weighted mean loss of R regions, whose targets are hard or soft.

    Args:
        targets: (R,) grades, or (R, K) distributions, under which the loss is then averaged.
        weights: what each entry of `targets` weighs.
    """
    weights = torch.ones_like(targets, dtype=torch.float32) if weights is None else weights
    if targets.ndim == 1:
        losses, counts = method.loss(outputs, targets), method.normalizer(targets)
    else:
        each = [
            targets.new_full((len(targets),), grade, dtype=torch.int64)
            for grade in range(method.num_grades)
        ]
        losses = torch.stack([method.loss(outputs, grades) for grades in each], dim=1)
        counts = torch.stack([method.normalizer(grades) for grades in each], dim=1)
        weights = weights * targets
    return (weights * losses).sum() / (weights * counts).sum().clamp(min=1e-12)
