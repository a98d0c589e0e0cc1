"""`drift`: compare a batch of predictions with an earlier one, with no labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..evaluation.batches import MIN_SHIFT, Batch, compare_batches
from ..report.drift_page import write_drift_page
from ..report.redaction import classes_to_redact
from ..structures.errors import OrdinalRCNNError
from ..structures.manifest import read_manifest
from ..structures.predictions import Predictions
from ..structures.storage import PathLike, as_path, guard_output, locked, write_json
from ..structures.vehicle_names import assign_vehicles, check_patterns


@dataclass(frozen=True)
class Drift:
    """Whether the batches differ, the `contents` of drift.json, and the `files` written."""

    drifted: bool
    contents: dict[str, Any]
    files: tuple[Path, Path]


def drift(
    predictions: Sequence[PathLike],
    against: Sequence[PathLike],
    output: PathLike,
    *,
    manifest: PathLike | None = None,
    patterns: Sequence[str] = (),
    min_shift: float = MIN_SHIFT,
    redact: Sequence[str] | None = None,
) -> Drift:
    """Write drift.json and drift.html. docs/drift.md describes the options."""
    if not 0 <= min_shift <= 1:
        raise OrdinalRCNNError(f"--min-shift is {min_shift:g}. Give a share from 0 to 1.")
    check_patterns(patterns)
    files = (as_path(output) / "drift.json", as_path(output) / "drift.html")
    for file, signature in zip(files, ('"drifted": ', "<title>Drift"), strict=True):
        guard_output(file, signature=signature, inputs=[*predictions, *against, manifest])
    table = read_manifest(manifest) if manifest else None

    def batch(paths: Sequence[PathLike]) -> Batch:
        run = Predictions.load(*paths)
        if not run.images:
            raise OrdinalRCNNError(f"{paths[0]} holds no photo. Give a batch that has some.")
        recorded = {photo.file_name: photo.group for photo in run.images}
        known = assign_vehicles(
            recorded, root=run.root, manifest=table, patterns=patterns, recorded=recorded
        )
        columns = [{**x.columns, **known.columns.get(x.file_name, {})} for x in run.images]
        return Batch(run, [known.vehicles[name] for name in recorded], columns)

    new, old = batch(predictions), batch(against)
    runs = (old.predictions, new.predictions)
    hidden = [classes_to_redact(redact, run.classes) for run in runs]
    contents = compare_batches(new, old, min_shift)
    contents["predicted_at"] = [
        run.predicted_at and run.predicted_at.isoformat(timespec="minutes") for run in runs
    ]
    with locked(output):
        write_json(files[0], contents)
        write_drift_page(files[1], contents, runs, hidden)
    return Drift(contents["drifted"], contents, files)
