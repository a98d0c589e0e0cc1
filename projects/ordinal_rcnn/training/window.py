"""Training on small windows of a photo, so that a step costs the same at any input size."""

import math

import numpy as np
from detectron2.data import transforms as T

from ..structures.card import Preprocessing

_BOX_SHARE = 0.75
"""The share of windows that are placed around a box. The others teach the background."""
_STRETCH = 1.15
"""The most that a window is stretched along one axis and squeezed along the other."""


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
        zoom *= _STRETCH ** (np.random.uniform(-1, 1) * np.array([1, -1]))

        # The window's corner lies between `low` and `high`, in pixels of `image`.
        if len(boxes) and np.random.rand() < _BOX_SHARE:
            start, end = boxes[np.random.randint(len(boxes))].reshape(2, 2).clip(0, photo)
            zoom /= max(1, ((end - start) * zoom).max() / self.size)
            window = np.minimum(self.size / zoom, photo)
            low, high = np.maximum(end - window, 0), np.minimum(start, photo - window)
        else:
            window = np.minimum(self.size / zoom, photo)
            low, high = np.zeros(2), photo - window
        width, height = window = np.maximum(window.round(), 1).astype(int)
        x, y = np.minimum((low + np.random.rand(2) * (high - low)).round(), photo - window)
        new_width, new_height = (window * zoom).round().clip(1, self.size).astype(int)
        return T.TransformList(
            [
                T.CropTransform(int(x), int(y), width, height, *photo),
                T.ResizeTransform(height, width, new_height, new_width),
            ]
        )
