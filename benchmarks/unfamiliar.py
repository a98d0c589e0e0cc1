"""Which photos `max_unfamiliar` rejects, and when the `features` make `drift` raise an alarm.

    python benchmarks/unfamiliar.py WEIGHTS car_dirt/dataset.yaml palm_ripeness/valid/images

The dataset needs a `source` column. The checkpoint's own outlier model is not used:
each trial fits one, so that a source can be left out.
"""

import argparse
from pathlib import Path

import numpy as np

from ordinal_rcnn.config import parse_config
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.evaluation.calibration import distance_quantiles
from ordinal_rcnn.evaluation.drift import Batch, compare_batches
from ordinal_rcnn.structures.calibration import Calibration, OutlierModel
from ordinal_rcnn.structures.photo_prediction import PhotoPrediction
from ordinal_rcnn.structures.photos import read_photo
from ordinal_rcnn.structures.predictions import Predictions
from ordinal_rcnn.training.backbone_features import PhotoEncoder
from ordinal_rcnn.training.checkpoint import load_model
from ordinal_rcnn.training.feature_cache import use_cache
from ordinal_rcnn.training.torch_backend import TorchBackend

MAX_UNFAMILIAR = 0.99


def is_rejected(
    outlier_model: OutlierModel, held_out: np.ndarray, photos: np.ndarray
) -> np.ndarray:
    """Tell which embeddings are outliers, with the quantiles calibrated on `held_out`."""
    distances = distance_quantiles([outlier_model.features(x)[-1] for x in held_out])
    calibration = Calibration(temperature=1, coverage=0.9, cutoffs=[], distances=distances)
    scores = [calibration.unfamiliar(outlier_model.features(x)[-1]) or 0 for x in photos]
    return np.array(scores) > MAX_UNFAMILIAR


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("dataset")
    parser.add_argument("outliers", type=Path, nargs="+", help="folders of photos without vehicles")
    parser.add_argument("--photos", type=int, default=40, help="from each of those")
    parser.add_argument("--trials", type=int, default=200)
    args = parser.parse_args()
    model, card = load_model(args.weights, "cpu")
    cfg, data = parse_config(card.config), load_dataset(args.dataset)
    rng = np.random.default_rng(0)
    encoder, backend = PhotoEncoder(cfg, model), TorchBackend(model, card)
    use_cache(model, cfg)

    def embed(paths: list[Path]) -> np.ndarray:
        images = (np.array(read_photo(path, card.preprocessing.resized).image) for path in paths)
        return np.array([backend.detect(image, 1).embedding for image in images])

    train, val = data.split("train").samples, data.split("val").samples
    train_embeddings = np.array(
        [encoder.encode(encoder.read(x)[0]).embeddings[0].numpy() for x in train]
    )
    val_embeddings = embed([sample.path for sample in val])
    outlier_model = OutlierModel.fit(train_embeddings)
    vehicles = np.unique([sample.group for sample in val], return_inverse=True)[1]
    halves = [rng.permutation(vehicles.max() + 1)[vehicles] % 2 == 0 for _ in range(args.trials)]

    print(f"Rejected at max_unfamiliar {MAX_UNFAMILIAR}:")
    for folder in args.outliers:
        paths = sorted(folder.iterdir())
        paths = paths[:: max(1, len(paths) // args.photos)][: args.photos]
        rejected = is_rejected(outlier_model, val_embeddings, embed(paths))
        print(f"  {folder}: {rejected.sum()} of {len(paths)}")
    shares = [
        is_rejected(outlier_model, val_embeddings[half], val_embeddings[~half]).mean()
        for half in halves
    ]
    print(f"  val, calibrated on its other vehicles: {np.mean(shares):.1%} on average")
    train_sources, sources = (
        np.array([x.columns["source"] for x in split]) for split in (train, val)
    )
    for source in np.unique(sources):
        without = OutlierModel.fit(train_embeddings[train_sources != source])
        rejected = is_rejected(
            without, val_embeddings[sources != source], val_embeddings[sources == source]
        )
        print(f"  {source}, left out of fit and calibration: {rejected.sum()} of {len(rejected)}")

    entries = [
        PhotoPrediction(file_name=sample.file_name, features=outlier_model.features(embedding))
        for sample, embedding in zip(val, val_embeddings, strict=True)
    ]

    def drifts(first: np.ndarray) -> bool:
        """The entries hold nothing but `features`, so no other measure can raise the alarm."""
        batches = []
        for rows in (np.flatnonzero(first), np.flatnonzero(~first)):
            run = Predictions(classes=[], grades=card.grades, images=[entries[i] for i in rows])
            batches.append(Batch(run, [val[i].group for i in rows], [{}] * len(rows)))
        return compare_batches(*batches)["drifted"]

    print(f"Drift between random halves: {sum(map(drifts, halves))} of {len(halves)} trials")
    for source in np.unique(sources):
        print(f"Drift of {source} against the others: {drifts(sources == source)}")


if __name__ == "__main__":
    main()
