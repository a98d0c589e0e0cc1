"""The table that says which photos there should be, and what is known of each."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from .errors import OrdinalRCNNError
from .names import PhotoIndex, photo_name
from .storage import PathLike, as_path
from .tables import fold, read_table, tidy


@dataclass(frozen=True, slots=True)
class ManifestRow:
    """One photo of a manifest. `vehicle` is empty where the table gives none."""

    file_name: str
    vehicle: str
    columns: Mapping[str, str]
    """The other columns, under their names in lower case."""


class Manifest:
    """A table of photos: `file_name`, and optionally `vehicle` and any other columns."""

    def __init__(self, path: Path, rows: Iterable[ManifestRow]) -> None:
        self.path, rows = path, tuple(rows)
        self.rows = tuple(row for row in rows if row.file_name)
        self.photoless = tuple(row for row in rows if not row.file_name)
        """Rows that name a vehicle of which there is no photo."""

    def match(self, keys: Iterable[str], root: PathLike | None = None) -> dict[str, ManifestRow]:
        """Return the row of each photo that has one. A row that fits two photos is refused."""
        keys = dict.fromkeys(keys)
        rows = {}
        for row in self.rows:
            name = row.file_name
            if name.startswith("../") and name not in keys:
                name = photo_name(os.path.normpath(self.path.absolute().parent / name))
            rows[name] = row
        pairs = PhotoIndex(keys, root).match(rows, self.path)
        return {key: rows[name] for name, key in pairs.items()}


def read_manifest(path: PathLike, encoding: str = "utf-8-sig") -> Manifest:
    """Read a manifest. Values that differ only in letter case take their first spelling."""
    table = read_table(path, ["file_name"], encoding)
    name_column, vehicle_column = table.column("file_name") or "", table.column("vehicle") or ""
    spellings: dict[tuple[str, str], str] = {}
    rows: dict[tuple[str, str], ManifestRow] = {}
    for line, cells in table.rows:
        name = photo_name(cells[name_column])
        values = {
            column: spellings.setdefault((column, fold(cells[column])), tidy(cells[column]))
            for column in table.header
            if column != name_column
        }
        vehicle = values.pop(vehicle_column, "")
        if not (name or vehicle):
            raise OrdinalRCNNError(f"{path}, line {line}: file_name is empty. Fill it in.")
        row = ManifestRow(name, vehicle, {fold(column): cell for column, cell in values.items()})
        if rows.setdefault((name, "" if name else vehicle), row) != row and name:
            raise OrdinalRCNNError(
                f"{path}, line {line}: {name} is listed again with other values. Keep one row, "
                "or, for two photos of one name, put each one's folder before it."
            )
    return Manifest(as_path(path), rows.values())
