"""What `drift` found, as sentences, tables and drift.html."""

from collections.abc import Collection, Sequence
from pathlib import Path

from ..structures.photos import PhotoError, locate_photo
from ..structures.predictions import Predictions
from ..structures.wording import format_share
from .drawing import draw_photo, prediction_panel
from .metric_text import Scores, Table
from .page import image_uri, write_page

_PICTURE_SIDE = 320
_MEANINGS = {  # of a rise, and of a fall
    "brightness": ("the photos are brighter", "the photos are darker"),
    "sharpness": ("the photos have more fine detail", "the photos have less fine detail"),
    "crispness": ("the photos are crisper", "the photos are more blurred"),
    "overexposure": ("more is overexposed", "less is overexposed"),
    "glare": ("the photos have more glare", "the photos have less glare"),
    "megapixels": ("the photos are larger", "the photos are smaller"),
    "unread": ("more photos cannot be read", "fewer photos cannot be read"),
    "level": ("the model finds the vehicles dirtier", "the model finds the vehicles cleaner"),
    "unfamiliar": ("the photos are less like those of training", "the photos are more familiar"),
}
_DIRECTIONS = {"up": "rose", "down": "fell", "spread": "in spread"}
_CHANGES_NAMED = 5


def headline(drift: Scores) -> str:
    """Say where the batches differ, in what, and in which direction."""
    if not drift["drifted"]:
        return "No drift: the new batch is not clearly different from the earlier one."
    first, *others = drift["changes"]
    if first["column"] is None:  # its slices would only repeat it
        others = [change for change in others if change["measure"] != first["measure"]]
    return " ".join(describe_change(drift, each) for each in [first, *others][:_CHANGES_NAMED])


def describe_change(drift: Scores, change: Scores) -> str:
    """Write one of the `changes`, such as `Where site is north: brightness fell from ...`."""
    name = change["measure"]
    result = _tested_part(drift, change)["measures"][name]
    if shares := result.get("dark_share"):
        before, after = map(format_share, shares)
        words = f"brightness fell, and the photos are darker: {after} are dark, up from {before}"
    elif name == "features":
        words = "the photos look different to the model"
    elif result["direction"] == "spread":
        words = f"{name} has changed in its spread"
    else:
        fell = result["direction"] == "down"
        verb = _DIRECTIONS[result["direction"]]
        words = f"{name} {verb} from {result['before']:.3g} to {result['after']:.3g} on average"
        if name in _MEANINGS:
            words += f", so {_MEANINGS[name][fell]}"
    return f"{_place(change)}: {words}."


def lead_table(drift: Scores) -> Table:
    """Tabulate the measures where the main change lies, or else those of the whole batch."""
    return _measure_table(_tested_part(drift, drift["changes"][0]) if drift["changes"] else drift)


def _measure_table(part: Scores) -> Table:
    """Tabulate each measure's mean in both batches, and how far it moved."""
    rows = [
        [
            name,
            f"{result['before']:.4g}",
            f"{result['after']:.4g}",
            format_share(result["shift"]),
            f"{result['p']:.3f}",
            _DIRECTIONS[result["direction"]] if result["drifted"] else "",
        ]
        for name, result in part["measures"].items()
    ]
    return Table(["measure", "mean before", "mean now", "shift", "p", "drift"], rows)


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
        panel = prediction_panel(prediction, run.grades)
        try:
            photo = draw_photo(
                locate_photo(run.root or Path(), file_name),
                areas=[area for area in panel.areas if area.is_marked],
                grades=run.grades,
                predicted=[prediction],
                redact=redact[batch],
                sharp=panel.sharp or (),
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
        describe_change=describe_change,
        place=_place,
        measures=lead_table(drift),
        columns=columns,
        picture=picture,
    )


def _tested_part(drift: Scores, change: Scores) -> Scores:
    column = change["column"]
    return drift if column is None else drift["columns"][column][change["value"]]


def _place(change: Scores) -> str:
    column = change["column"]
    return "In the whole batch" if column is None else f"Where {column} is {change['value']}"


def _drifted_measures(result: Scores) -> str:
    return ", ".join(name for name, measure in result["measures"].items() if measure["drifted"])
