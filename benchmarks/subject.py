"""The IoU of a model's vehicle outlines, and their effect on which vehicles are washed.

    python benchmarks/subject.py WEIGHTS dataset.yaml --output DIR

The `val` split needs outlines on some of its photos. Clean vehicles are also cut out by theirs, and
pasted onto the ground from dirty photos. DIR gets contact sheets to look at.
"""

import argparse
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ordinal_rcnn import load_predictor
from ordinal_rcnn.config import parse_config
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.datasets.rendering import draw_mark
from ordinal_rcnn.structures import masks
from ordinal_rcnn.structures.annotations import Sample
from ordinal_rcnn.structures.photo_prediction import PhotoPrediction
from ordinal_rcnn.structures.photos import read_photo
from ordinal_rcnn.training.feature_cache import use_cache

SIZE, WASH_LEVEL = (512, 384), 2


def ground_backgrounds(samples: Sequence[Sample], level: int) -> list[Image.Image]:
    """Return the strips below vehicles of at least a level, mirrored until they fill a photo."""
    found = []
    for sample in (one for one in samples if one.subject and one.level >= level):
        _, top, _, height = masks.box_around(sample.subject)
        if (start := round(top + height) + 4) < 0.92 * sample.height:
            strip = read_photo(sample.path).image.crop((0, start, sample.width, sample.height))
            strip = np.array(strip.resize((SIZE[0], 96)))
            found.append(Image.fromarray(np.vstack([strip, strip[::-1]] * 2)))
    return found


def draw_muddy_ground(rng: np.random.Generator) -> Image.Image:
    ground = Image.new("RGB", SIZE, (150, 140, 125))
    for corner in rng.integers(-80, SIZE, (40, 2)).tolist():
        ground.paste(patch := draw_mark("mud", 1, (200, 160), rng), corner, patch)
    return ground


def paste_vehicle(sample: Sample, ground: Image.Image) -> Image.Image:
    car = read_photo(sample.path).image
    car.putalpha(Image.fromarray(masks.pixels(sample.subject, car.size)))
    car = ImageOps.contain(car.crop(car.getbbox()), (SIZE[0] * 3 // 4, SIZE[1] * 2 // 3))
    scene = ground.copy()
    scene.paste(car, ((SIZE[0] - car.width) // 2, (SIZE[1] - car.height) // 3), car)
    return scene


def write_contact_sheet(path: Path, results: Sequence) -> None:
    page = Image.new("RGB", (6 * 300, -(-len(results) // 6) * 260), "white")
    for number, result in enumerate(results):
        page.paste(
            ImageOps.contain(result.picture(), (296, 256)), (number % 6 * 300, number // 6 * 260)
        )
    page.save(path)


def washed(entry: PhotoPrediction) -> tuple[bool, bool]:
    """Tell whether a rule on the overall grade would fire, and whether one on regions would."""
    regions = (x.score >= 0.3 and (x.grade or 0) >= WASH_LEVEL - 1 for x in entry.detections)
    return sum(entry.overall.probs[WASH_LEVEL:]) >= 0.5, any(regions)


def report(what: str, entries: Sequence[PhotoPrediction]) -> None:
    before = np.array([washed(entry.with_outside()) for entry in entries]).sum(0)
    after = np.array([washed(entry) for entry in entries]).sum(0)
    print(
        f"{what} ({len(entries)}), washed without the outline and with it: by the overall grade "
        f"{before[0]} and {after[0]}, by a region {before[1]} and {after[1]}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("dataset")
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()
    predictor, data = load_predictor(args.weights, device="cpu"), load_dataset(args.dataset)
    use_cache(predictor.backend.model, parse_config(predictor.card.config))
    args.output.mkdir(parents=True, exist_ok=True)
    val = [(sample, predictor(sample.path)) for sample in data.split("val").samples]

    ious = []
    for sample, entry in (pair for pair in val if pair[0].subject):
        both = [sample.subject, entry.subject.segmentation]
        either = masks.union(both, (sample.width, sample.height))
        ious.append(masks.area(masks.intersection(*both)) / masks.area(either))
    print(f"IoU on {len(ious)}: mean {np.mean(ious):.3f}, median {np.median(ious):.3f}")
    boxes = [(region, sample, entry) for sample, entry in val for region in sample.regions]
    inside = [
        masks.area(masks.intersection(box, entry.subject.segmentation)) / masks.area(box)
        for region, sample, entry in boxes
        if (box := masks.union([masks.box_outline(region.bbox)], (sample.width, sample.height)))
    ]
    print(f"Annotated boxes ({len(inside)}): on average {np.mean(inside):.0%} inside the outline")
    print(f"Outlines too small to be used: {sum(not entry.outline for _, entry in val)}")
    report("Dirty photos", [entry for sample, entry in val if sample.level >= WASH_LEVEL])
    report("Clean photos", [entry for sample, entry in val if sample.level == 0])
    write_contact_sheet(
        args.output / "boxed.png", [entry for sample, entry in val if sample.regions][:30]
    )
    lost = [
        x
        for sample, x in val
        if sample.level >= WASH_LEVEL and washed(x) < washed(x.with_outside())
    ]
    if lost:
        write_contact_sheet(args.output / "lost.png", lost)

    clean, rng = [x for x, _ in val if x.subject and x.level == 0], np.random.default_rng(0)
    for name, scenes in (
        ("muddy", ground_backgrounds(data.split("train").samples, len(data.grades))),
        ("unseen", ground_backgrounds(data.split("val").samples, WASH_LEVEL)),
        ("drawn", [draw_muddy_ground(rng) for _ in clean]),
    ):
        entries = [predictor(paste_vehicle(*pair)) for pair in zip(clean, cycle(scenes))]
        report(f"Clean vehicles on {name} ground", entries)
        write_contact_sheet(args.output / f"{name}.png", entries)


if __name__ == "__main__":
    main()
