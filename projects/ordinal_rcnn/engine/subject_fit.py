"""Teaching the subject head, from outlined photos, close-ups of them, and boxes."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ..core import masks
from ..core.card import Preprocessing
from ..core.photos import read_photo
from ..core.records import Sample
from ..data.views import view_seed
from .backbone_maps import BackboneMaps

MOST_PHOTOS = 400
"""Of the outlined photos, and again of those that only have boxes."""
_PLACES = 100
"""Taken from each view."""
_ZOOM_SIDES = (0.15, 0.6)
"""The range of a close-up's side, as a share of the photo's shorter one."""
_ZOOM_SIZE = 224
_BOX_MARGIN = 0.2
"""Boxes are loose, so this share of each end of a box is not taken for the vehicle."""

View = tuple[Tensor, np.ndarray]
"""(3, H, W) pixels, and (H, W) values: 1 on the subject, 0 off it, and NaN where it is unknown."""


def fit_subject(maps: BackboneMaps, samples: Sequence[Sample], zooms: int) -> None:
    """Fit a model's subject head to its backbone as it is now.

    Args:
        zooms: the number of close-ups of each outlined photo.
    """
    shuffled = [samples[row] for row in np.random.default_rng(0).permutation(len(samples))]
    outlined = [one for one in shuffled if one.subject][:MOST_PHOTOS]
    boxed = [one for one in shuffled if one.regions and not one.subject][:MOST_PHOTOS]
    places, targets = [], []
    for sample in (*outlined, *boxed):
        rng = np.random.default_rng(view_seed(sample.file_name, 0))
        for image, truth in (_whole(maps, sample, rng), *_close_ups(maps, sample, zooms, rng)):
            seen = maps.see(image)
            dense, (height, width) = seen.joined()[0].cpu(), seen.size
            margins = 0, width - truth.shape[1], 0, height - truth.shape[0]
            padded = F.pad(torch.from_numpy(truth)[None], margins, "replicate")
            shares = F.adaptive_avg_pool2d(padded, (dense.shape[1], dense.shape[2])).flatten()
            rows = rng.permutation(np.flatnonzero(shares.isfinite()))[:_PLACES]
            places.append(dense.flatten(1).T[rows].bfloat16())
            targets.append(shares[rows])
    maps.model.subject_head.fit(torch.cat(places), torch.cat(targets))


def _whole(maps: BackboneMaps, sample: Sample, rng: np.random.Generator) -> View:
    """Return a photo as it is tested, or one of its tiles."""
    image, tiles = maps.read(sample)
    size, resized = (sample.width, sample.height), (image.shape[2], image.shape[1])
    truth = np.full(image.shape[1:], np.nan, np.float32)
    if sample.subject:
        truth[:] = masks.pixels(sample.subject, size, resized)
    for region in () if sample.subject else sample.regions:
        start, sides = np.reshape(region.bbox, (2, 2)) * resized / size
        ends = [start + _BOX_MARGIN * sides, start + (1 - _BOX_MARGIN) * sides]
        (left, top), (right, bottom) = np.round(ends).clip(0).astype(int)
        truth[top:bottom, left:right] = 1
    x0, y0, x1, y1 = rng.choice(tiles)
    return image[:, y0:y1, x0:x1], truth[y0:y1, x0:x1]


def _close_ups(
    maps: BackboneMaps, sample: Sample, count: int, rng: np.random.Generator
) -> Iterator[View]:
    """Yield enlarged squares around places of the subject, some with its edge in them."""
    if not (sample.subject and count):
        return
    photo = read_photo(sample.path, Preprocessing(min_size=0, max_size=1024).resized).image
    flags = masks.pixels(sample.subject, (sample.width, sample.height), photo.size)
    if not len(inside := np.argwhere(flags)):
        return
    for _ in range(count):
        side = min(photo.size) * np.exp(rng.uniform(*np.log(_ZOOM_SIDES)))
        left, top = np.clip(
            inside[rng.integers(len(inside)), ::-1] - side / 2, 0, np.subtract(photo.size, side)
        )
        right, bottom = np.minimum([left + side, top + side], photo.size)
        rgb, truth = (
            np.array(
                x.resize((_ZOOM_SIZE,) * 2, Image.Resampling.BILINEAR, (left, top, right, bottom))
            )
            for x in (photo, Image.fromarray(flags.astype(np.float32)))
        )
        image = torch.from_numpy(rgb).permute(2, 0, 1)
        yield image.flip(0) if maps.model.input_format == "BGR" else image, truth
