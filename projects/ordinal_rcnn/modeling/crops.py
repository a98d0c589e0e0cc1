"""The crops that training takes, of photos and of their dense maps.

* `RandomWindow`: a square around a box, so that an iteration costs the same at any input size.
* `crop_dense_maps`: crops after the backbone, which cost no second pass through it.
* `StudentCrop`: one square of both a photo and its teacher's dense map.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import transforms as T
from detectron2.structures import BitMasks, Boxes, Instances
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import roi_align

from ..structures.card import Preprocessing
from .backbone import STRIDE

MIN_VISIBLE = 0.35
"""A box stays a training target if a crop keeps this share of its area."""

_AROUND_BOX = 0.75
"""The share of windows that are placed around a box. The others teach the background."""
_MAX_STRETCH = 1.15
"""A window is stretched along one axis, and squeezed along the other, by up to this factor."""
_LARGE_BOX_CELLS = 3
"""A cell's features encode where in the cell a mark lies, and resizing or flipping the map does
not update that. Both are done only if every box is at least this many cells wide and high."""


class RandomWindow(T.Augmentation):
    """Rescale a photo at random around its test size, and cut out a square window.

    Most windows hold one randomly chosen box whole, and the photo shrinks further if that box
    would not fit. Small boxes are thus seen at full size and large ones in one piece.

    Args:
        preprocessing: gives the test size.
        size: the window's side in pixels. A photo that is smaller is kept whole.
        scale: the range of the factor on the test size.
    """

    def __init__(self, preprocessing: Preprocessing, size: int, scale: tuple[float, float]) -> None:
        super().__init__()
        self._init(locals())

    def get_transform(self, image: np.ndarray, boxes: np.ndarray) -> T.Transform:
        photo = np.array([image.shape[1], image.shape[0]])
        zoom = np.array(self.preprocessing.resized(*photo)) / photo
        zoom *= math.exp(np.random.uniform(*np.log(self.scale)))
        zoom *= _MAX_STRETCH ** (np.random.uniform(-1, 1) * np.array([1, -1]))

        # The window's corner lies between `low` and `high`, in pixels of `image`.
        if len(boxes) and np.random.rand() < _AROUND_BOX:
            start, end = boxes[np.random.randint(len(boxes))].reshape(2, 2).clip(0, photo)
            zoom /= max(1, ((end - start) * zoom).max() / self.size)
            window = np.minimum(self.size / zoom, photo)
            low, high = np.maximum(end - window, 0), np.minimum(start, photo - window)
        else:
            window = np.minimum(self.size / zoom, photo)
            low, high = np.zeros(2), photo - window
        window = np.maximum(window.round(), 1).astype(int)
        corner = np.minimum((low + np.random.rand(2) * (high - low)).round(), photo - window)
        new_size = (window * zoom).round().clip(1, self.size).astype(int)
        return crop_and_resize(photo, corner, window, new_size)


def crop_and_resize(photo: Any, corner: Any, window: Any, new_size: Any) -> T.Transform:
    """Each argument is an (x, y) or a (width, height) pair."""
    crop = T.CropTransform(int(corner[0]), int(corner[1]), *window, *photo)
    return T.TransformList([crop, T.ResizeTransform(*window[::-1], *new_size[::-1])])


def crop_dense_maps(
    maps: list[Tensor], targets: list[Instances], min_side: float
) -> tuple[list[Tensor], list[Instances]]:
    """Crop each (channels, H, W) map and its boxes, keeping at least a share of each side.

    All maps shrink by one factor, so that a batch needs little padding.
    """
    factor = min_side + (1 - min_side) * torch.rand(())
    crops = [_crop_map(*photo, factor, min_side) for photo in zip(maps, targets, strict=True)]
    return [dense for dense, _ in crops], [target for _, target in crops]


def _crop_map(
    dense: Tensor, target: Instances, factor: Tensor, min_side: float
) -> tuple[Tensor, Instances]:
    # A `window` of cells from `start` is resized to `size`, which is even. All are (x, y) pairs.
    cells = torch.tensor([dense.shape[2], dense.shape[1]])
    size = window = (2 * (cells * factor / 2).round()).long().clamp(min=2).minimum(cells)
    corners = target.gt_boxes.tensor.cpu()
    may_resample = bool((corners[:, 2:] - corners[:, :2] >= _LARGE_BOX_CELLS * STRIDE).all())
    if may_resample:
        window = (cells * (min_side + (1 - min_side) * torch.rand(2))).round().long().clamp(min=1)
    start = (torch.rand(2) * (cells - window + 1)).long()
    flip = may_resample and bool(torch.rand(()) < 0.5)

    (x0, y0), (x1, y1) = start.tolist(), (start + window).tolist()
    columns, rows = size.tolist()
    dense = dense[:, y0:y1, x0:x1]
    corners = (corners - STRIDE * start.repeat(2)) * (size / window).repeat(2)
    if may_resample:
        dense = F.interpolate(dense[None], (rows, columns), mode="nearest-exact")[0]
    if flip:
        dense = dense.flip(2)
        corners[:, ::2] = STRIDE * columns - corners[:, ::2].flip(1)

    masks = None
    if target.has("gt_masks"):
        masks = target.gt_masks.tensor
        x = _source_pixels(x0, x1, columns, masks.shape[2])
        y = _source_pixels(y0, y1, rows, masks.shape[1])
        masks = masks[:, y][:, :, x.flip(0) if flip else x]
    image_size = STRIDE * rows, STRIDE * columns
    return dense, _cropped_instances(target, image_size, Boxes(corners.to(dense.device)), masks)


def _source_pixels(start: int, end: int, cells: int, limit: int) -> Tensor:
    """Return the source of each pixel, when the cells from `start` to `end` become `cells`."""
    pixels = STRIDE * start + (torch.arange(STRIDE * cells) + 0.5) * (end - start) / cells
    return pixels.long().clamp(max=limit - 1)  # the last cell may reach into the padding


class StudentCrop:
    """Augments a photo that a teacher has seen, without a second pass through the teacher.

    Args:
        zoom: the student's input size over the teacher's.
        size: the side of the square crop, a multiple of 32.
        scale: the range of a further factor on `zoom`.
        flip: as INPUT.RANDOM_FLIP.
        light_jitter: as INPUT.LIGHT_JITTER.
    """

    @configurable
    def __init__(
        self, *, zoom: float, size: int, scale: tuple[float, float], flip: str, light_jitter: float
    ) -> None:
        self._zoom, self._size, self._scale, self._jitter = zoom, size, scale, light_jitter
        self._flip_axis = {"horizontal": 2, "vertical": 1}.get(flip)

    @classmethod
    def from_config(cls, cfg: CfgNode, zoom: float) -> dict[str, Any]:
        return {
            "zoom": zoom,
            "size": 32 * math.ceil(cfg.INPUT.WINDOW.SIZE / 32),
            "scale": cfg.INPUT.WINDOW.SCALE,
            "flip": cfg.INPUT.RANDOM_FLIP,
            "light_jitter": cfg.INPUT.LIGHT_JITTER,
        }

    def __call__(self, record: dict[str, Any], dense: Tensor) -> tuple[dict[str, Any], Tensor]:
        """Return a mapped record and its (channels, H, W) dense map, both cut to one square."""
        image, target, size = record["image"], record["instances"], self._size
        photo = np.array([image.shape[2], image.shape[1]])
        zoom = np.random.uniform(*self._scale) * np.random.uniform(0.9, 1.1, 2) * self._zoom
        sides = np.minimum(np.round(size / zoom).astype(int), photo)
        start = np.random.randint(photo - sides + 1)
        window = (*start.tolist(), *(start + sides).tolist())

        pixels = Image.fromarray(image.permute(1, 2, 0).numpy())
        pixels = pixels.resize((size, size), Image.Resampling.BILINEAR, window)
        image = torch.tensor(np.array(pixels)).permute(2, 0, 1).float()
        contrast, brightness = np.random.uniform(1 - self._jitter, 1 + self._jitter, 2)
        image = (brightness * torch.lerp(image.mean(), image, contrast)).clamp(0, 255)
        dense = _resample(dense, window, size // STRIDE, 1 / STRIDE)
        corners = (target.gt_boxes.tensor.numpy() - np.tile(start, 2)) * np.tile(size / sides, 2)

        flip_axes = []
        if self._flip_axis and np.random.rand() < 0.5:
            flip_axes = [self._flip_axis]
            edges = [0, 2] if self._flip_axis == 2 else [1, 3]
            corners[:, edges] = size - corners[:, edges[::-1]]
        masks = None
        if target.has("gt_masks") and len(target):
            masks = _resample(target.gt_masks.tensor.float(), window, size, 1).flip(flip_axes) > 0.5
        target = _cropped_instances(target, (size, size), Boxes(corners), masks)
        return record | {"image": image.flip(flip_axes), "instances": target}, dense.flip(flip_axes)


def _resample(maps: Tensor, window: Sequence[int], size: int, scale: float) -> Tensor:
    return roi_align(maps[None], maps.new_tensor([[0, *window]]), size, scale, 1, aligned=True)[0]


def _cropped_instances(
    target: Instances, image_size: tuple[int, int], boxes: Boxes, masks: Tensor | None
) -> Instances:
    """Give instances their boxes and masks in a crop, and drop those that are mostly outside it."""
    areas = boxes.area()
    boxes.clip(image_size)
    cropped = Instances(image_size, **target.get_fields() | {"gt_boxes": boxes})
    if masks is not None:
        cropped.gt_masks = BitMasks(masks)
    return cropped[boxes.area() >= MIN_VISIBLE * areas]
