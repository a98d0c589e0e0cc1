"""timm networks, with their pretrained weights, as Detectron2 backbones."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import timm
import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from huggingface_hub import hf_hub_download
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from ..structures.errors import OrdinalRCNNError, first_few, suggest
from ..structures.storage import reason_of

_HUB = "hf-hub:"

# timm warns that the classifier's weights go unused, as they always do in a backbone.
logging.getLogger("timm.models._builder").addFilter(
    lambda x: "Unexpected keys" not in x.getMessage()
)

_DINOV2_NAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer.": "blocks.",
    "attention.attention.query": "attn.qkv",
    "attention.output.dense": "attn.proj",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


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
        frozen = [stage["module"] for stage in stages if stage["reduction"] <= 2**freeze_at]
        self._frozen = _modules_through(network, frozen[-1]) if frozen else []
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


def _modules_through(network: nn.Module, stage: str) -> list[nn.Module]:
    """Return a network's submodules, in order, up to the end of the named stage."""
    # timm's feature extractors flatten some names, such as `stages.0` to `stages_0`.
    by_name = {name.replace(".", "_"): module for name, module in network.named_modules()}
    *_, last = by_name[stage.replace(".", "_")].modules()
    modules = list(by_name.values())
    return modules[1 : modules.index(last) + 1]


@BACKBONE_REGISTRY.register()
def build_timm_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """Build an FPN on MODEL.TIMM.NAME, without the stages that come after FPN.IN_FEATURES."""
    top_stage = int(cfg.MODEL.FPN.IN_FEATURES[-1].removeprefix("res"))
    network = create_timm_model(cfg, features_only=True)
    stages = network.feature_info
    used = [index for index in stages.out_indices if stages.reduction(index) <= 2**top_stage]
    if len(used) < len(stages.out_indices):
        network = create_timm_model(cfg, features_only=True, out_indices=used)
    if hasattr(network, "blocks") and hasattr(network, "_stage_out_idx"):
        # timm's EfficientNets and MobileNets keep, and run, the stages past the last one asked for.
        network.blocks = network.blocks[: max(network._stage_out_idx)]
    top_block = LastLevelMaxPool()
    top_block.in_feature = f"p{top_stage}"
    return FPN(
        TimmBackbone(network, freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT),
        in_features=cfg.MODEL.FPN.IN_FEATURES,
        out_channels=cfg.MODEL.FPN.OUT_CHANNELS,
        norm=cfg.MODEL.FPN.NORM,
        top_block=top_block,
        fuse_type=cfg.MODEL.FPN.FUSE_TYPE,
    )


def pixel_statistics(name: str) -> tuple[list[float], list[float]]:
    """Return the RGB mean and standard deviation, from 0 to 255, that timm weights expect."""
    try:
        weights = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        raise OrdinalRCNNError(
            f"MODEL.TIMM.NAME is {name!r}, which timm does not have. "
            f"{suggest(name, timm.list_pretrained())}"
        ) from None
    assert weights is not None
    return [round(255 * x, 3) for x in weights.mean], [round(255 * x, 3) for x in weights.std]


def create_timm_model(cfg: CfgNode, **arguments: Any) -> Any:
    """Create the model that MODEL.TIMM names, with its weights if it is PRETRAINED."""
    name, source = cfg.MODEL.TIMM.NAME, cfg.MODEL.TIMM.WEIGHTS
    mean, std = pixel_statistics(name)
    if not cfg.MODEL.TIMM.PRETRAINED:
        return timm.create_model(name, **arguments)
    given = cfg.INPUT.FORMAT, cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD
    if given != ("RGB", mean, std):
        raise OrdinalRCNNError(
            f"The weights of {name} need INPUT.FORMAT RGB, MODEL.PIXEL_MEAN {mean} and "
            f"MODEL.PIXEL_STD {std}. Set them, or let register_dataset(dataset, cfg) do it."
        )
    if not source:
        with _downloading(name, f"timm/{name}"):
            return timm.create_model(name, pretrained=True, **arguments)

    file = source
    if source.startswith(_HUB):
        with _downloading(name, source.removeprefix(_HUB)):
            file = hf_hub_download(source.removeprefix(_HUB), "model.safetensors")
    elif not Path(source).is_file():
        raise OrdinalRCNNError(f"MODEL.TIMM.WEIGHTS is {source}, which is not a file. Check it.")
    try:
        return _create_from_file(name, file, arguments)
    except Exception as error:  # the file loaders share no narrower type
        raise OrdinalRCNNError(
            f"MODEL.TIMM.WEIGHTS is {source}, which does not hold the weights of {name}: "
            f"{reason_of(error):.200}. Give that network's weights, or change MODEL.TIMM.NAME."
        ) from error


@contextmanager
def _downloading(name: str, repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client raises many types
        raise OrdinalRCNNError(
            f"Cannot get the weights of {name} from the network ({type(error).__name__}). Download "
            f"model.safetensors from https://huggingface.co/{repository} on any machine, and add "
            "`MODEL.TIMM.WEIGHTS /path/to/model.safetensors` to the command."
        ) from error


def _create_from_file(name: str, file: str, arguments: dict[str, Any]) -> Any:
    """Create a timm model, and raise ValueError if the file lacks one of its weights.

    Without a classifier timm does not load strictly, and would leave such a weight random. Nor
    does it return the missing names, so hooks on the new layers collect them.
    """
    missing, hooks = set(), []

    def watch(parent: nn.Module, _: str, child: nn.Module | None) -> None:
        if child is not None:
            hooks.append(
                child.register_load_state_dict_post_hook(
                    lambda _, result: missing.update(result.missing_keys)
                )
            )

    overlay = {"state_dict": _in_timm_layout(timm.models.load_state_dict(file))}
    with register_module_module_registration_hook(watch):
        model = timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=overlay, **arguments
        )
    for hook in hooks:
        hook.remove()
    # A feature extractor drops the unused layers, and renames `stages.0` or prefixes `model.`.
    kept = {key.removeprefix("model.").replace(".", "_") for key in model.state_dict()}
    if lacking := sorted(key for key in missing if key.replace(".", "_") in kept):
        raise ValueError(f"it lacks {first_few(lacking, 3)}")
    return model


def _in_timm_layout(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Convert DINOv2's weights from the layout of `transformers`. Others pass unchanged."""
    if "embeddings.mask_token" not in weights:
        return weights
    renamed = {}
    for key, value in weights.items():
        if ".query." in key:
            value = torch.cat([weights[key.replace("query", x)] for x in ("query", "key", "value")])
        elif any(part in key for part in (".key.", ".value.", "mask_token")):
            continue
        for theirs, ours in _DINOV2_NAMES.items():
            key = key.replace(theirs, ours)
        renamed[key] = value
    return renamed
