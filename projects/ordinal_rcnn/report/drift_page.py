"""What `drift` found, as sentences, tables and drift.html."""

from collections.abc import Collection, Sequence
from pathlib import Path

from ..structures.photos import PhotoError, locate_photo
from ..structures.predictions import Predictions
from ..structures.wording import format_share
from .drawing import DEFAULT_MIN_SCORE, draw_photo
from .metric_text import Scores, Table
from .page import image_uri, write_page

_PICTURE_SIDE = 320


def headline(drift: Scores) -> str:
    """Say whether the batches differ, and in what."""
    if not drift["drifted"]:
        return "No drift: the new batch is not clearly different from the earlier one."
    sentences = ["The new batch has drifted."]
    if _drifted_measures(drift):
        sentences.append(f"In the whole batch: {_drifted_measures(drift)}.")
    for column, slices in drift["columns"].items():
        for value, result in slices.items():
            if result["drifted"]:
                sentences.append(f"Where {column} is {value}: {_drifted_measures(result)}.")
    return " ".join(sentences)


def measure_table(drift: Scores) -> Table:
    """Tabulate each measure's mean in both batches, and how far it moved."""
    rows = [
        [
            name,
            f"{result['before']:.4g}",
            f"{result['after']:.4g}",
            format_share(result["shift"]),
            f"{result['p']:.3f}",
            "drifted" if result["drifted"] else "",
        ]
        for name, result in drift["measures"].items()
    ]
    return Table(["measure", "mean before", "mean now", "shift", "p", ""], rows)


def write_drift_page(
    path: Path, drift: Scores, runs: Sequence[Predictions], redact: Sequence[Collection[str] | None]
) -> None:
    """Write the page.

    Args:
        runs: the earlier batch and the new one.
        redact: for each of them, what `classes_to_redact` returned.
    """

    def picture(batch: int, file_name: str) -> str | None:
        run = runs[batch]
        prediction = next(each for each in run.images if each.file_name == file_name)
        try:
            photo = draw_photo(
                locate_photo(run.root or Path(), file_name),
                predicted=[prediction],
                redact=redact[batch],
                sharp=[x.bbox for x in prediction.detections if x.score >= DEFAULT_MIN_SCORE],
                max_side=_PICTURE_SIDE,
            )
        except PhotoError:
            return None
        return image_uri(photo.image)

    columns = [
        Table(
            [column, "vehicles before", "vehicles now", "drifted in"],
            [[value, *x["vehicles"], _drifted_measures(x) or "-"] for value, x in slices.items()],
        )
        for column, slices in drift["columns"].items()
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


def _drifted_measures(result: Scores) -> str:
    return ", ".join(name for name, measure in result["measures"].items() if measure["drifted"])
