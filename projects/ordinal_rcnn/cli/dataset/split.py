"""`dataset split`: split a dataset so that no vehicle or copy is on both sides."""

import argparse

from ...commands.dataset.split import DEFAULT_SHARES, HELD_OUT_SPLIT, split_dataset
from ...structures.errors import OrdinalRCNNError
from ..flags import local_path, named_values
from .outcome import report

_SHARES = " ".join(f"{name}={share:g}" for name, share in DEFAULT_SHARES.items())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument("dataset", help="a spec file or a built-in name; all its splits are pooled")
    parser.add_argument(
        "--output",
        type=local_path,
        metavar="DIR",
        help="keep this folder, and no photo ever moves (default: output/<name>_split)",
    )
    parser.add_argument(
        "--shares",
        nargs="+",
        default=(),
        metavar="SPLIT=N",
        help=f"relative sizes (default: those of the last run, or {_SHARES})",
    )
    parser.add_argument(
        "--hold-out",
        nargs="+",
        default=(),
        metavar="COLUMN=VALUE",
        help=f"make {HELD_OUT_SPLIT} of these photos' vehicles alone, as in site=harbour",
    )
    parser.add_argument(
        "--keep",
        nargs="+",
        default=(),
        metavar="SPLIT",
        help="splits of the dataset whose photos stay where they are",
    )
    parser.add_argument("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> int:
    """Write the split. Returns 1 if photos were left out or a leak could not be avoided."""
    for word in args.hold_out:
        if "=" not in word:
            raise OrdinalRCNNError(f"Cannot read --hold-out {word}. Write --hold-out site={word}.")
    outcome = split_dataset(
        args.dataset,
        args.output,
        shares=named_values("--shares", args.shares, float, _SHARES),
        hold_out=[word.partition("=")[::2] for word in args.hold_out],
        keep=args.keep,
        seed=args.seed,
    )
    return report(outcome)
