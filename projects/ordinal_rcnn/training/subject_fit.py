"""Teaching the subject head, from outlined photos, close-ups and montages of them, and boxes."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from ..structures import masks
from ..structures.card import Preprocessing
from ..structures.photos import read_photo
from ..structures.records import Sample
from .backbone_maps import BackboneMaps
from .views import view_seed

MOST_PHOTOS = 400
"""Of the outlined photos, and again of those that only have boxes."""
_PLACES = 100
"""Taken from each view."""
_ZOOM_SIDES = (0.15, 0.6)
"""The range of a close-up's side, as a share of the photo's shorter one."""
_ZOOM_SIZE = 224
_GAP, _LEAST_BAND = 0.01, 0.08
_BOX_MARGIN = 0.2
"""Boxes are loose, so this share of each end of a box is not taken for the vehicle."""

View = tuple[Tensor, np.ndarray]
"""(3, H, W) pixels, and (H, W) values: 1 on the subject, 0 off it, and NaN where it is unknown."""


def fit_subject(maps: BackboneMaps, samples: Sequence[Sample], zooms: int) -> None:
    """Fit a model's subject head to its backbone as it is now.

    Args:
        zooms: the number of close-ups of each outlined photo, and of montages.
    """
    shuffled = [samples[row] for row in np.random.default_rng(0).permutation(len(samples))]
    outlined = [one for one in shuffled if one.subject][:MOST_PHOTOS]
    boxed = [one for one in shuffled if one.regions and not one.subject][:MOST_PHOTOS]
    grounds = [(one, band) for one in outlined for band in _bands(one)]
    places, targets = [], []
    for sample in (*outlined, *boxed):
        rng = np.random.default_rng(view_seed(sample.file_name, 0))
        views = [_whole(maps, sample, rng)]
        if sample.subject and zooms:
            photo = _read(sample)
            flags = masks.pixels(sample.subject, (sample.width, sample.height), photo.size)
            made = [
                *_close_ups(photo, flags, zooms, rng),
                *_montages(photo, flags, grounds, zooms, rng),
            ]
            order = [2, 1, 0] if maps.model.input_format == "BGR" else [0, 1, 2]
            views += [(torch.from_numpy(rgb).permute(2, 0, 1)[order], truth) for rgb, truth in made]
        for image, truth in views:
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


def _read(sample: Sample) -> Image.Image:
    return read_photo(sample.path, Preprocessing(min_size=0, max_size=1024).resized).image


def _bands(sample: Sample) -> list[np.ndarray]:
    """Return the corners, as shares of a photo, of the wide strips beside its subject."""
    if not sample.subject or not (box := masks.box_around(sample.subject)):
        return []
    (left, top), sides = np.reshape(box, (2, 2)) / (sample.width, sample.height)
    right, bottom = np.add((left, top), sides) + _GAP
    bands = np.array(
        [(0, 0, 1, top - _GAP), (0, bottom, 1, 1), (0, 0, left - _GAP, 1), (right, 0, 1, 1)]
    )
    return list(bands[(bands[:, 2:] - bands[:, :2]).min(1) >= _LEAST_BAND])


def _montages(
    photo: Image.Image,
    flags: np.ndarray,
    grounds: Sequence[tuple[Sample, np.ndarray]],
    count: int,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the subject on other photos' backgrounds. Or all dirt would pass for a vehicle."""
    for row in rng.integers(len(grounds), size=count) if grounds else ():
        other, band = grounds[row]
        source = _read(other)
        size = np.ceil((band[2:] - band[:2]) * _ZOOM_SIZE * rng.uniform(1, 2.5)).astype(int)
        strip = source.resize(tuple(size), box=tuple(band * np.tile(source.size, 2)))
        ground = np.pad(np.array(strip), ((0, _ZOOM_SIZE), (0, _ZOOM_SIZE), (0, 0)), "symmetric")
        scene = Image.fromarray(ground[:_ZOOM_SIZE, :_ZOOM_SIZE])
        room = (round(_ZOOM_SIZE * rng.uniform(0.5, 0.9)),) * 2
        cut, shape = (ImageOps.contain(x, room) for x in (photo, Image.fromarray(flags)))
        corner = tuple(rng.integers(_ZOOM_SIZE - np.array(cut.size) + 1).tolist())
        truth = Image.new("1", scene.size)
        scene.paste(cut, corner, shape)
        truth.paste(shape, corner)
        yield np.array(scene), np.array(truth, np.float32)


def _close_ups(
    photo: Image.Image, flags: np.ndarray, count: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield enlarged squares around places of the subject, some with its edge in them."""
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
        yield rgb, truth
