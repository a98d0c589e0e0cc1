"""`drift`: compare two batches of predictions, and write drift.json and drift.html."""

import argparse
import logging

from ..commands.drift import drift
from ..evaluation.batches import MIN_SHIFT
from ..report.drift_page import headline, measure_table
from .flags import add_group, add_redact

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    add = parser.add_argument
    add("--predictions", nargs="+", required=True, metavar="P", help="the new batch, or its parts")
    add("--against", nargs="+", required=True, metavar="P0", help="the earlier batch")
    add("--output", required=True, metavar="DIR")
    add("--manifest", metavar="CSV", help="vehicles and columns, for the photos of both batches")
    add_group(parser)
    add(
        "--min-shift",
        type=float,
        default=MIN_SHIFT,
        metavar="S",
        help="the least share of photos that must move for an alarm (default: %(default)s)",
    )
    add_redact(parser)


def run(args: argparse.Namespace) -> int:
    """Compare the batches. Drift is a result and no failure, so it returns 0 either way."""
    result = drift(
        args.predictions,
        args.against,
        args.output,
        manifest=args.manifest,
        patterns=args.group,
        min_shift=args.min_shift,
        redact=args.redact,
    )
    print(measure_table(result.contents), headline(result.contents), sep="\n\n")
    print(f"\nWrote {result.files[0]} and {result.files[1]}", flush=True)
    for warning in result.contents["warnings"]:
        logger.warning("warning: %s", warning)
    return 0
