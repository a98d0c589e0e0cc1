"""The subject head: which places of a photo show the vehicle."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..structures.detections import MAYBE_SUBJECT
from .tap import Seen

_HIDDEN = 32
_STEPS, _BATCH = 400, 512


class SubjectHead(nn.Module):
    """A small network on each place of the backbone's own map.

    It is fitted by `fit`, apart from the model's training, whose course it therefore never
    changes. Until then it takes everything for the subject.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        with torch.random.fork_rng([]):
            self.layers = _layers(in_channels).requires_grad_(False)
        self.layers[-1].weight.zero_()
        self.layers[-1].bias.fill_(5.0)
        self.register_buffer("mean", torch.zeros(in_channels))
        self.register_buffer("scale", torch.ones(in_channels))

    def forward(self, seen: Seen, size: Any) -> Tensor:
        """Return the (H, W) probabilities of one image of that size."""
        places = seen.joined().permute(0, 2, 3, 1)
        logits = self.layers((places - self.mean) * self.scale).permute(0, 3, 1, 2)
        return F.interpolate(logits.sigmoid(), seen.size, mode="bilinear")[
            0, 0, : size[0], : size[1]
        ]

    @torch.enable_grad()
    def fit(self, places: Tensor, targets: Tensor) -> None:
        """Learn from (P, channels) places and the subject's (P,) share of each, on the CPU."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            sample = places[torch.randperm(len(places))[: 16 * _BATCH]].float()
            spread = sample.std(0, correction=0)
            mean, scale = sample.mean(0), 1 / (spread + 0.01 * spread.mean() + 1e-8)
            layers = _layers(len(mean))
            optimizer = torch.optim.AdamW(layers.parameters(), 2e-3, weight_decay=0.5)
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
            for rows in torch.randint(len(places), (_STEPS, _BATCH)):
                logits = layers((places[rows].float() - mean) * scale)[:, 0]
                optimizer.zero_grad()
                F.binary_cross_entropy_with_logits(logits, targets[rows]).backward()
                optimizer.step()
                schedule.step()
        self.layers.load_state_dict(layers.state_dict())
        self.mean.copy_(mean)
        self.scale.copy_(scale)


def _layers(in_channels: int) -> Any:
    return nn.Sequential(nn.Linear(in_channels, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, 1))


def only_subject(dense: Tensor, evidence: Tensor, subject: Tensor) -> Tensor:
    """Copy the place of least evidence over all of a (channels, H, W) map but the subject.

    Args:
        evidence: the photo head's (rows, H, W).
        subject: the probabilities of the image's pixels.
    """
    cells = F.interpolate(subject[None, None], dense.shape[1:], mode="bilinear")
    least = dense.flatten(1).index_select(1, evidence.sum(0).flatten().argmin()[None])
    return torch.where(cells[0] >= MAYBE_SUBJECT, dense, least[:, :, None])
