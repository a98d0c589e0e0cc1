"""The one reader of tables: CSV as spreadsheets save it, workbooks and JSON Lines; and dates."""

import codecs
import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import dateutil.parser
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from .errors import OrdinalRCNNError, first_few
from .storage import PathLike, as_path, read_bytes, read_text

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", *_JSON_LINES_SUFFIXES, *_WORKBOOK_SUFFIXES)

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 30
_ESCAPED_FORMULAS = ("'=", "'+", "'-", "'@")  # as `write_csv` leaves them
_CODE_FENCE = re.compile(r"```\w*")  # around a table that was pasted from Markdown

_YEAR_FIRST = re.compile(r"(\d{4}) ?[-/.:년年] ?(\d\d?) ?[-/.:월月] ?(\d\d?)(?!\d)[.일日]?")
_SHORT_DATE = re.compile(r"(?<![\d:])(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)(?![\d:])\.?")
_EXCEL_DAY_ZERO = datetime(1899, 12, 30)
_TIME_RESPELLINGS = {
    r"\w요일|\(\w\)|\b(Uhr|klo?)\b\.?": " ",  # East Asian weekdays, and words for o'clock
    r" ?[시時时] ?(\d\d?) ?[분分]$": r":\1",
    r"(?:오전|午前|上午) ?(.*)": r" \1 AM",
    r"(?:오후|午後|下午) ?(.*)": r" \1 PM",
    r"(-\d\d,? +\d\d?)\.(\d\d)\b": r"\1:\2",  # 18.30, as in Finland and Denmark
    r"( \d\d?:\d\d)\.(\d\d)$": r"\1:\2",  # its seconds
    r"^(\d{8})_(\d{6})$": r"\1T\2",  # as in a phone's file names
    r"(?:GMT|UTC)(?=[-+])": "",  # dateutil takes GMT+2 for two hours behind
}
"""What dateutil cannot read, and what it can in its place. They are applied in order."""

Row = tuple[int, list[str]]
"""A line number, and that line's cells."""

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
    """Read a workbook, JSON Lines, or text whose cells are parted by `,`, `;`, `|` or tabs.

    The header is the first row that has all the `required` columns; that also decides the
    delimiter or the sheet, and skips a title. Empty rows and repeats of the header are skipped,
    and cells are stripped.
    """
    path = as_path(path)
    grids = _grids(path, encoding)
    choices = [(names,) if isinstance(names, str) else names for names in required]
    headers = {name: _find_header(grid.top, choices) for name, grid in grids.items()}
    found = {name: header for name, header in headers.items() if header}
    if not found:
        tops = (cells for grid in grids.values() for _, cells in grid.top if any(cells))
        raise OrdinalRCNNError(
            f"{path} has no header row with {first_few([names[0] for names in choices], 10)}; it "
            f"starts with {','.join(next(tops, []))[:100]!r}. Name the columns so."
        )
    if len(found) > 1 and path.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise OrdinalRCNNError(
            f"{path} has such a table on each of the sheets {first_few(list(found))}. Put all the "
            "rows on one sheet, or hide the sheets that are not to be read."
        )
    name = min(found, key=lambda name: (found[name][0], -len(found[name][1])))
    return _table(path, found[name], grids[name])


def top_rows(path: PathLike, encoding: str = "utf-8-sig") -> list[list[Row]]:
    """Return the rows among which a header is sought: of each sheet, or by each delimiter."""
    return [grid.top for grid in _grids(as_path(path), encoding).values()]


class _Grid(NamedTuple):
    """One way to read a file as rows: a sheet of it, or its text at one delimiter."""

    top: list[Row]
    rows: Iterable[Row]
    delimiter: str = ""


def _grids(path: Path, encoding: str) -> dict[str, _Grid]:
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        sheets = _read_sheets(path)
    elif path.suffix.lower() in _JSON_LINES_SUFFIXES:
        sheets = {"": _read_json_lines(path, encoding)}
    else:
        text = _read_delimited_text(path, encoding)
        lines = list(islice(io.StringIO(text), _HEADER_SEARCH_LINES))
        grids = {}
        for delimiter in _DELIMITERS:
            # Line by line, so that a stray quote in a title does not swallow the header.
            split = (next(_split_text(path, line, delimiter))[1] for line in lines)
            top = list(enumerate(split, 1))
            grids[delimiter] = _Grid(top, _split_text(path, text, delimiter), delimiter)
        return grids
    return {name: _Grid(rows[:_HEADER_SEARCH_LINES], rows) for name, rows in sheets.items()}


def _read_delimited_text(path: Path, encoding: str) -> str:
    """Excel's "Unicode Text" and Windows PowerShell save UTF-16, with a byte order mark."""
    try:
        return read_text(path, encoding)
    except OrdinalRCNNError:
        if not read_bytes(path).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise
    return read_text(path, "utf-16")


def _split_text(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise OrdinalRCNNError(f"{path} is not a valid table: {error}. Check its quotes.") from None


def _read_sheets(path: Path) -> dict[str, list[Row]]:
    """Return the rows of each sheet that is not hidden."""
    sheets = {}
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(path)))
        for about in workbook.sheets_metadata:
            if about.visible != SheetVisibleEnum.Visible:
                continue
            has_merges = path.suffix.lower() != ".ods"  # calamine does not read those of .ods
            sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=has_merges)
            values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            rows = [list(map(_cell_text, row)) for row in values]
            # A cell that is merged down, as a vehicle's beside its photos, holds for each row.
            for (top, column), (bottom, _) in (has_merges and sheet.merged_cell_ranges) or ():
                for row in rows[top + 1 : bottom + 1]:
                    row[column : column + 1] = rows[top][column : column + 1]
            sheets[about.name] = list(enumerate(rows, 1))
    except CalamineError as error:
        raise OrdinalRCNNError(
            f"{path} cannot be read as a workbook: {error}. Save it again with no password, or "
            "save the sheet as CSV."
        ) from None
    return sheets


def _read_json_lines(path: Path, encoding: str) -> list[Row]:
    """Return a row for each object, under a header of their keys. A nested key is `outer.inner`."""
    records = {}
    for number, line in enumerate(io.StringIO(read_text(path, encoding)), 1):
        try:
            records[number] = dict(_flatten(json.loads(line.strip() or "{}")))
        except (ValueError, AttributeError, RecursionError):
            raise OrdinalRCNNError(
                f"{path}, line {number} is not a JSON object. Give one on each line."
            ) from None
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [(line, [record.get(key, "") for key in header]) for line, record in records.items()]
    return [(0, header), *rows]


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, _cell_text(value)


def _cell_text(value: object) -> str:
    """Return a typed value as a CSV would hold it, with dates in ISO 8601."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, CellError):
        return value.value
    return "" if value is None else str(value)


def _find_header(rows: list[Row], choices: list[tuple[str, ...]]) -> Row | None:
    for line, cells in rows:
        keys = set(map(column_key, cells)) - {""}
        if keys and all(keys.intersection(map(column_key, names)) for names in choices):
            return line, list(map(tidy, cells))
    return None


def _table(path: Path, header_row: Row, grid: _Grid) -> Table:
    header_line, header = header_row
    keys = [column_key(name) for name in header if name]
    if repeated := [name for name in header if name and keys.count(column_key(name)) > 1]:
        raise OrdinalRCNNError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    rows = []
    for line, raw in grid.rows:
        cells = [cell.strip() for cell in raw]
        if line <= header_line or not any(cells) or cells == header:
            continue
        if _CODE_FENCE.fullmatch("".join(cells)):
            continue
        if grid.delimiter:
            _check_row(path, line, cells, header, grid.delimiter)
        cells = [cell[1:] if cell.startswith(_ESCAPED_FORMULAS) else cell for cell in cells]
        cells += [""] * (len(header) - len(cells))
        rows.append((line, dict(zip(header, cells, strict=False))))
    return Table(path, tuple(filter(None, header)), rows)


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


class Times(NamedTuple):
    """What `read_times` makes of a column. A cell that is in neither field holds no date."""

    found: dict[str, datetime]
    """By cell. A time has a zone only if its cell gives one."""
    ambiguous: list[str]
    """Cells such as 01/02/2026, in a column that does not show whether the day comes first."""


def read_times(cells: Iterable[str]) -> Times:
    """Read a column of dates and times, as spreadsheets save them and people type them.

    The whole column has one order of day and month, so 14/05/2026 settles 01/02/2026.
    """
    found: dict[str, datetime] = {}
    short: dict[str, dict[str, datetime]] = {"dmy": {}, "mdy": {}, "ymd": {}}
    texts = {cell: tidy(unicodedata.normalize("NFKC", cell)) for cell in cells}
    for cell, text in texts.items():
        if _SHORT_DATE.search(text) and not _YEAR_FIRST.search(text):
            for order, times in short.items():
                if time := _parse_short_date(text, order):
                    times[cell] = time
        elif time := _parse_time(text):
            found[cell] = time

    dated = [cell for cell in texts if any(cell in reading for reading in short.values())]
    fitting = {order: times for order, times in short.items() if len(times) == len(dated)}
    # 14/05/26 and 16/05/26 are two days apart, and not two years; so are 26.05.14 and 26.05.16.
    if dated and "ymd" in fitting and len(fitting) > 1:
        year_first = fitting.pop("ymd")
        if all(_span(year_first) < _span(times) for times in fitting.values()):
            fitting = {"ymd": year_first}
    ambiguous = []
    for cell in dated:
        readings = {times[cell] for times in (fitting or short).values() if cell in times}
        if len(readings) == 1:
            found[cell] = readings.pop()
        else:
            ambiguous.append(cell)
    return Times(found, ambiguous)


def _span(times: dict[str, datetime]) -> timedelta:
    days = [time.date() for time in times.values()]
    return max(days) - min(days)


def _parse_short_date(text: str, order: str) -> datetime | None:
    """Read a date of three numbers in the given order, such as "dmy", and any time beside it."""
    match = _SHORT_DATE.search(text)
    if match is None:
        return None
    parts = dict(zip(order, match.groups(), strict=True))
    if len(parts["y"]) == 1 or len(parts["d"]) > 2:
        return None
    year = parts["y"] if len(parts["y"]) == 4 else f"20{parts['y']}"
    return _parse_time(text.replace(match[0], f"{year}-{parts['m']}-{parts['d']}"))


def _parse_time(text: str) -> datetime | None:
    """Read a date whose year comes first or whose month is a word, or Excel's count of days."""
    if re.fullmatch(r"[3-6]\d{4}([.,]\d+)?", text):
        seconds = round(float(text.replace(",", ".")) * 24 * 3600)
        return _EXCEL_DAY_ZERO + timedelta(seconds=seconds)
    if re.fullmatch(r"\d{1,7}|\d\d? \d\d? \d+( .*)?", text):  # dateutil would guess their order
        return None
    text = _YEAR_FIRST.sub(lambda date: f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}", text, count=1)
    for pattern, replacement in _TIME_RESPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    try:
        # dateutil fills in what is missing from a default, so two defaults expose a partial date.
        one, other = (
            dateutil.parser.parse(text, default=default, tzinfos=lambda _, offset: offset)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
        is_whole = one.isoformat() == other.isoformat()
    except (ValueError, ArithmeticError):
        return None
    # It also swaps the day and the month of 2026-14-05 without a word.
    stated = _YEAR_FIRST.search(text)
    return one if is_whole and not (stated and int(stated[2]) != one.month) else None
