"""The default policy's verdicts on a dataset's `val` photos, and on images with no vehicle.

    python benchmarks/no_vehicle.py output/no_vehicle
    python benchmarks/safe_defaults.py car_dirt output/no_vehicle --weights model_final.pth
    python benchmarks/safe_defaults.py car_dirt output/no_vehicle --draws 3 --output output/draws

A checkpoint is calibrated on four fifths of the vehicles in `val` and judged on the rest, in turn.
Each draw is a whole run of `train` on 40 training photos in folders, and never sees `val`.
Every photo is judged alone, and a frozen backbone's features come from the training's cache.
"""

import argparse
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from ordinal_rcnn import decide, load_predictor, train
from ordinal_rcnn.config import parse_config
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.evaluation import match
from ordinal_rcnn.evaluation.calibration import distance_quantiles, fit_calibration, vehicle_folds
from ordinal_rcnn.fleet.default_policy import action_grade
from ordinal_rcnn.inference import Predictor
from ordinal_rcnn.structures.annotations import Split
from ordinal_rcnn.structures.detections import NetworkOutput
from ordinal_rcnn.structures.grades import CLEAN, level_names
from ordinal_rcnn.structures.predictions import Predictions
from ordinal_rcnn.training.backbone_features import fit_outlier_model
from ordinal_rcnn.training.feature_cache import use_cache

FEW_PHOTOS = 40


def remembering_predictor(weights: Path, training: Split | None = None) -> Predictor:
    """Return a predictor that runs its network once for each photo, whatever the calibration."""
    predictor = load_predictor(weights, device="cpu")
    backend, detect = predictor.backend, predictor.backend.detect
    if training:
        predictor.card.familiar = fit_outlier_model(backend, training.samples)
    use_cache(backend.model, parse_config(predictor.card.config))

    @cache
    def remembered(pixels: bytes, shape: tuple[int, ...], threshold: float) -> NetworkOutput:
        return detect(np.frombuffer(pixels, np.uint8).reshape(shape), threshold)

    backend.detect = lambda rgb, threshold: remembered(rgb.tobytes(), rgb.shape, threshold)
    return predictor


def judge(predictions: Predictions) -> list[tuple[str, bool, int]]:
    """Return each photo's verdict, whether it is unfamiliar, and its interval's width."""
    for number, photo in enumerate(predictions.images):
        photo.group = f"photo{number}"
    verdicts = {each.vehicle.name: each.verdict for each in decide(predictions).decisions}
    return [
        (verdicts[x.group], x.unfamiliar > 0.99, np.ptp(x.overall.grade_interval) + 1)
        for x in predictions.images
    ]


def report(
    name: str, val: Split, levels: list[int], sound: list, others: list, kinds: list
) -> None:
    verdict, unfamiliar, width = map(np.array, zip(*sound, strict=True))
    clean, dirty = np.equal(levels, CLEAN), np.greater(levels, action_grade(val.grades))
    print(
        f"{name}\n  dirty photos that are ok: {np.mean(verdict[dirty] == 'ok'):.1%}\n"
        f"  clean photos that are not ok: {np.mean(verdict[clean] != 'ok'):.1%} "
        f"(act {np.mean(verdict[clean] == 'act'):.1%})\n"
        f"  sound photos that are unfamiliar: {unfamiliar.mean():.1%}; "
        f"retake for any reason: {np.mean(verdict == 'retake'):.1%}\n"
        f"  levels in an interval: {width.mean():.2f}"
    )
    verdict, unfamiliar, _ = map(np.array, zip(*others, strict=True))
    by_kind = [f"{x} {unfamiliar[np.equal(kinds, x)].mean():.0%}" for x in sorted(set(kinds))]
    print(
        f"  no vehicle: unfamiliar {unfamiliar.mean():.1%} ({', '.join(by_kind)}); "
        + ", ".join(f"{x} {np.mean(verdict == x):.1%}" for x in ("retake", "act", "review", "ok")),
        flush=True,
    )


def judge_folder(predictor: Predictor, folder: Path) -> tuple[list, list[str]]:
    predictions = predictor.predict(folder)
    return judge(predictions), [photo.file_name.split("/")[0] for photo in predictions.images]


def cross_validate(weights: Path, training: Split, val: Split, folder: Path, repeats: int) -> None:
    predictor = remembering_predictor(weights, training)
    predictor.card.calibration = None
    raw = predictor.predict_split(val)
    levels, sound, others, kinds = [], [], [], []
    for seed in range(repeats):
        folds = vehicle_folds(np.array([sample.group for sample in val.samples]), seed=seed)
        for fold in np.unique(folds):
            fit_rows, test_rows = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            fit_split, test_split = (
                replace(val, samples=tuple(val.samples[row] for row in rows))
                for rows in (fit_rows, test_rows)
            )
            photos = [raw.images[row] for row in fit_rows]
            matches = match(fit_split, raw.model_copy(update={"images": photos}))
            calibration = predictor.card.calibration = fit_calibration(matches).calibration
            calibration.distances = distance_quantiles([photo.features[-1] for photo in photos])
            sound += judge(predictor.predict_split(test_split))
            levels += [sample.level for sample in test_split.samples]
            if seed == 0:
                judged, names = judge_folder(predictor, folder)
                others, kinds = others + judged, kinds + names
    report(f"{weights}, cross-validated {repeats} times", val, levels, sound, others, kinds)


def train_on_few(training: Split, seed: int, output: Path) -> Path:
    """Train on equally many photos of each level, and return the checkpoint."""
    rng, names = np.random.default_rng(seed), level_names(training.grades)
    for level, name in enumerate(names):
        paths = [sample.path for sample in training.samples if sample.level == level]
        (output / "photos" / name).mkdir(parents=True, exist_ok=True)
        for row in rng.permutation(len(paths))[: FEW_PHOTOS // len(names)]:
            shutil.copy(paths[row], output / "photos" / name)
    run = train(
        dataset=output / "photos", grades=training.grades, output=output / "run", resume=True
    )
    return run.weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("no_vehicle", type=Path, help="a folder with a folder for each kind")
    parser.add_argument("--weights", type=Path, help="a checkpoint that was trained on the dataset")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--draws", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("output/draws"))
    args = parser.parse_args()
    data = load_dataset(args.dataset)
    training, val = data.split("train"), data.split("val")
    if args.weights:
        cross_validate(args.weights, training, val, args.no_vehicle, args.repeats)
    for seed in range(args.draws):
        predictor = remembering_predictor(train_on_few(training, seed, args.output / str(seed)))
        levels, sound = [x.level for x in val.samples], judge(predictor.predict_split(val))
        name = f"{FEW_PHOTOS} photos, draw {seed}"
        report(name, val, levels, sound, *judge_folder(predictor, args.no_vehicle))


if __name__ == "__main__":
    main()
