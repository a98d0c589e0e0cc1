"""`dataset merge`: merge a labelling tool's corrected export into a dataset."""

import argparse
from typing import get_args

from ...commands.dataset.merge import merge
from ...datasets.spec import Format
from ..flags import local_path
from .outcome import report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument("dataset", help="a spec file or a built-in name; it is left as it is")
    parser.add_argument("labels", type=local_path, help="the export")
    parser.add_argument(
        "--images",
        type=local_path,
        required=True,
        metavar="DIR",
        help="the folder of the export's photos",
    )
    parser.add_argument(
        "--output",
        type=local_path,
        required=True,
        metavar="DIR",
        help="a new folder for the result",
    )
    parser.add_argument(
        "--format", choices=get_args(Format), help="the export's (default: told from the file)"
    )
    parser.add_argument(
        "--split",
        default="train",
        help="takes the photos of new vehicles (default: %(default)s)",
    )
    parser.add_argument(
        "--all-reviewed",
        action="store_true",
        help="every photo was looked at: one with no box is clean, and none needs `confirmed`",
    )


def run(args: argparse.Namespace) -> int:
    """Write the merged dataset. Returns 1 if photos were broken or would have leaked."""
    outcome = merge(
        args.dataset,
        args.labels,
        args.images,
        args.output,
        format_=args.format,
        split=args.split,
        all_reviewed=args.all_reviewed,
    )
    return report(outcome)
