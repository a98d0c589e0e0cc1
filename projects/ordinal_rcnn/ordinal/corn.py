"""CORN: Shi, Cao and Raschka, "Deep neural networks for rank-consistent ordinal regression
based on conditional probabilities", arXiv 2111.08851."""

from typing import Any

import torch
from torch import Tensor, nn

from .base import OrdinalMethod, select_graded, upcast
from .cuts import log_sigmoid


class CORNHead(OrdinalMethod):
    """A linear layer to (N, K - 1) logits, of which the k-th gives P(grade > k | grade >= k).

    Train it with `CORNLoss`. `probs` and `decode` turn the logits into probabilities and grades.
    """

    def __init__(self, in_features: int, num_grades: int | None = None, **kwargs: Any) -> None:
        super().__init__(in_features, num_grades, **kwargs)
        self.linear = nn.Linear(in_features, self.num_grades - 1)

    def forward(self, features: Tensor, maps: Tensor | None = None) -> Tensor:
        return self.linear(features)

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        return _negative_log_likelihood(outputs, grades)

    def normalizer(self, grades: Tensor) -> Tensor:
        return _count_active_cuts(grades, self.num_grades)

    def probs(self, outputs: Tensor) -> Tensor:
        return _log_probs(outputs).exp()


class CORNLoss(nn.Module):
    """The mean binary cross-entropy over all pairs of a sample and a cut k <= its grade.

    It maps `CORNHead`'s (N, K - 1) logits and (N,) grades to a scalar, and equals coral-pytorch's
    `corn_loss`. Samples of grade -1 are ignored; if none is left, the loss is a differentiable 0.
    """

    def forward(self, logits: Tensor, grades: Tensor) -> Tensor:
        num_grades = logits.shape[-1] + 1
        logits, grades = select_graded(logits, grades, num_grades)
        num_pairs = _count_active_cuts(grades, num_grades).sum()
        return _negative_log_likelihood(logits, grades).sum() / num_pairs.clamp(min=1)


def _log_probs(logits: Tensor) -> Tensor:
    """A running sum of logarithms, because `cumprod` does not export to ONNX."""
    logits = upcast(logits)
    zero = torch.zeros_like(logits[:, :1])
    reaches_grade = torch.cat([zero, log_sigmoid(logits).cumsum(1)], dim=1)
    stops_there = torch.cat([log_sigmoid(-logits), zero], dim=1)
    return reaches_grade + stops_there


def _negative_log_likelihood(logits: Tensor, grades: Tensor) -> Tensor:
    return -_log_probs(logits).gather(1, grades[:, None])[:, 0]


def _count_active_cuts(grades: Tensor, num_grades: int) -> Tensor:
    return (grades + 1).clamp(max=num_grades - 1)
