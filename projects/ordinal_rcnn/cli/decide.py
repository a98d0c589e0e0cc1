"""`decide`: turn predictions and a policy into a verdict for each vehicle."""

import argparse
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..annotations import load_split
from ..core.errors import OrdinalRCNNError
from ..core.names import read_manifest
from ..core.predictions import Predictions
from ..core.storage import write_json
from ..decisions.policy import Policy, load_policy
from ..decisions.vehicles import Vehicle, gather_vehicles
from ..decisions.verdicts import VERDICTS, blind_spots, decide
from ..evaluation.calibration import DEFAULT_TARGET_RECALL
from ..evaluation.policy_check import Labelled, label_vehicles, score_decisions, suggest_policy
from ..evaluation.text import format_figure, format_table
from ..report.wash_list import DEFAULT_MAX_PICTURES, write_depot_page, write_table

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument(
        "--predictions",
        type=Path,
        nargs="+",
        required=True,
        help="a predictions.json, its folder, or all the parts of a sharded run",
    )
    parser.add_argument("--policy", type=Path, required=True, help="the rules, as a YAML file")
    parser.add_argument(
        "--output", type=Path, required=True, help="a folder for decisions.csv and decisions.html"
    )
    parser.add_argument(
        "--manifest", type=Path, help="a CSV of the photos expected, with file_name and vehicle"
    )
    parser.add_argument(
        "--group",
        action="append",
        default=[],
        metavar="PATTERN",
        help="a regular expression that finds the vehicle in a file name; may be repeated",
    )
    parser.add_argument("--images", type=Path, help="the photos' folder, if it has moved")
    parser.add_argument(
        "--max-pictures",
        type=int,
        default=DEFAULT_MAX_PICTURES,
        metavar="N",
        help="show pictures of the first N vehicles of each verdict (default: %(default)s)",
    )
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
    _check_arguments(args)
    predictions = Predictions.load(*args.predictions)
    if args.images:
        predictions.root = args.images.resolve()
    policy = load_policy(args.policy, predictions)
    manifest = read_manifest(args.manifest) if args.manifest else None
    vehicles, notes = gather_vehicles(predictions, manifest, args.group)
    if not vehicles:
        raise OrdinalRCNNError(f"{args.predictions[0]} holds no photo. Predict on some first.")
    notes += blind_spots(predictions, policy)
    decisions = decide(vehicles, policy)

    check, truths = None, None
    if args.dataset:
        split = load_split(args.dataset, args.split)
        labels, more = label_vehicles(split, predictions, vehicles, policy)
        notes += [*split.notes, *more]
        truths = {name: label.truth for name, label in labels.items()}
        target = args.target_recall or DEFAULT_TARGET_RECALL
        better = suggest_policy(vehicles, labels, policy, target, predictions.score_threshold)
        check = {"format_version": 1, "split": split.name, **_outcome(vehicles, labels, policy)}
        check["suggested"] = {"target_recall": target, **_outcome(vehicles, labels, better)}
    for note in notes:
        logger.warning(note)

    table, page = args.output / "decisions.csv", args.output / "decisions.html"
    write_depot_page(
        page,
        decisions,
        predictions,
        policy,
        notes=notes,
        check=check,
        max_pictures=args.max_pictures,
    )
    write_table(table, decisions, truths)
    counts = Counter(decision.verdict for decision in decisions)
    print(f"{len(decisions)} vehicles: " + ", ".join(f"{counts[v]} {v}" for v in VERDICTS))
    if check:
        write_json(args.output / "decision_scores.json", check)
        print(f"\n{_format_check(check, policy)}\n")
    print(f"Wrote {table} and {page}")
    return 0


def _check_arguments(args: argparse.Namespace) -> None:
    if (args.dataset is None) != (args.split is None):
        raise OrdinalRCNNError("--dataset and --split go together. Give both or neither.")
    if args.target_recall is not None:
        if args.dataset is None:
            raise OrdinalRCNNError("--target-recall needs labels. Add --dataset and --split.")
        if not 0 < args.target_recall <= 1:
            raise OrdinalRCNNError(
                f"--target-recall is {args.target_recall:g}. Give a share above 0 and up to 1."
            )
    if args.max_pictures < 0:
        raise OrdinalRCNNError(f"--max-pictures is {args.max_pictures}. Give 0 or more.")
    if args.images and not args.images.is_dir():
        raise OrdinalRCNNError(f"--images is {args.images}, which is no folder. Check the path.")
    for pattern in args.group:
        try:
            re.compile(pattern)
        except re.error as error:
            raise OrdinalRCNNError(
                f"--group {pattern} is not a regular expression: {error}. Correct it."
            ) from None


def _outcome(
    vehicles: Sequence[Vehicle], labels: Mapping[str, Labelled], policy: Policy
) -> dict[str, Any]:
    scores = score_decisions(decide(vehicles, policy), labels)
    return {"min_scores": [rule.min_score for rule in policy.rules], **scores}


def _format_check(check: Mapping[str, Any], policy: Policy) -> str:
    suggested = check["suggested"]
    target = suggested["target_recall"]
    counts = format_table(
        [f"Labels of {check['split']}", *check["table"]["dirty"]],
        ([truth, *row.values()] for truth, row in check["table"].items()),
    )
    columns = [
        [
            f"{each['missed']} of {each['dirty']}",
            format_figure("recall", each["recall"]),
            f"{each['needless']} of {each['clean']}",
            f"{each['reviewed']} of {each['vehicles']} ({each['review_share']:.1%})",
            *(f"{score:g}" for score in each["min_scores"]),
        ]
        for each in (check, suggested)
    ]
    names = ["dirty vehicles missed", "recall", "needless washes", "sent to review"]
    names += [f"min_score: {rule.describe(policy.grades)}" for rule in policy.rules]
    header = ["", "this policy", f"suggested for recall {target:g}"]
    parts = [counts, format_table(header, zip(names, *columns, strict=True))]
    if suggested["recall"] is None:
        parts.append("No vehicle is dirty by these rules, so no thresholds can be suggested.")
    elif suggested["recall"] < target - 1e-9:
        parts.append(
            f"No thresholds reach a recall of {target:g}; the suggested ones come closest. "
            "Calibrate with a higher --coverage, or improve the model."
        )
    else:
        parts.append("The suggestion is fitted to these vehicles, and will do less well on others.")
    return "\n\n".join(parts)
