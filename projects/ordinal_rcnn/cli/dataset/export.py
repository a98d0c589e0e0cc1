"""`dataset export`: a split as COCO with grades, or predictions as pre-annotations."""

import argparse
import logging
from pathlib import Path

from ...annotations import count_table, load_dataset
from ...annotations.writers import preannotations
from ...annotations.writers.coco import coco_document
from ...core.errors import OrdinalRCNNError, first_few
from ...core.predictions import Predictions
from ...core.storage import write_json

logger = logging.getLogger(__name__)

_PREDICTION_FLAGS = ("format", "score_threshold", "limit", "url_prefix")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("dataset", nargs="?", help="a spec file or a built-in name")
    source.add_argument("--predictions", nargs="+", metavar="P", help="what `predict` wrote")
    parser.add_argument("--split", help="the dataset's split to write as COCO")
    parser.add_argument("--output", type=Path, required=True, metavar="F", help="the file to write")
    flags = parser.add_argument_group("with --predictions")
    flags.add_argument("--format", choices=["cvat", "label_studio"], help="the tool to write for")
    flags.add_argument(
        "--score-threshold",
        type=float,
        metavar="T",
        help="draw detections that score T or more (default: a calibrated model's thresholds, "
        f"or {preannotations.DEFAULT_SCORE_THRESHOLD})",
    )
    flags.add_argument("--limit", type=int, metavar="N", help="keep the N least certain photos")
    flags.add_argument(
        "--url-prefix",
        metavar="URL",
        help="what Label Studio needs before a photo's file name to show it "
        f"(default: {preannotations.LOCAL_FILES_URL})",
    )


def run(args: argparse.Namespace) -> int:
    if args.output.is_dir():
        raise OrdinalRCNNError(f"--output {args.output} is a folder. Name the file to write.")
    return _export_predictions(args) if args.predictions else _export_split(args)


def _export_split(args: argparse.Namespace) -> int:
    for flag in _PREDICTION_FLAGS:
        if getattr(args, flag) is not None:
            raise OrdinalRCNNError(
                f"--{flag.replace('_', '-')} is for --predictions; a split is written as COCO."
            )
    dataset = load_dataset(args.dataset)
    if args.split is None and len(dataset.split_names) > 1:
        raise OrdinalRCNNError(f"Choose a --split from: {', '.join(dataset.split_names)}.")
    split = dataset.split(args.split or dataset.split_names[0])
    sources = [source for name in dataset.split_names for source in dataset.spec.sources(name)]
    _spare(args.output, [dataset.path, *(source.annotations for source in sources)])
    write_json(args.output, coco_document(split), indent=None)
    print(count_table(split))
    print(f"Wrote {args.output}. Its file names are relative to {split.root}.")
    return 1 if split.unreadable else 0


def _export_predictions(args: argparse.Namespace) -> int:
    if args.format is None or args.split:
        raise OrdinalRCNNError("--predictions takes --format cvat or label_studio, and no --split.")
    if args.limit is not None and args.limit < 1:
        raise OrdinalRCNNError(f"--limit is {args.limit}. Give 1 or more.")
    if not 0 <= (args.score_threshold or 0) <= 1:
        raise OrdinalRCNNError(f"--score-threshold is {args.score_threshold}. Give 0 to 1.")
    _spare(args.output, [Path(path) for path in args.predictions])
    predictions = Predictions.load(*args.predictions)
    tasks = preannotations.review_queue(predictions, args.score_threshold)[: args.limit]
    if args.format == "cvat":
        written = preannotations.write_cvat(args.output, tasks, predictions)
    else:
        prefix = preannotations.LOCAL_FILES_URL if args.url_prefix is None else args.url_prefix
        written = preannotations.write_label_studio(args.output, tasks, predictions, prefix)
    boxes = sum(len(task.detections) for task in tasks)
    print(f"{boxes:,} boxes on {len(tasks):,} of {len(predictions.images):,} photos:")
    for path, purpose in written.items():
        print(f"  {path}: {purpose}")
    if failed := [photo.file_name for photo in predictions.images if photo.error is not None]:
        logger.warning("Left out because they could not be read: %s", first_few(failed))
    return 1 if failed else 0


def _spare(output: Path, inputs: list[Path | None]) -> None:
    if any(path and path.resolve() == output.resolve() for path in inputs):
        raise OrdinalRCNNError(f"--output {output} is one of the inputs. Choose another file.")
