"""`dataset export`: a split as COCO with grades, or predictions as pre-annotations."""

import argparse
import logging
from pathlib import Path

from ...commands.dataset.export import export_split, export_tasks
from ...datasets import count_table
from ...datasets.writers import preannotations
from ...structures.errors import OrdinalRCNNError, first_few
from ...structures.names import photo_name
from ...structures.wording import counted
from ..flags import local_path

logger = logging.getLogger(__name__)

_OPTIONS = ("score_threshold", "limit", "url_prefix", "policy", "labelled", "gather")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("dataset", nargs="?", help="a spec file or a built-in name")
    source.add_argument("--predictions", nargs="+", metavar="P", help="what `predict` wrote")
    parser.add_argument("--split", help="the dataset's split to write as COCO")
    parser.add_argument(
        "--output", type=local_path, required=True, metavar="F", help="the file to write"
    )
    flags = parser.add_argument_group("with --predictions")
    flags.add_argument("--format", choices=["cvat", "label_studio"], help="the tool to write for")
    flags.add_argument(
        "--score-threshold",
        type=float,
        metavar="T",
        help="draw detections that score T or more (default: a calibrated model's thresholds, "
        f"or {preannotations.DEFAULT_SCORE_THRESHOLD}, and each photo's most doubtful one)",
    )
    flags.add_argument(
        "--limit", type=int, metavar="N", help="keep the N photos most worth labelling"
    )
    flags.add_argument(
        "--gather", type=local_path, metavar="DIR", help="copy the photos to a new folder"
    )
    flags.add_argument("--labelled", metavar="DATASET", help="leave out this dataset's photos")
    flags.add_argument("--policy", metavar="F", help="take the limits of a usable photo from it")
    flags.add_argument(
        "--url-prefix",
        metavar="URL",
        help="what Label Studio needs before a photo's file name to show it "
        f"(default: {preannotations.LOCAL_FILES_URL}FOLDER/, or the photos' bucket)",
    )


def run(args: argparse.Namespace) -> int:
    if args.output.is_dir():
        raise OrdinalRCNNError(f"--output {args.output} is a folder. Name the file to write.")
    return _export_predictions(args) if args.predictions else _export_split(args)


def _export_split(args: argparse.Namespace) -> int:
    for flag in ("format", *_OPTIONS):
        if getattr(args, flag) is not None:
            raise OrdinalRCNNError(
                f"--{flag.replace('_', '-')} is for --predictions; a split is written as COCO."
            )
    result = export_split(args.dataset, args.output, args.split)
    print(count_table(result.split))
    _print_files(f"File names are relative to {photo_name(result.split.root)}:", result.files)
    return 1 if result.split.unreadable else 0


def _export_predictions(args: argparse.Namespace) -> int:
    if args.format is None or args.split:
        raise OrdinalRCNNError("--predictions takes --format cvat or label_studio, and no --split.")
    options = {name: getattr(args, name) for name in _OPTIONS}
    result = export_tasks(args.predictions, args.output, args.format, **options)
    boxes = sum(len(task.detections) for task in result.tasks)
    _print_files(
        f"{counted(boxes, 'box')} on {len(result.tasks):,} of {counted(result.photos, 'photo')}:",
        result.files,
    )
    if args.labelled:
        print(f"Left out {counted(result.labelled, 'photo')} that {args.labelled} has labels for.")
    verb = "Left out" if args.limit else "Put last"
    for reason, names in result.set_aside.items():
        print(f"{verb}, as {reason}: {first_few(names)}.")
    if result.unread:
        logger.warning("Left out because they could not be read: %s", first_few(result.unread))
    return 1 if result.unread else 0


def _print_files(title: str, files: dict[Path, str]) -> None:
    print(title, *(f"  {path}: {purpose}" for path, purpose in files.items()), sep="\n")
