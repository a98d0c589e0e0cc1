"""The `ordinal-rcnn` command.

Each command is a module with `add_arguments(parser)` and `run(args)`, which returns the exit
code: 0 when done, 1 when done but some input failed. An `OrdinalRCNNError` exits with 2. Only
the chosen command's module is imported, and it imports torch only inside `run`.
"""

import argparse
import io
import logging
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module

from .. import __version__
from ..structures.errors import OrdinalRCNNError, needs_detectron2

COMMANDS = {
    "train": "Train a model, or score a checkpoint",
    "distill": "Train a small, fast model from a large one",
    "predict": "Find and grade regions in photos",
    "serve": "Give a verdict for each upload over HTTP, and show the depot its list",
    "depot": "Load a run into the depot's list, or export what staff graded",
    "visualize": "Draw predictions or labels on photos",
    "evaluate": "Score predictions against the truth and write a report",
    "dataset": "Register, check, split, export or make a dataset",
    "compare": "Compare ordinal methods, or the values of any config key",
    "calibrate": "Fit grade intervals and score thresholds, and store them in a model",
    "decide": "Turn predictions and a policy into a verdict for each vehicle",
    "drift": "Compare two batches of predictions, with no labels",
    "export": "Write a checkpoint as one ONNX file",
}

DATASET_COMMANDS = {
    "list": "Print the catalogue of public datasets",
    "init": "Recognise an export's format and write a draft spec",
    "check": "Find broken photos, doubtful labels and leaks between splits",
    "suspects": "List the grades that are most likely wrong",
    "split": "Split a dataset so that no vehicle or copy is on both sides",
    "export": "Write a split as COCO, or predictions as pre-annotations",
    "merge": "Merge a labelling tool's corrected export into a dataset",
    "outline": "Outline the vehicles in a sample of the photos with published models",
    "synthesize": "Make photos with graded synthetic dirt",
}


def _add_commands(
    parser: argparse.ArgumentParser, package: str, commands: Mapping[str, str], words: Sequence[str]
) -> None:
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in commands.items():
        subparser = subparsers.add_parser(
            name, help=summary, description=f"{summary}.", allow_abbrev=False
        )
        if not words or words[0] != name:
            continue
        if name == "dataset":
            _add_commands(subparser, f"{package}.dataset", DATASET_COMMANDS, words[1:])
        else:
            module = import_module(f"{package}.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run, command=name)


def build_parser(words: Sequence[str]) -> argparse.ArgumentParser:
    """Build the parser, with the flags of the command that `words` starts with."""
    parser = argparse.ArgumentParser(
        prog="ordinal-rcnn", description="Detect regions and give each an ordered grade."
    )
    parser.add_argument("--version", action="version", version=__version__)
    _add_commands(parser, __name__, COMMANDS, words)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on stderr: a name that the console cannot show is spelled out, and ends nothing.
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser(words).parse_args(words)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("ordinal_rcnn").setLevel(logging.INFO)
    try:
        with needs_detectron2(f"`{args.command}`"):
            return args.run(args)
    except (OrdinalRCNNError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except RuntimeError as error:
        if not str(error).startswith("Symlink loop"):  # from `Path.resolve`, before Python 3.13
            raise
        print(f"error: {error}. Correct the link.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
