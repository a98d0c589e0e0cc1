"""What `drift` found, as sentences, tables and drift.html."""

from collections.abc import Collection, Sequence
from pathlib import Path

from ..structures.photos import PhotoError, locate_photo
from ..structures.predictions import Predictions
from ..structures.wording import format_share
from .drawing import DEFAULT_MIN_SCORE, open_photo
from .metric_text import Scores, Table
from .page import image_uri, write_page
from .redaction import known_boxes, redacted

_SIDE = 320


def headline(drift: Scores) -> str:
    """Say whether the batches differ, and in what."""
    if not drift["drifted"]:
        return "No drift: the new batch is not clearly different from the earlier one."
    places = {"In the whole batch": drift} | {
        f"Where {column} is {value}": part
        for column, parts in drift["columns"].items()
        for value, part in parts.items()
    }
    told = [f"{place}: {names}." for place, part in places.items() if (names := _changed(part))]
    return " ".join(["The new batch has drifted.", *told])


def measure_table(drift: Scores) -> Table:
    """Tabulate each measure's mean in both batches, and how far it moved."""
    rows = [
        [
            name,
            *(f"{row[side]:.4g}" for side in ("before", "after")),
            format_share(row["shift"]),
            f"{row['p']:.3f}",
            "drifted" * row["drifted"],
        ]
        for name, row in drift["measures"].items()
    ]
    return Table(["measure", "mean before", "mean now", "shift", "p", ""], rows)


def write_drift_page(
    path: Path, drift: Scores, runs: Sequence[Predictions], redact: Sequence[Collection[str] | None]
) -> None:
    """Write the page.

    Args:
        runs: the earlier batch and the new one.
        redact: for each, if not None, blur all but the findings and blank these classes.
    """

    def picture(batch: int, file_name: str) -> str | None:
        run, hidden = runs[batch], redact[batch]
        found = next(each for each in run.images if each.file_name == file_name)
        try:
            photo = open_photo(locate_photo(run.root or Path(), file_name), _SIDE, like=found)
        except PhotoError:
            return None
        if hidden is not None:
            sharp = [each.bbox for each in found.detections if each.score >= DEFAULT_MIN_SCORE]
            photo = redacted(photo, sharp, known_boxes(found), hidden)
        return image_uri(photo.image)

    columns = [
        Table(
            [column, "vehicles before", "vehicles now", "drifted in"],
            [[value, *part["vehicles"], _changed(part) or "-"] for value, part in parts.items()],
        )
        for column, parts in drift["columns"].items()
    ]
    write_page(
        path,
        "drift.html",
        drift=drift,
        headline=headline(drift),
        measures=measure_table(drift),
        columns=columns,
        picture=picture,
    )


def _changed(part: Scores) -> str:
    return ", ".join(name for name, row in part["measures"].items() if row["drifted"])
