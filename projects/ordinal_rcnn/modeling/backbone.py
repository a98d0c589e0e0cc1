"""timm networks as Detectron2 backbones."""

import math
from typing import Any, Self

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from torch import nn

from .timm_weights import create_timm_model


class TimmBackbone(Backbone):
    """The stages of a timm network, named as a ResNet's are: `res2` has stride 4.

    Args:
        network: a timm model made with `features_only=True`.
        freeze_at: as MODEL.BACKBONE.FREEZE_AT; 1 freezes the stem, 2 also `res2`, and so on.
    """

    memory_format = torch.channels_last  # faster on CPUs and on tensor cores

    def __init__(self, network: Any, *, freeze_at: int) -> None:
        super().__init__()
        self.network = network.to(memory_format=self.memory_format)
        self._channels_last_output = getattr(network, "output_fmt", "NCHW") == "NHWC"

        stages = network.feature_info.get_dicts()
        self._out_features = [f"res{int(math.log2(stage['reduction']))}" for stage in stages]
        named = dict(zip(self._out_features, stages, strict=True))
        self._out_feature_strides = {name: stage["reduction"] for name, stage in named.items()}
        self._out_feature_channels = {name: stage["num_chs"] for name, stage in named.items()}

        # Frozen layers stay timm's own, in eval mode: Detectron2's FrozenBatchNorm2d would
        # drop the activation that timm keeps inside its norm layers.
        self._frozen: list[nn.Module] = []
        last = [stage["module"] for stage in stages if stage["reduction"] <= 2**freeze_at]
        if last:
            modules = {name.replace(".", "_"): module for name, module in network.named_modules()}
            end = list(modules.values()).index(
                list(modules[last[-1].replace(".", "_")].modules())[-1]
            )
            self._frozen = list(modules.values())[1 : end + 1]
        for module in self._frozen:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._frozen:
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        maps = self.network(images.contiguous(memory_format=self.memory_format))
        if self._channels_last_output:
            maps = [x.permute(0, 3, 1, 2) for x in maps]
        return dict(zip(self._out_features, maps, strict=True))


@BACKBONE_REGISTRY.register()
def build_timm_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """Build a feature pyramid on the stages of MODEL.TIMM.NAME, dropping those past its top."""
    top_level = int(cfg.MODEL.FPN.IN_FEATURES[-1].removeprefix("res"))
    network = create_timm_model(cfg, features_only=True)
    stages = network.feature_info
    used = [index for index in stages.out_indices if stages.reduction(index) <= 2**top_level]
    if len(used) < len(stages.out_indices):
        network = create_timm_model(cfg, features_only=True, out_indices=used)
    if hasattr(network, "blocks") and hasattr(network, "_stage_out_idx"):
        # timm's EfficientNets and MobileNets keep, and run, the stages past the last one asked for.
        network.blocks = network.blocks[: max(network._stage_out_idx)]
    top_block = LastLevelMaxPool()
    top_block.in_feature = f"p{top_level}"
    return FPN(
        TimmBackbone(network, freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT),
        in_features=cfg.MODEL.FPN.IN_FEATURES,
        out_channels=cfg.MODEL.FPN.OUT_CHANNELS,
        norm=cfg.MODEL.FPN.NORM,
        top_block=top_block,
        fuse_type=cfg.MODEL.FPN.FUSE_TYPE,
    )
