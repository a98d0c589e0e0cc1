"""Tables and pictures of results, as text for a terminal and as HTML for a notebook."""

import base64
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

from tabulate import tabulate

from .wording import counted, format_share

if TYPE_CHECKING:
    from .predictions import Predictions

MAX_ROWS = 20
MAX_FIGURES = 6
_MAX_CELL_LENGTH = 200
_MAX_TEXT_LENGTH = 5000


class Table(NamedTuple):
    """Names in the first column and values in the others. `str` lays it out for a terminal."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def __str__(self) -> str:
        align = ["left"] + ["right"] * (len(self.header) - 1) if self.rows else None
        return tabulate(self.rows, self.header, disable_numparse=True, colalign=align)


class Figure(NamedTuple):
    """A picture, as a JPEG file's bytes, and its caption."""

    jpeg: bytes
    caption: str


class Displayable:
    """A result that shows itself in a notebook. Its text is escaped, and long parts are cut."""

    def _parts(self) -> Sequence[object]:
        """Return the `Table`s and paragraphs to show. Empty ones are left out."""
        raise NotImplementedError

    def _figures(self) -> Sequence[Figure]:
        """Return the pictures to show below them."""
        return ()

    def _repr_html_(self) -> str:
        html = [_part_html(part) for part in self._parts() if part]
        html += map(_figure_html, self._figures())
        # Without these classes, Jupyter typesets a name with two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(html)}</div>'

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        # A notebook stores plain text beside the HTML, which would otherwise be the whole `repr`.
        texts = []
        for part in filter(None, self._parts()):
            shown = part._replace(rows=part.rows[:MAX_ROWS]) if isinstance(part, Table) else part
            texts.append(_shorten(shown, _MAX_TEXT_LENGTH))
        printer.text("\n\n".join(texts))


def prediction_parts(run: "Predictions") -> list[object]:
    """Return a line and a table that show a run's photos."""
    rows = []
    for photo in run.images:
        if overall := run.overall_of(photo):
            probability = format_share(overall.probs[overall.level or 0])
            cells = [overall.grade_name, probability, len(photo.detections)]
        else:
            cells = [f"not read: {photo.error}", "", ""]
        rows.append([photo.file_name, photo.group or "", *cells])
    unread = sum(photo.error is not None for photo in run.images)
    return [
        f"{counted(len(rows), 'photo')}, of which {unread:,} could not be read.",
        Table(["photo", "vehicle", "grade", "its probability", "regions"], rows),
    ]


def _part_html(part: object) -> str:
    if isinstance(part, Table):
        return _table_html(part)
    return f'<p style="white-space: pre-wrap">{_text(part, _MAX_TEXT_LENGTH)}</p>'


def _table_html(table: Table) -> str:
    def row(tag: str, cells: Sequence[object]) -> str:
        return "".join(f'<{tag} style="text-align: left">{_text(cell)}</{tag}>' for cell in cells)

    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in table.rows[:MAX_ROWS])
    html = f"<table><thead><tr>{row('th', table.header)}</tr></thead><tbody>{body}</tbody></table>"
    if len(table.rows) > MAX_ROWS:
        html += f"<p>These are the first {MAX_ROWS} of {len(table.rows):,} rows.</p>"
    return html


def _figure_html(figure: Figure) -> str:
    data, caption = base64.b64encode(figure.jpeg).decode("ascii"), _text(figure.caption)
    return (
        '<figure style="display: inline-block; width: 320px; margin: 4px; vertical-align: top">'
        f'<img src="data:image/jpeg;base64,{data}" alt="{caption}" style="max-width: 100%">'
        f'<figcaption style="overflow-wrap: anywhere">{caption}</figcaption></figure>'
    )


def _text(value: object, max_length: int = _MAX_CELL_LENGTH) -> str:
    return escape(_shorten(value, max_length))


def _shorten(value: object, max_length: int) -> str:
    # A file name that is not UTF-8 holds surrogates, which a notebook could not save.
    text = str(value).encode("utf-8", "replace").decode("utf-8")
    return text if len(text) <= max_length else f"{text[:max_length]}…"
