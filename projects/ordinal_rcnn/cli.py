"""The `ordinal-rcnn` command line. cyclopts derives each command's flags from its function."""

import io
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from cyclopts import App, CycloptsError, Parameter

from . import __version__
from .structures.errors import OrdinalRCNNError, needs_detectron2

COMMANDS = {
    "train": "train:train",
    "distill": "distill:distill",
    "calibrate": "calibrate:calibrate",
    "export": "export:export",
    "predict": "predict:predict",
    "visualize": "visualize:visualize",
    "evaluate": "evaluate:evaluate",
    "compare": "compare:compare",
    "decide": "decide:decide",
    "drift": "drift:drift",
    "serve": "serve:serve",
    "depot load": "depot:load",
    "depot export": "depot:export",
    "dataset init": "dataset.init:init",
    "dataset check": "dataset.check:check",
    "dataset split": "dataset.split:split",
    "dataset suspects": "dataset.suspects:suspects",
    "dataset export": "dataset.export:export",
    "dataset merge": "dataset.merge:merge",
    "dataset outline": "dataset.outline:outline",
    "dataset synthesize": "dataset.synthesize:synthesize",
    "dataset list": "dataset.list:list_datasets",
}
"""Each command's `module:function` in the `commands` package."""

_GROUPS = {
    "depot": "Load a run into the depot's list, or export what staff graded.",
    "dataset": "Describe, check, split, export or make a dataset.",
}


def build_app(words: Sequence[str] = ()) -> App:
    """Build the parser. If `words` start with a command, only that one is imported."""
    app = App(
        name="ordinal-rcnn",
        help="Detect regions and give each an ordered grade.",
        version=__version__,
        default_parameter=Parameter(
            negative=(), json_list=False, json_dict=False, allow_repeating=True, metavar=""
        ),
    )
    for name, summary in _GROUPS.items():
        app.command(App(name=name, help=summary))
    chosen = [name for name in COMMANDS if name.split() == list(words[: len(name.split())])]
    for name in chosen or COMMANDS:
        module, function = COMMANDS[name].split(":")
        group, _, word = name.rpartition(" ")
        command = getattr(import_module(f"ordinal_rcnn.commands.{module}"), function)
        (app[group] if group else app).command(command, name=word)
    return app


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and print its result.

    Returns:
        The exit code: 0 when done, 1 when done but some input failed, and 2 for refused input.
    """
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the console cannot encode is escaped, as it is on stderr.
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("ordinal_rcnn").setLevel(logging.INFO)
    try:
        with needs_detectron2("This command"):
            command, arguments, _ = build_app(words).parse_args(
                words, exit_on_error=False, print_error=False
            )
            result = command(*arguments.args, **arguments.kwargs)
    except (CycloptsError, OrdinalRCNNError, OSError) as error:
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
    if result is not None and (summary := str(result)):
        print(summary)
    return getattr(result, "exit_code", 0)
