"""`predict`: find and grade regions in photos, and write the predictions file."""

import argparse
import logging
import re
from pathlib import Path

from tabulate import tabulate

from ..annotations import load_split
from ..api import load_predictor
from ..core.card import ModelCard
from ..core.errors import OrdinalRCNNError
from ..core.predictions import DEFAULT_SCORE_THRESHOLD, FILE_NAME
from ..inference.inputs import Inputs, find_inputs, split_inputs
from ..inference.long_run import CSV_NAME, Summary, predict_to_folder

logger = logging.getLogger(__name__)

_ERRORS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument("--weights", type=Path, required=True, help="a .pth or .onnx model")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--input", nargs="+", metavar="PATH", help="photos, folders, or a CSV manifest"
    )
    source.add_argument("--dataset", help="a spec file or a built-in name")
    parser.add_argument("--split", help="the split of --dataset")
    parser.add_argument(
        "--score-threshold",
        type=float,
        default=DEFAULT_SCORE_THRESHOLD,
        metavar="T",
        help="keep what scores this or more (default: %(default)s)",
    )
    parser.add_argument(
        "--group",
        action="append",
        default=[],
        metavar="PATTERN",
        help="a regular expression that finds the vehicle in a photo's name",
    )
    parser.add_argument("--resume", action="store_true", help="go on where a run stopped")
    parser.add_argument(
        "--shard", type=_part, metavar="I/N", help="do part I of N; count from 0 or from 1"
    )
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda (default: auto)")
    parser.add_argument("--threads", type=int, metavar="N", help="cores to use (default: all)")


def run(args: argparse.Namespace) -> int:
    """Predict. Returns 1 if some photos could not be read."""
    inputs = _inputs(args)
    predictor = load_predictor(
        args.weights, score_threshold=args.score_threshold, device=args.device, threads=args.threads
    )
    summary = predict_to_folder(predictor, inputs, args.output, resume=args.resume, part=args.shard)
    _print_summary(summary, predictor.card, args.score_threshold)
    print(f"Wrote {args.output / FILE_NAME} and {args.output / CSV_NAME}")
    if summary.errors:
        logger.warning(
            "%d of %d photos could not be read, and have their `error` in both files:\n  %s",
            len(summary.errors),
            summary.photos,
            "\n  ".join(summary.errors[:_ERRORS_SHOWN]),
        )
    return 1 if summary.errors else 0


def _part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", text)
    if not match or int(match[1]) > int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a part such as 2/8, with I up to N")
    # Part 0 is part N, so that a job array may count from either end.
    return int(match[1]) or int(match[2]), int(match[2])


def _inputs(args: argparse.Namespace) -> Inputs:
    if bool(args.dataset) != bool(args.split):
        raise OrdinalRCNNError("--dataset and --split go together. Give both, or --input alone.")
    if args.input:
        return find_inputs(args.input, args.group)
    if args.group:
        raise OrdinalRCNNError("--group is for --input. Put a dataset's `group` in its spec.")
    split = load_split(args.dataset, args.split)
    for note in split.notes:
        logger.warning(note)
    return split_inputs(split)


def _print_summary(summary: Summary, card: ModelCard, threshold: float) -> None:
    earlier = f", {summary.resumed} of them from the earlier run" if summary.resumed else ""
    print(f"{summary.photos} photos{earlier}. Regions that score {threshold:g} or more:")
    rows = [
        [name, *(summary.regions[name, grade] for grade in range(len(card.grades)))]
        for name in card.classes
    ]
    print(tabulate(rows, ["class", *card.grades], disable_numparse=[0]))
