"""`export`: write a checkpoint as one ONNX file, checked against torch, in float32 or int8."""

import argparse
import logging
import shutil
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..annotations import load_dataset, require_photos
from ..api import load_predictor
from ..core.detections import empty_predictions
from ..core.errors import OrdinalRCNNError
from ..core.records import Split
from ..core.storage import atomic_path
from ..evaluation import score
from ..evaluation.pairing import pair_classes
from ..evaluation.text import format_figure, format_table
from ..inference import Predictor

logger = logging.getLogger(__name__)

_CHECKED_PHOTOS = 4
_TIMED_PHOTOS = 16
_LEAST_SPEEDUP = 1.05
_MOST_GAP_LOST = 1.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument("--weights", type=Path, required=True, help="a checkpoint (.pth)")
    parser.add_argument("--output", type=Path, required=True, help="the .onnx file to write")
    parser.add_argument("--int8", action="store_true", help="quantise; needs --dataset")
    parser.add_argument(
        "--dataset", help="score the export on it; --int8 takes its ranges from the training photos"
    )
    parser.add_argument("--split", default="val", help="the split to score (default: val)")


def run(args: argparse.Namespace) -> int:
    """Export a checkpoint."""
    _check_arguments(args)
    dataset = load_dataset(args.dataset) if args.dataset else None
    split = dataset.split(args.split) if dataset else None
    if split:
        require_photos(split)

    from ..engine.checkpoint import load_model
    from ..engine.onnx_export import export_onnx, network_inputs
    from ..engine.quantization import RANGE_PHOTOS, quantize
    from ..engine.torch_backend import TorchBackend

    backend = TorchBackend(*load_model(args.weights, "cpu"), args.weights)
    preprocessing = backend.card.preprocessing
    images = []
    if split:
        pair_classes(split, empty_predictions(backend.card))
        images = list(network_inputs(split, preprocessing, _TIMED_PHOTOS))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "float32.onnx")
        compared = export_onnx(backend, path, images[:_CHECKED_PHOTOS])
        print(f"ONNX Runtime agrees with torch on {compared} detections and on an empty result.")
        arms = {"torch": Predictor(backend), "ONNX float32": load_predictor(path)}
        if dataset and args.int8:
            photos = dataset.split("train" if "train" in dataset.split_names else args.split)
            source, path = path, Path(folder, "int8.onnx")
            quantize(source, path, network_inputs(photos, preprocessing, RANGE_PHOTOS))
            arms["ONNX int8"] = load_predictor(path)
        if split:
            _compare(arms, split, images)
        with atomic_path(args.output) as temporary:
            shutil.copyfile(path, temporary)
    print(f"Wrote {args.output} ({args.output.stat().st_size / 1e6:.1f} MB)")
    return 0


def _check_arguments(args: argparse.Namespace) -> None:
    if args.output.suffix.lower() != ".onnx" or args.output.is_dir():
        raise OrdinalRCNNError(f"--output is {args.output}. Give a file name that ends in .onnx.")
    if args.int8 and not args.dataset:
        raise OrdinalRCNNError(
            "--int8 needs photos to fit its ranges on and labels to be scored on. Add --dataset."
        )


def _compare(arms: dict[str, Predictor], split: Split, images: Sequence[np.ndarray]) -> None:
    figures = ["accuracy", "MAE"] if split.whole_photo else ["gAP", "AP", "MAE"]
    scores = {name: score(split, arm.predict_split(split)) for name, arm in arms.items()}
    times = _milliseconds(arms, images)
    rows = [
        [name, *(format_figure(key, scores[name][key]) for key in figures), f"{times[name]:.1f}"]
        for name in arms
    ]
    print(format_table([split.name, *figures, "network, ms"], rows))
    if "ONNX int8" not in arms:
        return
    speedup = times["ONNX float32"] / times["ONNX int8"]
    before, after = scores["ONNX float32"]["gAP"], scores["ONNX int8"]["gAP"]
    change = 0 if before is None else after - before
    effect = "" if before is None else f" and changes gAP by {change:+.2f}"
    print(f"int8 runs at {speedup:.2f} times the speed of float32{effect}.")
    if speedup < _LEAST_SPEEDUP:
        logger.warning(
            "int8 is no faster on this CPU. Unless the server's differs, export without --int8."
        )
    if change < -_MOST_GAP_LOST:
        logger.warning("int8 costs more than %g gAP here. Consider float32.", _MOST_GAP_LOST)


def _milliseconds(arms: dict[str, Predictor], images: Sequence[np.ndarray]) -> dict[str, float]:
    """Return each network's median time. They take turns, so that other load falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in arms}
    for batch in (images[::2], images[1::2]):
        for name, arm in arms.items():
            for image in batch:
                start = time.perf_counter()
                arm.backend.detect(image, arm.score_threshold)
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(values) for name, values in times.items()}
