"""`visualize`: draw predictions, labels, or both side by side."""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from tqdm import tqdm

from ..annotations import load_split
from ..api import load_predictor
from ..core.errors import OrdinalRCNNError
from ..core.names import photo_name
from ..core.photos import PhotoError, locate_photo
from ..core.predictions import DEFAULT_SCORE_THRESHOLD, PhotoPrediction, Predictions
from ..core.records import Sample, Split
from ..core.storage import atomic_path
from ..evaluation.pairing import pair_classes, pair_photos
from ..inference.inputs import find_inputs, split_inputs
from ..report import drawing

logger = logging.getLogger(__name__)

_SMALLEST_SIDE = 640
"""Smaller photos are enlarged, so that the labels leave something to see."""


class _Scene(NamedTuple):
    file_name: str
    path: Path
    truth: Sample | None
    found: PhotoPrediction | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    model = parser.add_mutually_exclusive_group()
    model.add_argument("--weights", type=Path, help="a .pth or .onnx model to predict with")
    model.add_argument("--predictions", nargs="+", help="a predictions.json, or all its parts")
    photos = parser.add_mutually_exclusive_group()
    photos.add_argument("--input", nargs="+", metavar="PATH", help="photos, folders or a manifest")
    photos.add_argument("--dataset", help="draw its labels, beside any predictions")
    photos.add_argument("--images", type=Path, metavar="DIR", help="the predictions' photos")
    parser.add_argument("--split", help="the split of --dataset")
    parser.add_argument(
        "--score-threshold",
        type=float,
        metavar="T",
        help="draw what scores this or more (default: a calibrated model's threshold for each "
        f"class, or else {drawing.DEFAULT_MIN_SCORE})",
    )
    parser.add_argument("--limit", type=int, metavar="N", help="draw only the first N photos")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda (default: auto)")


def run(args: argparse.Namespace) -> int:
    """Draw the pictures. Returns 1 if some photos could not be drawn."""
    _check_arguments(args)
    split = load_split(args.dataset, args.split) if args.dataset else None
    if split:
        split = replace(split, samples=split.samples[: args.limit])
    predictions = _predictions(args, split)
    scenes = _scenes(split, predictions)[: args.limit]
    targets = _targets(args.output, scenes)

    drawn = 0
    for scene, target in zip(tqdm(scenes, unit="photo", disable=None), targets, strict=True):
        try:
            picture = _draw(scene, split, predictions, args.score_threshold)
        except PhotoError as error:
            logger.warning("No picture of %s: %s.", error.path, error.reason)
            continue
        with atomic_path(target) as temporary:
            picture.save(temporary, "JPEG", quality=90, subsampling=0)
        drawn += 1
    print(f"Drew {drawn} of {len(scenes)} photos in {args.output}")
    return 0 if drawn == len(scenes) else 1


def _check_arguments(args: argparse.Namespace) -> None:
    if bool(args.dataset) != bool(args.split):
        raise OrdinalRCNNError("--dataset and --split go together. Give both.")
    from_model = args.weights and args.input
    from_file = args.predictions and not args.input
    if not (args.dataset or from_model or from_file):
        raise OrdinalRCNNError(
            "Say what to draw: --weights W --input PATH, or --predictions P, or --dataset D "
            "--split S, which may be combined with --weights or --predictions."
        )
    if args.limit is not None and args.limit < 1:
        raise OrdinalRCNNError(f"--limit is {args.limit}. Give 1 or more.")
    if args.score_threshold is not None and not 0 <= args.score_threshold <= 1:
        raise OrdinalRCNNError(f"--score-threshold is {args.score_threshold}. Give 0 to 1.")


def _predictions(args: argparse.Namespace, split: Split | None) -> Predictions | None:
    if args.predictions:
        predictions = Predictions.load(*args.predictions)
        predictions.root = args.images or predictions.root
        if not split and not (predictions.root and predictions.root.is_dir()):
            raise OrdinalRCNNError(
                f"The photos of {args.predictions[0]} are not at "
                f"{predictions.root or 'a place that it names'}. Give their folder with --images."
            )
        return predictions
    if not args.weights:
        return None
    inputs = split_inputs(split) if split else find_inputs(args.input)
    output = args.output.resolve()
    if inputs.root.resolve() in output.parents:  # an earlier run's pictures are not photos
        own = [each for each in inputs.photos if output not in Path(each.path).resolve().parents]
        inputs = inputs._replace(photos=own)
    floor = min(
        DEFAULT_SCORE_THRESHOLD, 1 if args.score_threshold is None else args.score_threshold
    )
    predictor = load_predictor(args.weights, score_threshold=floor, device=args.device)
    return predictor.predict_inputs(inputs._replace(photos=inputs.photos[: args.limit]))


def _scenes(split: Split | None, predictions: Predictions | None) -> list[_Scene]:
    if split is None:
        assert predictions and predictions.root
        return [
            _Scene(found.file_name, locate_photo(predictions.root, found.file_name), None, found)
            for found in predictions.images
        ]
    results: list[PhotoPrediction | None] = [None] * len(split.samples)
    if predictions:
        pair_classes(split, predictions)  # one legend serves both sides only if the scales agree
        results = pair_photos(split, predictions)
    return [
        _Scene(truth.file_name, truth.path, truth, found)
        for truth, found in zip(split.samples, results, strict=True)
    ]


def _targets(output: Path, scenes: Sequence[_Scene]) -> list[Path]:
    """Name each picture after its photo, below `output` whatever the photo's name holds."""
    photos = {scene.path.resolve() for scene in scenes}
    targets = []
    for scene in scenes:
        name = scene.file_name if scene.file_name.endswith(".jpg") else f"{scene.file_name}.jpg"
        parts = [part for part in photo_name(name).split("/") if part not in ("", "..")]
        targets.append(output.joinpath(*parts))
        if targets[-1].resolve() in photos:
            raise OrdinalRCNNError(
                f"A picture would replace the photo {targets[-1]}. Give another --output."
            )
    return targets


def _draw(
    scene: _Scene, split: Split | None, predictions: Predictions | None, threshold: float | None
) -> Image.Image:
    panels, grades = {}, split.grades if split else ()
    if split and scene.truth:
        panels["Truth"] = drawing.region_marks(scene.truth.regions, split.classes, grades)
    if predictions:
        if scene.found is None:
            raise PhotoError(scene.path, "it is not in the predictions")
        if scene.found.error is not None:
            raise PhotoError(scene.path, scene.found.error)
        grades = tuple(predictions.grades)
        panels["Predicted" if split else ""] = drawing.detection_marks(
            scene.found.detections,
            grades,
            drawing.DEFAULT_MIN_SCORE if threshold is None else threshold,
            predictions.class_thresholds if threshold is None else None,
        )
    photo = drawing.open_photo(scene.path, min_side=_SMALLEST_SIDE)
    known = scene.truth or scene.found
    if known and known.width and (known.width, known.height) != (photo.width, photo.height):
        sizes = f"{photo.width}x{photo.height}, but its boxes are for {known.width}x{known.height}"
        raise PhotoError(scene.path, f"it is {sizes}")
    return drawing.picture(photo, panels, grades)
