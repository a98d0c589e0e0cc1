"""A photo's map of grades: how dirty each place is."""

import base64
import math
from itertools import pairwise
from typing import Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, PositiveInt, model_validator

from . import masks

MARK_PROBABILITY = 0.5
"""A place has a grade if it is at least this likely to be that dirty, or dirtier."""

_SAMPLES, _MAX_SAMPLES = 192, 768
"""The range of the number of points along each side at which a map is traced and measured."""


class GradeMap(BaseModel):
    """For each grade and each cell, the probability that the cell is at least that dirty.

    The cells are of one size, and together cover the whole upright photo.
    """

    model_config = ConfigDict(use_attribute_docstrings=True)

    shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    """The numbers of grades, rows and columns."""
    data: str
    """255 times each probability, as one byte, in base64."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        count, needed = len(base64.b64decode(self.data, validate=True)), math.prod(self.shape)
        if count != needed:
            raise ValueError(f"its data has {count} bytes, but its shape needs {needed}")
        return self

    @classmethod
    def of(cls, tails: np.ndarray) -> Self:
        """Store (K, rows, columns) probabilities."""
        data = (255 * tails.clip(0, 1)).round().astype(np.uint8).tobytes()
        return cls.model_validate({"shape": tails.shape, "data": base64.b64encode(data).decode()})

    def tails(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """Return the (K, rows, columns) probabilities, or resample them to a width and height."""
        cells = np.frombuffer(base64.b64decode(self.data), np.uint8).reshape(self.shape)
        tails = cells.astype(np.float32) / 255
        return resample(tails, size) if size else tails

    def sampled(self, within: masks.RLE | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the (K, H, W) probabilities on a fine grid, and each point's share in a mask."""
        rows, columns = (min(max(_SAMPLES, 4 * count), _MAX_SAMPLES) for count in self.shape[1:])
        inside = np.ones((rows, columns), np.float32)
        if within:
            height, width = within["size"]
            flags = masks.pixels(within, (width, height), (2 * columns, 2 * rows))
            inside = flags.reshape(rows, 2, columns, 2).mean((1, 3), np.float32)
        # Cubic contours are round, where bilinear ones have corners. They overshoot, though, so no
        # point may exceed the cells around it.
        cells = self.tails()
        padded = np.pad(cells, ((0, 0), (1, 1), (1, 1)), "edge")
        highest = np.maximum.reduce([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]])
        highest = np.maximum.reduce([highest[..., :-2], highest[..., 1:-1], highest[..., 2:]])
        cubic = resample(cells, (columns, rows), Image.Resampling.BICUBIC)
        tails = np.minimum(cubic.clip(0), resample(highest, (columns, rows)))
        for lower, higher in pairwise(tails):  # `np.minimum.accumulate` is far slower
            np.minimum(lower, higher, out=higher)
        return tails, inside

    def points(self, within: masks.RLE | None = None) -> np.ndarray:
        """Return the (K, P) probabilities at evenly spread points of a mask, or of the photo."""
        tails, inside = self.sampled(within)
        return tails.reshape(len(tails), -1).compress((inside >= min(0.5, inside.max())).ravel(), 1)


def resample(
    maps: np.ndarray, size: tuple[int, int], method: Image.Resampling = Image.Resampling.BILINEAR
) -> np.ndarray:
    """Resize (K, rows, columns) float32 maps to a width and height."""
    return np.stack([np.asarray(Image.fromarray(x).resize(size, method)) for x in maps])
