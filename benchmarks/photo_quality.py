"""How many corrupted photos the default quality limits reject, and how many good ones.

Every photo of a split counts as good, as does the centre crop of each clean one, as a close-up.
Each dirty one is also corrupted in several ways, given sensor noise and saved as a JPEG. Its dirt
counts as hidden if most of the centre keeps under a third of the contrast of its fine detail.

    python benchmarks/photo_quality.py --dataset car_dirt/dataset.yaml --split val
"""

import argparse
import io
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage, signal
from tabulate import tabulate

from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.fleet.policy import Policy
from ordinal_rcnn.fleet.verdicts import photo_fault
from ordinal_rcnn.structures.photo_prediction import PhotoPrediction
from ordinal_rcnn.structures.photos import read_photo
from ordinal_rcnn.structures.predictions import Predictions

Corruption = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def gain(rgb: np.ndarray, rng: np.random.Generator, times: float) -> np.ndarray:
    return rgb * times


def film(rgb: np.ndarray, rng: np.random.Generator, stops: float) -> np.ndarray:
    """Overexpose a sensor whose highlights roll off."""
    return 255 * (1 - np.exp(-((rgb / 255) ** 2.2 + 0.002) * 2**stops)) ** (1 / 2.2)


def lift(rgb: np.ndarray, rng: np.random.Generator, offset: float) -> np.ndarray:
    return rgb + offset


def veil(rgb: np.ndarray, rng: np.random.Generator, share: float) -> np.ndarray:
    return rgb + share * (255 - rgb)


def _distance(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    y, x = (np.linspace(0, 1, side) - rng.uniform(0.35, 0.65) for side in rgb.shape[:2])
    return np.hypot(y[:, None], x * rng.uniform(0.8, 1.25))[..., None]


def sun(rgb: np.ndarray, rng: np.random.Generator, radius: float) -> np.ndarray:
    light = 350 * np.exp(-0.5 * (_distance(rgb, rng) / radius) ** 2)
    return rgb + light * (1, 0.97, 0.88)


def flash(rgb: np.ndarray, rng: np.random.Generator, radius: float) -> np.ndarray:
    return rgb + (255 - rgb) / (1 + (_distance(rgb, rng) / radius) ** 8)


def _blur_along(rgb: np.ndarray, path: np.ndarray) -> np.ndarray:
    reach = int(np.abs(path).max()) + 2
    kernel = Image.new("L", (4 * (2 * reach + 1),) * 2)
    ImageDraw.Draw(kernel).line((4 * (path + reach + 0.5)).ravel().tolist(), 255, 4)
    weights = np.asarray(kernel.reduce(4), np.float32)[..., None]
    padded = np.pad(rgb, ((reach, reach), (reach, reach), (0, 0)), "reflect")
    return signal.fftconvolve(padded, weights / weights.sum(), "valid", axes=(0, 1))


def motion(rgb: np.ndarray, rng: np.random.Generator, length: float, bend: float = 0) -> np.ndarray:
    angles = rng.uniform(0, np.pi) + rng.normal(0, bend, 20).cumsum()
    path = np.stack([np.cos(angles), np.sin(angles)], 1).cumsum(0) * length * max(rgb.shape) / 19
    return _blur_along(rgb, path - path.mean(0))


def defocus(rgb: np.ndarray, rng: np.random.Generator, radius: float) -> np.ndarray:
    return ndimage.gaussian_filter(rgb, radius * max(rgb.shape), axes=(0, 1))


CORRUPTIONS: dict[tuple[str, str], Corruption] = {
    ("overexposure", "values x 2.5"): partial(gain, times=2.5),
    ("overexposure", "values x 4"): partial(gain, times=4),
    ("overexposure", "4 stops"): partial(film, stops=4),
    ("overexposure", "6 stops"): partial(film, stops=6),
    ("overexposure", "values + 150"): partial(lift, offset=150),
    ("glare", "sun, radius 20%"): partial(sun, radius=0.2),
    ("glare", "sun, radius 30%"): partial(sun, radius=0.3),
    ("glare", "flash, radius 25%"): partial(flash, radius=0.25),
    ("glare", "flash, radius 35%"): partial(flash, radius=0.35),
    ("glare", "veil of 75%"): partial(veil, share=0.75),
    ("motion", "straight, 3%"): partial(motion, length=0.03),
    ("motion", "straight, 6%"): partial(motion, length=0.06),
    ("motion", "straight, 12%"): partial(motion, length=0.12),
    ("motion", "shaken, 6%"): partial(motion, length=0.06, bend=0.35),
    ("defocus", "radius 0.6%"): partial(defocus, radius=0.006),
    ("defocus", "radius 1.2%"): partial(defocus, radius=0.012),
}


def add_noise_and_compress(rgb: np.ndarray, rng: np.random.Generator) -> Image.Image:
    noisy = rgb + rng.uniform(0, 3) * rng.standard_normal((*rgb.shape[:2], 1), np.float32)
    file = io.BytesIO()
    image = Image.fromarray(noisy.clip(0, 255).round().astype(np.uint8))
    image.save(file, "JPEG", quality=int(rng.integers(70, 96)))
    return Image.open(file)


def is_hidden(original: Image.Image, corrupted: Image.Image) -> bool:
    def detail(image: Image.Image) -> np.ndarray:
        grey = np.asarray(image.convert("L").resize((256, 256)), np.float32)
        return (grey - ndimage.uniform_filter(grey, 5))[48:-48, 48:-48].reshape(10, 16, 10, 16)

    before, after = detail(original), detail(corrupted)
    retained = (before * after).sum((1, 3)) / ((before**2).sum((1, 3)) + 1e-6)
    return bool(np.median(retained) < 1 / 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--split", default="val")
    parser.add_argument("--limit", type=int, help="use only the first N photos")
    args = parser.parse_args()
    split = load_split(args.dataset, args.split)
    policy = Policy(Predictions(classes=[], grades=split.grades, images=[]), ())
    rng = np.random.default_rng(0)
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)

    def count_rejections(image: Image.Image, *rows: tuple[str, str]) -> None:
        quality = read_photo(image, measure=True).quality
        entries = {
            "all limits": quality,
            "two limits": {key: quality[key] for key in ("brightness", "sharpness")},
        }
        for row in rows:
            counts[row]["photos"] += 1
            for name, measures in entries.items():
                entry = PhotoPrediction(file_name="photo", detections=[], **measures)
                counts[row][name] += bool(photo_fault(entry, policy))

    for sample in split.samples[: args.limit]:
        image = read_photo(sample.path).image
        count_rejections(image, ("good", "all"))
        if sample.level == 0:
            width, height = image.size
            middle = image.crop((width // 4, height // 4, 3 * width // 4, 3 * height // 4))
            count_rejections(middle, ("good", "close-ups of clean cars"))
            continue
        for (kind, strength), corrupt in CORRUPTIONS.items():
            corrupted = add_noise_and_compress(corrupt(np.asarray(image, np.float32), rng), rng)
            if is_hidden(image, corrupted):
                count_rejections(corrupted, (kind, strength), (kind, "all"), ("dirt hidden", "all"))
            else:
                count_rejections(corrupted, ("dirt still shows", "all"))
    rows = [
        [
            *row,
            n["photos"],
            *(f"{n[key]} ({n[key] / n['photos']:.1%})" for key in ("all limits", "two limits")),
        ]
        for row, n in sorted(counts.items())
    ]
    print(tabulate(rows, ["", "", "photos", "retakes", "by brightness and sharpness alone"]))


if __name__ == "__main__":
    main()
