"""Formatting counts, lists and percentages in messages."""

from collections.abc import Mapping, Sequence

from .errors import first_few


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
