"""A few fixed variations of each photo, whose frozen features can be cached."""

import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.data import transforms as T

from ..structures.card import Preprocessing
from ..structures.grades import CLEAN
from ..structures.photos import read_photo
from .crops import crop_and_resize

_MIN_VIEW_SIDE = 0.8
"""A view keeps at least this share of each side, so that the photo's grade mostly holds for it."""
_FAR_SIDE = (0.4, 0.7)
"""The range of the share of each side that a pasted photo takes."""
_EXPOSURE, _WARMTH = (0.4, 1.0), (-0.4, 0.9)
_WARM_LIGHT = np.array([0, -0.4, -1])
"""The logarithms of the factors on red, green and blue, for a warmth of 1."""


class RandomView(T.Augmentation):
    """Cut off a random margin, and resize the rest to the photo's test size."""

    def __init__(self, preprocessing: Preprocessing, min_side: float = _MIN_VIEW_SIDE) -> None:
        super().__init__()
        self._init(locals())

    def get_transform(self, image: np.ndarray) -> T.Transform:
        photo = np.array([image.shape[1], image.shape[0]])
        window = np.ceil(photo * np.random.uniform(self.min_side, 1, 2)).astype(int)
        corner = np.random.randint(photo - window + 1)
        return crop_and_resize(photo, corner, window, self.preprocessing.resized(*photo))


class RandomCast(T.Augmentation):
    """Dim an RGB photo, and colour it as anything from dusk to a street lamp does."""

    def get_transform(self) -> T.Transform:
        gain = np.random.uniform(*_EXPOSURE) * np.exp(_WARM_LIGHT * np.random.uniform(*_WARMTH))
        return T.ColorTransform(lambda rgb: (rgb * gain).round().clip(0, 255).astype(np.uint8))


class RandomPaste(T.Augmentation):
    """Shrink a photo and paste it into the clean photo `scene`, as if it were taken from afar."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self._init(locals())

    def get_transform(self, image: np.ndarray, scene: str | None) -> T.Transform:
        if scene is None:
            return RandomView(self.preprocessing).get_transform(image)
        width, height = size = self.preprocessing.resized(image.shape[1], image.shape[0])
        share = np.random.uniform(*_FAR_SIDE)
        across, down = math.ceil(share * width), math.ceil(share * height)
        x, y = np.random.randint([width - across + 1, height - down + 1]).tolist()
        paste = _Paste(x, y, width - across - x, height - down - y)
        paste.background = np.asarray(read_photo(scene, lambda *_: size).image)
        return T.TransformList(
            [T.ResizeTransform(image.shape[0], image.shape[1], down, across), paste]
        )


class _Paste(T.PadTransform):
    """Moves boxes and masks as padding does, and fills the margin with `background`."""

    background: np.ndarray

    def apply_image(self, image: np.ndarray) -> np.ndarray:
        pasted = self.background.copy()
        pasted[self.y0 : self.y0 + image.shape[0], self.x0 : self.x0 + image.shape[1]] = image
        return pasted


def build_views(
    count: int,
    kinds: Sequence[str],
    preprocessing: Preprocessing,
    flips: Sequence[T.RandomFlip],
    light_jitter: Sequence[T.Augmentation],
) -> list[T.AugmentationList]:
    """Return each view's augmentations: first the photo as it is tested, then `kinds` in turn.

    There are `count` views, or more if that leaves out a kind (see `views_of_photo`). Every second
    view is flipped, if `flips` holds a flip.
    """
    crop = RandomView(preprocessing)
    steps: dict[str, list[T.Augmentation]]
    steps = {"crop": [crop], "cast": [crop, RandomCast()], "far": [RandomPaste(preprocessing)]}
    always = [T.RandomFlip(1.0, horizontal=x.horizontal, vertical=x.vertical) for x in flips]
    views = [T.AugmentationList([RandomView(preprocessing, min_side=1)])]
    for view in range(1, max(count, 1 + len(kinds))):
        kind, flip = kinds[(view - 1) % len(kinds)], always if view % 2 else []
        views.append(T.AugmentationList([*steps[kind], *flip, *light_jitter]))
    return views


def views_of_photo(file_name: str, count: int, total: int) -> list[int]:
    """Return `count` of `total` views: the first, and others that differ from photo to photo.

    So a dataset that is too large for every kind of view of each photo still shows every kind.
    """
    start = view_seed(file_name, 0)[0]
    return [0, *sorted(1 + (start + step) % (total - 1) for step in range(min(count, total) - 1))]


def add_scenes(dicts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Give each dataset dict the path of a clean photo as its `scene`, if there are any."""
    scenes = [x["file_name"] for x in dicts if x.get("level") == CLEAN and not x["annotations"]]
    if not scenes:
        return dicts
    return [x | {"scene": scenes[view_seed(x["file_name"], 0)[0] % len(scenes)]} for x in dicts]


def view_seed(file_name: str, view: int) -> list[int]:
    """Return a view's seed. It is the same in every run, so that runs share cached features."""
    return [zlib.crc32(ascii(Path(file_name).name).encode()), view]
