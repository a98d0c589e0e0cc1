"""The ways in which a depot's photos go wrong, at rising strength.

They act on the photo as resized for the network, so a strength means the same for any camera.
"""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter


class Corruption(NamedTuple):
    """A change to a photo, its three settings from mild to severe, and what they measure."""

    apply: Callable[[Image.Image, float, np.random.Generator], Image.Image]
    settings: tuple[float, float, float]
    unit: str


def _blur(image: Image.Image, sigma: float, _: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(sigma))


def _noise(image: Image.Image, sigma: float, rng: np.random.Generator) -> Image.Image:
    pixels = np.asarray(image)
    return _image(pixels + sigma * rng.standard_normal(pixels.shape, np.float32))


def _darkness(image: Image.Image, share: float, _: np.random.Generator) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(share)


def _glare(image: Image.Image, peak: float, rng: np.random.Generator) -> Image.Image:
    x, y = rng.uniform(0.25, 0.75, 2) * image.size
    rows, columns = np.ogrid[: image.height, : image.width]
    spread = max(image.size) / 4
    veil = peak * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * spread**2))[..., None]
    return _image(np.asarray(image) * (1 - veil) + 255 * veil)


def _jpeg(image: Image.Image, quality: float, _: np.random.Generator) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=int(quality))
    return Image.open(buffer).convert("RGB")


def _image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))


CORRUPTIONS = {
    "blur": Corruption(_blur, (1, 2, 4), "Gaussian sigma in pixels"),
    "noise": Corruption(_noise, (8, 16, 32), "Gaussian sigma in grey levels of 255"),
    "darkness": Corruption(_darkness, (0.6, 0.35, 0.15), "share of the brightness left"),
    "glare": Corruption(_glare, (0.4, 0.7, 0.95), "whiteness at the centre of the patch"),
    "jpeg": Corruption(_jpeg, (40, 20, 8), "JPEG quality"),
}


def corrupter(name: str, setting: float) -> Callable[[Image.Image], Image.Image]:
    """Return a seeded transform. Each strength of a corruption gets the same random draws."""
    rng = np.random.default_rng(0)
    return lambda image: CORRUPTIONS[name].apply(image, setting, rng)
