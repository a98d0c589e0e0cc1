"""Reading users' files, and writing outputs whole or not at all, on disk or at an fsspec URL."""

import csv
import hashlib
import io
import json
import math
import os
import re
import stat
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np
import yaml
from filelock import FileLock, Timeout

from .errors import OrdinalRCNNError

PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 2 * 1024**3
MAX_YAML_BYTES = 1024**2
LOCK_NAME = ".ordinal-rcnn.lock"

_URL = re.compile(r"[A-Za-z][\w+]+(://|::)")
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive, such as an .xlsx workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an .xls workbook or another Office file. Save the sheet as CSV",
    b"\x1f\x8b": "a gzip archive. Unpack it",
}


def as_path(path: PathLike) -> Path:
    """Return a `Path` or, for an fsspec URL such as `s3://bucket/key`, one that acts like it."""
    if not isinstance(path, str):
        return Path(path) if isinstance(path, os.PathLike) else path
    if not _URL.match(path):
        return Path(path)
    from .remote import open_url

    try:
        remote = open_url(path)
    except (ImportError, ValueError) as error:
        raise OrdinalRCNNError(
            f"Cannot open {path}: {str(error).rstrip('.')}. Check the URL, and install its "
            'protocol\'s package: for S3 and HTTP, `pip install ".[s3]"`.'
        ) from None
    return Path(remote) if isinstance(remote, os.PathLike) else cast(Path, remote)


def is_path(value: object) -> bool:
    """Tell a path or URL from anything else, such as bytes or an open file."""
    return isinstance(value, str | os.PathLike) or hasattr(value, "read_bytes")


def is_remote(path: PathLike) -> bool:
    """Tell whether a path is a URL, which only `as_path`'s result can open."""
    return not isinstance(as_path(path), Path)


def forget_listings(path: Any) -> None:
    """Clear a remote file system's cache of directory listings."""
    if is_remote(path):
        path.fs.invalidate_cache()


def reason_of(error: BaseException) -> str:
    """Return an error's message on one line, without the path that a caller names anyway."""
    if isinstance(error, FileNotFoundError):
        return "No such file or directory"  # in the same words on every file system
    words = getattr(error, "strerror", None) or str(error)
    return " ".join(words.split()).rstrip(".") or type(error).__name__


@contextmanager
def reaching(
    path: object, verb: str = "read", fix: str = "Check the path and its permissions"
) -> Iterator[None]:
    """Turn a file system's errors into `OrdinalRCNNError`. Remote ones may raise any type."""
    try:
        yield
    except OrdinalRCNNError:
        raise
    except Exception as error:
        raise OrdinalRCNNError(f"Cannot {verb} {path}: {reason_of(error)}. {fix}.") from None


def read_bytes(path: PathLike, limit: int = MAX_TEXT_BYTES, *, as_text: bool = False) -> bytes:
    """Read a file, unless it is past the limit or is a pipe or a device, which may never end."""
    path = as_path(path)
    with reaching(path):
        status = path.stat()
        from_shell = str(path).startswith(("/dev/fd/", "/dev/stdin"))  # as in --policy <(...)
        if not (stat.S_ISREG(status.st_mode) or from_shell):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise OrdinalRCNNError(f"Cannot read {path}: it is {kind}. Give a file.")
        if status.st_size > limit:
            if as_text:  # an archive gets the more useful message
                with path.open("rb") as file:
                    _require_text(path, file.read(8))
            raise OrdinalRCNNError(
                f"{path} is larger than the limit of {limit / 1024**2:,.0f} MB. Check that it is "
                "the file that you meant, or split it."
            )
        return path.read_bytes()


def read_text(path: PathLike, encoding: str = "utf-8-sig", limit: int = MAX_TEXT_BYTES) -> str:
    """Read a text file. The default encoding is UTF-8, with or without a byte order mark."""
    data = read_bytes(path, limit, as_text=True)
    _require_text(path, data)
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeError:
        raise OrdinalRCNNError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8; a dataset "
            "spec can also name its labels' `encoding`."
        ) from None


def _require_text(path: PathLike, data: bytes) -> None:
    for start, kind in _NOT_TEXT.items():
        if data.startswith(start):
            raise OrdinalRCNNError(f"{path} is not text but {kind}.")


def read_json(path: PathLike, encoding: str = "utf-8-sig") -> Any:
    """Read a JSON file."""
    try:
        return json.loads(read_text(path, encoding))
    except ValueError as error:
        raise OrdinalRCNNError(f"{path} is not valid JSON: {error}. Export it again.") from None
    except RecursionError:
        raise OrdinalRCNNError(f"{path} is nested too deeply. Export it again.") from None


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats {key.value!r}.")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: PathLike) -> Any:
    """Read a YAML file with every scalar as text, so a grade named `no` or `01` stays itself."""
    text = read_text(path, limit=MAX_YAML_BYTES)
    try:
        return yaml.load(text, Loader=_TextLoader)
    except yaml.YAMLError as error:
        raise OrdinalRCNNError(f"{path} is not valid YAML: {error}") from None
    except RecursionError:
        raise OrdinalRCNNError(f"{path} is nested too deeply. Flatten it.") from None


def sha256(path: PathLike) -> str:
    """Return the hexadecimal SHA-256 of a file."""
    with as_path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def locked(folder: PathLike) -> Iterator[None]:
    """Make a folder and lock it against other runs. The lock is released if the process dies.

    A URL cannot be locked, so there the lock excludes only the runs on this machine.
    """
    folder = as_path(folder)
    with reaching(folder, "write to"):
        place = folder
        if is_remote(folder):
            digest = hashlib.sha256(str(folder).encode()).hexdigest()[:16]
            place = Path(tempfile.gettempdir(), f"ordinal-rcnn-{digest}")
        place.mkdir(parents=True, exist_ok=True)
        lock = FileLock(place / LOCK_NAME, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise OrdinalRCNNError(
                f"Another run is writing to {folder}. Wait for it, or choose another folder."
            ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a local temporary path that replaces `path` once the block has written it."""
    path = as_path(path)
    if is_remote(path):
        with tempfile.TemporaryDirectory() as folder:
            yield (temporary := Path(folder, path.name))
            with reaching(path, "write"):
                cast(Any, path).fs.put_file(str(temporary), cast(Any, path).path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name[:60]}.{threading.get_native_id()}.tmp")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically. Bytes of a path that are not UTF-8 are escaped."""
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: PathLike, value: Any, indent: int | None = 2) -> None:
    """Write strict JSON atomically: NumPy values become plain ones, and NaN becomes null."""
    write_text(path, json.dumps(_strict(value), ensure_ascii=False, indent=indent) + "\n")


def _strict(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_csv(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table atomically, for spreadsheets as well as programs.

    The byte order mark makes Excel read UTF-8, and text that a spreadsheet would run as a
    formula gets a leading apostrophe.
    """
    with (
        atomic_path(path) as temporary,
        temporary.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell
