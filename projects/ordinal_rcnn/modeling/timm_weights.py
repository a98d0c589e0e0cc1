"""Creating timm networks with their pretrained weights."""

import logging
from pathlib import Path
from typing import Any

import timm
import torch
from detectron2.config import CfgNode
from huggingface_hub import hf_hub_download

from ..structures.errors import OrdinalRCNNError, suggest

_HUB = "hf-hub:"

# It warns that the classifier's weights go unused, which is what a backbone is.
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


def pixel_statistics(name: str) -> tuple[list[float], list[float]]:
    """Return the RGB mean and deviation, on a scale of 0 to 255, that timm weights expect."""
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
    """Create the model that MODEL.TIMM names, with its weights if they are wanted."""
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
    is_file = bool(source) and not source.startswith(_HUB)
    if is_file and not Path(source).is_file():
        raise OrdinalRCNNError(f"MODEL.TIMM.WEIGHTS is {source}, which is not a file. Check it.")
    repository = source.removeprefix(_HUB) if source.startswith(_HUB) else f"timm/{name}"
    try:
        overlay = None
        if source:
            file = source if is_file else hf_hub_download(repository, "model.safetensors")
            overlay = {"state_dict": _in_timm_layout(timm.models.load_state_dict(file))}
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **arguments)
    except Exception as error:  # the hub's client and the file loaders share no narrower type
        raise OrdinalRCNNError(
            f"Cannot get the weights of {name} from {source if is_file else 'the network'} "
            f"({type(error).__name__}). Download model.safetensors from "
            f"https://huggingface.co/{repository} on any machine, and add "
            "`MODEL.TIMM.WEIGHTS /path/to/model.safetensors` to the command."
        ) from error


def _in_timm_layout(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Rename DINOv2's weights as their authors publish them. Others are timm's already."""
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
