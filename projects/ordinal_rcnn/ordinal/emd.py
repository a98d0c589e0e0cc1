"""Squared earth mover's distance: Hou, Yu and Samaras, "Squared earth mover's distance-based
loss for training deep neural networks", arXiv 1611.05916."""

import torch
from torch import Tensor

from .baselines import SoftmaxHead


class EMDHead(SoftmaxHead):
    """K logits trained on the squared distance between the predicted and the ground-truth CDF."""

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        gt_cdf = grades[:, None] <= torch.arange(self.num_grades, device=grades.device)
        return (self.probs(outputs).cumsum(1) - gt_cdf.to(outputs)).square().sum(1)
