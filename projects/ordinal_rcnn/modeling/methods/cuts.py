"""What the methods share whose k-th of K - 1 logits says that the grade is above k."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .base import with_spare_row

START_GAP = 3.0
"""The first distance between thresholds. A middle grade can then reach a probability of 0.64;
at a distance of 1 it could reach 0.24."""

GAIN = 10.0
"""Thresholds are stored divided by this. Adam moves a parameter by about the learning rate a
step, which in a short schedule would leave them nearly where they started."""


def log_sigmoid(logits: Tensor) -> Tensor:
    """`F.logsigmoid` exports as log(sigmoid), which loses small probabilities; this does not."""
    return -F.softplus(-logits)


def cut_losses(logits: Tensor, grades: Tensor) -> Tensor:
    """Return the (R,) sums of the binary cross-entropies of (R, K - 1) logits."""
    above = grades[:, None] > torch.arange(logits.shape[1], device=grades.device)
    return F.binary_cross_entropy_with_logits(logits, above.to(logits), reduction="none").sum(1)


def log_probs_between(logits: Tensor) -> Tensor:
    """Return the (R, K) logarithms of the differences of the sigmoids of falling logits.

    sigmoid(a) - sigmoid(b) = sigmoid(a) * sigmoid(-b) * (1 - exp(b - a)), and no factor cancels.
    """
    zero = torch.zeros_like(logits[:, :1])
    drops = torch.cat([logits[:, 1:], logits[:, -1:] - torch.inf], dim=1) - logits
    above = log_sigmoid(logits) + torch.log1p(-drops.exp())
    return torch.cat([zero, above], dim=1) + torch.cat([log_sigmoid(-logits), zero], dim=1)


def sorted_cut_probs(logits: Tensor) -> Tensor:
    """Return (R, K) probabilities from logits in any order. Sorting keeps the count of those
    above 0, which is the grade that CORAL and OR-NN define, as the distribution's median."""
    ordered = with_spare_row(logits).sort(dim=1, descending=True).values
    return log_probs_between(ordered).exp()[:-1]
