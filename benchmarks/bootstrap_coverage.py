"""How often `evaluate`'s 95% intervals contain the true metric, by simulation.

A simulated model is scored on many small splits drawn from one population, whose vehicles differ
in how hard they are. The true metrics come from one split that is far larger.
A second table is for the recall of a rare grade, which rests on a few of the split's vehicles.

    python benchmarks/bootstrap_coverage.py [--trials 200] [--vehicles 20 60]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from tabulate import tabulate

from ordinal_rcnn.evaluation import Matches, match
from ordinal_rcnn.evaluation.bootstrap import Bootstrap, Estimate
from ordinal_rcnn.structures.annotations import Region, Sample, Split
from ordinal_rcnn.structures.photo_prediction import Detection, PhotoPrediction
from ordinal_rcnn.structures.predictions import Predictions

GRADES = ("light", "moderate", "heavy")
METRICS = ("gAP", "AP", "MAE", "QWK", "recall")
GAIN = "gAP difference"
PHOTOS_PER_VEHICLE = 4


def simulate(
    rng: np.random.Generator, vehicles: int, classes: int = 1, boxes: int = 3, detections: int = 4
) -> tuple[Split, Predictions]:
    """Make a split and a model's predictions, with fixed numbers of both in each photo."""
    names = tuple(f"class {index}" for index in range(classes))
    samples, photos = [], []
    for vehicle in range(vehicles):
        difficulty, grade_prior = rng.uniform(0.4, 1.6), rng.dirichlet([3, 2, 1.5])
        for view in range(PHOTOS_PER_VEHICLE):
            bbox = np.hstack(
                [rng.uniform(0, 800, (detections, 2)), rng.uniform(20, 200, (detections, 2))]
            )
            class_id = rng.integers(classes, size=detections)
            grade = rng.choice(3, detections, p=grade_prior)
            real = (np.arange(detections) < boxes) & (rng.random(detections) > 0.12 * difficulty)
            jitter = np.where(real, 0.05 * difficulty, 0.6)[:, None] * np.tile(bbox[:, 2:], 2)
            moved = np.abs(bbox + jitter * rng.standard_normal((detections, 4)))
            score = 1 / (1 + np.exp(-rng.normal(np.where(real, 2.5 - difficulty, -1), 1)))
            guess = grade + rng.normal(0, 0.5 * difficulty, detections)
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


def _estimates(matches: Matches, bootstrap: Bootstrap) -> dict[str, Estimate]:
    draws = bootstrap.draws(matches, METRICS)
    # A second model, which calls a fifth of the boxes moderate whatever they are.
    worse_grades = np.where(
        np.arange(len(matches.detections)) % 5 == 0, 1, matches.detections.grade
    )
    other = bootstrap.draws(matches.regraded(worse_grades), ["gAP"])
    return {**bootstrap.estimates(draws), GAIN: bootstrap.estimates(draws - other)["gAP"]}


def true_metrics(vehicles: int = 4000) -> dict[str, float]:
    """Return the population's metrics, as those of one very large split."""
    split, predictions = simulate(np.random.default_rng(0), vehicles)
    estimates = _estimates(match(split, predictions), Bootstrap(split, 0))
    return {name: estimate["value"] for name, estimate in estimates.items()}


def coverage(
    population: dict[str, float], vehicles: int, trials: int, resamples: int = 300
) -> dict[str, dict[str, float]]:
    """Return the share of intervals that contain each metric, resampling `vehicles` or `photos`."""
    rng = np.random.default_rng(vehicles)
    covered = {unit: dict.fromkeys(population, 0.0) for unit in ("vehicles", "photos")}
    for trial in range(trials):
        split, predictions = simulate(rng, vehicles)
        matches = match(split, predictions)
        ungrouped = replace(
            split, samples=tuple(replace(s, group=s.file_name) for s in split.samples)
        )
        for unit, groups in zip(covered, (split, ungrouped), strict=True):
            bootstrap = Bootstrap(groups, resamples, seed=trial)
            for name, found in _estimates(matches, bootstrap).items():
                covered[unit][name] += (found["low"] <= population[name] <= found["high"]) / trials
    return covered


def rare_grade_coverage(
    vehicles: int, recall: float, other_recall: float, trials: int
) -> tuple[float, float]:
    """Return how often the intervals contain a grade's recall, and its lead over another model's.

    Among 30 clean vehicles, so many are heavy, with 1 to 5 photos each. A model finds all of a
    vehicle's photos or none.
    """
    rng, covered = np.random.default_rng(vehicles), np.zeros(2)
    name = "overall_found_heavy"
    for trial in range(trials):
        owner = np.repeat(np.arange(vehicles + 30), rng.integers(1, 6, vehicles + 30))
        samples = tuple(Sample(Path(str(n)), str(n), 1, 1, str(v)) for n, v in enumerate(owner))
        bootstrap = Bootstrap(Split("simulated", ("dirt",), GRADES, Path(), samples), 200, trial)
        gt = np.where(owner < vehicles, 3, 0)
        draws = []
        for chance in (recall, other_recall):
            predicted = gt * (rng.random(vehicles + 30) < chance)[owner]
            draws.append(bootstrap.level_draws(np.eye(16)[4 * gt + predicted].reshape(-1, 4, 4)))
        ours, lead = (bootstrap.estimates(each)[name] for each in (draws[0], draws[0] - draws[1]))
        covered[0] += ours["low"] <= recall <= ours["high"]
        covered[1] += lead["low"] <= recall - other_recall <= lead["high"]
    return covered[0] / trials, covered[1] / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--vehicles", type=int, nargs="+", default=[15, 50])
    args = parser.parse_args()
    population = true_metrics()
    rows = [
        [vehicles, unit, *(f"{share:.1%}" for share in shares.values())]
        for vehicles in args.vehicles
        for unit, shares in coverage(population, vehicles, args.trials).items()
    ]
    print(tabulate(rows, ["Vehicles", "Resampling", *population], tablefmt="github"))
    recalls = ((0.5, 0.5), (0.8, 0.5), (0.9, 0.9), (0.97, 0.8))
    rows = []
    for vehicles in (1, 3, 10, 30):
        shares = (rare_grade_coverage(vehicles, *pair, args.trials) for pair in recalls)
        rows.append([vehicles, *(f"{single:.1%}, {paired:.1%}" for single, paired in shares)])
    header = ["Heavy vehicles", *(f"Recall {ours}, lead over {other}" for ours, other in recalls)]
    print("", tabulate(rows, header, tablefmt="github"), sep="\n")
    error = np.sqrt(0.95 * 0.05 / args.trials)
    print(f"\n{args.trials} trials a row; the standard error of a share is about {error:.1%}.")


if __name__ == "__main__":
    main()
