"""`calibrate`: fit a temperature, grade intervals and score thresholds, and store them."""

import argparse
import logging

from ..commands.calibrate import calibrate
from ..evaluation import calibration_fit as fitting
from ..report.metric_text import Table, metric_table
from ..structures.wording import counted, format_share
from .flags import add_device, local_path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument("--weights", type=local_path, required=True, help="a checkpoint (.pth)")
    parser.add_argument("--dataset", required=True, help="a spec file or a built-in name")
    parser.add_argument("--split", required=True, help="a split that the model was not trained on")
    parser.add_argument(
        "--output", type=local_path, required=True, help="the calibrated checkpoint"
    )
    parser.add_argument(
        "--coverage",
        type=float,
        default=fitting.DEFAULT_COVERAGE,
        help="how often a grade interval holds the true grade (default: %(default)s)",
    )
    parser.add_argument(
        "--per-grade",
        action="store_true",
        help="hold the coverage for each true grade, not only on average",
    )
    parser.add_argument(
        "--target-recall",
        type=float,
        default=fitting.DEFAULT_TARGET_RECALL,
        help="the share of true boxes that each class's threshold keeps (default: %(default)s)",
    )
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    """Calibrate a checkpoint. Returns 1 if some of the split's photos could not be read."""
    result = calibrate(
        args.weights,
        args.dataset,
        args.split,
        args.output,
        coverage=args.coverage,
        per_grade=args.per_grade,
        target_recall=args.target_recall,
        device=args.device,
    )
    for fit in result.fits:
        cases = counted(sum(fit.counts), "photo" if fit.name == "photos" else "matched box")
        print(
            f"{cases} of {counted(fit.vehicles, 'vehicle')}: temperature "
            f"{fit.calibration.temperature:.2f}",
            metric_table("Probabilities", fit.probabilities, ("NLL", "Brier", "ECE")),
            _coverage(fit),
            sep="\n\n",
            end="\n\n",
        )
    if result.thresholds:
        print(_thresholds(result.thresholds, args.target_recall), end="\n\n")
    print(f"Wrote {args.output}", flush=True)
    for warning in result.warnings:
        logger.warning("warning: %s", warning)
    return 1 if result.failed_photos else 0


def _coverage(fit: fitting.Fit) -> Table:
    rows: list[list[object]] = [["count", sum(fit.counts), *fit.counts, ""]]
    for name, figures in fit.intervals.items():
        shares = [format_share(x, 1) for x in (figures["coverage"], *figures["coverage_by_grade"])]
        rows.append([name, *shares, f"{figures['mean_width']:.2f}"])
    title = f"Coverage (target {format_share(fit.calibration.coverage, 1)})"
    return Table([title, "all", *fit.grades, "grades in an interval"], rows)


def _thresholds(thresholds: list[fitting.ClassThreshold], target: float) -> Table:
    rows = []
    for row in thresholds:
        if row.recall is not None:
            note = "the most that the model finds" if row.recall < target - 1e-9 else ""
        elif row.boxes < fitting.MIN_CLASS_BOXES:
            note = f"needs {fitting.MIN_CLASS_BOXES} boxes"
        else:
            note = "the model finds none"
        threshold = "-" if row.threshold is None else f"{row.threshold:.3f}"
        shares = (format_share(share, 1) for share in (row.recall, row.precision))
        rows.append([row.name, row.boxes, threshold, *shares, note])
    title = f"Class (target recall {format_share(target, 1)})"
    header = [title, "boxes", "threshold", "recall", "precision"]
    header += ["note"] * any(row[-1] for row in rows)
    return Table(header, [row[: len(header)] for row in rows])
