"""Which photos `max_unfamiliar` sends back, and when the `features` make `drift` raise an alarm.

    python benchmarks/unfamiliar.py WEIGHTS car_dirt/dataset.yaml palm_ripeness/valid/images

The dataset needs a `source` column. The model's own description of its training photos is not
used: each trial fits one, so that a source can be left out.
"""

import argparse
from pathlib import Path

import numpy as np

from ordinal_rcnn.config import parse_config
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.evaluation.batches import Batch, compare_batches
from ordinal_rcnn.structures.calibration import Calibration
from ordinal_rcnn.structures.familiar import Familiar, distance_scale
from ordinal_rcnn.structures.photo_prediction import PhotoPrediction
from ordinal_rcnn.structures.photos import read_photo
from ordinal_rcnn.structures.predictions import Predictions
from ordinal_rcnn.training.backbone_maps import BackboneMaps
from ordinal_rcnn.training.checkpoint import load_model
from ordinal_rcnn.training.feature_cache import use_cache
from ordinal_rcnn.training.torch_backend import TorchBackend

LIMIT = 0.99


def sent_back(familiar: Familiar, scaled_on: np.ndarray, photos: np.ndarray) -> np.ndarray:
    distances = distance_scale(map(familiar.features, scaled_on))
    scale = Calibration(temperature=1, coverage=0.9, cutoffs=[], distances=distances)
    return np.array([(scale.unfamiliar(familiar.features(x)[-1]) or 0) > LIMIT for x in photos])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("dataset")
    parser.add_argument("strangers", type=Path, nargs="+", help="folders of photos of no vehicle")
    parser.add_argument("--photos", type=int, default=40, help="from each of those")
    parser.add_argument("--trials", type=int, default=200)
    args = parser.parse_args()
    model, card = load_model(args.weights, "cpu")
    cfg, data, rng = parse_config(card.config), load_dataset(args.dataset), np.random.default_rng(0)
    maps, backend = BackboneMaps(cfg, model), TorchBackend(model, card)
    use_cache(model, cfg)

    def embed(paths: list[Path]) -> np.ndarray:
        images = (np.array(read_photo(path, card.preprocessing.resized).image) for path in paths)
        return np.array([backend.detect(image, 1).embedding for image in images])

    train, val = data.split("train").samples, data.split("val").samples
    known = np.array([maps.see(maps.read(sample)[0]).embedding.numpy() for sample in train])
    seen, familiar = embed([sample.path for sample in val]), Familiar.fit(known)
    vehicles = np.unique([sample.group for sample in val], return_inverse=True)[1]
    halves = [rng.permutation(vehicles.max() + 1)[vehicles] % 2 == 0 for _ in range(args.trials)]

    print(f"Sent back at max_unfamiliar {LIMIT}:")
    for folder in args.strangers:
        paths = sorted(folder.iterdir())
        paths = paths[:: max(1, len(paths) // args.photos)][: args.photos]
        print(f"  {folder}: {sent_back(familiar, seen, embed(paths)).sum()} of {len(paths)}")
    shares = [sent_back(familiar, seen[half], seen[~half]).mean() for half in halves]
    print(f"  val, scaled on the other half of its vehicles: {np.mean(shares):.1%} on average")
    trained, sources = (np.array([x.columns["source"] for x in split]) for split in (train, val))
    for source in np.unique(sources):
        without = Familiar.fit(known[trained != source])
        back = sent_back(without, seen[sources != source], seen[sources == source])
        print(f"  {source}, left out of the fit and the scale: {back.sum()} of {len(back)}")

    entries = [
        PhotoPrediction(file_name=sample.file_name, features=familiar.features(embedding))
        for sample, embedding in zip(val, seen, strict=True)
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
