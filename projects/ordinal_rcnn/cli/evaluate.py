"""`evaluate`: score predictions against a split, and write scores.json and report.html."""

import argparse
import logging
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..annotations import load_dataset
from ..api import load_predictor
from ..core.errors import OrdinalRCNNError
from ..core.predictions import FILE_NAME
from ..evaluation import format_scores
from ..evaluation.bootstrap import RESAMPLES
from ..evaluation.model_checks import ROBUSTNESS_PHOTOS
from ..evaluation.pairing import pair_classes
from ..evaluation.text import GRADE_FIGURES, format_estimate, format_figure, format_table
from ..inference import Predictor
from ..report.crops import CROP_MODES
from ..workflows.evaluate import REPORT_NAME, SCORES_NAME, evaluate_predictions

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    add = parser.add_argument
    add("--dataset", required=True, help="a spec file or a built-in name")
    add("--split", required=True, help="the split that holds the truth, such as val")
    add(
        "--predictions",
        type=Path,
        nargs="+",
        metavar="P",
        help="a predictions file, all the parts of a sharded run, or COCO results",
    )
    add("--output", type=Path, required=True, metavar="DIR")
    add("--against", type=Path, nargs="+", metavar="P2", help="another model's predictions")
    add(
        "--weights",
        type=Path,
        metavar="W",
        help="add true boxes' grades, robustness and cost; with no --predictions, predict too",
    )
    add("--images", type=Path, metavar="DIR", help="the predicted photos' folder, if it has moved")
    add(
        "--coco-labels",
        type=Path,
        metavar="F",
        help="the COCO file that COCO results' ids refer to",
    )
    add(
        "--score-threshold",
        type=float,
        metavar="T",
        help="the least score for grade figures and mistakes; AP uses all (default: 0.5)",
    )
    add(
        "--grade-tolerance",
        type=float,
        metavar="TAU",
        help="the grade error that earns no gAP (default: 2, or 1 for two grades)",
    )
    add(
        "--resamples",
        type=int,
        default=RESAMPLES,
        metavar="N",
        help="bootstrap resamples; 0 gives no intervals (default: %(default)s)",
    )
    add(
        "--crops",
        choices=CROP_MODES,
        default="plain",
        help="blur the report's pictures outside the boxes, or leave them out (default: plain)",
    )
    add(
        "--robustness-photos",
        type=int,
        default=ROBUSTNESS_PHOTOS,
        metavar="N",
        help="photos to spoil with --weights, 15 times each; 0 skips it (default: %(default)s)",
    )
    add("--device", default="auto", help="where --weights runs: auto, cpu or cuda (default: auto)")


def run(args: argparse.Namespace) -> int:
    """Evaluate. Returns 1 if it predicted and some photos could not be read."""
    if not args.predictions and not args.weights:
        raise OrdinalRCNNError("There is nothing to score. Give --predictions, --weights or both.")
    dataset = load_dataset(args.dataset)
    truth = dataset.split(args.split)
    predictor = load_predictor(args.weights, device=args.device) if args.weights else None
    args.output.mkdir(parents=True, exist_ok=True)
    predictions = args.predictions
    if predictor and not predictions:
        pair_classes(truth, predictor.header(truth.root))
        predictions = predictor.predict_split(truth)
        predictions.save(args.output / FILE_NAME)

    scores = evaluate_predictions(
        dataset,
        args.split,
        predictions,
        output=args.output,
        against=args.against,
        images=args.images,
        coco_labels=args.coco_labels,
        score_threshold=args.score_threshold,
        grade_tolerance=args.grade_tolerance,
        resamples=args.resamples,
        crops=args.crops,
        predictor=predictor,
        robustness_photos=args.robustness_photos,
        network_cost=_network_cost,
    )
    paragraphs = [textwrap.fill(paragraph, 100) for paragraph in scores["summary"]]
    print(format_scores(scores), *_more_tables(scores), *paragraphs, sep="\n\n")
    print(f"\nWrote {args.output / SCORES_NAME} and {args.output / REPORT_NAME}", flush=True)
    for warning in scores["warnings"]:
        logger.warning("warning: %s", warning)
    return 1 if not args.predictions and scores["failed_photos"] else 0


def _network_cost(predictor: Predictor, photos: Sequence[Path]) -> dict[str, float]:
    from ..engine.cost import network_cost

    return network_cost(predictor, photos)


def _more_tables(scores: Mapping[str, Any]) -> list[str]:
    tables = []
    if against := scores["against"]:
        rows = [
            [
                name,
                *(
                    format_figure(name, against[k][name]["value"])
                    for k in ("own_figures", "figures")
                ),
                format_estimate(name, row, signed=True),
                "" if row["low"] is None else row["verdict"],
            ]
            for name, row in against["difference"].items()
            if row["value"] is not None
        ]
        tables.append(format_table(["", "this", "other", "difference (95% interval)", ""], rows))
    if given := scores["true_box_grades"]:
        row = [given["boxes"], *(format_figure(name, given[name]) for name in GRADE_FIGURES)]
        tables.append(format_table(["true boxes graded", *GRADE_FIGURES], [row]))
    if robustness := scores["robustness"]:
        name = "MAE" if scores["whole_photo"] else "gAP"
        rows = [
            [change, *(format_figure(name, step[name]) for step in [robustness["clean"], *steps])]
            for change, steps in robustness["corruptions"].items()
        ]
        title = f"{name} on {robustness['photos']} photos"
        tables.append(format_table([title, "none", "mild", "medium", "severe"], rows))
    if cost := scores["cost"]:
        line = f"Latency: {cost['latency_ms']:.0f} ms a photo."
        if cost["parameters"] is not None:
            line += (
                f" {cost['parameters'] / 1e6:.1f} M parameters, {cost['flops'] / 1e9:.1f} GFLOPs."
            )
        tables.append(line)
    return tables
