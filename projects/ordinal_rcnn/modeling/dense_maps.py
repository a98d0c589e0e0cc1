"""Each image's one map of stride 16, from any backbone."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from detectron2.layers import cat
from torch import Tensor
from torch.nn import functional as F

from .conv_pyramid import ConvPyramid
from .simple_pyramid import SimplePyramid
from .vit import STRIDE


def dense_maps(
    model: Any, inputs: list[dict[str, Any]], levels: Sequence[str]
) -> tuple[list[Tensor], dict[str, Tensor]]:
    """Return each image's (channels, H, W) map, and the pyramid if that had to be made first.

    Args:
        levels: those that are joined, unless the pyramid is itself made from one map.
    """
    backbone = model.backbone
    if isinstance(backbone, ConvPyramid):
        images = model.preprocess_image(inputs)
        (dense,) = backbone.narrow([backbone.bottom_up(images.tensor)])
        return (_unpadded(dense, images.image_sizes, 2) if len(inputs) > 1 else [dense[0]]), {}

    if isinstance(backbone, SimplePyramid):
        # A ViT's tokens would change with the padding, so only equal sizes share a batch.
        by_size = defaultdict(list)
        for row, x in enumerate(inputs):
            by_size[x["image"].shape if len(inputs) > 1 else None].append(row)
        batches = [model.preprocess_image([inputs[i] for i in rows]) for rows in by_size.values()]
        narrowed = backbone.narrow([backbone.bottom_up(x.tensor) for x in batches])
        maps = {
            row: dense
            for rows, batch in zip(by_size.values(), narrowed, strict=True)
            for row, dense in zip(rows, batch.unbind(), strict=True)
        }
        return [maps[row] for row in range(len(inputs))], {}

    images = model.preprocess_image(inputs)
    features = backbone(images.tensor)
    size = [side // STRIDE for side in images.tensor.shape[2:]]
    joined = cat([F.interpolate(features[name], size, mode="bilinear") for name in levels], 1)
    return _unpadded(joined, images.image_sizes, 1), features


def dense_width(backbone: Any, levels: Sequence[str]) -> int:
    """Return the channels of those maps."""
    if isinstance(backbone, SimplePyramid):
        return backbone.width
    return sum(backbone.output_shape()[name].channels for name in levels)


def _unpadded(batch: Tensor, sizes: list[Any], multiple: int) -> list[Tensor]:
    def cells(side: Any) -> Any:
        return (side + multiple * STRIDE - 1) // (multiple * STRIDE) * multiple

    return [x[:, : cells(h), : cells(w)] for x, (h, w) in zip(batch, sizes, strict=True)]
