"""`distill`: train a small model from a large one."""

import argparse
from pathlib import Path

from ..commands.distill import DEFAULT_CONFIG, distill
from .train import print_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", required=True, help="the teacher's checkpoint (.pth)")
    parser.add_argument("--dataset", required=True, help="a dataset spec file, or a built-in name")
    parser.add_argument("--output", required=True, metavar="DIR", help="the student's folder")
    parser.add_argument(
        "--config-file",
        default=DEFAULT_CONFIG,
        metavar="FILE",
        help="the student's recipe (default: %(default)s)",
    )
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    parser.add_argument("--num-gpus", type=int, default=1)
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides")


def run(args: argparse.Namespace) -> int:
    options = {name: getattr(args, name) for name in ("config_file", "resume", "num_gpus")}
    print_scores(distill(args.weights, args.dataset, args.output, args.opts, **options))
    print(f"The student is {Path(args.output, 'model_final.pth')}")
    return 0
