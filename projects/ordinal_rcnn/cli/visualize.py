"""`visualize`: draw predictions, labels, or both side by side."""

import argparse

from ..api import load_predictor
from ..commands.visualize import visualize
from ..report import drawing
from ..structures.errors import OrdinalRCNNError
from ..structures.predictions import DEFAULT_SCORE_THRESHOLD
from ..structures.wording import counted
from .flags import add_device, add_redact


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument("--output", required=True, metavar="DIR")
    model = parser.add_mutually_exclusive_group()
    model.add_argument("--weights", help="a .pth or .onnx model to predict with")
    model.add_argument("--predictions", nargs="+", help="a predictions.json, or all its parts")
    photos = parser.add_mutually_exclusive_group()
    photos.add_argument("--input", nargs="+", metavar="PATH", help="photos, folders or a manifest")
    photos.add_argument("--dataset", help="draw its labels, beside any predictions")
    photos.add_argument("--images", metavar="DIR", help="the predictions' photos")
    parser.add_argument("--split", help="the split of --dataset")
    parser.add_argument(
        "--score-threshold",
        type=float,
        metavar="T",
        help="draw what scores this or more (default: a calibrated model's threshold for each "
        f"class, or else {drawing.DEFAULT_MIN_SCORE})",
    )
    parser.add_argument("--limit", type=int, metavar="N", help="draw only the first N photos")
    add_redact(parser)
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    """Draw the pictures. Returns 1 if some photos could not be drawn."""
    if not (args.dataset or (args.weights and args.input) or (args.predictions and not args.input)):
        raise OrdinalRCNNError(
            "Say what to draw: --weights W --input PATH, or --predictions P, or --dataset D "
            "--split S, which may be combined with --weights or --predictions."
        )
    threshold, predictor = args.score_threshold, None
    if threshold is not None and not 0 <= threshold <= 1:
        raise OrdinalRCNNError(f"--score-threshold is {threshold}. Give 0 to 1.")
    if args.weights:
        floor = min(DEFAULT_SCORE_THRESHOLD, 1 if threshold is None else threshold)
        predictor = load_predictor(args.weights, score_threshold=floor, device=args.device)
    pictures, failed = visualize(
        args.output,
        predictor=predictor,
        inputs=args.input or (),
        predictions=args.predictions,
        images=args.images,
        dataset=args.dataset,
        split=args.split,
        score_threshold=threshold,
        limit=args.limit,
        redact=args.redact,
    )
    print(
        f"Drew {len(pictures)} of {counted(len(pictures) + len(failed), 'photo')} in {args.output}"
    )
    return 1 if failed else 0
