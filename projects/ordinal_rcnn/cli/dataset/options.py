"""Flags of the form NAME=VALUE."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ...core.errors import OrdinalRCNNError

Value = TypeVar("Value")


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
