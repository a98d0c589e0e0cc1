"""A pyramid made from a ViT's one map (Li et al., arXiv 2203.16527)."""

from typing import Any, Self

import torch
from detectron2.config import CfgNode
from detectron2.layers import Conv2d, ShapeSpec, get_norm
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from detectron2.utils import comm
from timm.layers import RotaryEmbeddingDinoV3
from timm.models import VisionTransformer
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from ..structures.errors import OrdinalRCNNError
from .timm_weights import create_timm_model
from .vit import ViT


class Neck(nn.Module):
    """Standardises each channel of the tokens, and narrows them with one linear layer.

    A ViT's channels differ a hundredfold in spread, and the faint ones carry the texture. Their
    means and deviations are those of the first training batch.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, in_channels: int, out_channels: int, dropout: float) -> None:
        super().__init__()
        self.linear, self.dropout = nn.Linear(in_channels, out_channels), dropout
        self.width = out_channels
        self.register_buffer("mean", torch.zeros(in_channels))
        self.register_buffer("scale", torch.zeros(in_channels))

    @torch.no_grad()
    def fit_once(self, maps: list[Tensor]) -> None:
        """Take the statistics from some (N, channels, H, W) maps, unless it has them."""
        if self.scale.any():
            return
        tokens = torch.cat([x.permute(0, 2, 3, 1).flatten(0, 2) for x in maps]).float()
        moments = torch.stack([tokens.mean(0), tokens.square().mean(0)]) / comm.get_world_size()
        if distributed.is_initialized():
            distributed.all_reduce(moments)
        variance = (moments[1] - moments[0].square()).clamp(min=0)
        self.mean.copy_(moments[0])
        self.scale.copy_((variance + 1e-4 * variance.median() + 1e-8).rsqrt())

    def forward(self, tokens: Tensor) -> Tensor:
        # A photo loses whole channels. Scaling the weights is cheaper than scaling the tokens.
        scale = self.scale.expand(tokens.shape[0], 1, -1)
        weights = self.linear.weight * F.dropout(scale, self.dropout, self.training)
        rows = tokens.flatten(2).transpose(1, 2) @ weights.transpose(1, 2)
        rows = rows + (self.linear.bias - weights @ self.mean)[:, None]
        return rows.transpose(1, 2).reshape(tokens.shape[0], -1, *tokens.shape[2:])


class SimplePyramid(Backbone):
    """Makes some of the levels p2 to p5, and one above them, from one map of stride 16.

    Attributes:
        width: the channels of that map.
    """

    def __init__(
        self, bottom_up: Any, *, levels: list[int], channels: int, norm: str, neck: Neck | None
    ) -> None:
        super().__init__()
        self.bottom_up, self.neck = bottom_up, neck
        self.width = width = neck.width if neck else bottom_up.width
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
        self._out_features = [*self.stages, f"p{levels[-1] + 1}"]
        self._out_feature_strides = {name: 2 ** int(name[1]) for name in self._out_features}
        self._out_feature_channels = dict.fromkeys(self._out_features, channels)

    @classmethod
    def of(cls, cfg: CfgNode, bottom_up: nn.Module, neck: Any) -> Self:
        """Build the levels that the config's heads pool."""
        levels, keys = [int(name[1]) for name in cfg.MODEL.ROI_HEADS.IN_FEATURES], cfg.MODEL.FPN
        return cls(bottom_up, levels=levels, channels=keys.OUT_CHANNELS, norm=keys.NORM, neck=neck)

    @property
    def size_divisibility(self) -> int:
        return 32

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return self.levels(*self.narrow([self.bottom_up(images)]))

    def narrow(self, batches: list[Tensor]) -> list[Tensor]:
        """Turn the ViT's maps, of one size in each batch, into those that the levels start from."""
        if self.neck is None:
            return batches
        if self.training:
            self.neck.fit_once(batches)
        with torch.autocast(batches[0].device.type, enabled=False):
            return [self.neck(tokens.float()) for tokens in batches]

    def levels(self, dense: Tensor) -> dict[str, Tensor]:
        """Return the pyramid of a narrowed map."""
        maps = {name: stage(dense) for name, stage in self.stages.items()}
        *_, coarsest, top = self._out_features
        return maps | {top: F.max_pool2d(maps[coarsest], kernel_size=1, stride=2)}


@BACKBONE_REGISTRY.register()
def build_timm_vit_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> SimplePyramid:
    """Build the levels of MODEL.ROI_HEADS.IN_FEATURES on the ViT that MODEL.TIMM names."""
    network, keys = create_timm_model(cfg, num_classes=0), cfg.MODEL.VIT
    rotary = isinstance(getattr(network, "rope", None), RotaryEmbeddingDinoV3)
    if not rotary and not isinstance(network, VisionTransformer):
        raise OrdinalRCNNError(
            f"MODEL.TIMM.NAME is {cfg.MODEL.TIMM.NAME!r}, which is not a plain ViT or a DINOv3. "
            "Set MODEL.BACKBONE.NAME to build_timm_fpn_backbone."
        )
    if not all(block in range(1, len(network.blocks) + 1) for block in keys.BLOCKS):
        raise OrdinalRCNNError(
            f"MODEL.VIT.BLOCKS is {keys.BLOCKS}. Give numbers from 1 to {len(network.blocks)}, "
            f"the depth of {cfg.MODEL.TIMM.NAME}."
        )
    vit = ViT(network, freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT, blocks=keys.BLOCKS)
    neck = Neck(vit.width, keys.NECK_DIM, keys.DROPOUT) if keys.NECK_DIM else None
    return SimplePyramid.of(cfg, vit, neck)
