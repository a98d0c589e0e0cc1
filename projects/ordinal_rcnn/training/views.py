"""A few fixed views of each photo, so that a frozen backbone's features of them can be kept."""

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from detectron2.data import transforms as T

from ..structures.card import Preprocessing

_LEAST_SIDE = 0.8
"""A view keeps at least this share of each side, so the photo's grade mostly holds for it."""


class RandomView(T.Augmentation):
    """Cut off a random margin, and resize the rest to the photo's test size."""

    def __init__(self, preprocessing: Preprocessing, least_side: float = _LEAST_SIDE) -> None:
        super().__init__()
        self._init(locals())

    def get_transform(self, image: np.ndarray) -> T.Transform:
        photo = np.array(image.shape[1::-1])
        width, height = kept = np.ceil(photo * np.random.uniform(self.least_side, 1, 2)).astype(int)
        x, y = np.random.randint(photo - kept + 1)
        new_width, new_height = self.preprocessing.resized(*photo)
        return T.TransformList(
            [
                T.CropTransform(x, y, width, height, *photo),
                T.ResizeTransform(height, width, new_height, new_width),
            ]
        )


def view_augmentations(
    count: int,
    preprocessing: Preprocessing,
    flips: Sequence[T.RandomFlip],
    light: Sequence[T.Augmentation],
) -> list[T.AugmentationList]:
    """Return how each view is made: the photo as it is tested, and then crops in other light.

    Every second one is mirrored, if `flips` holds a flip.
    """
    mirrors = [T.RandomFlip(1.0, horizontal=x.horizontal, vertical=x.vertical) for x in flips]
    views = [[RandomView(preprocessing, least_side=1)]]
    views += [[RandomView(preprocessing), *mirrors * (n % 2), *light] for n in range(1, count)]
    return [T.AugmentationList(view) for view in views]


def view_seed(file_name: str, view: int) -> list[int]:
    """Return a view's seed. It is the same in every run, so that runs share their features."""
    return [zlib.crc32(ascii(Path(file_name).name).encode()), view]
