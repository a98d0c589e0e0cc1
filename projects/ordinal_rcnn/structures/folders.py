"""Listing a folder of photos, on disk or in a bucket, with a reason for all that is skipped."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .clutter import file_reason, folder_reason, is_clutter
from .errors import OrdinalRCNNError
from .predictions import SkipCode
from .storage import PathLike, as_path, forget_listings, is_remote, reaching, read_json

MAX_FOLDER_DEPTH = 32
PICTURES_NAME = ".ordinal-rcnn-pictures.json"
"""Lists the pictures that were drawn into its folder, so that they are not read back as photos."""

_EMPTY_REASON = "it is an empty folder"


class Entry(NamedTuple):
    """A file, or a folder that was not entered."""

    name: str
    """Its path below the listed folder, spelled as it is there."""
    skipped: str = ""
    """Why it is not to be read, if it is not."""
    stamp: str = ""
    """A remote file's `stamp`, which comes with the listing."""
    code: SkipCode | None = None


def list_folder(folder: PathLike) -> Iterator[Entry]:
    """Yield everything below a folder, each folder's files before its subfolders."""
    folder = as_path(folder)
    drawn: set[str] = set()
    for entry in _list_remote(folder) if is_remote(folder) else _walk(folder, "", ()):
        base = entry.name.rpartition("/")[2]
        if base == PICTURES_NAME:
            prefix = entry.name.removesuffix(base)
            drawn.update(prefix + name for name in read_json(folder / entry.name))
        elif entry.name in drawn:
            yield Entry(entry.name, "it is a picture that Ordinal R-CNN drew")
        elif reason := file_reason(base):
            yield Entry(entry.name, reason)
        else:
            yield entry


def files_below(folder: PathLike, suffixes: Collection[str]) -> Iterator[str]:
    """Yield the relative paths of a folder's files that have one of the suffixes, in order."""
    for name, skipped, *_ in list_folder(folder):
        if not skipped and name[name.rfind(".") :].lower() in suffixes:
            yield name


def stamp(path: PathLike) -> str:
    """Return a file's size and its mtime or ETag, to tell if it changed; "" if it is missing."""
    try:
        file: Any = as_path(path)
        if is_remote(file):
            return _remote_stamp(file.fs.info(file.path))
        status = file.stat()
    except Exception:  # reading the file will say why
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


def _remote_stamp(info: dict[str, Any]) -> str:
    keys = ("ETag", "etag", "mtime", "LastModified", "last_modified", "created", "CRC")
    return f"{info['size']} {next((info[key] for key in keys if key in info), '')}"


def _sort_key(name: str) -> tuple[list[str], bool, str]:
    *folders, base = name.split("/")
    return folders, base != PICTURES_NAME, base


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[Entry]:
    if len(above) > MAX_FOLDER_DEPTH:
        raise OrdinalRCNNError(
            f"{above[0]} is nested past the limit of {MAX_FOLDER_DEPTH} folders. Flatten it."
        )
    with reaching(folder, "list the folder"):
        try:
            found = {each.name: _is_folder(each) for each in os.scandir(folder)}
        except (FileNotFoundError, NotADirectoryError):
            return
    if prefix and all(map(is_clutter, found)):
        yield Entry(prefix, _EMPTY_REASON, code="empty_folder")
    above = (*above, folder.resolve())
    names = sorted(found, key=_sort_key)
    yield from (Entry(prefix + name) for name in names if not found[name])
    for name in filter(found.get, names):
        inner = folder / name
        if reason := folder_reason(name):
            yield Entry(f"{prefix}{name}/", reason)
        elif inner.is_symlink() and any(each.is_relative_to(inner.resolve()) for each in above):
            yield Entry(f"{prefix}{name}/", "it is a link back to a folder above it")
        else:
            yield from _walk(inner, f"{prefix}{name}/", above)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself, which then fails as a file
        return False


def _list_remote(folder: Any) -> Iterator[Entry]:
    with reaching(folder, "list"):
        forget_listings(folder)
        found = folder.fs.find(folder.path, detail=True)
    start = len(folder.path.rstrip("/"))
    files = {path[start:].lstrip("/"): info for path, info in found.items()}
    contents: dict[str, set[str]] = defaultdict(set)
    entries = {}
    for name, info in files.items():
        *folders, base = name.split("/")  # a key that ends in a slash stands for a folder
        prefix = ""
        for inner in folders:
            contents[prefix].add(inner)
            prefix += f"{inner}/"
            if reason := folder_reason(inner):
                entries[prefix] = Entry(prefix, reason)
                break
        else:
            contents[prefix].add(base)
            if base:
                entries[name] = Entry(name, stamp=_remote_stamp(info))
    for prefix, names in contents.items():
        if prefix and all(map(is_clutter, filter(None, names))):
            entries[prefix] = Entry(prefix, _EMPTY_REASON, code="empty_folder")
    yield from (entries[name] for name in sorted(entries, key=_sort_key))
