"""Look up the catalogue of public datasets."""

from dataclasses import dataclass
from pathlib import Path

from ...datasets.catalogue import BUILT_IN
from ...datasets.catalogue.entries import Entry, entries
from ...datasets.catalogue.layout import datasets_folder
from ...structures.errors import OrdinalRCNNError, suggest


@dataclass(frozen=True)
class Listing:
    """Some of the catalogue's entries, and the splits of each built-in name that `folder` holds."""

    entries: tuple[Entry, ...]
    on_disk: dict[str, tuple[str, ...]]
    folder: Path


def list_datasets(name: str | None = None) -> Listing:
    """Return the whole catalogue, or one entry."""
    known = {entry.name: entry for entry in entries()}
    if name is not None:
        if name not in known:
            raise OrdinalRCNNError(f"The catalogue has no {name!r}. {suggest(name, known)}")
        known = {name: known[name]}
    specs = {name: BUILT_IN[name].find() for name in known if name in BUILT_IN}
    on_disk = {name: tuple(spec.splits) if spec else () for name, spec in specs.items()}
    return Listing(tuple(known.values()), on_disk, datasets_folder())
