"""`compare`: train methods by seeds on one schedule, and say which differences are clear."""

import argparse
import re
import shlex
from typing import Any

from ..commands.compare import HEAD_STEPS, compare
from ..report.comparison_text import format_comparison
from ..structures.errors import OrdinalRCNNError
from .flags import local_path

_CONFIG_KEY = re.compile(r"[A-Z][A-Z0-9_]*(\.[A-Z0-9_]+)+|SEED|OUTPUT_DIR")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config-file", required=True, metavar="FILE", help="a file, or a shipped config's name"
    )
    parser.add_argument("--dataset", help="a dataset spec file, or a built-in name")
    parser.add_argument(
        "--methods",
        nargs="+",
        default=[],
        metavar="METHOD",
        help="corn, coral, sord, clm, ornn, ord2seq, emd, softmax, regression, flat or your own "
        "(default: the config's)",
    )
    parser.add_argument(
        "--seeds", type=int, default=3, metavar="N", help="how many seeds to run (default: 3)"
    )
    parser.add_argument(
        "--output",
        required=True,
        type=local_path,
        metavar="DIR",
        help="for the runs and the results",
    )
    parser.add_argument(
        "--sweep",
        nargs="+",
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="run each method with each value of a config key; repeat it for a grid",
    )
    parser.add_argument(
        "--baseline",
        metavar="ROW",
        help="the row to measure against (default: flat_pooled, else softmax, else the first)",
    )
    parser.add_argument(
        "--score-threshold",
        type=float,
        metavar="T",
        help="the least score of the boxes that count in MAE and recall (default: 0.5)",
    )
    parser.add_argument(
        "--quick", action="store_true", help="share one detector, and train only the grade heads"
    )
    parser.add_argument(
        "--weights",
        type=local_path,
        metavar="FILE",
        help="with --quick: a trained detector to share",
    )
    parser.add_argument(
        "--head-steps",
        type=int,
        metavar="N",
        help=f"with --quick: the length of each head's schedule (default: {HEAD_STEPS})",
    )
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides")


def run(args: argparse.Namespace) -> int:
    _reclaim_overrides(args)
    keys = [key for key, *_ in args.sweep]
    for key, *values in args.sweep:
        if not values or keys.count(key) > 1:
            raise OrdinalRCNNError(
                f"Give --sweep {key} once, followed by its values, as in "
                "`--sweep MODEL.ORDINAL_HEAD.BALANCE 0 0.5 1`."
            )
    result = compare(
        **_flags(args),
        sweeps={key: values for key, *values in args.sweep},
        overrides=args.opts,
        command=_command(args),
    )
    print(
        f"\n{format_comparison(result.contents)}\n\nWrote {result.files[0]} and {result.files[1]}"
    )
    return 0


def _reclaim_overrides(args: argparse.Namespace) -> None:
    """Take back the KEY VALUE pairs that argparse gave to the list of a flag just before them."""
    for words in (args.methods, *args.sweep):
        for place, word in enumerate(words[1:], start=1):
            if _CONFIG_KEY.fullmatch(word):
                args.opts = [*args.opts, *words[place:]]
                del words[place:]
                break


def _flags(args: argparse.Namespace) -> dict[str, Any]:
    return {k: v for k, v in vars(args).items() if k not in ("run", "command", "sweep", "opts")}


def _command(args: argparse.Namespace) -> str:
    """Return the command that repeats this comparison."""
    words = ["ordinal-rcnn", "compare"]
    for sweep in args.sweep:
        words += ["--sweep", *sweep]
    for name, value in _flags(args).items():
        if value:
            values = value if isinstance(value, list) else [] if value is True else [value]
            words += [f"--{name.replace('_', '-')}", *map(str, values)]
    return shlex.join([*words, *args.opts])
