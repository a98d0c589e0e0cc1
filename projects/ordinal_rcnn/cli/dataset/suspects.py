"""`dataset suspects`: list the grades that are most likely wrong."""

import argparse
import logging

from ...commands.dataset.suspects import DEFAULT_CONFIG, DEFAULT_PICTURES, suspects
from ...report.suspects_page import summary
from ...structures.errors import first_few
from ..flags import add_redact, local_path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    add = parser.add_argument
    add("dataset", help="a spec file or a built-in name")
    add("--output", type=local_path, metavar="DIR", help="default: output/<name>_suspects")
    add("--split", action="append", default=[], help="repeat it for several (default: all)")
    add(
        "--config-file",
        default=DEFAULT_CONFIG,
        metavar="F",
        help="the config whose pretrained backbone looks at the photos (default: %(default)s)",
    )
    add(
        "--set",
        nargs=2,
        action="extend",
        default=[],
        metavar=("KEY", "VALUE"),
        help="change a key of that config; repeat it for several",
    )
    add(
        "--max-pictures",
        type=int,
        default=DEFAULT_PICTURES,
        metavar="N",
        help="how many photos, and how many boxes, the page shows (default: %(default)s)",
    )
    add_redact(parser)


def run(args: argparse.Namespace) -> int:
    """List the grades. Returns 1 if a photo could not be read."""
    result = suspects(
        args.dataset,
        args.output,
        splits=args.split,
        config_file=args.config_file,
        overrides=args.set,
        max_pictures=args.max_pictures,
        redact=args.redact,
    )
    print(*(summary(kind, ranking) for kind, ranking in result.rankings.items()), sep="\n")
    print(f"Pictures are in {result.page}, and every grade in {result.table}.", flush=True)
    if result.unread:
        logger.warning("Left out because they could not be read: %s", first_few(result.unread))
    return 1 if result.unread else 0
