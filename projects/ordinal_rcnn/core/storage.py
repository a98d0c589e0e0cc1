"""Reading users' text files, and writing outputs whole or not at all."""

import csv
import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from .errors import OrdinalRCNNError

PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 2 * 1024**3
MAX_YAML_CHARACTERS = 1_000_000


def read_text(path: PathLike, encoding: str = "utf-8-sig") -> str:
    """Read a text file. The default encoding is UTF-8, with or without a byte order mark."""
    path = Path(path)
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise OrdinalRCNNError(
                f"{path} is larger than the limit of {MAX_TEXT_BYTES // 1024**3} GB. Split it."
            )
        return path.read_text(encoding=encoding)
    except OSError as error:
        raise OrdinalRCNNError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise OrdinalRCNNError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8; a dataset "
            "spec can also name its labels' `encoding`."
        ) from None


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
    text = read_text(path)
    if len(text) > MAX_YAML_CHARACTERS:
        raise OrdinalRCNNError(
            f"{path} has more than {MAX_YAML_CHARACTERS:,} characters. Check that it is the "
            "YAML file that you meant."
        )
    try:
        return yaml.load(text, Loader=_TextLoader)
    except yaml.YAMLError as error:
        raise OrdinalRCNNError(f"{path} is not valid YAML: {error}") from None
    except RecursionError:
        raise OrdinalRCNNError(f"{path} is nested too deeply. Flatten it.") from None


def sha256(path: PathLike) -> str:
    """Return the hexadecimal SHA-256 of a file."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block has written it without error."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name[:100]}.{os.getpid()}.tmp")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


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
        temporary.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell
