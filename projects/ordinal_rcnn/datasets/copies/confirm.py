"""Lay one photo over another and compare their fine detail, patch by patch.

Two cars on one turntable share their outlines, which is all that a perceptual hash sees. Only
a copy also shares its wheel spokes, reflections and marks on the floor.
"""

import numpy as np
from PIL import Image
from scipy import ndimage

from .fingerprint import SIDE

COPY_AGREEMENT = 0.87
"""The agreement from which two photos are copies."""

_PATCH = 8
_PATCHES_FORGIVEN = 4  # room for a time stamp or a small logo
_NOISE_ENERGY = 3.0  # what compression and resizing leave behind, in squared grey levels
_NOISE_SHARE = 0.15  # and as a share of the photo's own detail
_MIN_CORRELATION = 0.8
_MIN_DETAILED_PATCHES = 32
_MAX_CORRECTION = 0.25
_BURNT_OUT = 250


def _grid(side: int) -> np.ndarray:
    """Return (3, side, side) x, y and 1 of each pixel, with the edges at -1 and 1."""
    centres = (np.arange(side, dtype=np.float32) + 0.5) * 2 / side - 1
    return np.array([*np.meshgrid(centres, centres), np.ones((side, side))], dtype=np.float32)


_GRIDS = {side: _grid(side) for side in (SIDE // 4, SIDE // 2, SIDE)}
# The corners are left out: turning a photo loses them, or fills them with black.
_DISCS = {side: np.hypot(*grid[:2]) < 0.9 for side, grid in _GRIDS.items()}


class Detail:
    """A thumbnail's fine structure at three sizes, whatever its brightness and contrast."""

    def __init__(self, pixels: np.ndarray) -> None:
        image, self.levels = Image.fromarray(pixels), {}
        for side, disc in _DISCS.items():
            level = ndimage.gaussian_filter(np.asarray(image.reduce(SIDE // side)), 1.0)
            level -= ndimage.uniform_filter(level, 5)
            self.contrast = max(float(level[disc].std()), 1e-3)  # ends as the finest level's
            self.levels[side] = level / self.contrast
        self.burnt_out = (pixels >= _BURNT_OUT).astype(np.float32)
        energy = _patch_means(self.levels[SIDE] ** 2 * _DISCS[SIDE])
        self.is_plain = (energy > 0.03).sum() < _MIN_DETAILED_PATCHES


def agreement(first: Detail, second: Detail, angle: float, mirrored: bool) -> float:
    """Return how well two photos' detail agrees where it agrees least, from 0 to 1.

    Args:
        angle: roughly how far `second` is turned from `first`, in radians.
        mirrored: whether `first` is flipped top to bottom before that turn.
    """
    right_angle = round(angle / (np.pi / 2)) * np.pi / 2
    score = _compare(first, second, _turn(right_angle, mirrored))
    # With freedom to align, any two photos of one lone edge or box would agree.
    if score >= COPY_AGREEMENT or first.is_plain or second.is_plain:
        return score
    warp = _align(first, second, _turn(angle, mirrored))
    return score if warp is None else max(score, _compare(first, second, warp))


def _turn(angle: float, mirrored: bool) -> np.ndarray:
    cos, sin, flip = np.cos(angle), np.sin(angle), -1 if mirrored else 1
    return np.array([[cos, -sin * flip, 0], [sin, cos * flip, 0], [0, 0, 1]])


def _warped(level: np.ndarray, warp: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sample `level` at the warped grid; also return where both photos' discs cover it."""
    side = len(level)
    to_pixels = np.array([[side / 2, 0, side / 2], [0, side / 2, side / 2], [0, 0, 1]])
    terms = (to_pixels @ warp @ np.linalg.inv(to_pixels))[:2].ravel().tolist()
    affine = (side, side), Image.Transform.AFFINE, terms
    moved = Image.fromarray(level).transform(*affine, Image.Resampling.BILINEAR)
    covered = Image.fromarray(_DISCS[side]).transform(*affine)
    return np.asarray(moved), np.asarray(covered) & _DISCS[side]


def _align(first: Detail, second: Detail, start: np.ndarray) -> np.ndarray | None:
    """Refine an affine warp by Lucas-Kanade steps, coarse to fine; None if the photos differ."""
    warp = start
    for side, steps, least in ((SIDE // 4, 8, 0.8), (SIDE // 2, 4, 0.75)):
        target = first.levels[side]
        slopes = np.array(np.gradient(target, 2 / side)[::-1])
        jacobian = (slopes[:, None] * _GRIDS[side]).reshape(6, side, side)
        for _ in range(steps):
            moved, shared = _warped(second.levels[side], warp)
            rows, ours, theirs = jacobian[:, shared], target[shared], moved[shared]
            step = np.linalg.solve(rows @ rows.T + np.eye(6), rows @ (theirs - ours))
            if np.abs(step).max() > _MAX_CORRECTION:
                return None
            warp = warp @ np.linalg.inv(np.eye(3) + np.vstack([step.reshape(2, 3), np.zeros(3)]))
            if np.abs(warp - start).max() > _MAX_CORRECTION:
                return None
            if np.abs(step).max() < 0.1 / side:
                break
        if ours @ theirs < least * np.linalg.norm(ours) * np.linalg.norm(theirs):
            return None
    return warp


def _compare(first: Detail, second: Detail, warp: np.ndarray) -> float:
    moved, shared = _warped(second.levels[SIDE], warp)
    ours, theirs = first.levels[SIDE] * shared, moved * shared
    correlation = (ours * theirs).sum() / max(np.linalg.norm(ours) * np.linalg.norm(theirs), 1e-6)
    if correlation < _MIN_CORRELATION:
        return 0.0
    # Brightening a photo erases the detail of what turns white.
    burnt_out = first.burnt_out + _warped(second.burnt_out, warp)[0]
    ours, theirs = ours * (burnt_out < 0.5), theirs * (burnt_out < 0.5)
    noise = _NOISE_SHARE + _NOISE_ENERGY / (first.contrast * second.contrast)
    patches = (_patch_means(ours * theirs) + noise) / (
        _patch_means(ours**2 + theirs**2) / 2 + noise
    )
    return max(0.0, float(np.sort(patches, axis=None)[_PATCHES_FORGIVEN]))


def _patch_means(values: np.ndarray) -> np.ndarray:
    count = SIDE // _PATCH
    return values.reshape(count, _PATCH, count, _PATCH).mean(axis=(1, 3))
