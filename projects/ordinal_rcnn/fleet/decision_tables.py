"""`decisions.csv` and `rentals.csv`."""

from collections.abc import Mapping, Sequence

from ..structures.storage import PathLike, write_csv
from .rentals import RentalChange
from .verdicts import Decision


def write_decisions(
    path: PathLike, decisions: Sequence[Decision], truths: Mapping[str, str] | None = None
) -> None:
    """Write a row for each vehicle. `truths` adds a column with what the labels say of it."""
    header = ["vehicle", "verdict", "priority", "reason", "photo", *["truth"] * bool(truths)]
    rows = (
        [
            each.vehicle.name,
            each.verdict,
            priority,
            each.reason,
            each.photo.file_name if each.photo else "",
            *([truths[each.vehicle.name]] if truths else []),
            each.words,
            each.advice,
        ]
        for priority, each in enumerate(decisions, 1)
    )
    write_csv(path, [*header, "summary", "advice"], rows)


def write_rentals(path: PathLike, changes: Mapping[tuple[str, str], RentalChange]) -> None:
    """Write a row for each vehicle and rental, the likeliest to have come back dirtier first."""
    fields = ["change", "probability", "start_grade", "end_grade", "start_photo", "end_photo"]
    rows = (
        [*key, *(getattr(change, field) for field in fields), change.words]
        for key, change in sorted(changes.items(), key=lambda item: -(item[1].probability or 0))
    )
    write_csv(path, ["vehicle", "rental", *fields, "summary"], rows)
