"""What the rest of the project gets from a backbone, whichever kind it is.

Detectron2's own contract, a dict of feature maps, serves the detector. The photo head and
distillation also need one *dense map* of stride 16. The subject head and the outlier model read
the pretrained network itself, before any layer that training adds.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from detectron2.layers import cat
from detectron2.modeling import Backbone, GeneralizedRCNN
from detectron2.structures import ImageList
from torch import Tensor
from torch.nn import functional as F

STRIDE = 16
"""The dense map's stride, in pixels."""


class BackboneOutput(NamedTuple):
    """What a backbone computes for one padded batch of N images."""

    padded_size: Any
    """The batch's height and width."""
    stages: list[Tensor]
    """The pretrained network's (N, channels, H, W) maps, finest first. A ViT has one."""
    embeddings: Tensor
    """(N, D) one vector for each image."""
    dense: list[Tensor]
    """Each image's (channels, H, W) dense map, without the padding."""
    features: dict[str, Tensor] | None
    """The detector's feature maps. If None, the backbone's `pyramid` makes them from `dense`."""

    def last_stages(self) -> Tensor:
        """Return the last two stages as one (N, channels, H, W) map, as fine as the first."""
        if len(self.stages) == 1:
            return self.stages[0].float()
        fine, coarse = self.stages[-2:]
        return torch.cat([fine, F.interpolate(coarse, fine.shape[2:], mode="bilinear")], 1).float()


class Encoder(ABC):
    """A backbone that gives `BackboneOutput`s.

    Attributes:
        dense_channels: the channels of the dense map.
        stage_channels: those of `BackboneOutput.last_stages`.
        allows_padding: whether images of different sizes may share a batch.
    """

    dense_channels: int
    stage_channels: int
    allows_padding = True

    @abstractmethod
    def encode(self, batches: list[ImageList]) -> list[BackboneOutput]:
        """Run the backbone on each batch of normalised images."""


class _Detectron2Encoder(Encoder):
    """Adapts any Detectron2 backbone. Its dense map joins some of its feature maps."""

    def __init__(self, backbone: Backbone, dense_features: Sequence[str]) -> None:
        self._backbone, self._dense_features = backbone, dense_features
        self._pretrained = getattr(backbone, "bottom_up", backbone)

    @property
    def dense_channels(self) -> int:  # type: ignore[override]
        shapes = self._backbone.output_shape()
        return sum(shapes[name].channels for name in self._dense_features)

    @property
    def stage_channels(self) -> int:  # type: ignore[override]
        return sum(shape.channels for shape in list(self._pretrained.output_shape().values())[-2:])

    def encode(self, batches: list[ImageList]) -> list[BackboneOutput]:
        return [self._encode(images) for images in batches]

    def _encode(self, images: ImageList) -> BackboneOutput:
        # Detectron2's FPN neither returns its bottom-up stages nor accepts them as its input.
        stages: list[Tensor] = []
        with self._pretrained.register_forward_hook(lambda *call: stages.extend(call[2].values())):
            features = self._backbone(images.tensor)

        size, dense = images.tensor.shape[2:], []
        if self._dense_features:
            cells = [side // STRIDE for side in size]
            maps = [features[name] for name in self._dense_features]
            maps = [F.interpolate(x, cells, mode="bilinear") for x in maps]
            dense = remove_padding(cat(maps, 1), images.image_sizes)
        return BackboneOutput(size, stages, pool_stages(stages), dense, features)


def as_encoder(backbone: Backbone, dense_features: Sequence[str] = ()) -> Encoder:
    """Return a backbone's `Encoder`.

    Args:
        dense_features: the feature maps that make up the dense map, for a backbone that has none
            of its own. With none, that map is left out.
    """
    if isinstance(backbone, Encoder):
        return backbone
    return _Detectron2Encoder(backbone, dense_features)


def encode_image(
    model: GeneralizedRCNN, image: Tensor, dense_features: Sequence[str] = ()
) -> BackboneOutput:
    """Run a model's backbone on one (3, H, W) image, in the model's channel order."""
    images = model.preprocess_image([{"image": image}])
    return as_encoder(model.backbone, dense_features).encode([images])[0]


def pool_stages(stages: list[Tensor]) -> Tensor:
    """Return a CNN's (N, D) embeddings: the global averages of its last two stages."""
    return torch.cat([stage.float().mean((2, 3)) for stage in stages[-2:]], 1)


def remove_padding(dense: Tensor, image_sizes: list[Any], multiple: int = 1) -> list[Tensor]:
    """Split a batch of dense maps, keeping each image's cells, rounded up to a multiple."""

    def cells(side: Any) -> Any:
        return (side + multiple * STRIDE - 1) // (multiple * STRIDE) * multiple

    return [x[:, : cells(h), : cells(w)] for x, (h, w) in zip(dense, image_sizes, strict=True)]
