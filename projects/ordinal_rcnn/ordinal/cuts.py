"""Cumulative logits: K - 1 of them, one for each cut of the scale, for P(grade > k)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .base import upcast, with_spare_row

START_GAP = 3.0
"""The initial distance between thresholds. A middle grade can then reach a probability of 0.64;
at a distance of 1 it could reach only 0.24."""

GAIN = 10.0
"""Thresholds are stored divided by this. Adam moves a parameter by about the learning rate per
iteration, which in a short schedule would leave them nearly where they started."""


def log_sigmoid(logits: Tensor) -> Tensor:
    """`F.logsigmoid` exports to ONNX as log(sigmoid), which underflows; this does not."""
    return -F.softplus(-logits)


def cut_losses(logits: Tensor, grades: Tensor) -> Tensor:
    """Return the (N,) binary cross-entropies of (N, K - 1) logits, summed over the cuts."""
    above = grades[:, None] > torch.arange(logits.shape[1], device=grades.device)
    return F.binary_cross_entropy_with_logits(logits, above.to(logits), reduction="none").sum(1)


def log_probs_between(logits: Tensor, min_gap: float | None = None) -> Tensor:
    """Return the grades' (N, K) log-probabilities from (N, K - 1) decreasing cumulative logits.

    A grade's probability is sigmoid(a) - sigmoid(b) for its two cuts. It is computed without
    cancellation, as sigmoid(a) * sigmoid(-b) * (1 - exp(b - a)).

    Args:
        min_gap: a lower bound on a - b. Logits that rounding made equal would give log(0).
    """
    logits = upcast(logits)
    zero = torch.zeros_like(logits[:, :1])
    differences = torch.cat([logits[:, 1:], logits[:, -1:] - torch.inf], dim=1) - logits
    if min_gap is not None:
        differences = differences.clamp(max=-min_gap)
    above = log_sigmoid(logits) + torch.log1p(-differences.exp())
    return torch.cat([zero, above], dim=1) + torch.cat([log_sigmoid(-logits), zero], dim=1)


def sorted_cut_probs(logits: Tensor) -> Tensor:
    """Return (N, K) probabilities from cumulative logits that may be out of order.

    CORAL and OR-NN predict the number of logits above 0. Sorting keeps that as the median.
    """
    ordered = with_spare_row(logits).sort(dim=1, descending=True).values
    return log_probs_between(ordered).exp()[:-1]
