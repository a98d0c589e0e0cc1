"""One reader for each format. Each module's `read(source)` returns raw `Labels`."""

from importlib import import_module

from ..raw import Labels
from ..spec import Source


def read_source(source: Source) -> Labels:
    """Read a source with its format's reader."""
    return import_module(f"{__name__}.{source.format}").read(source)
