"""`calibrate`: fit a temperature, grade intervals and score thresholds, and store them."""

import argparse
import logging
from pathlib import Path

import numpy as np

from ..annotations import load_split, require_photos
from ..api import load_predictor
from ..core.calibration import Calibration
from ..core.errors import OrdinalRCNNError
from ..core.grades import Decoder
from ..core.predictions import Predictions
from ..evaluation import calibration as fitting
from ..evaluation.matching import Matches, match
from ..evaluation.pairing import pair_classes
from ..evaluation.probabilities import brier, ece, interval_figures, nll
from ..evaluation.text import format_table

logger = logging.getLogger(__name__)

_FOLDS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument("--weights", type=Path, required=True, help="a checkpoint (.pth)")
    parser.add_argument("--dataset", required=True, help="a spec file or a built-in name")
    parser.add_argument("--split", required=True, help="a split that the model was not trained on")
    parser.add_argument("--output", type=Path, required=True, help="the calibrated checkpoint")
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
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda (default: auto)")


def run(args: argparse.Namespace) -> int:
    """Calibrate a checkpoint. Returns 1 if some of the split's photos could not be read."""
    _check_arguments(args)
    split = load_split(args.dataset, args.split)
    require_photos(split)

    from ..engine.checkpoint import replace_card

    predictor = load_predictor(args.weights, device=args.device)
    if predictor.card.calibration is not None:
        logger.info("%s is calibrated already. The new fit replaces that one.", args.weights)
    card = predictor.card = predictor.card.model_copy(update={"calibration": None})
    class_ids = pair_classes(
        split, Predictions(classes=card.classes, grades=card.grades, images=[])
    )
    own_names = {class_ids.get(name): name for name in card.classes}
    if args.split == "train":
        logger.warning(
            "A model is too sure of the photos that it was trained on, so these intervals will be "
            "too narrow on new ones. Calibrate on another split."
        )

    matches = match(split, predictor.predict_split(split))
    for note in matches.notes:
        logger.warning(note)
    calibration = fitting.calibrate(
        matches,
        [own_names.get(index, name) for index, name in enumerate(split.classes)],
        coverage=args.coverage,
        target_recall=args.target_recall,
        per_grade=args.per_grade,
    )
    replace_card(args.weights, args.output, card.model_copy(update={"calibration": calibration}))

    boxes = fitting.graded_boxes(matches)
    print(
        f"Fitted on {len(boxes.grades)} matched boxes of {len(set(boxes.vehicle))} vehicles "
        f"in {split.name}.\n"
    )
    _print_probabilities(boxes, calibration)
    _print_intervals(boxes, calibration, card.grades, card.decoder, args.per_grade)
    _print_thresholds(matches, args.target_recall)
    print(f"Wrote {args.output}")
    return 1 if matches.failed_photos else 0


def _check_arguments(args: argparse.Namespace) -> None:
    if not 0 < args.coverage < 1:
        raise OrdinalRCNNError(
            f"--coverage is {args.coverage:g}. Give a share between 0 and 1, such as 0.9."
        )
    if not 0 < args.target_recall <= 1:
        raise OrdinalRCNNError(
            f"--target-recall is {args.target_recall:g}. Give a share above 0 and up to 1."
        )
    if args.weights.suffix.lower() == ".onnx":
        raise OrdinalRCNNError(
            f"{args.weights} is an exported model. Calibrate its checkpoint (.pth), then run "
            "`ordinal-rcnn export` again: the calibration travels with it."
        )
    if args.output.is_dir() or args.output.suffix.lower() != ".pth":
        raise OrdinalRCNNError(
            f"--output is {args.output}. Give the name of a checkpoint, such as calibrated.pth."
        )


def _print_probabilities(boxes: fitting.GradedBoxes, calibration: Calibration) -> None:
    arms = {
        "before": boxes.probs,
        f"after (temperature {calibration.temperature:.2f})": calibration.apply(boxes.probs),
    }
    rows = [
        [name, *(f"{figure(probs, boxes.grades):.3f}" for figure in (nll, brier, ece))]
        for name, probs in arms.items()
    ]
    print(format_table(["Grade probabilities", "NLL", "Brier", "ECE"], rows), end="\n\n")


def _print_intervals(
    boxes: fitting.GradedBoxes,
    calibration: Calibration,
    grades: list[str],
    decoder: Decoder,
    per_grade: bool,
) -> None:
    fitted = fitting.fitted_intervals(calibration, boxes.probs, decoder)
    arms = {"on these boxes": fitted}
    folds = fitting.vehicle_folds(boxes, _FOLDS)
    if folds.any():
        arms["on held-out vehicles"] = fitting.held_out_intervals(
            boxes, folds, decoder, calibration.coverage, per_grade
        )
    rows = [["boxes", len(boxes.grades), *np.bincount(boxes.grades, minlength=len(grades)), ""]]
    for name, intervals in arms.items():
        figures = interval_figures(intervals, boxes.grades, len(grades))
        shares = map(_percent, [figures["coverage"], *figures["coverage_by_grade"]])
        rows.append([name, *shares, f"{figures['mean_width']:.2f}"])
    title = f"Coverage (target {_percent(calibration.coverage)})"
    print(format_table([title, "all", *grades, "grades in an interval"], rows), end="\n\n")
    if (fitted[:, 0] == fitted[:, 1]).all():
        logger.warning(
            "Single grades already reach this coverage, so `decide` will send hardly any vehicle "
            "to review. Raise --coverage to catch more of the doubtful ones."
        )


def _print_thresholds(matches: Matches, target_recall: float) -> None:
    rows = []
    for row in fitting.class_thresholds(matches, target_recall):
        if row.recall is not None:
            note = "the most that the model finds" if row.recall < target_recall - 1e-9 else ""
        elif row.boxes < fitting.MIN_CLASS_BOXES:
            note = f"needs {fitting.MIN_CLASS_BOXES} boxes"
        else:
            note = "the model finds none"
        threshold = "-" if row.threshold is None else f"{row.threshold:.3f}"
        rows.append(
            [row.name, row.boxes, threshold, _percent(row.recall), _percent(row.precision), note]
        )
    title = f"Class (target recall {_percent(target_recall)})"
    print(format_table([title, "boxes", "threshold", "recall", "precision", ""], rows), end="\n\n")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
