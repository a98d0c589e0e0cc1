"""The one CSV reader, for tables as spreadsheets save them and people type them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from .errors import OrdinalRCNNError, first_few
from .storage import PathLike, as_path, read_text

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 30
_ESCAPED_FORMULAS = ("'=", "'+", "'-", "'@")  # as `write_csv` leaves them

Required = Sequence[str | tuple[str, ...]]
"""The columns that a table must have. A tuple holds the names that one column may go by."""


def tidy(text: str) -> str:
    """Return a name in NFC, with single spaces inside it and none around it."""
    return " ".join(unicodedata.normalize("NFC", text).split())


@lru_cache(maxsize=4096)
def fold(text: str) -> str:
    """Return the key under which names that differ in case, spacing or Unicode form are equal."""
    return tidy(unicodedata.normalize("NFKC", text)).casefold()


def column_key(name: str) -> str:
    """Return the key under which `File Name`, `filename` and `file_name` are one column."""
    return re.sub(r"[\s_-]", "", fold(name))


@dataclass(frozen=True)
class Table:
    """A table's header, and each row as its line number and its cells by column name."""

    path: Path
    header: tuple[str, ...]
    rows: list[tuple[int, dict[str, str]]]

    def column(self, *names: str) -> str | None:
        """Return the header's own spelling of the first of these columns that it has."""
        spellings = {column_key(own): own for own in self.header}
        keys = map(column_key, names)
        return next((spellings[key] for key in keys if key in spellings), None)

    def number(self, line: int, column: str, cell: str) -> float:
        """Read a cell as a number, with a decimal point or a decimal comma."""
        text = unicodedata.normalize("NFKC", cell)
        if "," in text and re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
            raise OrdinalRCNNError(
                f"{self.path}, line {line}: {column} is {cell!r}, where the comma could mark "
                "thousands or decimals. Save numbers with a decimal point and no other separator."
            )
        try:
            if math.isfinite(number := float(text.replace(",", "."))):
                return number
        except ValueError:
            pass
        raise OrdinalRCNNError(
            f"{self.path}, line {line}: {column} is {cell!r:.60}, not a number. Correct it."
        )


def read_table(path: PathLike, required: Required, encoding: str = "utf-8-sig") -> Table:
    """Read a table whose cells are separated by commas, semicolons, tabs or bars.

    The header is the first row that has all the `required` columns; that also decides the
    delimiter, and skips a title. Empty rows and repeats of the header are skipped, and cells are
    stripped.
    """
    path = as_path(path)
    text = read_text(path, encoding)
    try:
        delimiter, header_line, header = _find_header(path, text, required)
        rows = []
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if reader.line_num <= header_line or not any(cells) or cells == header:
                continue
            if any(cells[len(header) :]) or any("\n" in cell for cell in cells):
                _check_row(path, reader.line_num, cells, header, delimiter)
            cells = [cell[1:] if cell.startswith(_ESCAPED_FORMULAS) else cell for cell in cells]
            cells += [""] * (len(header) - len(cells))
            rows.append((reader.line_num, dict(zip(header, cells, strict=False))))
    except csv.Error as error:
        raise OrdinalRCNNError(f"{path} is not a valid table: {error}. Check its quotes.") from None
    return Table(path, tuple(filter(None, header)), rows)


def _find_header(path: Path, text: str, required: Required) -> tuple[str, int, list[str]]:
    """Return the delimiter, the header's line number and its cells."""
    choices = [(names,) if isinstance(names, str) else names for names in required]
    lines = list(islice(io.StringIO(text), _HEADER_SEARCH_LINES))
    for number, line in enumerate(lines, 1):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [tidy(cell) for cell in cells]
            keys = [column_key(name) for name in header if name]
            if not all(set(keys).intersection(map(column_key, names)) for names in choices):
                continue
            if repeated := [name for name in header if keys.count(column_key(name)) > 1]:
                raise OrdinalRCNNError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
            return delimiter, number, header
    first = next((line.strip() for line in lines if line.strip()), "")
    wanted = first_few([names[0] for names in choices], 10)
    raise OrdinalRCNNError(
        f"{path} has no header row with {wanted}; it starts with {first[:100]!r}. "
        "Name the columns so."
    )


def _check_row(path: Path, line: int, cells: list[str], header: list[str], delimiter: str) -> None:
    if any(cells[len(header) :]):
        raise OrdinalRCNNError(
            f"{path}, line {line}: {len(cells)} cells under {len(header)} columns. "
            f"Put quotes around a cell that holds {delimiter!r}."
        )
    # An unclosed quote swallows the rows after it into one cell.
    if any("\n" in cell and cell.count(delimiter) >= max(len(header) - 1, 1) for cell in cells):
        raise OrdinalRCNNError(
            f"{path}: a cell that ends on line {line} holds whole rows. Close its quote."
        )
