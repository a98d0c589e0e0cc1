"""Augmentation after a frozen backbone: crops of its map, which cost no second pass."""

import torch
from detectron2.structures import BitMasks, Boxes, Instances
from torch import Tensor
from torch.nn import functional as F

from .vit import STRIDE

MIN_VISIBLE = 0.35
"""A box that a crop leaves less of than this is no longer a training target."""
_COARSE_CELLS = 3
"""A cell knows where in it a mark lies, which resizing or mirroring the map would falsify. Both
are done only if every box is at least this many cells wide and high."""


def crop_maps(
    maps: list[Tensor], targets: list[Instances], least: float
) -> tuple[list[Tensor], list[Instances]]:
    """Crop each (channels, H, W) map and its boxes, keeping at least a share of each side.

    All maps shrink by one factor, so that a batch needs little padding.
    """
    share = least + (1 - least) * torch.rand(())
    crops = [_crop(*photo, share, least) for photo in zip(maps, targets, strict=True)]
    return [crop[0] for crop in crops], [crop[1] for crop in crops]


def _crop(
    dense: Tensor, target: Instances, share: Tensor, least: float
) -> tuple[Tensor, Instances]:
    cells = torch.tensor(dense.shape[:0:-1])
    size = window = (2 * (cells * share / 2).round()).long().clamp(min=2).minimum(cells)
    corners = target.gt_boxes.tensor.cpu()
    coarse = bool((corners[:, 2:] - corners[:, :2] >= _COARSE_CELLS * STRIDE).all())
    if coarse:
        window = (cells * (least + (1 - least) * torch.rand(2))).round().long().clamp(min=1)
    start = (torch.rand(2) * (cells - window + 1)).long()
    (x0, y0), (x1, y1) = start.tolist(), (start + window).tolist()
    columns, rows = size.tolist()
    dense = dense[:, y0:y1, x0:x1]
    corners = (corners - STRIDE * start.repeat(2)) * (size / window).repeat(2)
    mirrored = coarse and bool(torch.rand(()) < 0.5)
    if coarse:
        dense = F.interpolate(dense[None], (rows, columns), mode="nearest-exact")[0]
        if mirrored:
            dense = dense.flip(2)
            corners[:, ::2] = STRIDE * columns - corners[:, ::2].flip(1)

    image_size = (STRIDE * rows, STRIDE * columns)
    boxes = Boxes(corners.to(dense.device))
    areas = boxes.area()
    boxes.clip(image_size)
    cropped = Instances(image_size, **target.get_fields() | {"gt_boxes": boxes})
    if target.has("gt_masks"):
        masks = target.gt_masks.tensor
        # Pixels of the window, of which the last may lie in the padding.
        x, y = (
            _pixels(int(start[i]), int(window[i]), int(size[i]), masks.shape[2 - i]) for i in (0, 1)
        )
        cropped.gt_masks = BitMasks(masks[:, y][:, :, x.flip(0) if mirrored else x])
    return dense, cropped[boxes.area() >= MIN_VISIBLE * areas]


def _pixels(start: int, window: int, size: int, limit: int) -> Tensor:
    """Return the pixel that each one of `size` cells shows, of a window of cells from `start`."""
    places = STRIDE * start + (torch.arange(STRIDE * size) + 0.5) * window / size
    return places.long().clamp(max=limit - 1)
