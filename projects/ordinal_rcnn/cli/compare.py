"""`compare`: train methods by seeds on one schedule, and say which differences are clear."""

import argparse
import re
import shlex
from pathlib import Path

from ..core.errors import OrdinalRCNNError
from ..core.predictions import DEFAULT_SCORE_THRESHOLD

_HEAD_STEPS = 400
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
        "--output", required=True, type=Path, metavar="DIR", help="for the runs and the results"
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
        "--weights", type=Path, metavar="FILE", help="with --quick: a trained detector to share"
    )
    parser.add_argument(
        "--head-steps",
        type=int,
        metavar="N",
        help=f"with --quick: the length of each head's schedule (default: {_HEAD_STEPS})",
    )
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides")


def run(args: argparse.Namespace) -> int:
    _reclaim_overrides(args)
    _check_flags(args)

    from ..data.dataset_dicts import catalog_split
    from ..engine.compare.full import run_full
    from ..engine.compare.plan import Planner, choose_baseline
    from ..engine.compare.quick import check_quick, run_quick
    from ..evaluation.comparison import compare_entries, format_comparison
    from ..report.comparison import write_comparison

    planner = Planner(args.config_file, args.dataset, args.opts)
    base = planner.base
    arms = planner.arms(args.methods, {key: values for key, *values in args.sweep})
    baseline = choose_baseline(arms, args.baseline)
    seeds = range(base.SEED, base.SEED + args.seeds)
    if args.quick:
        check_quick(base, arms, args.opts, args.weights)
        steps = args.head_steps or _HEAD_STEPS
        entries, shared = run_quick(
            base, arms, seeds, args.output, weights=args.weights, steps=steps
        )
    else:
        entries, shared = run_full(arms, seeds, args.output), None

    comparison = compare_entries(
        catalog_split(base.DATASETS.TEST[0]),
        entries,
        baseline,
        training=catalog_split(base.DATASETS.TRAIN[0]),
        threshold=args.score_threshold,
    )
    comparison |= {"shared_detector": shared, "command": _command(args)}
    paths = write_comparison(args.output, comparison)
    print(f"\n{format_comparison(comparison)}")
    if shared:
        print(shared["note"])
    print(f"\nWrote {paths[0]} and {paths[1]}")
    return 0


def _reclaim_overrides(args: argparse.Namespace) -> None:
    """Take back the KEY VALUE pairs that argparse gave to the list of a flag just before them."""
    for words in (args.methods, *args.sweep):
        for place, word in enumerate(words[1:], start=1):
            if _CONFIG_KEY.fullmatch(word):
                args.opts = [*args.opts, *words[place:]]
                del words[place:]
                break


def _check_flags(args: argparse.Namespace) -> None:
    for flag, count in (("--seeds", args.seeds), ("--head-steps", args.head_steps)):
        if count is not None and count < 1:
            raise OrdinalRCNNError(f"{flag} is {count}. It is a count: give 1 or more.")
    if not args.quick and (args.weights or args.head_steps):
        raise OrdinalRCNNError("--weights and --head-steps belong to the quick mode. Add --quick.")
    threshold = args.score_threshold
    if threshold is not None and not DEFAULT_SCORE_THRESHOLD <= threshold <= 1:
        raise OrdinalRCNNError(
            f"--score-threshold is {threshold}. Give {DEFAULT_SCORE_THRESHOLD} to 1."
        )
    keys = [key for key, *_ in args.sweep]
    for key, *values in args.sweep:
        if not values or keys.count(key) > 1:
            raise OrdinalRCNNError(
                f"Give --sweep {key} once, followed by its values, as in "
                "`--sweep MODEL.ORDINAL_HEAD.BALANCE 0 0.5 1`."
            )


def _command(args: argparse.Namespace) -> str:
    """Return the command that repeats this comparison."""
    words = ["ordinal-rcnn", "compare"]
    for sweep in args.sweep:
        words += ["--sweep", *sweep]
    for name, value in vars(args).items():
        if value and name not in ("run", "command", "sweep", "opts"):
            values = value if isinstance(value, list) else [] if value is True else [value]
            words += [f"--{name.replace('_', '-')}", *map(str, values)]
    return shlex.join([*words, *args.opts])
