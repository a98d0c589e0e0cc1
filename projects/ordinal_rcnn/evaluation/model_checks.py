"""Metrics that need the model itself: grades of ground-truth boxes, robustness and latency."""

import io
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter
from tqdm import tqdm

from ..inference import Predictor
from ..ordinal.metrics import confusion_matrix
from ..structures.annotations import Split
from ..structures.grades import UNGRADED, decode
from ..structures.photos import PhotoError
from ..structures.tables import fold
from .box_metrics import box_metrics
from .calibration import probability_metrics
from .matching import match
from .photo_metrics import PHOTO_PREFIX, level_metrics
from .scores import grade_scores, to_plain

_ROBUSTNESS_METRICS = ("gAP", "AP50", "MAE", "recall")
_TIMED_PHOTOS = 20

Transform = Callable[[Image.Image], Image.Image]


class Corruption(NamedTuple):
    """An image corruption that depot photos suffer from, with three settings from mild to severe.

    It acts on the photo as resized for the network, so a setting means the same for any camera.
    """

    apply: Callable[[Image.Image, float, np.random.Generator], Image.Image]
    settings: tuple[float, float, float]
    unit: str

    def transform(self, setting: float) -> Transform:
        """Return a seeded transform. Each setting gets the same random numbers."""
        rng = np.random.default_rng(0)
        return lambda image: self.apply(image, setting, rng)


def _blur(image: Image.Image, sigma: float, _: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(sigma))


def _noise(image: Image.Image, sigma: float, rng: np.random.Generator) -> Image.Image:
    pixels = np.asarray(image)
    return _to_image(pixels + sigma * rng.standard_normal(pixels.shape, np.float32))


def _darkness(image: Image.Image, share: float, _: np.random.Generator) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(share)


def _glare(image: Image.Image, peak: float, rng: np.random.Generator) -> Image.Image:
    x, y = rng.uniform(0.25, 0.75, 2) * image.size
    rows, columns = np.ogrid[: image.height, : image.width]
    sigma = max(image.size) / 4
    alpha = peak * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * sigma**2))[..., None]
    return _to_image(np.asarray(image) * (1 - alpha) + 255 * alpha)


def _jpeg(image: Image.Image, quality: float, _: np.random.Generator) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=int(quality))
    return Image.open(buffer).convert("RGB")


def _to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))


CORRUPTIONS = {
    "blur": Corruption(_blur, (1, 2, 4), "Gaussian sigma in pixels"),
    "noise": Corruption(_noise, (8, 16, 32), "Gaussian sigma in grey levels of 255"),
    "darkness": Corruption(_darkness, (0.6, 0.35, 0.15), "share of the brightness left"),
    "glare": Corruption(_glare, (0.4, 0.7, 0.95), "whiteness at the centre of the patch"),
    "jpeg": Corruption(_jpeg, (40, 20, 8), "JPEG quality"),
}


def measure_robustness(
    model: Predictor, split: Split, max_photos: int, threshold: float, tolerance: float | None
) -> dict[str, Any]:
    """Score a sample of photos as they are, and under each setting of each corruption."""
    subset = _subsample(split, max_photos)
    progress = tqdm(desc="Robustness", total=1 + 3 * len(CORRUPTIONS), leave=False, disable=None)

    def metrics_under(transform: Transform | None) -> dict[str, Any]:
        matches = match(subset, model.predict_split(subset, transform), tolerance)
        progress.update()
        photos = level_metrics(matches.levels.confusions().sum(0), subset.grades)
        min_score = max(threshold, matches.min_score)
        boxes = box_metrics(matches, _ROBUSTNESS_METRICS, threshold=min_score)
        return {
            **{PHOTO_PREFIX + name: photos[name] for name in ("QWK", "MAE")},
            **{name: values[0] for name, values in boxes.items()},
        }

    with progress:
        clean = metrics_under(None)
        corrupted = {
            name: [
                {"setting": setting, **metrics_under(corruption.transform(setting))}
                for setting in corruption.settings
            ]
            for name, corruption in CORRUPTIONS.items()
        }
    return to_plain({"photos": len(subset.samples), "clean": clean, "corruptions": corrupted})


def grade_gt_boxes(model: Predictor, split: Split) -> dict[str, Any]:
    """Score the model's grades of the ground-truth boxes, so that the detector plays no part.

    `left_out` counts the graded boxes in unreadable photos, or of classes that it does not grade.
    """
    card, k = model.card, len(split.grades)
    by_name = {
        fold(name): index
        for index, name in enumerate(card.classes)
        if name not in card.ungraded_classes
    }
    model_ids = [by_name.get(fold(name), -1) for name in split.classes]
    rows, grades = [np.zeros((0, k))], []
    for sample in tqdm(split.samples, "Ground truth", unit="photo", leave=False, disable=None):
        regions = [
            region
            for region in sample.regions
            if region.grade != UNGRADED and not region.crowd and model_ids[region.class_id] >= 0
        ]
        classes = [model_ids[region.class_id] for region in regions]
        try:
            rows.append(model.grade(sample.path, [region.bbox for region in regions], classes))
        except PhotoError:
            continue
        grades += [region.grade for region in regions]
    probs, gt = np.concatenate(rows), np.array(grades, int)
    confusion = confusion_matrix(gt, decode(probs, card.decoder), k)
    scores = {
        "boxes": len(gt),
        "left_out": split.counts()[:, :-1].sum() - len(gt),
        **grade_scores(confusion),
        "confusion": confusion,
        "probabilities": probability_metrics(probs, gt) if len(gt) else None,
    }
    return to_plain(scores)


def latency(model: Predictor, split: Split) -> tuple[float | None, list[Path]]:
    """Return the median milliseconds from file to result, and the photos that were timed."""
    seconds: dict[Path, float] = {}
    for sample in _subsample(split, _TIMED_PHOTOS).samples:
        try:
            if not seconds:
                model(sample.path)  # warm-up
            start = time.perf_counter()
            model(sample.path)
        except PhotoError:
            continue
        seconds[sample.path] = time.perf_counter() - start
    if not seconds:
        return None, []
    return 1000 * float(np.median(list(seconds.values()))), list(seconds)


def _subsample(split: Split, count: int) -> Split:
    """Return a split of at most `count` photos, the same ones each time."""
    rows = np.random.default_rng(0).permutation(len(split.samples))[:count]
    return replace(split, samples=tuple(split.samples[row] for row in sorted(rows)))
