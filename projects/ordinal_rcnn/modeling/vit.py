"""A plain vision transformer as a backbone, with the part that never changes kept apart."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

STRIDE = 16

Cache = Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]
"""Takes a function and a batch of images, and returns what the function gives for them."""


class ViT(nn.Module):
    """Runs a timm ViT at any size, and returns its patch tokens as a map of stride 16.

    Args:
        network: the transformer. If its patches are not 16 px, the images are resized to suit.
        freeze_at: 1 freezes the embeddings, and each further step one more block.
        blocks: the blocks, counted from 1, whose tokens are joined; by default the last one.
            Those after the last of them are dropped.

    Attributes:
        cache: if set, it stands in for `frozen_part`.
    """

    cache: Cache | None = None

    def __init__(self, network: Any, *, freeze_at: int, blocks: Sequence[int] = ()) -> None:
        super().__init__()
        self.network = network
        self.taps = sorted(set(blocks)) or [len(network.blocks)]
        network.blocks = network.blocks[: self.taps[-1]]
        self.width = network.embed_dim * len(self.taps)
        self.frozen_blocks = min(max(freeze_at - 1, 0), self.taps[-1])
        self._frozen = freeze_at > self.taps[-1]
        if freeze_at:
            network.requires_grad_(False)
        if not self._frozen:
            network.blocks[self.frozen_blocks :].requires_grad_(True)
            network.norm.requires_grad_(True)

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self._frozen)

    def forward(self, images: Tensor) -> Tensor:
        network = self.network
        rows, columns = images.shape[2] // STRIDE, images.shape[3] // STRIDE
        frozen = self.cache(self.frozen_part, images) if self.cache else self.frozen_part(images)
        *tapped, tokens = frozen.unbind(2)
        if self.frozen_blocks in self.taps:
            tapped.append(tokens)
        rotation = self._rotation(rows, columns)
        for number in range(self.frozen_blocks + 1, self.taps[-1] + 1):
            tokens = network.blocks[number - 1](tokens, **rotation)
            if number in self.taps:
                tapped.append(tokens)
        joined = frozen if self._frozen else torch.stack(tapped, 2)
        patches = network.norm(joined)[:, network.num_prefix_tokens :]
        return patches.reshape(tokens.shape[0], rows, columns, -1).permute(0, 3, 1, 2)

    def frozen_part(self, images: Tensor) -> Tensor:
        """Return (N, tokens, S, width): the frozen blocks that are joined, and the last frozen."""
        rows, columns = images.shape[2] // STRIDE, images.shape[3] // STRIDE
        tokens, rotation = self._embed(images, rows, columns), self._rotation(rows, columns)
        kept = []
        for number in range(1, self.frozen_blocks + 1):
            tokens = self.network.blocks[number - 1](tokens, **rotation)
            if number in self.taps and number < self.frozen_blocks:
                kept.append(tokens)
        return torch.stack([*kept, tokens], 2)

    def _embed(self, images: Tensor, rows: int, columns: int) -> Tensor:
        network = self.network
        patch = network.patch_embed.patch_size[0]
        if patch != STRIDE:
            images = F.interpolate(images, (rows * patch, columns * patch), mode="bilinear")
        patches = network.patch_embed.proj(images)
        prefix = [x for x in (network.cls_token, network.reg_token) if x is not None]
        leading = torch.cat(prefix, dim=1) if prefix else None
        if network.pos_embed is not None:
            # timm's own resampling of the positions is antialiased, which ONNX cannot express.
            placed = 0 if network.no_embed_class else network.num_prefix_tokens
            grid = network.pos_embed[:, placed:].unflatten(1, network.patch_embed.grid_size)
            patches = patches + F.interpolate(
                grid.permute(0, 3, 1, 2), (rows, columns), mode="bicubic"
            )
            if placed:
                leading = leading + network.pos_embed[:, :placed]
        tokens = patches.flatten(2).transpose(1, 2)
        if leading is not None:
            tokens = torch.cat([leading.expand(tokens.shape[0], -1, -1), tokens], dim=1)
        return network.norm_pre(tokens)

    def _rotation(self, rows: int, columns: int) -> dict[str, Tensor]:
        """Return the further argument of DINOv3's blocks. timm's own fixes the size when traced."""
        rope = getattr(self.network, "rope", None)
        if rope is None:
            return {}
        axes = [(2 * torch.arange(count) + 1) / count - 1 for count in (rows, columns)]
        places = torch.stack(torch.meshgrid(axes, indexing="ij"), dim=2).flatten(0, 1)
        return {"rope": torch.cat(rope._get_pos_embed_from_coords(places), dim=1)}
