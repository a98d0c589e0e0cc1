"""The subject head, which segments the vehicle."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..structures.detections import SUBJECT_THRESHOLD
from .backbone import BackboneOutput

_HIDDEN = 32
_ITERATIONS, _BATCH = 400, 512


class SubjectHead(nn.Module):
    """A small MLP on each cell of the pretrained network's last stages.

    `fit` trains it apart from the model, whose training it therefore never changes. Until then it
    calls everything the subject.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        with torch.random.fork_rng([]):
            self.layers = _build_mlp(in_channels).requires_grad_(False)
        self.layers[-1].weight.zero_()
        self.layers[-1].bias.fill_(5.0)
        self.register_buffer("mean", torch.zeros(in_channels))
        self.register_buffer("scale", torch.ones(in_channels))

    def forward(self, encoded: BackboneOutput, image_size: Any) -> Tensor:
        """Return the (H, W) probabilities that one image's pixels show the subject."""
        cells = encoded.last_stages().permute(0, 2, 3, 1)
        logits = self.layers((cells - self.mean) * self.scale).permute(0, 3, 1, 2)
        probs = F.interpolate(logits.sigmoid(), encoded.padded_size, mode="bilinear")
        return probs[0, 0, : image_size[0], : image_size[1]]

    @torch.enable_grad()
    def fit(self, cells: Tensor, targets: Tensor) -> None:
        """Train on the CPU, from (P, channels) cells and the (P,) share of each that is subject."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            sample = cells[torch.randperm(len(cells))[: 16 * _BATCH]].float()
            std = sample.std(0, correction=0)
            mean, scale = sample.mean(0), 1 / (std + 0.01 * std.mean() + 1e-8)
            layers = _build_mlp(len(mean))
            optimizer = torch.optim.AdamW(layers.parameters(), 2e-3, weight_decay=0.5)
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _ITERATIONS)
            for rows in torch.randint(len(cells), (_ITERATIONS, _BATCH)):
                logits = layers((cells[rows].float() - mean) * scale)[:, 0]
                optimizer.zero_grad()
                F.binary_cross_entropy_with_logits(logits, targets[rows]).backward()
                optimizer.step()
                schedule.step()
        self.layers.load_state_dict(layers.state_dict())
        self.mean.copy_(mean)
        self.scale.copy_(scale)


def _build_mlp(in_channels: int) -> Any:
    return nn.Sequential(nn.Linear(in_channels, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, 1))


def mask_background(dense: Tensor, evidence: Tensor, subject: Tensor) -> Tensor:
    """Replace the cells of a dense map that lie off the subject by its cleanest cell.

    Args:
        dense: (channels, H, W).
        evidence: the photo head's (M, H, W).
        subject: the subject head's probabilities.
    """
    on_subject = F.interpolate(subject[None, None], dense.shape[1:], mode="bilinear")[0]
    cleanest = dense.flatten(1).index_select(1, evidence.sum(0).flatten().argmin()[None])
    return torch.where(on_subject >= SUBJECT_THRESHOLD, dense, cleanest[:, :, None])
