"""All nine ordinal methods as graders of whole photos, with a tenth of the labels and with all.

    python benchmarks/methods.py WEIGHTS car_dirt

WEIGHTS is a run of the recipe for vehicles, and lends its frozen ViT. Each run trains a new neck
and photo head on the plain photos. The seed also picks the vehicles whose labels are kept.
"""

import argparse

import numpy as np
from sklearn.metrics import cohen_kappa_score
from tabulate import tabulate

from ordinal_rcnn.config import parse_config
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.modeling.methods import METHODS
from ordinal_rcnn.structures.grades import at_least, decode
from ordinal_rcnn.training.checkpoint import load_model
from ordinal_rcnn.training.photo_grader import encode_samples, train_grader

ITERATIONS = {0.1: 150, 1.0: 500}
"""For each share of the labels."""


def scores(probs: np.ndarray, levels: np.ndarray) -> list[float]:
    """Return the QWK and the ranked probability score."""
    scale = np.arange(probs.shape[1])
    kappa = cohen_kappa_score(levels, decode(probs, "median"), labels=scale, weights="quadratic")
    return [kappa, np.square(at_least(probs) - (levels[:, None] >= scale)).sum(1).mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("weights")
    parser.add_argument("dataset")
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    model, card = load_model(args.weights, "cpu")
    cfg, data = parse_config(card.config), load_dataset(args.dataset)
    train, val = data.split("train").samples, data.split("val").samples
    train_records, val_records = (encode_samples(model, cfg, x) for x in (train, val))
    levels = np.array([x.level for x in val])

    def run(share: float, seed: int) -> list[float]:
        vehicles = np.random.default_rng(seed).permutation(sorted({x.group for x in train}))
        kept = set(vehicles[: round(share * len(vehicles))])
        records = [
            x for x, sample in zip(train_records, train, strict=True) if sample.group in kept
        ]
        grader = train_grader(model, cfg, records, ITERATIONS[share], seed)
        return scores(np.array([grader.predict(x) for x in val_records]), levels)

    rows = []
    for method in args.methods:
        cfg.MODEL.ORDINAL_HEAD.METHOD = method
        rows.append([method])
        for share in ITERATIONS:
            runs = np.array([run(share, seed) for seed in range(args.seeds)])
            rows[-1] += [f"{x.mean():.3f} ± {x.std(ddof=1):.3f}" for x in runs.T]
    headers = [f"{name}, {share:.0%}" for share in ITERATIONS for name in ("QWK", "RPS")]
    print(f"Means and standard deviations of {args.seeds} seeds.")
    print(tabulate(rows, [data.name, *headers], "github"))


if __name__ == "__main__":
    main()
