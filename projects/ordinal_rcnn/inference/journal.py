"""The results of a run so far, on disk, so that memory stays flat and a stopped run resumes."""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ..structures.errors import OrdinalRCNNError
from ..structures.photo_prediction import PhotoPrediction
from ..structures.predictions import Predictions
from ..structures.storage import is_remote, reaching
from .inputs import Input
from .predictor import REMOTE_READERS, in_threads

UPLOAD_SECONDS = 5
"""How often a journal in a bucket is uploaded, and so the most work that a kill loses."""


class Journal:
    """A line of settings, then a line for each photo done: `[stamp, result]`."""

    def __init__(self, file: IO[bytes], header: Predictions, folder: Path) -> None:
        self._file = file
        self._offsets: dict[str, int] = {}
        settings = {
            "model": header.model and header.model.sha256,
            "score threshold": header.score_threshold,
        }
        file.seek(0)
        earlier = self._next()
        begun = isinstance(earlier, dict)
        for name, value in settings.items():
            if begun and earlier.get(name) != value:
                raise OrdinalRCNNError(
                    f"Cannot resume: the results in {folder} come from another {name} "
                    f"({earlier.get(name)!s:.12}, not {value!s:.12}). Use the same one, or leave "
                    "out --resume to start again."
                )
        end = file.tell() if begun else 0
        while end and isinstance(entry := self._next(), list):
            self._offsets[entry[1]["file_name"]] = end
            end = file.tell()
        file.truncate(end)  # a line that was being written when the run stopped
        if not begun:
            self._append(json.dumps(settings))

    def has(self, photo: Input) -> bool:
        """Tell whether the photo was read without error and has not changed since."""
        if not photo.stamp or photo.file_name not in self._offsets:
            return False
        stamp, result = self._entry(photo)
        return stamp == photo.stamp and result["error"] is None

    def add(self, photo: Input, result: PhotoPrediction) -> None:
        """Append a result."""
        line = f"[{json.dumps(photo.stamp)},{result.model_dump_json(by_alias=True)}]"
        self._offsets[photo.file_name] = self._append(line)

    def get(self, photo: Input) -> PhotoPrediction:
        """Return a journalled result, with the vehicle and columns that the photo has now."""
        now = {"group": photo.group, "columns": photo.columns}
        return PhotoPrediction.model_validate(self._entry(photo)[1] | now)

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


class _RemoteJournal(Journal):
    """A bucket cannot append, so lines go to a local file, and from there in numbered pieces."""

    def __init__(self, file: IO[bytes], header: Predictions, path: Any, resume: bool) -> None:
        self._path, self._fs = path, path.fs
        with reaching(path):
            self._pieces = sorted(each.path for each in path.parent.glob(f"{path.name}*"))
            if resume:  # `cat` and `rm` would read the paths as patterns
                file.writelines(in_threads(self._fs.cat_file, self._pieces, REMOTE_READERS))
        super().__init__(file, header, path.parent)
        if not self._offsets and self._pieces:
            with reaching(path, "write"):
                list(in_threads(self._fs.rm_file, self._pieces, REMOTE_READERS))
            self._pieces = []
        self._sent = file.seek(0, os.SEEK_END) if self._pieces else 0
        self._sent_at = time.monotonic()

    def add(self, photo: Input, result: PhotoPrediction) -> None:
        super().add(photo, result)
        if time.monotonic() - self._sent_at >= UPLOAD_SECONDS:
            self.upload()

    def upload(self) -> None:
        """Send the lines that the bucket lacks."""
        self._file.seek(self._sent)
        if lines := self._file.read():
            piece = f"{self._path.path}.{len(self._pieces):08}"
            with reaching(self._path, "write"):
                self._fs.pipe_file(piece, lines)
            self._pieces.append(piece)
        self._sent, self._sent_at = self._file.tell(), time.monotonic()


@contextmanager
def open_journal(path: Path, header: Predictions, resume: bool) -> Iterator[Journal]:
    """Open a run's journal: with `resume` the one that is there, or else an empty one."""
    if not is_remote(path):
        with path.open("a+b" if resume else "w+b") as file:
            yield Journal(file, header, path.parent)
        return
    with tempfile.TemporaryFile() as file:
        journal = _RemoteJournal(file, header, path, resume)
        try:
            yield journal
        finally:
            with suppress(OrdinalRCNNError):  # those photos are done again at worst
                journal.upload()
