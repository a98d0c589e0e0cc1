"""`predict`: find and grade regions in photos, and write the predictions file."""

import argparse
import logging
import re

from tabulate import tabulate

from ..commands.predict import predict
from ..inference.long_run import CSV_NAME, Summary
from ..structures.errors import first_few
from ..structures.grades import level_names
from ..structures.run_folder import FILE_NAME
from ..structures.storage import as_path
from ..structures.wording import counted
from .flags import add_group, add_predictor

logger = logging.getLogger(__name__)

_ERRORS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    parser.add_argument("--weights", required=True, help="a .pth or .onnx model, or its URL")
    parser.add_argument("--output", required=True, metavar="DIR", help="a folder or its URL")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--input", nargs="+", metavar="PATH", help="photos, folders, a CSV manifest, or their URLs"
    )
    source.add_argument("--dataset", help="a spec file or a built-in name")
    parser.add_argument("--split", help="the split of --dataset")
    add_group(parser)
    parser.add_argument("--resume", action="store_true", help="go on where a run stopped")
    parser.add_argument(
        "--shard", type=_part, metavar="I/N", help="do part I of N; count from 0 or from 1"
    )
    add_predictor(parser)
    parser.add_argument(
        "--ray", metavar="ADDRESS", help="predict on a running Ray cluster: HOST:PORT or auto"
    )


def run(args: argparse.Namespace) -> int:
    """Predict. Returns 1 if some photos could not be read."""
    summary = predict(
        args.weights,
        args.output,
        paths=args.input or (),
        patterns=args.group,
        dataset=args.dataset,
        split=args.split,
        score_threshold=args.score_threshold,
        resume=args.resume,
        part=args.shard,
        device=args.device,
        threads=args.threads,
        ray=args.ray,
    )
    _print_summary(summary)
    output = as_path(args.output)
    print(f"Wrote {output / FILE_NAME} and {output / CSV_NAME}")
    if skipped := [f"{each.file_name} ({each.reason})" for each in summary.header.passed_over]:
        logger.info("Passed over: %s.", first_few(skipped, 3))
    if summary.errors:
        logger.warning(
            "%d of %d photos could not be read, and have their `error` in both files:\n  %s",
            len(summary.errors),
            summary.photos,
            "\n  ".join(summary.errors[:_ERRORS_SHOWN]),
        )
    return 1 if summary.errors else 0


def _part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", text)
    if not match or int(match[1]) > int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a part such as 2/8, with I up to N")
    # Part 0 is part N, so that a job array may count from either end.
    return int(match[1]) or int(match[2]), int(match[2])


def _print_summary(summary: Summary) -> None:
    header = summary.header
    earlier = f", {summary.resumed} of them from the earlier run" if summary.resumed else ""
    levels = (f"{summary.levels[name]} {name}" for name in level_names(header.grades))
    print(f"{counted(summary.photos, 'photo')}{earlier}: {', '.join(levels)}.")
    print(f"Regions that score {header.score_threshold:g} or more:")
    grades: dict[int | None, str] = dict(enumerate(header.grades))
    if header.ungraded_classes:
        grades[None] = "no grade"
    rows = [[name, *(summary.regions[name, grade] for grade in grades)] for name in header.classes]
    print(tabulate(rows, ["class", *grades.values()], disable_numparse=[0]))
