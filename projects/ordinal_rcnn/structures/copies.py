"""Recognising copies of one photo, from their predictions alone.

A copy may have been renamed, re-saved, resized, turned or mirrored. `datasets.duplicates` also
finds crops, but needs the photos themselves.
"""

import base64
from collections.abc import Iterable
from itertools import product
from typing import Protocol, TypeVar

import numpy as np
from PIL import Image

FINGERPRINT_PATTERN = r"^[A-Za-z0-9+/]{342}==$"

_SIDE = 16
_MAX_DIFFERENCE = 0.05
"""The RMS difference of two copies' fingerprints, as a share of their standard deviation."""
_ROUNDING = 0.6
"""Grey levels by which copies may differ besides, even if they have no contrast."""

_MAX_SURE_DIFFERENCE = 0.8
"""The RMS difference, in grey levels, up to which a photo is surely a copy. It is strict, since a
fixed camera takes similar photos of different vehicles."""
_MIN_CONTRAST = 8
"""The standard deviation below which a fingerprint says too little to be sure."""
_BUCKET_WIDTH = 6
"""In grey levels."""


class _Identified(Protocol):
    @property
    def sha256(self) -> str | None: ...

    @property
    def fingerprint(self) -> str | None: ...


_Photo = TypeVar("_Photo", bound=_Identified)


def fingerprint(grey: Image.Image) -> str:
    """Return a grey photo shrunk to 16 by 16 pixels, in base 64."""
    pixels = grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).tobytes()
    return base64.b64encode(pixels).decode("ascii")


def distinct(photos: Iterable[_Photo]) -> list[_Photo]:
    """Return the photos that are no copy of an earlier one."""
    kept, digests = [], set()
    seen = np.empty((0, _SIDE * _SIDE), np.float32)
    for photo in photos:
        if photo.sha256 and photo.sha256 in digests:
            continue
        digests.add(photo.sha256)
        if photo.fingerprint:
            pixels = _pixels(photo.fingerprint)
            poses = _poses(pixels - pixels.mean())
            limit = _ROUNDING + _MAX_DIFFERENCE * poses[0].std()
            if any((((seen - pose) ** 2).mean(1) <= limit**2).any() for pose in poses):
                continue
            seen = np.vstack([seen, poses[0]])
        kept.append(photo)
    return kept


def is_surely_copy(first: str, second: str) -> bool:
    """Tell whether two fingerprints are too alike to be of two photos."""
    differences = _poses(_pixels(first)) - _pixels(second)
    return bool((differences**2).mean(1).min() <= _MAX_SURE_DIFFERENCE**2)


def bucket(text: str) -> str | None:
    """Return a key under which to index a fingerprint, or None if it has too little contrast."""
    pixels = _pixels(text)
    if pixels.std() < _MIN_CONTRAST:
        return None
    return bytes(int(mean // _BUCKET_WIDTH) for mean in _block_means(pixels)).hex()


def buckets_of_copies(text: str) -> set[str]:
    """Return the keys under which a fingerprint's copies may have been indexed."""
    keys: set[str] = set()
    margins = -_MAX_SURE_DIFFERENCE, _MAX_SURE_DIFFERENCE
    for pose in _poses(_pixels(text)):
        choices = [
            {int(max(mean + margin, 0) // _BUCKET_WIDTH) for margin in margins}
            for mean in _block_means(pose)
        ]
        keys.update(bytes(choice).hex() for choice in product(*choices))
    return keys


def _pixels(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), np.uint8).astype(np.float32)


def _block_means(pixels: np.ndarray) -> list[float]:
    """Return the brightness of eight blocks, in four rows of two."""
    return list(pixels.reshape(4, _SIDE // 4, 2, _SIDE // 2).mean((1, 3)).ravel().tolist())


def _poses(pixels: np.ndarray) -> np.ndarray:
    """Return a fingerprint's (8, 256) quarter turns and their mirror images."""
    square = pixels.reshape(_SIDE, _SIDE)
    turned = [np.rot90(side, turns) for side in (square, square.T) for turns in range(4)]
    return np.reshape(turned, (len(turned), -1))
