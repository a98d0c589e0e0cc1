"""The `ordinal-rcnn` command line. cyclopts derives each command's flags from its function."""

import io
import logging
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import Any, TextIO

from cyclopts import App, CycloptsError, Parameter

from . import __version__
from .structures.errors import OrdinalRCNNError, needs_detectron2
from .structures.wording import escape_controls

COMMANDS = {
    "label": "label:label",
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
    "depot backup": "backup:backup",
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
    "depot": "Load a run into the depot's list, export what staff graded, or back up the store.",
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
    _protect_terminal()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("ordinal_rcnn").setLevel(logging.INFO)
    try:
        with needs_detectron2("This command"):
            command, arguments, _ = build_app(words).parse_args(
                words, exit_on_error=False, print_error=False
            )
            result = command(*arguments.args, **arguments.kwargs)
    except (CycloptsError, OrdinalRCNNError, OSError) as error:
        _show(f"error: {error}", sys.stderr)
        return 2
    except RuntimeError as error:
        if not str(error).startswith("Symlink loop"):  # from `Path.resolve`, before Python 3.13
            raise
        _show(f"error: {error}. Correct the link.", sys.stderr)
        return 2
    except KeyboardInterrupt:
        _show("Interrupted.", sys.stderr)
        return 130
    if result is not None and (summary := str(result)):
        _show(summary, sys.stdout)
    return getattr(result, "exit_code", 0)


def _protect_terminal() -> None:
    """Escape what a user's file name could do to the terminal, in logs and tracebacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the console cannot encode is escaped, as it is on stderr.
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.setLogRecordFactory(_EscapedRecord)  # a formatter would cover one handler only
    sys.excepthook = lambda _, error, __: _show(_traceback_of(error), sys.stderr)


class _EscapedRecord(logging.LogRecord):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.exc_info and (error := self.exc_info[1]):
            self.exc_text = escape_controls(_traceback_of(error))

    def getMessage(self) -> str:
        return escape_controls(super().getMessage())


def _traceback_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(error)).rstrip()


def _show(text: str, stream: TextIO) -> None:
    print(escape_controls(text), file=stream)
