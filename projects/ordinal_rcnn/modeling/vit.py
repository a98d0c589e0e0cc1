"""A plain vision transformer under a simple pyramid (Li et al., arXiv 2203.16527)."""

from typing import Any, Self

import torch
from detectron2.config import CfgNode
from detectron2.layers import Conv2d, ShapeSpec, get_norm
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from timm.models import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from ..core.errors import OrdinalRCNNError
from .timm_weights import create_timm_model

_STRIDE = 16


class ViT(nn.Module):
    """Runs a timm `VisionTransformer` at any size, and returns its patch tokens at stride 16.

    Args:
        network: the transformer. If its patches are not 16 px, the images are resized to suit.
        freeze_at: 1 freezes the embeddings, and each further step one more block.
    """

    def __init__(self, network: Any, *, freeze_at: int) -> None:
        super().__init__()
        self.network = network
        self._frozen = freeze_at > len(network.blocks)
        if freeze_at:
            network.requires_grad_(False)
        if not self._frozen:
            network.blocks[max(freeze_at - 1, 0) :].requires_grad_(True)
            network.norm.requires_grad_(True)

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self._frozen)

    def forward(self, images: Tensor) -> Tensor:
        network = self.network
        rows, columns = images.shape[2] // _STRIDE, images.shape[3] // _STRIDE
        patch = network.patch_embed.patch_size[0]
        if patch != _STRIDE:
            images = F.interpolate(images, (rows * patch, columns * patch), mode="bilinear")

        # timm's own resampling of the positions is antialiased, which ONNX cannot express.
        prefix = [x for x in (network.cls_token, network.reg_token) if x is not None]
        placed = 0 if network.no_embed_class else network.num_prefix_tokens
        grid = network.pos_embed[:, placed:].unflatten(1, network.patch_embed.grid_size)
        positions = F.interpolate(grid.permute(0, 3, 1, 2), (rows, columns), mode="bicubic")
        tokens = (network.patch_embed.proj(images) + positions).flatten(2).transpose(1, 2)
        if prefix:
            leading = torch.cat(prefix, dim=1) + (network.pos_embed[:, :placed] if placed else 0)
            tokens = torch.cat([leading.expand(tokens.shape[0], -1, -1), tokens], dim=1)

        tokens = network.norm(network.blocks(network.norm_pre(tokens)))
        patches = tokens[:, network.num_prefix_tokens :]
        return patches.reshape(tokens.shape[0], rows, columns, -1).permute(0, 3, 1, 2)


class SimplePyramid(Backbone):
    """Makes the levels p2 to p6, or the coarser of them, from one map of stride 16."""

    def __init__(self, bottom_up: ViT, *, levels: list[int], channels: int, norm: str) -> None:
        super().__init__()
        self.bottom_up = bottom_up
        width = bottom_up.network.embed_dim
        self.stages = nn.ModuleDict()
        resample: list[nn.Module]
        for level in levels:
            factor = 2 ** abs(level - 4)
            if level < 4:
                resample = [nn.ConvTranspose2d(width, channels, factor, stride=factor)]
            else:
                resample = [nn.MaxPool2d(factor), nn.Conv2d(width, channels, 1)]
            output = Conv2d(channels, channels, 3, padding=1, norm=get_norm(norm, channels))
            self.stages[f"p{level}"] = nn.Sequential(*resample, nn.GELU(), output)
        self._out_features = [*self.stages, "p6"]
        self._out_feature_strides = {name: 2 ** int(name[1]) for name in self._out_features}
        self._out_feature_channels = dict.fromkeys(self._out_features, channels)

    @property
    def size_divisibility(self) -> int:
        return 32

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        tokens = self.bottom_up(images)
        maps = {name: stage(tokens) for name, stage in self.stages.items()}
        return maps | {"p6": F.max_pool2d(maps["p5"], kernel_size=1, stride=2)}


@BACKBONE_REGISTRY.register()
def build_timm_vit_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> SimplePyramid:
    """Build the levels of MODEL.ROI_HEADS.IN_FEATURES on the ViT that MODEL.TIMM names."""
    network = create_timm_model(cfg, num_classes=0)
    if not isinstance(network, VisionTransformer):
        raise OrdinalRCNNError(
            f"MODEL.TIMM.NAME is {cfg.MODEL.TIMM.NAME!r}, which is not a plain ViT. Set "
            "MODEL.BACKBONE.NAME to build_timm_fpn_backbone."
        )
    return SimplePyramid(
        ViT(network, freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT),
        levels=[int(name[1]) for name in cfg.MODEL.ROI_HEADS.IN_FEATURES],
        channels=cfg.MODEL.FPN.OUT_CHANNELS,
        norm=cfg.MODEL.FPN.NORM,
    )
