"""One reader for each format. Each module's `read(source)` returns raw `Labels`."""

from importlib import import_module

from ..raw import Labels
from ..spec import Source
from .label_files import add_spellings
from .subsets import select


def read_source(source: Source) -> Labels:
    """Read a source with its format's reader."""
    labels = import_module(f"{__name__}.{source.format}").read(source)
    for photo in labels.photos:
        add_spellings(photo)
    return select(labels, source)
