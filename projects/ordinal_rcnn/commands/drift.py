"""`drift`: compare a batch of predictions with an earlier one, with no labels."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..evaluation.drift import MIN_SHIFT, Batch, compare_batches
from ..report.drift_page import headline, lead_table, write_drift_page
from ..report.notebook import photo_figures
from ..report.redaction import classes_to_redact
from ..structures.display import Displayable, Figure
from ..structures.errors import OrdinalRCNNError
from ..structures.outputs import guard_outputs
from ..structures.storage import PathLike, as_path, locked, write_json
from ..structures.vehicles import assign_prediction_vehicles, check_patterns, read_manifest
from .arguments import (
    Group,
    PredictionsLike,
    Redact,
    as_list,
    check_range,
    open_predictions,
    paths_of,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DriftResult(Displayable):
    """The `contents` of drift.json, and the `files` that were written."""

    contents: dict[str, Any]
    files: tuple[Path, Path]
    _draw_changed: Callable[[], list[Figure]] = field(repr=False, compare=False)

    @property
    def drifted(self) -> bool:
        """Whether a measure has drifted, in the whole batch or in a slice."""
        return self.contents["drifted"]

    def _parts(self) -> list[object]:
        wrote = f"Wrote {self.files[0]} and {self.files[1]}"
        return [headline(self.contents), lead_table(self.contents), wrote]

    def _figures(self) -> list[Figure]:
        return self._draw_changed()

    def __str__(self) -> str:
        return "\n\n".join(map(str, self._parts()))


def drift(
    *,
    predictions: PredictionsLike,
    against: PredictionsLike,
    output: PathLike,
    manifest: PathLike | None = None,
    group: Group = (),
    min_shift: float = MIN_SHIFT,
    redact: Redact = None,
) -> DriftResult:
    """Test whether a batch of photos differs from an earlier one. It needs no labels.

    The exit code is 0 with or without drift: the alarm is `drifted` in drift.json.

    Args:
        predictions: The new batch: a predictions file, its folder, or all the parts of a run.
        against: The earlier batch, likewise.
        output: The folder for drift.json and drift.html.
        manifest: A CSV of vehicles and columns for both batches, if `predict` recorded none.
        min_shift: The minimum share of photos that must move for an alarm. In large batches even
            a tiny change is significant.
    """
    check_range("--min-shift", min_shift, 0, 1)
    patterns = as_list(group)
    check_patterns(patterns)
    json_path, page_path = as_path(output) / "drift.json", as_path(output) / "drift.html"
    guard_outputs(
        json_path, page_path, inputs=[*paths_of(predictions), *paths_of(against), manifest]
    )
    table = read_manifest(manifest) if manifest else None

    def read_batch(flag: str, source: PredictionsLike) -> Batch:
        run = open_predictions(source)
        if not run.images:
            raise OrdinalRCNNError(f"{flag} holds no photo. Give a batch that has some.")
        assigned = assign_prediction_vehicles(run, table, patterns)
        vehicles = [assigned.vehicles[photo.file_name] for photo in run.images]
        return Batch(run, vehicles, [assigned.columns[photo.file_name] for photo in run.images])

    new, old = read_batch("--predictions", predictions), read_batch("--against", against)
    runs = (old.predictions, new.predictions)
    hidden = [classes_to_redact(redact, run.classes) for run in runs]
    contents = compare_batches(new, old, min_shift)
    contents["predicted_at"] = [
        run.predicted_at.isoformat(timespec="minutes") if run.predicted_at else None for run in runs
    ]
    with locked(output):
        write_json(json_path, contents)
        write_drift_page(page_path, contents, runs, hidden)
    for warning in contents["warnings"]:
        logger.warning("warning: %s", warning)
    by_name = {photo.file_name: photo for photo in new.predictions.images}
    examples = contents["changes"][0]["photos"]["changed"] if contents["drifted"] else []
    changed = [(by_name[each["file_name"]], each["file_name"]) for each in examples]
    draw = partial(photo_figures, new.predictions, changed, hidden[1])
    return DriftResult(contents, (json_path, page_path), draw)
