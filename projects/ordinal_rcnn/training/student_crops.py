"""A student's window of a photo that its teacher has seen, with the teacher's map cut to match."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import BitMasks, Boxes, Instances
from PIL import Image
from torch import Tensor
from torchvision.ops import roi_align

from ..modeling.map_crops import MIN_VISIBLE
from ..modeling.vit import STRIDE


class StudentCrop:
    """Varies a photo without a second pass through the teacher.

    Args:
        cfg: the student's, which gives the window, the flip and the light.
        zoom: the student's input size over the teacher's.
    """

    def __init__(self, cfg: CfgNode, zoom: float) -> None:
        self._side, self._scale = 32 * -(-cfg.INPUT.WINDOW.SIZE // 32), cfg.INPUT.WINDOW.SCALE
        self._flip_axis = {"horizontal": 2, "vertical": 1}.get(cfg.INPUT.RANDOM_FLIP)
        self._jitter, self._zoom = cfg.INPUT.LIGHT_JITTER, zoom

    def __call__(self, record: dict[str, Any], dense: Tensor) -> tuple[dict[str, Any], Tensor]:
        """Return a mapped record and its (channels, H, W) map, both cut to one square."""
        side, photo = self._side, np.array(record["image"].shape[:0:-1])
        scales = np.random.uniform(*self._scale) * np.random.uniform(0.9, 1.1, 2) * self._zoom
        sides = np.minimum(np.round(side / scales).astype(int), photo)
        start = np.random.randint(photo - sides + 1)
        window = (*start.tolist(), *(start + sides).tolist())

        pixels = Image.fromarray(record["image"].permute(1, 2, 0).numpy())
        pixels = pixels.resize((side, side), Image.Resampling.BILINEAR, window)
        image = torch.tensor(np.array(pixels)).permute(2, 0, 1).float()
        contrast, brightness = np.random.uniform(1 - self._jitter, 1 + self._jitter, 2)
        image = (brightness * torch.lerp(image.mean(), image, contrast)).clamp(0, 255)
        dense = _resampled(dense, window, side // STRIDE, 1 / STRIDE)

        fields = dict(record["instances"].get_fields())
        corners = (fields["gt_boxes"].tensor.numpy() - np.tile(start, 2)) * np.tile(side / sides, 2)
        flips = [self._flip_axis] if self._flip_axis and np.random.rand() < 0.5 else []
        for axis in flips:
            corners[:, 2 - axis :: 2] = side - corners[:, 2 - axis :: 2][:, ::-1]
        boxes = fields["gt_boxes"] = Boxes(corners)
        areas = boxes.area()
        boxes.clip((side, side))
        if "gt_masks" in fields and len(boxes):
            masks = _resampled(fields["gt_masks"].tensor.float(), window, side, 1)
            fields["gt_masks"] = BitMasks(masks.flip(flips) > 0.5)
        instances = Instances((side, side), **fields)[boxes.area() >= MIN_VISIBLE * areas]
        return record | {"image": image.flip(flips), "instances": instances}, dense.flip(flips)


def _resampled(maps: Tensor, window: Sequence[int], side: int, scale: float) -> Tensor:
    return roi_align(maps[None], maps.new_tensor([[0, *window]]), side, scale, 1, aligned=True)[0]
