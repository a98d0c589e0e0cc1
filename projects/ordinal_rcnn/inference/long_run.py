"""A long run: results go to disk photo by photo, so memory stays flat and a stopped run resumes."""

import hashlib
import json
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from tqdm import tqdm

from ..core.errors import OrdinalRCNNError
from ..core.predictions import FILE_NAME, PhotoPrediction, Predictions, Shard, write_predictions
from ..core.storage import write_csv
from .inputs import Input, Inputs
from .predictor import Predictor

CSV_NAME = "predictions.csv"
CSV_COLUMNS = (
    *("file_name", "group", "class", "grade", "grade_name", "score"),
    *("x", "y", "width", "height", "grade_low", "grade_high", "error"),
)


@dataclass
class Summary:
    """What a finished run holds."""

    photos: int = 0
    resumed: int = 0
    """Photos that an earlier run had done."""
    regions: Counter[tuple[str, int]] = field(default_factory=Counter)
    """Detections by class and grade."""
    errors: list[str] = field(default_factory=list)


def predict_to_folder(
    predictor: Predictor,
    inputs: Inputs,
    output: Path,
    *,
    resume: bool = False,
    part: tuple[int, int] | None = None,
) -> Summary:
    """Write `predictions.json` and `predictions.csv`, in the order of the file names.

    Args:
        resume: keep the results that the folder's journal holds for photos that are unchanged.
        part: (I, N), to do only every Nth photo, starting with the Ith, counted from 1.
    """
    header = predictor.header(inputs.root)
    photos = sorted(inputs.photos)
    if part:
        header.shard = Shard(index=part[0], count=part[1], inputs_sha256=_digest(photos))
        photos = photos[part[0] - 1 :: part[1]]

    path = _claim(output, header.shard)
    if not resume:
        path.unlink()
    try:
        with path.open("a+b") as file:
            journal = _Journal(file, header)
            todo = [photo for photo in photos if not journal.has(photo)]
            summary = Summary(len(photos), resumed=len(photos) - len(todo))
            progress = tqdm(
                predictor.stream(todo),
                initial=summary.resumed,
                total=len(photos),
                unit="photo",
                mininterval=0.2 if sys.stderr.isatty() else 30,
                delay=1,
            )
            for result, photo in zip(progress, todo, strict=True):
                journal.add(photo, result)
            results = _counted(map(journal.get, photos), summary)
            write_csv(output / CSV_NAME, CSV_COLUMNS, _rows(results))
            write_predictions(output / FILE_NAME, header, map(journal.get, photos))
    except OSError as error:
        raise OrdinalRCNNError(
            f"Cannot write to {output}: {error.strerror}. The results so far are kept there: "
            "make room, then run the same command with --resume."
        ) from None
    return summary


class _Journal:
    """A line of settings, then a line for each photo done: `[stamp, result]`."""

    def __init__(self, file: BinaryIO, header: Predictions) -> None:
        self._file = file
        self._offsets: dict[str, int] = {}
        settings = {
            "format_version": header.format_version,
            "model": header.model and header.model.sha256,
            "score threshold": header.score_threshold,
        }
        file.seek(0)
        earlier = self._next()
        for name, value in settings.items():
            if earlier is not None and earlier.get(name) != value:
                raise OrdinalRCNNError(
                    f"Cannot resume: the results in {Path(file.name).parent} come from another "
                    f"{name} ({earlier.get(name)!s:.12}, not {value!s:.12}). Use the same one, "
                    "or leave out --resume to start again."
                )
        end = 0 if earlier is None else file.tell()
        while end and (entry := self._next()):
            self._offsets[entry[1]["file_name"]] = end
            end = file.tell()
        file.truncate(end)  # a line that was being written when the run stopped
        if earlier is None:
            self._append(json.dumps(settings))

    def has(self, photo: Input) -> bool:
        """Tell whether the photo was read without error and has not changed since."""
        if photo.file_name not in self._offsets:
            return False
        stamp, result = self._entry(photo)
        return stamp == _stamp(photo) and result["error"] is None

    def add(self, photo: Input, result: PhotoPrediction) -> None:
        line = f"[{json.dumps(_stamp(photo))},{result.model_dump_json(by_alias=True)}]"
        self._offsets[photo.file_name] = self._append(line)

    def get(self, photo: Input) -> PhotoPrediction:
        return PhotoPrediction.model_validate(self._entry(photo)[1] | {"group": photo.group})

    def _entry(self, photo: Input) -> Any:
        self._file.seek(self._offsets[photo.file_name])
        return self._next()

    def _next(self) -> Any:
        line = self._file.readline()
        try:
            return json.loads(line) if line.endswith(b"\n") else None
        except ValueError:
            return None

    def _append(self, line: str) -> int:
        data = f"{line}\n".encode()
        self._file.seek(0, os.SEEK_END)
        self._file.write(data)
        self._file.flush()
        return self._file.tell() - len(data)


def _claim(output: Path, shard: Shard | None) -> Path:
    """Return the path of the run's journal, refusing a folder that another part writes to."""
    name = f"part-{shard.index}-of-{shard.count}" if shard else "all"
    path = output / f".journal-{name}.jsonl"
    output.mkdir(parents=True, exist_ok=True)
    path.touch()  # before looking, so that two parts that start together cannot both miss the other
    if other := next((each for each in output.glob(".journal-*.jsonl") if each != path), None):
        if not path.stat().st_size:
            path.unlink()
        raise OrdinalRCNNError(
            f"{output} belongs to a run with another --shard ({other.name}). "
            "Give each part an --output folder of its own."
        )
    for leftover in output.glob(".predictions.*.tmp"):
        leftover.unlink()
    return path


def _stamp(photo: Input) -> list[int] | None:
    try:
        status = Path(photo.path).stat()
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns]


def _digest(photos: Iterable[Input]) -> str:
    return hashlib.sha256("\0".join(photo.file_name for photo in photos).encode()).hexdigest()


def _counted(results: Iterable[PhotoPrediction], summary: Summary) -> Iterator[PhotoPrediction]:
    for result in results:
        summary.regions.update((each.class_name, each.grade) for each in result.detections)
        if result.error is not None:
            summary.errors.append(f"{result.file_name}: {result.error}")
        yield result


def _rows(results: Iterable[PhotoPrediction]) -> Iterator[tuple[object, ...]]:
    for result in results:
        photo = (result.file_name, result.group)
        if not result.detections:
            yield (*photo, *[None] * (len(CSV_COLUMNS) - 3), result.error)
        for each in result.detections:
            found = (each.class_name, each.grade, each.grade_name, each.score, *each.bbox)
            yield (*photo, *found, *(each.grade_interval or (None, None)), None)
