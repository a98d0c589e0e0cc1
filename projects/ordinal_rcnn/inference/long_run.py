"""A resumable `predict` run: lock the folder, journal each result, then write the files."""

import hashlib
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from ..structures.errors import OrdinalRCNNError
from ..structures.folders import stamp
from ..structures.names import photo_name
from ..structures.outputs import guard_outputs
from ..structures.photo_prediction import COLUMNS, PhotoPrediction
from ..structures.predictions import (
    FILE_NAME,
    PassedOver,
    Predictions,
    Shard,
    unfinished_marker,
    write_predictions,
)
from ..structures.storage import (
    LOCK_NAME,
    PathLike,
    is_remote,
    locked,
    reaching,
    reason_of,
    write_csv,
    write_json,
)
from .inputs import Input, Inputs
from .journal import open_journal
from .predictor import REMOTE_READERS, in_threads

CSV_NAME = "predictions.csv"

Part = tuple[int, int]
"""(I, N): every Nth photo, starting with the Ith, counted from 1."""

Stream = Callable[[Sequence[Input]], Iterable[PhotoPrediction]]
"""Yields the results of some photos, in any order."""


@dataclass
class RunSummary:
    """The counts of a finished run."""

    header: Predictions
    """Its predictions file, without the photos."""
    photos: int = 0
    resumed: int = 0
    """Photos that an earlier run had done."""
    regions: Counter[tuple[str, int | None]] = field(default_factory=Counter)
    """Detections by class and grade."""
    levels: Counter[str] = field(default_factory=Counter)
    """Photos by the name of their level."""
    errors: list[str] = field(default_factory=list)


@contextmanager
def begin_run(output: Path, part: Part | None, inputs: Sequence[PathLike]) -> Iterator[None]:
    """Lock a folder, and mark the predictions in it as stale until the run replaces them.

    Enter this before anything else that can fail, such as loading the model.
    """
    path = output / FILE_NAME
    guard_outputs(path, output / CSV_NAME, inputs=inputs)
    is_new = not is_remote(output) and not output.exists()
    with locked(output):
        with reaching(output, "write to"):
            for other in output.glob(".journal-*"):
                if not other.name.startswith(_journal_name(part)):
                    raise OrdinalRCNNError(
                        f"{output} belongs to a run with another --shard ({other.name}). "
                        "Give each part an --output folder of its own."
                    )
            for leftover in output.glob(".predictions.*.tmp"):
                leftover.unlink()
            write_json(unfinished_marker(path), {"shard": part})
        try:
            yield
        except OrdinalRCNNError:
            if is_new and not part and not (output / _journal_name(part)).exists():
                with suppress(OSError):  # a run that was refused leaves nothing behind
                    unfinished_marker(path).unlink()
                    (output / LOCK_NAME).unlink()
                    output.rmdir()
            raise


def predict_to_folder(
    header: Predictions,
    stream: Stream,
    inputs: Inputs,
    output: Path,
    *,
    resume: bool = False,
    part: Part | None = None,
) -> RunSummary:
    """Write `predictions.json` and `predictions.csv` inside `begin_run`, sorted by name.

    Args:
        header: describes the model that `stream` runs.
        resume: keep the results that the folder's journal holds for photos that are unchanged.
    """
    photos = _stamped(sorted(inputs.photos))
    header.passed_over = _without_own_files(inputs, output)
    if part:
        header.shard = Shard(index=part[0], count=part[1], inputs_sha256=_digest(photos))
        photos = photos[part[0] - 1 :: part[1]]
    columns = sorted({name for photo in photos for name in photo.columns}.difference(COLUMNS))

    try:
        with open_journal(output / _journal_name(part), header, resume) as journal:
            todo = {photo.file_name: photo for photo in photos if not journal.has(photo)}
            summary = RunSummary(header, len(photos), resumed=len(photos) - len(todo))
            progress = tqdm(
                stream(list(todo.values())),
                initial=summary.resumed,
                total=len(photos),
                unit="photo",
                mininterval=0.2 if sys.stderr.isatty() else 30,
                delay=1,
            )
            for result in progress:
                journal.add(todo.pop(result.file_name), result)
            assert not todo, "the stream ended before its photos did"
            results = _counted(map(journal.get, photos), summary)
            rows = (row for result in results for row in result.rows(columns))
            write_csv(output / CSV_NAME, (*COLUMNS, *columns), rows)
            write_predictions(output / FILE_NAME, header, map(journal.get, photos))
    except OSError as error:
        raise OrdinalRCNNError(
            f"Cannot write to {output}: {reason_of(error)}. The results so far are kept there: "
            "make room, then continue with `predict --resume`."
        ) from None
    return summary


def _journal_name(part: Part | None) -> str:
    return f".journal-part-{part[0]}-of-{part[1]}.jsonl" if part else ".journal-all.jsonl"


def _stamped(photos: Sequence[Input]) -> list[Input]:
    """Note each file's size and mtime before it is read, so that a resume sees later changes."""

    def stamped(photo: Input) -> Input:
        return photo if photo.stamp or photo.fault else photo._replace(stamp=stamp(photo.path))

    if photos and is_remote(photos[0].path):
        return list(in_threads(stamped, photos, REMOTE_READERS))
    return list(map(stamped, photos))


def _without_own_files(inputs: Inputs, output: Path) -> list[PassedOver]:
    """Leave out the run's own files, which differ between a first run and a resumed one."""
    place, root = output.resolve(), inputs.root.resolve()
    if type(place) is not type(root) or not place.is_relative_to(root):
        return list(inputs.passed_over)
    names = (FILE_NAME, CSV_NAME, LOCK_NAME, ".journal-")
    own = tuple(photo_name((place / name).relative_to(root)) for name in names)
    return [each for each in inputs.passed_over if not each.file_name.startswith(own)]


def _digest(photos: Iterable[Input]) -> str:
    # Sizes tell tonight's van7/front.jpg from last night's, and are the same on every machine.
    names = (f"{photo.file_name}\0{photo.stamp.partition(' ')[0]}" for photo in photos)
    return hashlib.sha256("\0".join(names).encode()).hexdigest()


def _counted(results: Iterable[PhotoPrediction], summary: RunSummary) -> Iterator[PhotoPrediction]:
    for result in results:
        summary.regions.update((each.class_name, each.grade) for each in result.detections)
        if result.overall:
            summary.levels[result.overall.grade_name] += 1
        if result.error is not None:
            summary.errors.append(f"{result.file_name}: {result.error}")
        yield result
