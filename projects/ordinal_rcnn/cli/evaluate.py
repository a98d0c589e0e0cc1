"""`evaluate`: score predictions against a split, and write scores.json and report.html."""

import argparse
import logging
import textwrap

from ..commands.evaluate import evaluate
from ..evaluation.bootstrap import RESAMPLES
from ..evaluation.model_checks import ROBUSTNESS_PHOTOS
from ..report.crops import CROP_MODES
from ..report.metric_text import format_scores
from ..report.score_tables import for_terminal
from .flags import add_device, add_redact

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    add = parser.add_argument
    add("--dataset", required=True, help="a spec file or a built-in name")
    add("--split", required=True, help="the split that holds the truth, such as val")
    add(
        "--predictions",
        nargs="+",
        metavar="P",
        help="a predictions file, all the parts of a sharded run, or COCO results",
    )
    add("--output", required=True, metavar="DIR")
    add("--against", nargs="+", metavar="P2", help="another model's predictions")
    add(
        "--weights",
        metavar="W",
        help="add true boxes' grades, robustness and cost; with no --predictions, predict too",
    )
    add("--images", metavar="DIR", help="the predicted photos' folder, if it has moved")
    add(
        "--coco-labels",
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
    add_redact(parser)
    add(
        "--robustness-photos",
        type=int,
        default=ROBUSTNESS_PHOTOS,
        metavar="N",
        help="photos to spoil with --weights, 15 times each; 0 skips it (default: %(default)s)",
    )
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    """Evaluate. Returns 1 if it predicted and some photos could not be read."""
    options = {name: value for name, value in vars(args).items() if name not in ("run", "command")}
    result = evaluate(**options)
    scores = result.scores
    paragraphs = [textwrap.fill(paragraph, 100) for paragraph in scores["summary"]]
    print(format_scores(scores), *for_terminal(scores), *paragraphs, sep="\n\n")
    print(f"\nWrote {', '.join(map(str, result.files))}", flush=True)
    for warning in scores["warnings"]:
        logger.warning("warning: %s", warning)
    return 1 if not args.predictions and scores["failed_photos"] else 0
