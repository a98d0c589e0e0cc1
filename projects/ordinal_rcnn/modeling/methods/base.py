"""What an ordinal method is, and the registry of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ...core.errors import OrdinalRCNNError, suggest


class OrdinalMethod(nn.Module, ABC):
    """The last layers of the grade head, with their loss and their probabilities.

    Args:
        in_features: D, the width of a region's feature vector.
        map_channels: the channels of its pooled map.
        prior: (K,) shares of the grades in the training data.
    """

    def __init__(self, *, in_features: int, map_channels: int, prior: Tensor) -> None:
        super().__init__()
        self.num_grades = len(prior)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Return the method's own further arguments."""
        return {}

    @abstractmethod
    def forward(self, features: Tensor, maps: Tensor) -> Any:
        """Map (R, D) features and (R, channels, 7, 7) maps to what `loss` and `probs` take."""

    @abstractmethod
    def loss(self, outputs: Any, grades: Tensor) -> Tensor:
        """Return the (R,) losses of regions with true grades in 0..K-1. R may be 0."""

    def normalizer(self, grades: Tensor) -> Tensor:
        """Return each region's (R,) share of the divisor of the summed loss."""
        return torch.ones_like(grades)

    @abstractmethod
    def probs(self, outputs: Any) -> Tensor:
        """Return (R, K) probabilities."""


METHODS: dict[str, type[OrdinalMethod]] = {}


def register_ordinal_method(name: str) -> Callable[[type[OrdinalMethod]], type[OrdinalMethod]]:
    """Return a class decorator that makes `name` a value of MODEL.ORDINAL_HEAD.METHOD."""

    def register(method: type[OrdinalMethod]) -> type[OrdinalMethod]:
        METHODS[name] = method
        return method

    return register


def build_ordinal_method(
    cfg: CfgNode, in_features: int, map_channels: int, prior: Tensor
) -> OrdinalMethod:
    """Build the method that MODEL.ORDINAL_HEAD.METHOD names."""
    name = cfg.MODEL.ORDINAL_HEAD.METHOD
    if name not in METHODS:
        raise OrdinalRCNNError(f"MODEL.ORDINAL_HEAD.METHOD is {name!r}. {suggest(name, METHODS)}")
    method = METHODS[name]
    return method(
        in_features=in_features, map_channels=map_channels, prior=prior, **method.from_config(cfg)
    )
