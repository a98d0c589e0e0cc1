"""The share of wrong grades that `dataset suspects` finds.

    python benchmarks/label_noise.py --dataset car_dirt

Each seed moves a tenth of the photos' grades, and of the boxes', by two grades.
"""

import argparse
from dataclasses import replace

import numpy as np
from tabulate import tabulate

from ordinal_rcnn.commands.dataset.suspects import DEFAULT_CONFIG
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.evaluation.label_noise import PhotoFeatures, rank_box_grades, rank_photo_grades
from ordinal_rcnn.structures.grades import UNGRADED
from ordinal_rcnn.training.backbone_features import FrozenFeatures
from ordinal_rcnn.training.runs import set_up

NOISE_SHARE = 0.1
REVIEWED_SHARE = 0.15  # the top of the ranking, which a person would look at


def add_noise(grades: np.ndarray, top: int, rng: np.random.Generator) -> np.ndarray:
    """Move a share of the grades, which run from 0 to `top`, up or down by two."""
    result = grades.copy()
    movable = np.flatnonzero((grades >= 2) | (grades + 2 <= top))
    for row in rng.choice(movable, round(NOISE_SHARE * len(grades)), replace=False):
        result[row] = rng.choice([x for x in grades[row] + np.array([-2, 2]) if 0 <= x <= top])
    return result


def noise_recall(
    photos: list[PhotoFeatures], top: int, seed: int
) -> dict[str, tuple[int, int, float]]:
    """For photos and for boxes, return the numbers of grades and of wrong ones, and the recall."""
    rng = np.random.default_rng(seed)
    graded = [x for x in photos if x.sample.level != UNGRADED]
    original = np.array([x.sample.level for x in graded])
    levels = add_noise(original, top, rng)
    whole = [
        x._replace(sample=replace(x.sample, stated_level=int(level), regions=()))
        for x, level in zip(graded, levels, strict=True)
    ]
    wrong = {id(x.sample) for x, changed in zip(whole, levels != original, strict=True) if changed}
    hits = {"photo": [id(x.label.sample) in wrong for x in rank_photo_grades(whole, top).suspects]}

    boxes = [
        (x, region, row)
        for x in photos
        for region, row in zip(x.sample.regions, x.regions, strict=True)
        if region.grade != UNGRADED and not region.crowd
    ]
    original = np.array([region.grade for _, region, _ in boxes])
    grades = add_noise(original, top - 1, rng)
    single = [
        x._replace(
            sample=replace(x.sample, regions=(replace(region, grade=int(grade)),)),
            regions=row[None],
        )
        for (x, region, row), grade in zip(boxes, grades, strict=True)
    ]
    wrong = {id(x.sample) for x, changed in zip(single, grades != original, strict=True) if changed}
    hits["box"] = [id(x.label.sample) in wrong for x in rank_box_grades(single, top).suspects]
    return {
        kind: (
            len(is_wrong),
            sum(is_wrong),
            sum(is_wrong[: round(REVIEWED_SHARE * len(is_wrong))]) / sum(is_wrong),
        )
        for kind, is_wrong in hits.items()
        if is_wrong
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--config-file", default=DEFAULT_CONFIG)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE")
    args = parser.parse_args()

    dataset = load_dataset(args.dataset)
    features = FrozenFeatures(set_up(args.config_file, args.dataset, args.overrides))
    photos = []
    for name in ("train", "val"):
        for sample in dataset.split(name).samples:
            vectors = features(sample)
            photos.append(PhotoFeatures(name, sample, vectors[0], vectors[1:]))

    runs = [noise_recall(photos, len(dataset.grades), seed) for seed in range(args.seeds)]
    rows = []
    for kind, (count, wrong, _) in runs[0].items():
        shares = [run[kind][2] for run in runs]
        rows.append([kind, count, wrong, np.mean(shares), min(shares), max(shares)])
    header = [
        "kind",
        "grades",
        "moved",
        f"in the top {REVIEWED_SHARE:.0%}",
        "worst seed",
        "best seed",
    ]
    print(tabulate(rows, header, "github", ".1%"))


if __name__ == "__main__":
    main()
