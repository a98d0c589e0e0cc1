"""Flags that several commands share."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from ..structures.errors import OrdinalRCNNError
from ..structures.predictions import DEFAULT_SCORE_THRESHOLD

Value = TypeVar("Value")


def local_path(text: str) -> Path:
    """Read a flag that takes no URL. `Path` would turn `s3://fleet` into a folder named `s3:`."""
    if re.match(r"\w\w+://", text):
        raise ArgumentTypeError(f"{text} is a URL. Give a path on this machine")
    return Path(text)


def add_redact(parser: ArgumentParser) -> None:
    """Add `--redact`, which every command that shows photos has."""
    parser.add_argument(
        "--redact",
        nargs="*",
        metavar="CLASS",
        help="blur the pictures outside their boxes, and blank the classes named here",
    )


def add_group(parser: ArgumentParser) -> None:
    """Add `--group`."""
    parser.add_argument(
        "--group",
        action="append",
        default=[],
        metavar="PATTERN",
        help="a regular expression that finds the vehicle in a photo's name; may be repeated",
    )


def add_device(parser: ArgumentParser) -> None:
    """Add `--device`."""
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda (default: auto)")


def add_predictor(parser: ArgumentParser) -> None:
    """Add the options of `load_predictor`."""
    parser.add_argument(
        "--score-threshold",
        type=float,
        default=DEFAULT_SCORE_THRESHOLD,
        metavar="T",
        help="keep what scores this or more (default: %(default)s)",
    )
    add_device(parser)
    parser.add_argument("--threads", type=int, metavar="N", help="cores to use (default: all)")


def named_values(
    flag: str, words: Sequence[str], kind: Callable[[str], Value], example: str
) -> dict[str, Value]:
    """Read words such as `train=200`, each with another name."""
    values: dict[str, Value] = {}
    for word in words:
        name, _, value = word.partition("=")
        if name in values:
            raise OrdinalRCNNError(f"{flag} names {name!r} twice. Keep one.")
        try:
            values[name] = kind(value)
        except ValueError:
            raise OrdinalRCNNError(f"Cannot read {flag} {word}. Write {flag} {example}.") from None
    return values
