"""`export`: write a checkpoint as one ONNX file, checked against torch, in float32 or int8."""

import argparse
import logging

from ..commands.export import FLOAT32, INT8, Exported, export
from ..report.figure_text import Table, format_figure
from .flags import local_path

logger = logging.getLogger(__name__)

_LEAST_SPEEDUP = 1.05
_MOST_GAP_LOST, _MOST_QWK_LOST = 1.0, 0.02


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument("--weights", type=local_path, required=True, help="a checkpoint (.pth)")
    parser.add_argument("--output", type=local_path, required=True, help="the .onnx file to write")
    parser.add_argument("--int8", action="store_true", help="quantise; needs --dataset")
    parser.add_argument(
        "--dataset", help="score the export on it; --int8 takes its ranges from the training photos"
    )
    parser.add_argument("--split", default="val", help="the split to score (default: val)")


def run(args: argparse.Namespace) -> int:
    """Export a checkpoint."""
    result = export(
        args.weights, args.output, int8=args.int8, dataset=args.dataset, split=args.split
    )
    print(f"ONNX Runtime agrees with torch on {result.compared} detections and on an empty result.")
    if result.scores:
        _print_table(result, args.split)
    if args.int8:
        _judge_int8(result)
    print(f"Wrote {args.output} ({args.output.stat().st_size / 1e6:.1f} MB)")
    return 0


def _print_table(result: Exported, split: str) -> None:
    boxes, photos = ("gAP", "AP", "MAE"), ("QWK", "MAE")
    rows = [
        [
            name,
            *(format_figure(key, scores[key]) for key in boxes),
            *(format_figure(key, scores["overall"][key]) for key in photos),
            f"{result.milliseconds[name]:.1f}",
        ]
        for name, scores in result.scores.items()
    ]
    print(Table([split, *boxes, *(f"photo {key}" for key in photos), "network, ms"], rows))


def _judge_int8(result: Exported) -> None:
    speedup = result.milliseconds[FLOAT32] / result.milliseconds[INT8]
    before, after = result.scores[FLOAT32]["gAP"], result.scores[INT8]["gAP"]
    change = 0 if before is None else after - before
    effect = "" if before is None else f" and changes gAP by {change:+.2f}"
    print(f"int8 runs at {speedup:.2f} times the speed of float32{effect}.")
    if speedup < _LEAST_SPEEDUP:
        logger.warning(
            "int8 is no faster on this CPU. Unless the server's differs, export without --int8."
        )
    if change < -_MOST_GAP_LOST:
        logger.warning("int8 costs more than %g gAP here. Consider float32.", _MOST_GAP_LOST)
    before, after = (result.scores[name]["overall"]["QWK"] for name in (FLOAT32, INT8))
    if before is not None and before - (after or 0) > _MOST_QWK_LOST:
        logger.warning("int8 costs more than %g photo QWK here. Consider float32.", _MOST_QWK_LOST)
