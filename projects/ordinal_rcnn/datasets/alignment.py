"""Verifies a pair of suspected duplicates: aligns their thumbnails and compares them by patch."""

import numpy as np
from PIL import Image
from scipy import ndimage

SIDE = 128
"""Photos are compared as squares of this side, so a stretched duplicate still matches."""
DUPLICATE_AGREEMENT = 0.87
"""The threshold on `agreement` for a duplicate."""

_PATCH = 8
_IGNORED_PATCHES = 4  # the worst ones, which leaves room for a time stamp or a small logo
_NOISE_ENERGY = 3.0  # from compression and resizing, in squared grey values
_NOISE_SHARE = 0.15  # further noise, relative to the photo's own detail
_MIN_CORRELATION = 0.8
_MIN_TEXTURED_PATCHES = 32
_MAX_CORRECTION = 0.25
_SATURATED = 250


def _grid(side: int) -> np.ndarray:
    """Return (3, side, side) homogeneous pixel coordinates, with the edges at -1 and 1."""
    centres = (np.arange(side, dtype=np.float32) + 0.5) * 2 / side - 1
    return np.array([*np.meshgrid(centres, centres), np.ones((side, side))], dtype=np.float32)


_GRIDS = {side: _grid(side) for side in (SIDE // 4, SIDE // 2, SIDE)}
# Only a central disc is compared: rotating a photo crops its corners, or fills them with black.
_DISCS = {side: np.hypot(*grid[:2]) < 0.9 for side, grid in _GRIDS.items()}


class DetailPyramid:
    """A (SIDE, SIDE) thumbnail at three sizes, band-pass filtered and normalised for contrast."""

    def __init__(self, pixels: np.ndarray) -> None:
        image, self.bands = Image.fromarray(pixels), {}
        for side, disc in _DISCS.items():
            band = ndimage.gaussian_filter(np.asarray(image.reduce(SIDE // side)), 1.0)
            band -= ndimage.uniform_filter(band, 5)
            self.contrast = max(float(band[disc].std()), 1e-3)  # the finest band's is kept
            self.bands[side] = band / self.contrast
        self.saturated = (pixels >= _SATURATED).astype(np.float32)
        energy = _patch_means(self.bands[SIDE] ** 2 * _DISCS[SIDE])
        self.is_textured = (energy > 0.03).sum() >= _MIN_TEXTURED_PATCHES


def agreement(first: DetailPyramid, second: DetailPyramid, angle: float, mirrored: bool) -> float:
    """Return the similarity of two aligned photos in their least similar patches, from 0 to 1.

    Args:
        angle: an estimate of the rotation from `first` to `second`, in radians.
        mirrored: whether `first` is flipped top to bottom before that rotation.
    """
    right_angle = round(angle / (np.pi / 2)) * np.pi / 2
    score = _compare(first, second, _rotation(right_angle, mirrored))
    # Once freely aligned, any two photos of one lone edge or box would agree.
    if score >= DUPLICATE_AGREEMENT or not (first.is_textured and second.is_textured):
        return score
    # A cropped copy may align in only one direction, and neither photo is known to be the original.
    start = _rotation(angle, mirrored)
    for one, other, estimate in ((first, second, start), (second, first, start.T)):
        if score < DUPLICATE_AGREEMENT and (warp := _align(one, other, estimate)) is not None:
            score = max(score, _compare(one, other, warp))
    return score


def _rotation(angle: float, mirrored: bool) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    flip = -1 if mirrored else 1
    return np.array([[cos, -sin * flip, 0], [sin, cos * flip, 0], [0, 0, 1]])


def _apply_warp(band: np.ndarray, warp: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the warped band, and the mask of the pixels that lie in both photos' discs."""
    side = len(band)
    to_pixels = np.array([[side / 2, 0, side / 2], [0, side / 2, side / 2], [0, 0, 1]])
    coefficients = (to_pixels @ warp @ np.linalg.inv(to_pixels))[:2].ravel().tolist()
    affine = (side, side), Image.Transform.AFFINE, coefficients
    warped = Image.fromarray(band).transform(*affine, Image.Resampling.BILINEAR)
    warped_disc = Image.fromarray(_DISCS[side]).transform(*affine)
    return np.asarray(warped), np.asarray(warped_disc) & _DISCS[side]


def _align(first: DetailPyramid, second: DetailPyramid, start: np.ndarray) -> np.ndarray | None:
    """Refine an affine warp by Lucas-Kanade, coarse to fine. Return None if the photos differ."""
    warp = start
    for side, iterations, min_correlation in ((SIDE // 4, 8, 0.8), (SIDE // 2, 4, 0.75)):
        template = first.bands[side]
        gradients = np.array(np.gradient(template, 2 / side)[::-1])
        jacobian = (gradients[:, None] * _GRIDS[side]).reshape(6, side, side)
        for _ in range(iterations):
            warped, valid = _apply_warp(second.bands[side], warp)
            rows, a, b = jacobian[:, valid], template[valid], warped[valid]
            delta = np.linalg.solve(rows @ rows.T + np.eye(6), rows @ (b - a))
            if np.abs(delta).max() > _MAX_CORRECTION:
                return None
            warp = warp @ np.linalg.inv(np.eye(3) + np.vstack([delta.reshape(2, 3), np.zeros(3)]))
            if np.abs(warp - start).max() > _MAX_CORRECTION:
                return None
            if np.abs(delta).max() < 0.1 / side:
                break
        if a @ b < min_correlation * np.linalg.norm(a) * np.linalg.norm(b):
            return None
    return warp


def _compare(first: DetailPyramid, second: DetailPyramid, warp: np.ndarray) -> float:
    """Return the agreement under one warp, from an SSIM-like score of each patch."""
    warped, valid = _apply_warp(second.bands[SIDE], warp)
    a, b = first.bands[SIDE] * valid, warped * valid
    correlation = (a * b).sum() / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-6)
    if correlation < _MIN_CORRELATION:
        return 0.0
    # Brightening a photo erases the detail wherever it saturates.
    unsaturated = first.saturated + _apply_warp(second.saturated, warp)[0] < 0.5
    a, b = a * unsaturated, b * unsaturated
    noise = _NOISE_SHARE + _NOISE_ENERGY / (first.contrast * second.contrast)
    scores = (_patch_means(a * b) + noise) / (_patch_means(a**2 + b**2) / 2 + noise)
    return max(0.0, float(np.sort(scores, axis=None)[_IGNORED_PATCHES]))


def _patch_means(values: np.ndarray) -> np.ndarray:
    count = SIDE // _PATCH
    return values.reshape(count, _PATCH, count, _PATCH).mean(axis=(1, 3))
