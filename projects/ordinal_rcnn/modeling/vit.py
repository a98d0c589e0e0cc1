"""A plain vision transformer that runs at any input size, and whose frozen part can be cached."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .backbone import STRIDE

Cache = Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]
"""Takes a function and a batch of images, and returns what the function gives for them."""


class ViT(nn.Module):
    """Runs a timm ViT at any size, and returns its patch tokens as a map of stride 16.

    Args:
        network: the transformer. If its patches are not 16 px, the images are resized to suit.
        freeze_at: 1 freezes the embeddings, 2 also the first block, and so on.
        blocks: the blocks, counted from 1, whose tokens are concatenated; by default the last.
            Any later blocks are dropped.

    Attributes:
        width: the channels of the map.
        is_frozen: whether no part of it is trained.
        cache: if set, `frozen_part` is called through it.
    """

    cache: Cache | None = None

    def __init__(self, network: Any, *, freeze_at: int, blocks: Sequence[int] = ()) -> None:
        super().__init__()
        self.network = network
        self.out_blocks = sorted(set(blocks)) or [len(network.blocks)]
        network.blocks = network.blocks[: self.out_blocks[-1]]
        self.width = network.embed_dim * len(self.out_blocks)
        self.frozen_blocks = min(max(freeze_at - 1, 0), self.out_blocks[-1])
        self.is_frozen = freeze_at > self.out_blocks[-1]
        if freeze_at:
            network.requires_grad_(False)
        if not self.is_frozen:
            network.blocks[self.frozen_blocks :].requires_grad_(True)
            network.norm.requires_grad_(True)

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.is_frozen)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (N, width, H / 16, W / 16) patch tokens, and (N, D) embeddings.

        An image's embedding is the last block's class token, or else the mean of its tokens.
        """
        network = self.network
        rows, columns = images.shape[2] // STRIDE, images.shape[3] // STRIDE
        frozen = self.cache(self.frozen_part, images) if self.cache else self.frozen_part(images)
        *outputs, tokens = frozen.unbind(2)
        if self.frozen_blocks in self.out_blocks:
            outputs.append(tokens)
        rope = self._rope_arguments(rows, columns)
        for number in range(self.frozen_blocks + 1, self.out_blocks[-1] + 1):
            tokens = network.blocks[number - 1](tokens, **rope)
            if number in self.out_blocks:
                outputs.append(tokens)
        normed = network.norm(frozen if self.is_frozen else torch.stack(outputs, 2))
        patches = normed[:, network.num_prefix_tokens :].reshape(tokens.shape[0], rows, columns, -1)
        last = normed[:, :, -1]
        embeddings = last.mean(1) if network.cls_token is None else last[:, 0]
        return patches.permute(0, 3, 1, 2), embeddings

    def frozen_part(self, images: Tensor) -> Tensor:
        """Return the (N, tokens, B, D) outputs of the frozen `blocks` and the last frozen block."""
        rows, columns = images.shape[2] // STRIDE, images.shape[3] // STRIDE
        tokens, rope = self._embed(images, rows, columns), self._rope_arguments(rows, columns)
        kept = []
        for number in range(1, self.frozen_blocks + 1):
            tokens = self.network.blocks[number - 1](tokens, **rope)
            if number in self.out_blocks and number < self.frozen_blocks:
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
            num_prefix = 0 if network.no_embed_class else network.num_prefix_tokens
            grid = network.pos_embed[:, num_prefix:].unflatten(1, network.patch_embed.grid_size)
            patches = patches + F.interpolate(
                grid.permute(0, 3, 1, 2), (rows, columns), mode="bicubic"
            )
            if num_prefix:
                leading = leading + network.pos_embed[:, :num_prefix]
        tokens = patches.flatten(2).transpose(1, 2)
        if leading is not None:
            tokens = torch.cat([leading.expand(tokens.shape[0], -1, -1), tokens], dim=1)
        return network.norm_pre(tokens)

    def _rope_arguments(self, rows: int, columns: int) -> dict[str, Tensor]:
        """Return DINOv3's rotary position embedding. timm's own fixes the size when traced."""
        rope = getattr(self.network, "rope", None)
        if rope is None:
            return {}
        axes = [(2 * torch.arange(count) + 1) / count - 1 for count in (rows, columns)]
        coords = torch.stack(torch.meshgrid(axes, indexing="ij"), dim=2).flatten(0, 1)
        return {"rope": torch.cat(rope._get_pos_embed_from_coords(coords), dim=1)}
