"""The interface of an ordinal method, and the helpers that methods and losses share."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from ..structures.errors import OrdinalRCNNError, suggest
from ..structures.grades import DECODERS, UNGRADED, Decoder, decode


class OrdinalMethod(nn.Module, ABC):
    """The output layers of an ordinal classifier, with their loss and their probabilities.

    A subclass passes `**kwargs` on to this constructor, builds its layers from the attributes
    that it sets, and defines `forward`, `loss` and `probs`. These treat each of N samples on its
    own, and N may be 0. Ordinal R-CNN calls them in fp32 and with graded regions only; it weights
    the losses and takes their mean.

    Args:
        in_features: the width of a sample's feature vector.
        num_grades: K, at least 2. By default the length of `prior`.
        map_shape: the channels, height and width of a sample's pooled feature map.
        prior: (K,) positive frequencies of the grades in the training data, which sum to 1. They
            serve to initialise biases. Uniform by default.
    """

    def __init__(
        self,
        in_features: int,
        num_grades: int | None = None,
        *,
        map_shape: tuple[int, int, int] = (1, 1, 1),
        prior: Tensor | None = None,
    ) -> None:
        super().__init__()
        if num_grades is None and prior is not None:
            num_grades = len(prior)
        if num_grades is None or num_grades < 2:
            raise OrdinalRCNNError(f"num_grades is {num_grades}. Make it 2 or more.")
        self.in_features = in_features
        self.num_grades = num_grades
        self.map_shape = map_shape
        self.prior = torch.full((num_grades,), 1 / num_grades) if prior is None else prior

    @classmethod
    def from_config(cls, cfg: Any) -> dict[str, Any]:
        """Return the subclass's own constructor arguments, from a Detectron2 config."""
        return {}

    @abstractmethod
    def forward(self, features: Tensor, maps: Tensor) -> Any:
        """Map (N, in_features) features and (N, *map_shape) maps to the outputs, such as logits."""

    @abstractmethod
    def loss(self, outputs: Any, grades: Tensor) -> Tensor:
        """Return the (N,) unreduced losses for (N,) ground-truth grades in 0..K-1."""

    def normalizer(self, grades: Tensor) -> Tensor:
        """Return what each sample adds, (N,), to the divisor of the summed losses."""
        return torch.ones_like(grades)

    @abstractmethod
    def probs(self, outputs: Any) -> Tensor:
        """Return (N, K) probabilities, each row of which sums to 1."""

    def decode(self, outputs: Any, decoder: Decoder = "median") -> Tensor:
        """Return (N,) predicted grades: the median, mode or rounded mean of `probs`."""
        if decoder not in DECODERS:
            raise OrdinalRCNNError(f"decoder is {decoder!r}. {suggest(decoder, DECODERS)}")
        return decode(self.probs(outputs), decoder)


def expected_loss(
    method: OrdinalMethod, outputs: Any, targets: Tensor, weights: Tensor | None = None
) -> Tensor:
    """Return a method's weighted mean loss over N samples with hard or soft targets.

    Args:
        targets: (N,) grades, or (N, K) distributions, under which the loss is then averaged.
        weights: a weight for each entry of `targets`.
    """
    if weights is None:
        weights = torch.ones_like(targets, dtype=torch.float32)
    if targets.ndim == 1:
        losses, counts = method.loss(outputs, targets), method.normalizer(targets)
    else:
        each_grade = [
            targets.new_full((len(targets),), grade, dtype=torch.int64)
            for grade in range(method.num_grades)
        ]
        losses = torch.stack([method.loss(outputs, grades) for grades in each_grade], dim=1)
        counts = torch.stack([method.normalizer(grades) for grades in each_grade], dim=1)
        weights = weights * targets
    return (weights * losses).sum() / (weights * counts).sum().clamp(min=1e-12)


def select_graded(logits: Tensor, grades: Tensor, num_grades: int) -> tuple[Tensor, Tensor]:
    """Check the arguments of a loss, and return their rows whose grade is not -1."""
    if logits.ndim != 2 or grades.shape != logits.shape[:1]:
        raise OrdinalRCNNError(
            f"The logits have shape {tuple(logits.shape)} and the grades {tuple(grades.shape)}. "
            "Give one row of logits and one grade for each sample: (N, columns) and (N,)."
        )
    whole = grades.long()
    invalid = (whole != grades) | (whole < UNGRADED) | (whole >= num_grades)
    if invalid.any():
        raise OrdinalRCNNError(
            f"Found the grade {grades[invalid][0].item()}, but logits of shape "
            f"{tuple(logits.shape)} stand for the grades 0 to {num_grades - 1}. Count grades from "
            "0, and give -1 for a sample to ignore."
        )
    graded = whole != UNGRADED
    return upcast(logits[graded]), whole[graded]


def upcast(logits: Tensor) -> Tensor:
    """Convert half precision to fp32, in which small probabilities and long sums survive."""
    return logits.float() if logits.dtype in (torch.float16, torch.bfloat16) else logits


def mean_grade(prior: Tensor) -> float:
    """Return the mean of a (K,) distribution over grades."""
    return float((prior * torch.arange(len(prior))).sum())


def with_spare_row(rows: Tensor) -> Tensor:
    """Append a row of zeros, for ONNX operators that fail on a tensor with no rows."""
    return torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])
