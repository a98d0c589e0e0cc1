"""How well a model shows where dirt is, and finds it far away and in dim light.

    python benchmarks/grade_map.py WEIGHTS car_dirt --output DIR

DIR gets contact sheets of the model's pictures to look at.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sklearn.metrics import average_precision_score

from ordinal_rcnn import load_predictor
from ordinal_rcnn.config import parse_config
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.structures.annotations import Box, Sample
from ordinal_rcnn.structures.grade_map import MARK_PROBABILITY
from ordinal_rcnn.structures.photo_prediction import PhotoPrediction
from ordinal_rcnn.structures.photos import read_photo
from ordinal_rcnn.training.feature_cache import use_cache

CELLS, MARKED_SHARE, WASH_LEVEL = 64, 0.01, 2
DIM_LIGHT = (0.6, 0.47, 0.3)
"""Factors on red, green and blue: a car park at night."""
SHEET_COLUMNS, SHEET_PHOTOS, THUMBNAIL = 5, 20, 384


def paint(sample: Sample, boxes: Sequence[tuple[Box, float]]) -> np.ndarray:
    """Give each cell the highest score among the boxes that hold its centre."""
    cells, centres = np.zeros((CELLS, CELLS)), (np.arange(CELLS) + 0.5) / CELLS
    xs, ys = centres * sample.width, centres[:, None] * sample.height
    for (x, y, width, height), score in boxes:
        inside = (xs >= x) & (xs <= x + width) & (ys >= y) & (ys <= y + height)
        cells = np.maximum(cells, score * inside)
    return cells


def report_places(name: str, samples: Sequence[Sample], maps: Sequence[np.ndarray]) -> None:
    cells = np.array(maps)
    truth = np.array([paint(x, [(region.bbox, 1) for region in x.regions]) for x in samples])
    boxed, levels = [x.boxed for x in samples], np.array([x.level for x in samples])
    marked = (cells >= MARK_PROBABILITY).mean((1, 2)) >= MARKED_SHARE
    precision = average_precision_score(truth[boxed].ravel(), cells[boxed].ravel())
    print(
        f"{name}: place AP {precision:.3f}; marked are {share(marked[levels >= WASH_LEVEL])} of "
        f"the dirty photos, and {share(marked[levels == 0])} of the clean ones"
    )


def report_levels(name: str, samples: Sequence[Sample], photos: Sequence[PhotoPrediction]) -> None:
    true = np.array([x.level for x in samples])
    called = np.array([x.overall.level for x in photos])
    dirty, clean = called[true >= WASH_LEVEL], called[true == 0]
    print(
        f"{name}: dirty photos found {share(dirty >= WASH_LEVEL)}, called clean "
        f"{share(dirty == 0)}; clean photos called dirty {share(clean >= WASH_LEVEL)}, called "
        f"light or worse {share(clean > 0)}"
    )


def share(flags: np.ndarray) -> str:
    return f"{flags.mean():.1%} ({flags.sum()}/{len(flags)})"


def far_away(sample: Sample, scenes: Sequence[Sample], rng: np.random.Generator) -> Image.Image:
    """Shrink a photo to half its width, and paste it into a clean photo of another vehicle."""
    others = [x for x in scenes if x.group != sample.group]
    photo = read_photo(sample.path).image
    scene = read_photo(others[rng.integers(len(others))].path).image.resize(photo.size)
    small = photo.reduce(2)
    scene.paste(small, tuple(rng.integers(np.subtract(photo.size, small.size) + 1).tolist()))
    return scene


def dimly_lit(sample: Sample) -> np.ndarray:
    return (np.asarray(read_photo(sample.path).image) * DIM_LIGHT).round().astype(np.uint8)


def write_sheets(folder: Path, name: str, results: Sequence) -> None:
    for start in range(0, len(results), SHEET_PHOTOS):
        size = THUMBNAIL * SHEET_COLUMNS, THUMBNAIL * SHEET_PHOTOS // SHEET_COLUMNS
        sheet = Image.new("RGB", size, "white")
        for number, result in enumerate(results[start : start + SHEET_PHOTOS]):
            row, column = divmod(number, SHEET_COLUMNS)
            picture = ImageOps.contain(result.picture(), (THUMBNAIL - 4,) * 2)
            sheet.paste(picture, (column * THUMBNAIL, row * THUMBNAIL))
        sheet.save(folder / f"{name}_{start // SHEET_PHOTOS}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("weights")
    parser.add_argument("dataset")
    parser.add_argument("--split", default="val")
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()
    predictor = load_predictor(args.weights, device="cpu")
    if args.weights.endswith(".pth"):
        use_cache(predictor.backend.model, parse_config(predictor.card.config), exact=True)
    samples = load_dataset(args.dataset).split(args.split).samples
    photos = [predictor(x.path) for x in samples]

    boxes = [[(found.bbox, found.score) for found in x.detections] for x in photos]
    report_places("Boxes", samples, [paint(*pair) for pair in zip(samples, boxes, strict=True)])
    if photos[0].grade_map:
        report_places("Map", samples, [x.grade_map.tails((CELLS, CELLS))[0] for x in photos])

    rng, clean = np.random.default_rng(0), [x for x in samples if x.level == 0]
    far = [predictor(far_away(x, clean, rng)) for x in samples]
    report_levels("As taken", samples, photos)
    report_levels("Far away", samples, far)
    report_levels("Dim light", samples, [predictor(dimly_lit(x)) for x in samples])

    args.output.mkdir(parents=True, exist_ok=True)
    write_sheets(args.output, "as_taken", photos[: 3 * SHEET_PHOTOS])
    write_sheets(args.output, "far_away", far[:SHEET_PHOTOS])


if __name__ == "__main__":
    main()
