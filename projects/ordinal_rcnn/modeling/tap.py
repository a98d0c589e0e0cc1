"""Reading a backbone's own maps, before any neck or pyramid, as a model runs."""

from copy import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .vit import ViT


class Seen(NamedTuple):
    """What a backbone made of one batch."""

    size: Any
    """The height and width of its padded input."""
    stages: list[Tensor]
    """A ViT's (N, channels, H, W) tokens, or the last two stages of another network."""
    embedding: Tensor
    """The first image's (D,) summary: a ViT's last class token, or else the mean of `stages`."""

    def joined(self) -> Tensor:
        """Return the stages as one map, as fine as the first."""
        first, *others = self.stages
        resized = (F.interpolate(x, first.shape[2:], mode="bilinear") for x in others)
        return (torch.cat([first, *resized], 1) if others else first).float()


class Tap(nn.Module):
    """Stands in for a backbone, and notes each call in `seen`."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.seen: list[Seen] = []

    def forward(self, images: Tensor) -> Any:
        if isinstance(self.backbone, ViT):
            network, normed = self.backbone.network, []
            with network.norm.register_forward_hook(lambda *call: normed.append(call[2])):
                output = self.backbone(images)
            tokens = normed[0][0, :, -1]
            stages, summary = (
                [output],
                tokens[0] if network.cls_token is not None else tokens.mean(0),
            )
        else:
            output = self.backbone(images)
            stages = list(output.values())[-2:]
            summary = torch.cat([stage[0].float().mean((1, 2)) for stage in stages])
        self.seen.append(Seen(images.shape[2:], stages, summary))
        return output


def can_tap(model: Any) -> bool:
    """Tell whether a model's backbone is a pyramid on another, as in every shipped config."""
    return hasattr(model.backbone, "bottom_up")


def tapped(model: Any) -> tuple[Any, list[Seen]]:
    """Return a twin that shares a model's weights, and the list that its calls fill."""
    if not can_tap(model):
        return model, []
    if isinstance(model.backbone.bottom_up, Tap):
        return model, model.backbone.bottom_up.seen
    twin, pyramid, tap = copy(model), copy(model.backbone), Tap(model.backbone.bottom_up)
    pyramid._modules = pyramid._modules | {"bottom_up": tap}
    twin._modules = twin._modules | {"backbone": pyramid}
    return twin, tap.seen


def tapped_width(pyramid: Any) -> int:
    """Return the channels of `Seen.joined`."""
    if isinstance(pyramid.bottom_up, ViT):
        return pyramid.bottom_up.width
    return sum(shape.channels for shape in list(pyramid.bottom_up.output_shape().values())[-2:])
