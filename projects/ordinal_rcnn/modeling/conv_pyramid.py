"""A small convolutional network in a ViT's place: one map of stride 16, and its pyramid."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from .backbone import TimmBackbone
from .simple_pyramid import SimplePyramid
from .timm_weights import create_timm_model


class StageNeck(nn.Module):
    """Joins the stages of strides 8, 16 and 32, and the whole photo's mean, as one map."""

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
        joined = self.fine(stages["res3"]) + self.middle(stages["res4"])
        return self.output(joined + F.interpolate(coarse, scale_factor=2.0))


class ConvPyramid(SimplePyramid):
    """A `SimplePyramid` on a `StageNeck`. It takes the heads of a ViT's model as they are."""

    neck: StageNeck  # type: ignore[assignment]

    def narrow(self, batches: list[Any]) -> list[Tensor]:
        return [self.neck(stages).float() for stages in batches]


@BACKBONE_REGISTRY.register()
def build_timm_map_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> ConvPyramid:
    """Build the levels of MODEL.ROI_HEADS.IN_FEATURES on one map of the CNN in MODEL.TIMM."""
    network = create_timm_model(cfg, features_only=True)
    if cfg.MODEL.TIMM.COARSE_BLOCKS > 0 and hasattr(network, "_stage_out_idx"):
        _shorten(network, cfg.MODEL.TIMM.COARSE_BLOCKS)
    stages = TimmBackbone(network, freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT)
    return ConvPyramid.of(cfg, stages, StageNeck(stages.output_shape(), cfg.MODEL.TIMM.MAP_DIM))


def _shorten(network: Any, kept: int) -> None:
    """Drop a MobileNet's last blocks, which are slow and serve ImageNet's classes most."""
    *_, middle, coarse = network.feature_info.info
    stages = network.blocks[middle["stage"] :]
    places = [(stage, row) for stage in stages for row in range(len(stage))]
    for stage, row in places[kept:]:
        stage[row] = nn.Identity()
    norms = [layer for layer in stages.modules() if isinstance(layer, nn.BatchNorm2d)]
    coarse["num_chs"] = norms[-1].num_features
