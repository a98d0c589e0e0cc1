"""Active learning against random selection, and the share of label noise that is found.

Both use the features of `dataset suspects`, which come from the feature cache after a training.

Active learning: for each seed, every strategy starts from the same random photos of `train` and
adds a batch at a time. After each batch, kernel ridge regression is refitted in place of a network
and scored on `val`. Its estimates for the unlabelled photos are the strategy's predictions. They
have `features`, but no boxes and no folder, so there is no search for duplicates.

Label noise: each seed moves a tenth of the photos' grades, and of the boxes', by two grades.

    python benchmarks/labelling.py --dataset car_dirt/dataset.yaml --chart docs/labelling.svg
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from scipy import stats
from sklearn.metrics import cohen_kappa_score
from tabulate import tabulate

from ordinal_rcnn.commands.dataset.export import unusable_photos
from ordinal_rcnn.commands.dataset.suspects import DEFAULT_CONFIG
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.datasets.preannotations import Task, review_queue
from ordinal_rcnn.evaluation.active_learning import select_photos
from ordinal_rcnn.evaluation.label_noise import (
    KernelRidgeGrader,
    PhotoFeatures,
    rank_box_grades,
    rank_photo_grades,
)
from ordinal_rcnn.report.charts import chart
from ordinal_rcnn.structures.calibration import OutlierModel
from ordinal_rcnn.structures.grades import UNGRADED, decode, level_names
from ordinal_rcnn.structures.photo_prediction import Overall, PhotoPrediction
from ordinal_rcnn.structures.photos import read_photo
from ordinal_rcnn.structures.predictions import Predictions
from ordinal_rcnn.training.backbone_features import FrozenFeatures
from ordinal_rcnn.training.runs import set_up

Strategy = Callable[[Predictions, int, np.random.Generator], Sequence[Task | PhotoPrediction]]
NOISE_SHARE = 0.1
REVIEWED_SHARE = 0.15  # the top of the ranking, which a person would look at


def select_usable(run: Predictions, count: int) -> list[Task]:
    """Select photos as `dataset export --limit` does."""
    return select_photos(run, count, unusable=unusable_photos(run)).tasks


def without_features(run: Predictions) -> Predictions:
    photos = [photo.model_copy(update={"features": None}) for photo in run.images]
    return run.model_copy(update={"images": photos})


STRATEGIES: dict[str, Strategy] = {
    "random": lambda run, n, rng: [run.images[i] for i in rng.permutation(len(run.images))[:n]],
    "chosen": lambda run, n, _: select_usable(run, n),
    "chosen, no features": lambda run, n, _: select_usable(without_features(run), n),
    "least certain": lambda run, n, _: review_queue(run)[:n],
}


def curves(
    photos: list[PhotoFeatures],
    embeddings: dict[Path, np.ndarray],
    grades: Sequence[str],
    seeds: int,
    batch: int,
    rounds: int,
) -> dict[str, np.ndarray]:
    """Return each strategy's (seeds, rounds) QWK on val."""
    pool, val = (
        [x for x in photos if x.split == name and x.sample.level != UNGRADED]
        for name in ("train", "val")
    )
    features, val_features = (np.stack([x.whole for x in part]) for part in (pool, val))
    levels, val_levels = (np.array([x.sample.level for x in part]) for part in (pool, val))
    names, cuts = level_names(grades), np.arange(len(grades)) + 0.5
    pool_embeddings = np.stack([embeddings[x.sample.path] for x in pool])
    entries = [
        PhotoPrediction(
            file_name=str(row),
            group=x.sample.vehicle,
            width=x.sample.width,
            height=x.sample.height,
            **read_photo(x.sample.path, measure=True).quality,
        )
        for row, x in enumerate(pool)
    ]

    def predictions(grader: KernelRidgeGrader, labelled: list[int]) -> Predictions:
        below = stats.norm.cdf(cuts, grader(features)[:, None], max(grader.error_std, 1e-3))
        level_probs = np.diff(below, prepend=0, append=1)
        outlier_model = OutlierModel.fit(pool_embeddings[labelled])
        for entry, probs, embedding in zip(entries, level_probs, pool_embeddings, strict=True):
            entry.features = outlier_model.features(embedding)
            entry.overall = Overall(grade_name=names[decode(probs)], probs=probs.tolist())
        rest = [entries[row] for row in np.setdiff1d(range(len(pool)), labelled)]
        return Predictions(classes=[], grades=list(grades), images=rest)

    results = {name: np.zeros((seeds, rounds)) for name in STRATEGIES}
    for name, strategy in STRATEGIES.items():
        for seed in range(seeds):
            rng = np.random.default_rng(seed)
            labelled = rng.permutation(len(pool))[:batch].tolist()
            for round_index in range(rounds):
                assert len(labelled) == batch * (round_index + 1), (
                    "too few usable photos for --rounds"
                )
                grader = KernelRidgeGrader(features[labelled], levels[labelled])
                predicted = np.digitize(grader(val_features), cuts)
                results[name][seed, round_index] = cohen_kappa_score(
                    val_levels, predicted, weights="quadratic"
                )
                if round_index + 1 < rounds:
                    more = strategy(predictions(grader, labelled), batch, rng)
                    labelled += [int(each.file_name) for each in more]
    return results


def print_curves(results: dict[str, np.ndarray], counts: np.ndarray) -> None:
    base, rows = results["random"], []
    for name, qwk in results.items():
        gains = (qwk - base)[:, 1:].mean(1)
        margin = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
        needed = np.interp(base.mean(0), np.maximum.accumulate(qwk.mean(0)), counts, right=np.inf)
        saved = np.median(1 - (needed / counts)[1:])
        gain = f"{gains.mean():+.3f} ± {margin:.3f}"
        rows.append([name, *qwk.mean(0), gain, f"{saved:.0%}"])
    header = ["labels", *counts, "over random (95%)", "fewer labels (median)"]
    print(tabulate(rows, header, "github", ".3f"))


def draw_curves(results: dict[str, np.ndarray], counts: np.ndarray, path: Path) -> None:
    def draw(axes: Axes) -> None:
        for name, qwk in results.items():
            axes.plot(counts, qwk.mean(0), marker=".", label=name)
            axes.fill_between(counts, qwk.min(0), qwk.max(0), alpha=0.1)
        axes.set(xlabel="Labelled photos", ylabel="QWK on val")
        axes.legend()

    path.write_text(chart(draw, "QWK by the number of labels", (6, 3.4)), encoding="utf-8")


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
    parser.add_argument("--batch", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--chart", type=Path, help="an SVG file for the curves")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE")
    args = parser.parse_args()

    dataset = load_dataset(args.dataset)
    features = FrozenFeatures(set_up(args.config_file, args.dataset, args.overrides))
    photos, embeddings = [], {}
    for name in ("train", "val"):
        for sample in dataset.split(name).samples:
            vectors = features(sample)
            photos.append(PhotoFeatures(name, sample, vectors[0], vectors[1:]))
            image, _ = features.encoder.read(replace(sample, regions=(), ignored=()))
            embeddings[sample.path] = features.encoder.encode(image).embeddings[0].cpu().numpy()

    results = curves(photos, embeddings, dataset.grades, args.seeds, args.batch, args.rounds)
    counts = args.batch * np.arange(1, args.rounds + 1)
    print_curves(results, counts)
    if args.chart:
        draw_curves(results, counts, args.chart)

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
    print("", tabulate(rows, header, "github", ".1%"), sep="\n")


if __name__ == "__main__":
    main()
