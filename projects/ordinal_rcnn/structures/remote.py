"""Paths in a bucket or on the web."""

import fnmatch
import os
from collections.abc import Iterator
from typing import Any, Self
from urllib.parse import quote, urlsplit

from upath import UPath
from upath.extensions import ProxyUPath

_WEB = ("http", "https")


def open_url(url: str) -> Any:
    """Return the path of an fsspec URL."""
    if urlsplit(url).scheme in _WEB:
        # aiohttp would encode the URL afresh, which breaks a signature.
        path: Any = _WebPath(quote(url, safe="%/:?#[]@!$&'()*+,;="), encoded=True)
    elif isinstance(path := UPath(url), os.PathLike):
        return path  # file://
    else:
        path = _BucketPath(url)
    path.fs  # noqa: B018 - imports the protocol's package
    return path


class _BucketPath(ProxyUPath):
    """A path whose own name is never a pattern. fsspec would read `site [2]` as `site 2`."""

    def glob(self, pattern: Any, **_: Any) -> Iterator[Self]:
        base, depth = self.path.rstrip("/"), pattern.count("/") + 1
        for found in self.fs.find(base, maxdepth=depth):
            name = found.removeprefix(base).lstrip("/")
            if name.count("/") + 1 == depth and fnmatch.fnmatchcase(name, pattern):
                yield self / name

    def unlink(self, missing_ok: bool = False) -> None:
        if self.exists() or not missing_ok:
            self.fs.rm_file(self.path)


class _WebPath(ProxyUPath):
    """A URL, which may be signed: its query is no part of its name, and is sent as it is."""

    @property
    def name(self) -> str:
        return urlsplit(str(self)).path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        _, dot, suffix = self.name.rpartition(".")
        return dot + suffix if dot else ""

    def resolve(self, strict: bool = False) -> Self:
        return self  # UPath would ask the server, which refuses the unsigned folder of a signed URL

    def is_dir(self, **_: Any) -> bool:
        if urlsplit(str(self)).query:
            return False
        try:
            return super().is_dir()
        except Exception:  # the folder of signed URLs may not be listed, but is a folder
            return True
