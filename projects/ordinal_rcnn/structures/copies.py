"""Recognising copies of one photo among a vehicle's, from their predictions alone.

A copy may have been renamed, re-saved, resized, turned or mirrored. `datasets.duplicates` also
finds crops, but needs the photos themselves.
"""

import base64
from collections.abc import Iterable
from typing import Protocol, TypeVar

import numpy as np
from PIL import Image

FINGERPRINT_PATTERN = r"^[A-Za-z0-9+/]{342}==$"

_SIDE = 16
_MAX_DIFFERENCE = 0.05
"""The RMS difference of two copies' fingerprints, as a share of their standard deviation."""
_ROUNDING = 0.6
"""Grey levels by which copies may differ besides, even if they have no contrast."""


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
            poses = _poses(photo.fingerprint)
            limit = _ROUNDING + _MAX_DIFFERENCE * poses[0].std()
            if any((((seen - pose) ** 2).mean(1) <= limit**2).any() for pose in poses):
                continue
            seen = np.vstack([seen, poses[0]])
        kept.append(photo)
    return kept


def _poses(text: str) -> np.ndarray:
    """Return a fingerprint's (8, 256) quarter turns and their mirror images, less its mean."""
    pixels = np.frombuffer(base64.b64decode(text), np.uint8).astype(np.float32)
    square = (pixels - pixels.mean()).reshape(_SIDE, _SIDE)
    turned = [np.rot90(side, turns) for side in (square, square.T) for turns in range(4)]
    return np.reshape(turned, (len(turned), -1))
