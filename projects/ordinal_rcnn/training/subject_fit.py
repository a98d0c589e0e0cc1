"""Training data for the subject head: outlined photos, close-ups and montages, and boxes."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from ..modeling.views import view_seed
from ..structures import masks
from ..structures.annotations import Sample
from ..structures.card import Preprocessing
from ..structures.photos import read_photo
from .backbone_features import PhotoEncoder

MAX_PHOTOS = 400
"""At most this many outlined photos are used, and as many that have only boxes."""
_CELLS_PER_IMAGE = 100
_EXTRA_IMAGES = 2
"""The number of close-ups of each outlined photo, and of montages."""
_EXTRA_SIZE = 224
_CLOSE_UP_SIDES = (0.15, 0.6)
"""The range of a close-up's side, as a share of the photo's shorter one."""
_STRIP_GAP, _MIN_STRIP_SIDE = 0.01, 0.08
"""A background strip's distance from the subject and its minimum side, as shares of the photo."""
_BOX_MARGIN = 0.2
"""Boxes are loose, so this share of each end of a box is not taken for the vehicle."""

Example = tuple[np.ndarray, np.ndarray]
"""(H, W, 3) RGB pixels, and an (H, W) mask that is 1 on the subject and 0 off it."""
Strip = tuple[Sample, np.ndarray]
"""A photo, and the corners of a part of its background, as shares of its sides."""


def fit_subject_head(encoder: PhotoEncoder, samples: Sequence[Sample]) -> None:
    """Fit a model's subject head to its backbone's current weights."""
    shuffled = [samples[row] for row in np.random.default_rng(0).permutation(len(samples))]
    outlined = [sample for sample in shuffled if sample.subject][:MAX_PHOTOS]
    boxed = [sample for sample in shuffled if sample.regions and not sample.subject][:MAX_PHOTOS]
    strips = [strip for sample in outlined for strip in _background_strips(sample)]
    channels = [2, 1, 0] if encoder.model.input_format == "BGR" else [0, 1, 2]
    cells, targets = [], []
    for sample in (*outlined, *boxed):
        rng = np.random.default_rng(view_seed(sample.file_name, 0))
        images = [_as_tested(encoder, sample, rng)]
        if sample.subject:
            photo = _read(sample)
            outline = masks.pixels(sample.subject, (sample.width, sample.height), photo.size)
            extra = [*_close_ups(photo, outline, rng), *_montages(photo, outline, strips, rng)]
            images += [(torch.from_numpy(rgb).permute(2, 0, 1)[channels], x) for rgb, x in extra]
        for image, mask in images:
            features, shares = _labelled_cells(encoder, image, mask)
            rows = rng.permutation(np.flatnonzero(shares.isfinite()))[:_CELLS_PER_IMAGE]
            cells.append(features[rows].bfloat16())
            targets.append(shares[rows])
    encoder.model.subject_head.fit(torch.cat(cells), torch.cat(targets))


def _labelled_cells(
    encoder: PhotoEncoder, image: Tensor, mask: np.ndarray
) -> tuple[Tensor, Tensor]:
    """Return an image's (P, channels) cells, and the (P,) mean of its mask in each."""
    encoded = encoder.encode(image)
    features, (height, width) = encoded.last_stages()[0].cpu(), encoded.padded_size
    padding = 0, width - mask.shape[1], 0, height - mask.shape[0]
    padded = F.pad(torch.from_numpy(mask)[None], padding, "replicate")
    shares = F.adaptive_avg_pool2d(padded, (features.shape[1], features.shape[2]))
    return features.flatten(1).T, shares.flatten()


def _as_tested(
    encoder: PhotoEncoder, sample: Sample, rng: np.random.Generator
) -> tuple[Tensor, np.ndarray]:
    """Return a photo at its test size, or one of its tiles, and its mask: NaN where unknown."""
    image, tiles = encoder.read(sample)
    size, resized = (sample.width, sample.height), (image.shape[2], image.shape[1])
    mask = np.full(image.shape[1:], np.nan, np.float32)
    if sample.subject:
        mask[:] = masks.pixels(sample.subject, size, resized)
    else:
        for region in sample.regions:
            start, sides = np.reshape(region.bbox, (2, 2)) * resized / size
            middle = [start + _BOX_MARGIN * sides, start + (1 - _BOX_MARGIN) * sides]
            (left, top), (right, bottom) = np.round(middle).clip(0).astype(int)
            mask[top:bottom, left:right] = 1
    x0, y0, x1, y1 = rng.choice(tiles)
    return image[:, y0:y1, x0:x1], mask[y0:y1, x0:x1]


def _read(sample: Sample) -> Image.Image:
    return read_photo(sample.path, Preprocessing(min_size=0, max_size=1024).resized).image


def _close_ups(
    photo: Image.Image, outline: np.ndarray, rng: np.random.Generator
) -> Iterator[Example]:
    """Yield enlarged squares around points of the subject, some with its edge in them."""
    inside = np.argwhere(outline)
    if not len(inside):
        return
    mask = Image.fromarray(outline.astype(np.float32))
    for _ in range(_EXTRA_IMAGES):
        side = min(photo.size) * np.exp(rng.uniform(*np.log(_CLOSE_UP_SIDES)))
        centre = inside[rng.integers(len(inside)), ::-1]
        left, top = np.clip(centre - side / 2, 0, np.subtract(photo.size, side))
        right, bottom = np.minimum([left + side, top + side], photo.size)
        how = (_EXTRA_SIZE, _EXTRA_SIZE), Image.Resampling.BILINEAR, (left, top, right, bottom)
        yield np.array(photo.resize(*how)), np.array(mask.resize(*how))


def _background_strips(sample: Sample) -> list[Strip]:
    """Return the strips above, below and beside a photo's subject that are wide enough."""
    box = masks.box_around(sample.subject) if sample.subject else None
    if not box:
        return []
    start, sides = np.reshape(box, (2, 2)) / (sample.width, sample.height)
    (left, top), (right, bottom) = start - _STRIP_GAP, start + sides + _STRIP_GAP
    strips = np.array([(0, 0, 1, top), (0, bottom, 1, 1), (0, 0, left, 1), (right, 0, 1, 1)])
    return [(sample, x) for x in strips if (x[2:] - x[:2]).min() >= _MIN_STRIP_SIDE]


def _montages(
    photo: Image.Image, outline: np.ndarray, strips: Sequence[Strip], rng: np.random.Generator
) -> Iterator[Example]:
    """Yield the subject pasted on other backgrounds. Without these, mud passes for a vehicle."""
    if not strips:
        return
    for row in rng.integers(len(strips), size=_EXTRA_IMAGES):
        other, corners = strips[row]
        source = _read(other)
        size = np.ceil((corners[2:] - corners[:2]) * _EXTRA_SIZE * rng.uniform(1, 2.5)).astype(int)
        strip = source.resize(tuple(size), box=tuple(corners * np.tile(source.size, 2)))
        tiled = np.pad(np.array(strip), ((0, _EXTRA_SIZE), (0, _EXTRA_SIZE), (0, 0)), "symmetric")
        scene = Image.fromarray(tiled[:_EXTRA_SIZE, :_EXTRA_SIZE])

        side = round(_EXTRA_SIZE * rng.uniform(0.5, 0.9))
        pasted = ImageOps.contain(photo, (side, side))
        shape = ImageOps.contain(Image.fromarray(outline), (side, side))
        corner = tuple(rng.integers(_EXTRA_SIZE - np.array(pasted.size) + 1).tolist())
        mask = Image.new("1", scene.size)
        scene.paste(pasted, corner, shape)
        mask.paste(shape, corner)
        yield np.array(scene), np.array(mask, np.float32)
