"""Write images that show no vehicle, for `safe_defaults.py`: a folder for each kind.

python benchmarks/no_vehicle.py OUTPUT

They are drawn here, or are the sample images of scikit-image, scikit-learn and Matplotlib.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import skimage.data
from matplotlib import cbook
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_sample_images

SIZE = 512, 384
COUNT = 8
THINGS = "astronaut camera chelsea coffee coins clock hubble_deep_field retina rocket page text"
FLOORS = "brick grass gravel moon"
WORDS = "total fuel rental depot invoice date paid cash card tax number thank you 12.50 7.99 2024"


def drawn(rng: np.random.Generator) -> Iterator[tuple[str, Image.Image]]:
    def colour(low: int = 0, high: int = 256) -> tuple[int, ...]:
        return tuple(rng.integers(low, high, 3).tolist())

    def page(size: tuple[int, int], font_size: int, words: int) -> Image.Image:
        image = Image.new("RGB", size, colour(215))
        lines = [" ".join(rng.choice(WORDS.split(), words)) for _ in range(size[1] // font_size)]
        font = ImageFont.load_default(font_size)
        ImageDraw.Draw(image).multiline_text((12, 12), "\n".join(lines), colour(0, 70), font)
        return image

    yield "blank", Image.new("RGB", SIZE, colour())
    grain = int(rng.choice([1, 2, 4, 16]))
    noise = rng.integers(256, size=(SIZE[1] // grain, SIZE[0] // grain, 3), dtype=np.uint8)
    yield "noise", Image.fromarray(noise).resize(SIZE)
    yield "documents", page(SIZE[::-1], int(rng.integers(10, 24)), 10)

    table = Image.fromarray(skimage.data.gravel()).convert("RGB").resize(SIZE)
    receipt = page((200, 330), 14, 4).convert("RGBA").rotate(rng.uniform(-20, 20), expand=True)
    table.paste(receipt, (int(rng.integers(50, 200)), 10), receipt)
    yield "receipts", table

    screen = Image.new("RGB", (300, 600), colour())
    for top in range(40, 560, 90):
        screen.paste(page((int(rng.integers(150, 280)), 70), 16, 4), (10, top))
    yield "screenshots", screen


def samples() -> Iterator[tuple[str, Image.Image]]:
    for name in THINGS.split():
        yield "things", Image.fromarray(getattr(skimage.data, name)())
    for array in load_sample_images().images:
        yield "things", Image.fromarray(array)
    yield "things", Image.open(cbook.get_sample_data("grace_hopper.jpg"))
    for name in FLOORS.split():
        floor = Image.fromarray(getattr(skimage.data, name)())
        yield "floors", floor
        yield "floors", floor.crop((0, 0, 320, 240)).resize(SIZE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output, rng = parser.parse_args().output, np.random.default_rng(0)
    images = [*samples(), *(each for _ in range(COUNT) for each in drawn(rng))]
    for number, (kind, image) in enumerate(images):
        (output / kind).mkdir(parents=True, exist_ok=True)
        image.convert("RGB").save(output / kind / f"{number:03}.jpg", quality=90)


if __name__ == "__main__":
    main()
