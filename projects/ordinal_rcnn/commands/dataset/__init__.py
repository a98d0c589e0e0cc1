"""The subcommands of `dataset`, one module each."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, TypeVar

from cyclopts import Parameter

from ...structures.errors import OrdinalRCNNError
from ...structures.storage import PathLike

Value = TypeVar("Value")

DatasetPath = Annotated[PathLike, Parameter(help="A spec file, its folder, or a built-in name.")]


def parse_pairs(
    flag: str, words: Mapping[str, Value] | Sequence[str], kind: Callable[[str], Value]
) -> dict[str, Value]:
    """Parse words such as `train=70`. Python callers may give the dictionary itself."""
    if isinstance(words, Mapping):
        return dict(words)
    values: dict[str, Value] = {}
    for word in words:
        name, _, value = word.partition("=")
        if name in values:
            raise OrdinalRCNNError(f"{flag} names {name!r} twice. Keep one.")
        try:
            values[name] = kind(value)
        except ValueError:
            raise OrdinalRCNNError(
                f"Cannot read {flag} {word}. Write {flag} train=70 val=30."
            ) from None
    return values
