"""`dataset check`: find broken photos, doubtful labels and leaks between splits."""

import argparse

from ...commands.dataset.check import check
from ..flags import add_redact, local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument("dataset", help="a spec file or a built-in name")
    parser.add_argument(
        "--output",
        type=local_path,
        metavar="DIR",
        help="where check.html and check.json go (default: output/<name>_check)",
    )
    add_redact(parser)


def run(args: argparse.Namespace) -> int:
    """Check the dataset. Returns 1 if it has an error, and 0 if it has only warnings."""
    result = check(args.dataset, args.output, redact=args.redact)
    print(result.audit.to_text())
    print(f"Pictures are in {result.page}, and every case in {result.cases}.")
    return 1 if result.audit.errors else 0
