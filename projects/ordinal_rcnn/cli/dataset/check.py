"""`dataset check`: find broken photos, doubtful labels and leaks between splits."""

import argparse
from pathlib import Path

from ...annotations import load_dataset
from ...annotations.audit import audit
from ...core.storage import write_json
from ...report.audit import write_audit_page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument("dataset", help="a spec file or a built-in name")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="where check.html and check.json go (default: output/<name>_check)",
    )


def run(args: argparse.Namespace) -> int:
    """Check the dataset. Returns 1 if it has an error, and 0 if it has only warnings."""
    dataset = load_dataset(args.dataset)
    output = args.output or Path("output", f"{dataset.name}_check")
    result = audit(dataset)
    print(result.to_text())
    write_json(output / "check.json", result.to_json())
    write_audit_page(output / "check.html", result)
    print(f"Pictures are in {output / 'check.html'}, and every case in {output / 'check.json'}.")
    return 1 if result.errors else 0
