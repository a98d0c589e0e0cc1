"""`decide`: turn predictions and a policy into a verdict for each vehicle."""

import argparse
from collections import Counter

from ..commands.decide import DEFAULT_MAX_PICTURES, DEFAULT_TARGET_RECALL, decide
from ..fleet.policy_check import check_tables
from ..fleet.verdicts import VERDICTS
from ..structures.wording import counted
from .flags import add_group, add_redact


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument(
        "--predictions",
        nargs="+",
        required=True,
        help="a predictions.json, its folder, or all the parts of a sharded run",
    )
    parser.add_argument("--policy", required=True, help="the rules, as a YAML file")
    parser.add_argument(
        "--output", required=True, help="a folder for decisions.csv and decisions.html"
    )
    parser.add_argument(
        "--manifest", help="a CSV of the photos expected, with file_name and vehicle"
    )
    add_group(parser)
    parser.add_argument("--images", help="the photos' folder, if it has moved")
    parser.add_argument(
        "--max-pictures",
        type=int,
        default=DEFAULT_MAX_PICTURES,
        metavar="N",
        help="show pictures of the first N vehicles of each verdict (default: %(default)s)",
    )
    add_redact(parser)
    truth = parser.add_argument_group("checking the verdicts against labels")
    truth.add_argument("--dataset", help="a spec file or a built-in name")
    truth.add_argument("--split", help="the split that was predicted")
    truth.add_argument(
        "--target-recall",
        type=float,
        help="suggest thresholds that keep this share of the dirty vehicles from `ok` "
        f"(default: {DEFAULT_TARGET_RECALL})",
    )


def run(args: argparse.Namespace) -> int:
    """Write the verdicts. A photo that failed is a `retake`, and no failure of this command."""
    result = decide(
        args.predictions,
        args.policy,
        output=args.output,
        manifest=args.manifest,
        group=args.group,
        images=args.images,
        dataset=args.dataset,
        split=args.split,
        target_recall=args.target_recall,
        max_pictures=args.max_pictures,
        redact=args.redact,
    )
    counts = Counter(result.verdicts.values())
    print(
        f"{counted(counts.total(), 'vehicle')}: " + ", ".join(f"{counts[v]} {v}" for v in VERDICTS)
    )
    if changes := Counter(each.change for each in result.rentals.values()):
        print(
            f"{counted(changes.total(), 'rental')}: "
            + ", ".join(f"{n} {c}" for c, n in changes.items())
        )
    if result.check:
        for table, remark in check_tables(result.check, result.policy):
            print(f"\n{table}\n{remark}".rstrip())
        print()
    print("Wrote " + ", ".join(map(str, result.files)))
    return 0
