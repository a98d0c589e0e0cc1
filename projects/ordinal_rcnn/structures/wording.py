"""Formatting counts, lists and percentages in messages."""

import re
from collections.abc import Mapping, Sequence

from .errors import first_few

# Control codes but tab and newline, and the characters that break or reorder a line.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def counted(number: int, noun: str) -> str:
    """Write `1 photo`, `2 boxes` or `1,200 new photos`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}es" if noun.endswith("x") else f"{number:,} {noun}s"


def warnings_of(listed: Mapping[str, Sequence[str]]) -> list[str]:
    """Write a warning for each heading that has items, with their number and the first few."""
    return [f"{what} ({len(some)}): {first_few(some)}." for what, some in listed.items() if some]


def format_share(share: float | None, decimals: int = 0) -> str:
    """Write a share in percent, with more decimals where it would round to 0% or to 100%."""
    if share is None:
        return "-"
    while 1e-9 < share < 1 - 1e-9 and round(100 * share, decimals) in (0, 100):
        decimals += 1
    return f"{share:.{decimals}%}"


def escape_controls(text: str) -> str:
    r"""Write control characters as `\x1b`. Raw, those in a file's name would drive the terminal."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
