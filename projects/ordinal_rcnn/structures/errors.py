"""The one error type for bad input, and helpers that word it."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

_TRAINING_MODULES = {"torch", "torchvision", "detectron2", "fvcore", "timm", "onnx", "cv2"}


class OrdinalRCNNError(Exception):
    """Input was refused. The message names the file, the value and the fix."""


class ModelError(OrdinalRCNNError):
    """A model is broken. It must not be used, because it would find no dirt anywhere."""

    def __init__(self, path: object, fault: str) -> None:
        super().__init__(path, fault)

    def __str__(self) -> str:
        path, fault = self.args
        return (
            f"The model {path or 'in memory'} is broken: {fault}. Its training diverged or its "
            "file is damaged. Use an earlier checkpoint, or copy it again."
        )


def suggest(value: str, choices: Iterable[str]) -> str:
    """Return a sentence with the choice nearest to a mistyped value, or with all the choices."""
    choices = list(choices)
    nearest = difflib.get_close_matches(value, choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {first_few(choices, 20)}."


def first_few(items: Sequence[object], limit: int = 5) -> str:
    """Join the first items for a message, and count the rest."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


@contextmanager
def validating(source: object) -> Iterator[None]:
    """Turn pydantic's errors about the contents of `source` into a short `OrdinalRCNNError`."""
    from pydantic import ValidationError  # `ordinal` imports this module, and needs torch alone

    try:
        yield
    except ValidationError as error:
        lines = [f"{source} is not valid; correct these entries:"]
        for fault in error.errors(include_url=False)[:5]:
            where = ".".join(str(part) for part in fault["loc"]) or "top level"
            value = fault["input"]
            found = f" (found {value!r:.60})" if isinstance(value, str | int | float) else ""
            lines.append(f"  {where}: {fault['msg'].removeprefix('Value error, ')}{found}")
        raise OrdinalRCNNError("\n".join(lines)) from None


def import_extra(module: str, extra: str) -> Any:
    """Import a module that only an extra installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise OrdinalRCNNError(
            f'Cannot import {module}: {error}. Run `pip install ".[{extra}]"` in a checkout of '
            "Ordinal R-CNN."
        ) from None


@contextmanager
def needs_detectron2(task: str) -> Iterator[None]:
    """Wrap imports of torch-side modules, so that a plain install says how to get them."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _TRAINING_MODULES:
            raise
        raise OrdinalRCNNError(
            f"{task} needs {error.name}, which is not installed. Run `make env` in a checkout of "
            'Ordinal R-CNN, or `pip install ".[train]"` there in an environment with Detectron2. '
            "An exported .onnx model predicts without it."
        ) from None
