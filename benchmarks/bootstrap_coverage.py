"""How often `evaluate`'s 95% intervals hold the true figure, by simulation.

A simulated model is scored on many small splits drawn from one population, whose vehicles differ
in how hard they are. The true figures come from one split that is far larger.

    python benchmarks/bootstrap_coverage.py [--trials 200] [--vehicles 20 60]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from tabulate import tabulate

from ordinal_rcnn.evaluation import Matches, match
from ordinal_rcnn.evaluation.bootstrap import Bootstrap
from ordinal_rcnn.structures.photo_prediction import Detection, PhotoPrediction
from ordinal_rcnn.structures.predictions import Predictions
from ordinal_rcnn.structures.records import Region, Sample, Split

GRADES = ("light", "moderate", "heavy")
FIGURES = ("gAP", "AP", "MAE", "QWK", "recall")
GAIN = "gAP difference"
PHOTOS_OF_A_VEHICLE = 4


def simulate(
    rng: np.random.Generator, vehicles: int, classes: int = 1, boxes: int = 3, detections: int = 4
) -> tuple[Split, Predictions]:
    """Make a split and a model's predictions, with fixed numbers of both in each photo."""
    names = tuple(f"class {index}" for index in range(classes))
    samples, photos = [], []
    for vehicle in range(vehicles):
        hardness, usual = rng.uniform(0.4, 1.6), rng.dirichlet([3, 2, 1.5])
        for view in range(PHOTOS_OF_A_VEHICLE):
            bbox = np.hstack(
                [rng.uniform(0, 800, (detections, 2)), rng.uniform(20, 200, (detections, 2))]
            )
            class_id = rng.integers(classes, size=detections)
            grade = rng.choice(3, detections, p=usual)
            real = (np.arange(detections) < boxes) & (rng.random(detections) > 0.12 * hardness)
            slip = np.where(real, 0.05 * hardness, 0.6)[:, None] * np.tile(bbox[:, 2:], 2)
            moved = np.abs(bbox + slip * rng.standard_normal((detections, 4)))
            score = 1 / (1 + np.exp(-rng.normal(np.where(real, 2.5 - hardness, -1), 1)))
            guess = grade + rng.normal(0, 0.5 * hardness, detections)
            probs = np.exp(-2 * (np.arange(3) - guess[:, None]) ** 2) + 1e-6
            probs /= probs.sum(1, keepdims=True)
            name = f"{vehicle}_{view}.jpg"
            regions = (Region(tuple(bbox[i]), class_id[i], grade[i]) for i in range(boxes))
            samples.append(Sample(Path(name), name, 1000, 1000, str(vehicle), tuple(regions)))
            found = [
                Detection(
                    bbox=moved[i].tolist(),
                    class_name=names[class_id[i]],
                    score=score[i],
                    grade=int(probs[i].argmax()),
                    grade_probs=probs[i].tolist(),
                )
                for i in range(detections)
            ]
            photos.append(PhotoPrediction(file_name=name, detections=found))
    split = Split("simulated_val", names, GRADES, Path(), tuple(samples))
    return split, Predictions(classes=names, grades=GRADES, score_threshold=0, images=photos)


def _draws(matches: Matches, bootstrap: Bootstrap) -> dict[str, np.ndarray]:
    draws = bootstrap.draws(matches, FIGURES)
    # A second model, which calls a fifth of the boxes moderate whatever they are.
    careless = np.where(np.arange(len(matches.found)) % 5 == 0, 1, matches.found.grade)
    other = bootstrap.draws(matches.regraded(careless), ["gAP"])
    return {**draws, GAIN: draws["gAP"] - other["gAP"]}


def true_figures(vehicles: int = 4000) -> dict[str, float]:
    """Return the population's figures, as those of one very large split."""
    split, predictions = simulate(np.random.default_rng(0), vehicles)
    draws = _draws(match(split, predictions), Bootstrap(split, 0))
    return {name: values[0] for name, values in draws.items()}


def coverage(
    truth: dict[str, float], vehicles: int, trials: int, resamples: int = 300
) -> dict[str, dict[str, float]]:
    """Return the share of intervals that hold each figure, resampling `vehicles` or `photos`."""
    rng = np.random.default_rng(vehicles)
    held = {unit: dict.fromkeys(truth, 0.0) for unit in ("vehicles", "photos")}
    for trial in range(trials):
        split, predictions = simulate(rng, vehicles)
        matches = match(split, predictions)
        apart = replace(split, samples=tuple(replace(s, group=s.file_name) for s in split.samples))
        for unit, groups in zip(held, (split, apart), strict=True):
            bootstrap = Bootstrap(groups, resamples, seed=trial)
            for name, found in bootstrap.estimates(_draws(matches, bootstrap)).items():
                held[unit][name] += (found["low"] <= truth[name] <= found["high"]) / trials
    return held


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--vehicles", type=int, nargs="+", default=[15, 50])
    args = parser.parse_args()
    truth = true_figures()
    rows = [
        [vehicles, unit, *(f"{share:.1%}" for share in shares.values())]
        for vehicles in args.vehicles
        for unit, shares in coverage(truth, vehicles, args.trials).items()
    ]
    print(tabulate(rows, ["Vehicles", "Resampling", *truth], tablefmt="github"))
    error = np.sqrt(0.95 * 0.05 / args.trials)
    print(f"\n{args.trials} trials a row; chance alone moves a share by about {error:.1%}.")


if __name__ == "__main__":
    main()
