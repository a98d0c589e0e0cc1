"""Which vehicle a photo shows: from a manifest, or from the photo's name."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import OrdinalRCNNError
from .storage import PathLike
from .tables import fold, read_table, tidy


def photo_name(text: PathLike) -> str:
    """Return a photo's path in NFC, with forward slashes and no `./`."""
    text = unicodedata.normalize("NFC", str(text)).strip().replace("\\", "/")
    start = "/" if text.startswith("/") else ""
    return start + "/".join(part for part in text.split("/") if part not in ("", "."))


def path_endings(name: str) -> list[str]:
    """Return `a/b/c`, `b/c` and `c` for the path `a/b/c`."""
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def vehicle_of(file_name: str, patterns: Sequence[str] = ()) -> str:
    """Return the vehicle that a photo's name gives.

    The first pattern found in the base name, or else in the whole relative path, gives its
    capture groups (or all that it matched). Failing that, Roboflow's copies of one photo share
    the stem before `.rf.`, and any other photo stands alone under its own `file_name`.
    """
    base = file_name.rpartition("/")[2]
    for pattern in patterns:
        if match := re.search(pattern, base) or re.search(pattern, file_name):
            return "-".join(filter(None, match.groups())) or match[0] or file_name
    stem, roboflow, _ = base.partition(".rf.")
    return stem if roboflow else file_name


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
        self._by_name = {row.file_name.casefold(): row for row in self.rows}
        self._by_name |= {row.file_name: row for row in self.rows}
        for row in self.rows:
            if row.file_name.startswith("../"):
                self._by_name[photo_name((path.parent / row.file_name).resolve())] = row

    def find(self, photo: PathLike) -> ManifestRow | None:
        """Return the row whose name is the longest ending of a photo's path, if there is one."""
        for ending in path_endings(photo_name(photo)):
            if row := self._by_name.get(ending) or self._by_name.get(ending.casefold()):
                return row
        return None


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
    return Manifest(table.path, rows.values())
