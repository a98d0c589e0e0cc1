"""Patches of dirt. The grade sets their density and opacity, and never their size."""

from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image, ImageDraw

Rng = np.random.Generator


def _noise(side: int, cells: int, rng: Rng) -> np.ndarray:
    """Return (side, side) smooth noise of about unit variance."""
    coarse = Image.fromarray(rng.standard_normal((cells, cells), dtype=np.float32))
    return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))


def _footprint(side: int, rng: Rng) -> np.ndarray:
    """Return (side, side) weights of a ragged, rounded patch that reaches all four edges."""
    reach = np.abs(np.linspace(-1, 1, side, dtype=np.float32)) ** 2.8
    return ((0.92 - reach[:, None] - reach + 0.1 * _noise(side, 9, rng)) * 8).clip(0, 1)


def _layer(colour: np.ndarray, alpha: np.ndarray) -> Image.Image:
    pixels = np.empty((*alpha.shape, 4), dtype=np.uint8)
    pixels[..., :3], pixels[..., 3] = colour.clip(0, 255), alpha.clip(0, 1) * 255
    return Image.fromarray(pixels)


def _spots(side: int, count: int, rng: Rng) -> Iterator[np.ndarray]:
    """Yield centres that fill the patch evenly, so that even a few of them outline it."""
    turn = rng.uniform(0, 2 * np.pi)
    for index in range(count):
        angle, radius = turn + index * 2.4, 0.41 * ((index + 1) / count) ** 0.42
        offset = radius * np.array([np.cos(angle), np.sin(angle)]) + rng.uniform(-0.02, 0.02, 2)
        yield (0.5 + offset) * side


def _mud(side: int, level: float, rng: Rng) -> Image.Image:
    clumps = ((_noise(side, 13, rng) + 2.2 * level - 0.75) * 5).clip(0, 1)
    alpha = np.maximum(clumps * (0.8 + 0.2 * level), 0.3 + 0.35 * level) * _footprint(side, rng)
    colour = np.array([150, 106, 54]) * (1 - 0.42 * level + 0.07 * _noise(side, 16, rng))[..., None]
    return _layer(colour, alpha)


def _dust(side: int, level: float, rng: Rng) -> Image.Image:
    grain = 0.05 * _noise(side, 40, rng) + 0.03 * _noise(side, 6, rng)
    alpha = (0.33 + 0.58 * level + grain) * _footprint(side, rng)
    return _layer(np.array([216, 194, 148]), alpha)


def _droppings(side: int, level: float, rng: Rng) -> Image.Image:
    image = _layer(np.array([236, 240, 226]), (0.14 + 0.2 * level) * _footprint(side, rng))
    draw, opacity = ImageDraw.Draw(image), round(255 * (0.78 + 0.22 * level))
    for centre in _spots(side, round(9 + 21 * level), rng):
        radius = side * (0.04 + 0.035 * level) * rng.uniform(0.8, 1.15)
        for x, y in centre + rng.uniform(-0.5, 0.5, (3, 2)) * radius:
            draw.circle((x, y), radius, fill=(248, 248, 238, opacity))
        if rng.random() < 0.6:
            for x, y in centre + rng.uniform(-0.5, 0.5, (2, 2)) * radius:
                draw.circle((x, y), radius * rng.uniform(0.2, 0.4), fill=(132, 136, 96, opacity))
    return image


def _water_marks(side: int, level: float, rng: Rng) -> Image.Image:
    image = _layer(np.array([190, 226, 244]), (0.16 + 0.3 * level) * _footprint(side, rng))
    draw, colour = ImageDraw.Draw(image), (206, 238, 252, round(255 * (0.6 + 0.4 * level)))
    line = max(1, round(side * (0.02 + 0.012 * level)))
    for centre in _spots(side, round(7 + 25 * level), rng):
        draw.circle(tuple(centre), side * rng.uniform(0.065, 0.095), outline=colour, width=line)
    return image


_PAINTERS: dict[str, Callable[[int, float, Rng], Image.Image]] = {
    "mud": _mud,
    "dust": _dust,
    "droppings": _droppings,
    "water marks": _water_marks,
}
CLASSES = tuple(_PAINTERS)


def draw_mark(name: str, level: float, size: tuple[int, int], rng: Rng) -> Image.Image:
    """Return an RGBA patch of one class that touches all four edges of `size`.

    Args:
        level: how dirty, from 0 (the lowest grade) to 1 (the highest).
    """
    side = int(np.clip(max(size) * 1.5, 64, 512))
    patch = _PAINTERS[name](side, float(np.clip(level + rng.uniform(-0.05, 0.05), 0, 1)), rng)
    visible = patch.getchannel("A").point([0] * 20 + [255] * 236).getbbox()
    return patch.crop(visible).resize(size, Image.Resampling.BILINEAR)
