"""The pictures of the synthetic dataset: cartoon cars in a yard, and patches of dirt."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

Colour = tuple[int, ...]
Point = tuple[float, float]
Rng = np.random.Generator

VIEWS = ("left", "front", "right", "rear")
MIN_VISIBLE_ALPHA = 20
"""The opacity, out of 255, from which a pixel belongs to a mark's box and mask."""

# The colours of each site's sky, buildings and ground.
SITES = {
    "depot": ((176, 206, 232), (150, 164, 182), (112, 116, 122)),
    "airport": ((204, 220, 234), (168, 182, 192), (146, 148, 150)),
    "harbour": ((226, 212, 200), (164, 156, 166), (96, 102, 112)),
}

# No white, brown or beige: every kind of dirt must show on every paint.
_PAINTS = (
    (38, 92, 178), (188, 40, 52), (22, 128, 132), (44, 124, 78),
    (84, 104, 138), (112, 70, 156), (36, 126, 196), (160, 40, 96),
)  # fmt: skip
_GLASS, _TRIM, _TYRE, _STEEL = (58, 84, 108), (44, 48, 56), (28, 29, 33), (176, 182, 192)
_LAMP, _TAIL_LAMP = (255, 226, 130), (244, 96, 60)

# Where the roof starts and ends, and where the rear window meets the body, along the car.
_BODY_STYLES = ((0.37, 0.84, 0.97), (0.33, 0.94, 0.99), (0.38, 0.73, 0.88))


@dataclass(frozen=True)
class Car:
    """What stays the same in every photo of one vehicle."""

    paint: Colour
    style: tuple[float, float, float]
    site: str
    trim: tuple[float, ...]
    """The height, depth and width of the lamps, and the width of the grille."""

    @classmethod
    def random(cls, rng: Rng) -> "Car":
        paint = np.add(_PAINTS[rng.integers(len(_PAINTS))], rng.integers(-14, 15, 3))
        style = _BODY_STYLES[rng.integers(len(_BODY_STYLES))]
        trim = rng.uniform((0.42, 0.05, 0.12, 0.24), (0.6, 0.11, 0.22, 0.44))
        return cls(tuple(paint.tolist()), style, list(SITES)[rng.integers(len(SITES))], tuple(trim))


class _Pen:
    """Draws in coordinates from 0 to 1 across the car, and keeps the bodywork's mask in `body`."""

    def __init__(self, image: Image.Image, frame: Sequence[float], mirrored: bool) -> None:
        self.body = Image.new("L", image.size)
        self._draw, self._draw_body = ImageDraw.Draw(image), ImageDraw.Draw(self.body)
        self._frame, self._mirrored = frame, mirrored

    def _pixels(self, points: Sequence[Point] | np.ndarray) -> np.ndarray:
        unit = np.array(points, dtype=float)
        if self._mirrored:
            unit[:, 0] = 1 - unit[:, 0]
        return unit * self._frame[2:] + self._frame[:2]

    def polygon(self, points: Sequence[Point], colour: Colour, body: bool = False) -> None:
        """Fill a polygon with its corners rounded."""
        outline = self._pixels(points)
        for cut in (0.14, 0.25, 0.25):
            edges = np.roll(outline, -1, axis=0) - outline
            outline = np.hstack([outline + cut * edges, outline + (1 - cut) * edges]).reshape(-1, 2)
        self._draw.polygon(outline.ravel().tolist(), fill=colour)
        if body:
            self._draw_body.polygon(outline.ravel().tolist(), fill=255)

    def bar(self, left: float, top: float, right: float, bottom: float, colour: Colour) -> None:
        """Fill a rounded rectangle."""
        corners = np.sort(self._pixels([(left, top), (right, bottom)]), axis=0)
        radius = min(*(corners[1] - corners[0]) / 2, self._frame[3] * 0.03)
        self._draw.rounded_rectangle(corners.round().ravel().tolist(), int(radius), fill=colour)

    def disc(self, x: float, y: float, radius: float, colour: Colour, stretch: float = 1) -> None:
        """Fill an ellipse that hides the bodywork. `radius` is a share of the car's height."""
        centre, reach = self._pixels([(x, y)])[0], np.array([stretch, 1]) * radius * self._frame[3]
        box = [*(centre - reach), *(centre + reach)]
        self._draw.ellipse(box, fill=colour)
        self._draw_body.ellipse(box, fill=0)


def _shade(colour: Colour, factor: float) -> Colour:
    return tuple(min(255, round(value * factor)) for value in colour)


def _draw_reflection(pen: _Pen, x: float, width: float) -> None:
    corners = [(x, 0.32), (x + width, 0.09), (x + 1.7 * width, 0.09), (x + 0.7 * width, 0.32)]
    pen.polygon(corners, _shade(_GLASS, 1.35))


def _draw_side(pen: _Pen, car: Car, rng: Rng) -> None:
    roof, back, boot = car.style
    dark = _shade(car.paint, 0.72)
    pen.polygon(
        [(0, 0.86), (0, 0.62), (0.02, 0.45), (roof - 0.15, 0.37), (roof, 0), (0.55, -0.01),
         (back, 0.01), (boot, 0.37), (1, 0.41), (1, 0.62), (1, 0.86), (0.5, 0.87)],
        car.paint, body=True,
    )  # fmt: skip
    pen.polygon([(roof - 0.115, 0.37), (roof + 0.015, 0.06), (0.545, 0.06), (0.545, 0.37)], _GLASS)
    pen.polygon([(0.565, 0.37), (0.565, 0.06), (back - 0.03, 0.07), (boot - 0.05, 0.37)], _GLASS)
    _draw_reflection(pen, rng.uniform(roof + 0.01, 0.47), 0.035)
    _draw_reflection(pen, rng.uniform(0.58, back - 0.1), 0.035)
    pen.bar(0.553, 0.4, 0.557, 0.8, dark)
    pen.bar(0.03, 0.79, 0.97, 0.85, dark)
    for x in (0.48, 0.72):
        pen.bar(x, 0.44, x + 0.05, 0.462, dark)
    pen.bar(roof - 0.11, 0.32, roof - 0.06, 0.39, dark)
    pen.polygon([(0.012, 0.56), (0.025, 0.47), (0.1, 0.455), (0.075, 0.55)], _LAMP)
    pen.bar(0.958, 0.44, 0.998, 0.55, _TAIL_LAMP)
    for x in (0.19, 0.8):
        for radius, colour in ((0.205, _TRIM), (0.185, _TYRE), (0.115, _STEEL), (0.035, _TRIM)):
            pen.disc(x, 0.8, radius, colour)


def _draw_end(pen: _Pen, car: Car, front: bool, rng: Rng) -> None:
    """Draw the car from the front or the rear."""
    top, depth, lamp, grille = car.trim
    dark = _shade(car.paint, 0.72)
    for x in (0.04, 0.8):
        pen.bar(x, 0.7, x + 0.16, 1, _TYRE)
    for x in (-0.05, 0.93):
        pen.bar(x, 0.28, x + 0.12, 0.36, dark)
    pen.polygon(
        [(0, 0.88), (0, 0.46), (0.06, 0.35), (0.17, 0.01), (0.5, -0.01), (0.83, 0.01),
         (0.94, 0.35), (1, 0.46), (1, 0.88), (0.5, 0.89)],
        car.paint, body=True,
    )  # fmt: skip
    pen.polygon([(0.11, 0.34), (0.2, 0.06), (0.8, 0.06), (0.89, 0.34)], _GLASS)
    _draw_reflection(pen, rng.uniform(0.24, 0.62), 0.07)
    pen.bar(0.01, 0.79, 0.99, 0.88, dark)
    for x in (0.04, 0.96 - lamp):
        pen.bar(x, top, x + lamp, top + depth, _LAMP if front else _TAIL_LAMP)
    bottom = top + (0.12 if front else 0.03)
    pen.bar(0.5 - grille / 2, top + 0.02, 0.5 + grille / 2, bottom, _TRIM if front else dark)
    plate = rng.uniform(bottom + 0.03, 0.8)
    pen.bar(0.37, plate, 0.63, plate + 0.07, _STEEL)
    for x in 0.39 + 0.038 * np.flatnonzero(rng.random(6) < 0.75):
        pen.bar(x, plate + 0.018, x + 0.024, plate + 0.052, _TRIM)


def _draw_yard(size: tuple[int, int], site: str, horizon: int, rng: Rng) -> Image.Image:
    sky, building, ground = (_shade(colour, rng.uniform(0.92, 1.06)) for colour in SITES[site])
    width, height = size
    image = Image.new("RGB", size, sky)
    draw = ImageDraw.Draw(image)
    left = 0.0
    while left < width:
        right, top = left + width * rng.uniform(0.08, 0.22), horizon * rng.uniform(0.15, 0.75)
        draw.rectangle((left, top, right, horizon), fill=_shade(building, rng.uniform(0.9, 1.12)))
        pane = max(2.0, min(size) * rng.uniform(0.018, 0.03))
        for x in np.arange(left + pane, right - 1.5 * pane, 2 * pane):
            rows = np.arange(top + pane, horizon - 2 * pane, 2.4 * pane)
            for y in rows[rng.random(len(rows)) < 0.6]:
                draw.rectangle((x, y, x + pane, y + 1.2 * pane), fill=_shade(building, 0.7))
        left = right + width * rng.uniform(0, 0.05)
    draw.rectangle((0, horizon, width, height), fill=ground)
    for x in (np.arange(-1, 3) * 0.45 + rng.uniform(0, 0.45)) * width:
        line = (x, (horizon + height) / 2, x + (x - width / 2) * 0.5, height)
        draw.line(line, fill=_shade(ground, 1.3), width=max(1, width // 120))
    return image


def draw_car(
    car: Car, view: str, size: tuple[int, int], rng: Rng
) -> tuple[Image.Image, Image.Image]:
    """Return a photo of a clean car, and a mask of where dirt can settle on it."""
    supersampling = 2 if max(size) < 1500 else 1
    width, height = size[0] * supersampling, size[1] * supersampling
    from_side = view in ("left", "right")
    aspect = 2.15 if from_side else 1.3
    length = min(width * (0.97 if from_side else 0.86), height * 0.88 * aspect)
    length *= rng.uniform(0.9, 1)
    tall = length / aspect
    left, top = (width - length) * rng.uniform(0.3, 0.7), (height - tall) * rng.uniform(0.4, 0.75)

    image = _draw_yard((width, height), car.site, round(top + tall * rng.uniform(0.45, 0.7)), rng)
    pen = _Pen(image, (left, top, length, tall), mirrored=view == "right")
    pen.disc(0.5, 0.98, 0.06, _shade(SITES[car.site][2], 0.6), stretch=aspect * 8.8)
    if from_side:
        _draw_side(pen, car, rng)
    else:
        _draw_end(pen, car, view == "front", rng)
    return image.reduce(supersampling), pen.body.resize(size, Image.Resampling.NEAREST)


def _noise(side: int, cells: int, rng: Rng) -> np.ndarray:
    """Return (side, side) smooth noise of about unit variance."""
    coarse = Image.fromarray(rng.standard_normal((cells, cells), dtype=np.float32))
    return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))


def _footprint(side: int, rng: Rng) -> np.ndarray:
    """Return (side, side) weights of a ragged, rounded patch that reaches all four edges."""
    reach = np.abs(np.linspace(-1, 1, side, dtype=np.float32)) ** 2.8
    return ((0.92 - reach[:, None] - reach + 0.1 * _noise(side, 9, rng)) * 8).clip(0, 1)


def _rgba(colour: np.ndarray, alpha: np.ndarray) -> Image.Image:
    pixels = np.empty((*alpha.shape, 4), dtype=np.uint8)
    pixels[..., :3], pixels[..., 3] = colour.clip(0, 255), alpha.clip(0, 1) * 255
    return Image.fromarray(pixels)


def _spot_centres(side: int, count: int, rng: Rng) -> Iterator[np.ndarray]:
    """Yield centres that fill the patch evenly, so that even a few of them outline it."""
    turn = rng.uniform(0, 2 * np.pi)
    for index in range(count):
        angle, radius = turn + index * 2.4, 0.41 * ((index + 1) / count) ** 0.42
        offset = radius * np.array([np.cos(angle), np.sin(angle)]) + rng.uniform(-0.02, 0.02, 2)
        yield (0.5 + offset) * side


def _mud(side: int, strength: float, rng: Rng) -> Image.Image:
    clumps = ((_noise(side, 13, rng) + 2.2 * strength - 0.75) * 5).clip(0, 1)
    opacity = np.maximum(clumps * (0.8 + 0.2 * strength), 0.3 + 0.35 * strength)
    alpha = opacity * _footprint(side, rng)
    shade = 1 - 0.42 * strength + 0.07 * _noise(side, 16, rng)
    return _rgba(np.array([150, 106, 54]) * shade[..., None], alpha)


def _dust(side: int, strength: float, rng: Rng) -> Image.Image:
    grain = 0.05 * _noise(side, 40, rng) + 0.03 * _noise(side, 6, rng)
    alpha = (0.33 + 0.58 * strength + grain) * _footprint(side, rng)
    return _rgba(np.array([216, 194, 148]), alpha)


def _droppings(side: int, strength: float, rng: Rng) -> Image.Image:
    image = _rgba(np.array([236, 240, 226]), (0.14 + 0.2 * strength) * _footprint(side, rng))
    draw, opacity = ImageDraw.Draw(image), round(255 * (0.78 + 0.22 * strength))
    for centre in _spot_centres(side, round(9 + 21 * strength), rng):
        radius = side * (0.04 + 0.035 * strength) * rng.uniform(0.8, 1.15)
        for x, y in centre + rng.uniform(-0.5, 0.5, (3, 2)) * radius:
            draw.circle((x, y), radius, fill=(248, 248, 238, opacity))
        if rng.random() < 0.6:
            for x, y in centre + rng.uniform(-0.5, 0.5, (2, 2)) * radius:
                draw.circle((x, y), radius * rng.uniform(0.2, 0.4), fill=(132, 136, 96, opacity))
    return image


def _water_marks(side: int, strength: float, rng: Rng) -> Image.Image:
    image = _rgba(np.array([190, 226, 244]), (0.16 + 0.3 * strength) * _footprint(side, rng))
    draw, colour = ImageDraw.Draw(image), (206, 238, 252, round(255 * (0.6 + 0.4 * strength)))
    line = max(1, round(side * (0.02 + 0.012 * strength)))
    for centre in _spot_centres(side, round(7 + 25 * strength), rng):
        draw.circle(tuple(centre), side * rng.uniform(0.065, 0.095), outline=colour, width=line)
    return image


_PAINTERS: dict[str, Callable[[int, float, Rng], Image.Image]] = {
    "mud": _mud,
    "dust": _dust,
    "droppings": _droppings,
    "water marks": _water_marks,
}
CLASSES = tuple(_PAINTERS)


def draw_mark(name: str, strength: float, size: tuple[int, int], rng: Rng) -> Image.Image:
    """Return an RGBA patch of dirt of one class, which touches all four edges of `size`.

    Args:
        strength: from 0 (the lowest grade) to 1 (the highest). It sets the density and the
            opacity, and never the size.
    """
    side = int(np.clip(max(size) * 1.5, 64, 512))
    jittered = float(np.clip(strength + rng.uniform(-0.05, 0.05), 0, 1))
    patch = _PAINTERS[name](side, jittered, rng)
    visible = Image.fromarray(np.asarray(patch.getchannel("A")) >= MIN_VISIBLE_ALPHA)
    return patch.crop(visible.getbbox()).resize(size, Image.Resampling.BILINEAR)
