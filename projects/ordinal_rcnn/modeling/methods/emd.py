"""Squared earth mover's distance: Hou, Yu and Samaras, "Squared earth mover's distance-based
loss for training deep neural networks", arXiv 1611.05916."""

import torch
from torch import Tensor

from .registry import register_ordinal_method
from .softmax import Softmax


@register_ordinal_method("emd")
class EMD(Softmax):
    """K free logits, trained on the squared distance between the cumulative distributions."""

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        reached = grades[:, None] <= torch.arange(self.num_grades, device=grades.device)
        return (self.probs(outputs).cumsum(1) - reached.to(outputs)).square().sum(1)
