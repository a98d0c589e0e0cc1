"""Backbones that build their feature pyramid from one dense map (ViTDet, arXiv 2203.16527)."""

from typing import Any, Self

import torch
from detectron2.config import CfgNode
from detectron2.layers import Conv2d, ShapeSpec, get_norm
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from detectron2.structures import ImageList
from detectron2.utils import comm
from timm.layers import RotaryEmbeddingDinoV3
from timm.models import VisionTransformer
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from ..structures.errors import OrdinalRCNNError
from .backbone import BackboneOutput, Encoder, pool_stages, remove_padding
from .timm_backbone import TimmBackbone, create_timm_model
from .vit import ViT


class SimplePyramid(Backbone, Encoder):
    """Resamples a dense map into some of p2 to p5, and one feature map above them.

    Args:
        bottom_up: the pretrained network.
        neck: turns its output into the dense map. Without one, that output is the map.
        out_features: the names, such as p3, from fine to coarse.
        channels: their width.
        norm: the norm of their output layers.
    """

    def __init__(
        self, bottom_up: Any, neck: Any, *, out_features: list[str], channels: int, norm: str
    ) -> None:
        super().__init__()
        self.bottom_up, self.neck = bottom_up, neck
        self.dense_channels = width = neck.width if neck else bottom_up.width
        self.stages = nn.ModuleDict()
        resample: list[nn.Module]
        for name in out_features:
            stage = int(name[1])
            factor = 2 ** abs(stage - 4)
            if stage < 4:
                resample = [nn.ConvTranspose2d(width, channels, factor, stride=factor)]
            else:
                resample = [nn.MaxPool2d(factor), nn.Conv2d(width, channels, 1)]
            output = Conv2d(channels, channels, 3, padding=1, norm=get_norm(norm, channels))
            self.stages[name] = nn.Sequential(*resample, nn.GELU(), output)
        self._out_features = [*out_features, f"p{stage + 1}"]
        self._out_feature_strides = {name: 2 ** int(name[1]) for name in self._out_features}
        self._out_feature_channels = dict.fromkeys(self._out_features, channels)

    @classmethod
    def from_config(cls, cfg: CfgNode, bottom_up: nn.Module, neck: nn.Module | None) -> Self:
        """Build the feature maps that the config's ROI heads pool."""
        names, fpn = cfg.MODEL.ROI_HEADS.IN_FEATURES, cfg.MODEL.FPN
        return cls(bottom_up, neck, out_features=names, channels=fpn.OUT_CHANNELS, norm=fpn.NORM)

    @property
    def size_divisibility(self) -> int:
        return 32

    def pyramid(self, dense: Tensor) -> dict[str, Tensor]:
        """Return the feature maps of a (N, channels, H, W) batch of dense maps."""
        features = {name: stage(dense) for name, stage in self.stages.items()}
        *_, coarsest, top = self._out_features
        return features | {top: F.max_pool2d(features[coarsest], kernel_size=1, stride=2)}


class TokenNeck(nn.Module):
    """Standardises each channel of a ViT's tokens, and projects them with one linear layer.

    The channels' standard deviations differ a hundredfold, and the faint ones carry the texture.
    The statistics are those of the first training batch.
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
        # Channel dropout and the scale go into the weights, which is cheaper than the tokens.
        scale = self.scale.expand(tokens.shape[0], 1, -1)
        weights = self.linear.weight * F.dropout(scale, self.dropout, self.training)
        rows = tokens.flatten(2).transpose(1, 2) @ weights.transpose(1, 2)
        rows = rows + (self.linear.bias - weights @ self.mean)[:, None]
        return rows.transpose(1, 2).reshape(tokens.shape[0], -1, *tokens.shape[2:])


class ViTPyramid(SimplePyramid):
    """A `SimplePyramid` on a `ViT`, with or without a `TokenNeck`."""

    allows_padding = False  # through attention, padding would change every token

    @property
    def stage_channels(self) -> int:  # type: ignore[override]
        return self.bottom_up.width

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        tokens, _ = self.bottom_up(images)
        return self.pyramid(self._dense([tokens])[0])

    def encode(self, batches: list[ImageList]) -> list[BackboneOutput]:
        outputs = [self.bottom_up(images.tensor) for images in batches]
        maps = self._dense([tokens for tokens, _ in outputs])
        return [
            BackboneOutput(images.tensor.shape[2:], [tokens], embeddings, [*dense.unbind()], None)
            for images, (tokens, embeddings), dense in zip(batches, outputs, maps, strict=True)
        ]

    def _dense(self, batches: list[Tensor]) -> list[Tensor]:
        if self.neck is None:
            return batches
        if self.training:
            self.neck.fit_once(batches)
        with torch.autocast(batches[0].device.type, enabled=False):
            return [self.neck(tokens.float()) for tokens in batches]


@BACKBONE_REGISTRY.register()
def build_timm_vit_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> ViTPyramid:
    """Build MODEL.ROI_HEADS.IN_FEATURES on the ViT that MODEL.TIMM names."""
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
    neck = TokenNeck(vit.width, keys.NECK_DIM, keys.DROPOUT) if keys.NECK_DIM else None
    return ViTPyramid.from_config(cfg, vit, neck)


class StageNeck(nn.Module):
    """Fuses a CNN's stages of strides 8, 16 and 32, and its global average, into a dense map."""

    def __init__(self, shapes: dict[str, ShapeSpec], width: int) -> None:
        super().__init__()
        self.width = width
        self.fine = nn.Conv2d(shapes["res3"].channels, width, 2, stride=2)
        self.middle = nn.Conv2d(shapes["res4"].channels, width, 1)
        self.coarse = nn.Conv2d(shapes["res5"].channels, width, 1)
        self.context = nn.Conv2d(shapes["res5"].channels, width, 1)
        self.output = nn.Sequential(
            nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1)
        )

    def forward(self, stages: dict[str, Tensor]) -> Tensor:
        last = stages["res5"]
        coarse = self.coarse(last) + self.context(F.adaptive_avg_pool2d(last, 1))
        fused = self.fine(stages["res3"]) + self.middle(stages["res4"])
        return self.output(fused + F.interpolate(coarse, scale_factor=2.0)).float()


class ConvPyramid(SimplePyramid):
    """A `SimplePyramid` on a CNN and a `StageNeck`. A student on it can reuse a ViT's heads."""

    @property
    def stage_channels(self) -> int:  # type: ignore[override]
        return self.neck.middle.in_channels + self.neck.coarse.in_channels

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return self.pyramid(self.neck(self.bottom_up(images)))

    def encode(self, batches: list[ImageList]) -> list[BackboneOutput]:
        return [self._encode(images) for images in batches]

    def _encode(self, images: ImageList) -> BackboneOutput:
        by_name = self.bottom_up(images.tensor)
        batch, stages = self.neck(by_name), list(by_name.values())
        # Each map keeps whole cells of stride 32, as it has when its image is alone.
        dense = remove_padding(batch, images.image_sizes, 2) if len(images) > 1 else [batch[0]]
        return BackboneOutput(images.tensor.shape[2:], stages, pool_stages(stages), dense, None)


@BACKBONE_REGISTRY.register()
def build_timm_map_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> ConvPyramid:
    """Build MODEL.ROI_HEADS.IN_FEATURES on a dense map of the CNN that MODEL.TIMM names."""
    network = create_timm_model(cfg, features_only=True)
    if cfg.MODEL.TIMM.COARSE_BLOCKS > 0 and hasattr(network, "_stage_out_idx"):
        _drop_coarse_blocks(network, cfg.MODEL.TIMM.COARSE_BLOCKS)
    bottom_up = TimmBackbone(network, freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT)
    neck = StageNeck(bottom_up.output_shape(), cfg.MODEL.TIMM.MAP_DIM)
    return ConvPyramid.from_config(cfg, bottom_up, neck)


def _drop_coarse_blocks(network: Any, keep: int) -> None:
    """Keep only the first blocks of stride 32. The later ones are slow and specific to ImageNet."""
    *_, middle, coarse = network.feature_info.info
    stages = network.blocks[middle["stage"] :]
    blocks = [(stage, index) for stage in stages for index in range(len(stage))]
    for stage, index in blocks[keep:]:
        stage[index] = nn.Identity()
    norms = [layer for layer in stages.modules() if isinstance(layer, nn.BatchNorm2d)]
    coarse["num_chs"] = norms[-1].num_features
