"""Photo names, and which photo a reference in a label file, manifest or predictions file means.

A *photo name* is a photo's path below some root folder, as `photo_name` normalises it. A
*reference* is a path as a person or a tool wrote it, often on another machine.
"""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from .errors import OrdinalRCNNError, first_few
from .storage import PathLike, as_path

_ANCHOR = re.compile(r"\w{2,}:///?|[A-Za-z]:/|/|")
_NOT_UTF8 = re.compile("[\udc80-\udcff]+")
_EXTENSION = re.compile(r"(?<=[^/])\.[^./]+$")


def photo_name(path: PathLike) -> str:
    """Normalise a path to a photo name: in NFC, with forward slashes and no `./`.

    Bytes that are not UTF-8 are percent-encoded (`%C2%F7.jpg`), so that any file can hold them.
    """
    text = _NOT_UTF8.sub(lambda run: quote(run[0], errors="surrogateescape"), str(path))
    text = unicodedata.normalize("NFC", text).strip().replace("\\", "/")
    anchor = _anchor(text)
    parts = text.removeprefix(anchor).split("/")
    return anchor + "/".join(part for part in parts if part not in ("", "."))


def is_outside(name: str) -> bool:
    """Tell whether a photo name is absolute or climbs out of its root folder."""
    return bool(_anchor(name)) or name.startswith("../")


def _anchor(name: str) -> str:
    """Return the `/`, drive or URL scheme that an absolute name starts with, or ""."""
    return _ANCHOR.findall(name[:32])[0]


def path_endings(name: str) -> list[str]:
    """Return `a/b/c`, `b/c` and `c` for the path `a/b/c`."""
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class _Fit(IntEnum):
    """How a photo's name fits a reference, closest first."""

    EXACT = 0
    SAME_PATH = 1  # but for letter case, a missing extension, or the root folder in front
    MORE_FOLDERS = 2  # the photo `may/a.jpg` for the reference `a.jpg`
    FEWER_FOLDERS = 3  # the photo `a.jpg` for the reference `C:/export/a.jpg`


class _Candidates(NamedTuple):
    """The photos that fit a reference best."""

    rank: tuple[_Fit, int]
    """Lower is closer: the kind of fit, then minus the number of folders that matched."""
    names: list[str]


class PhotoIndex:
    """Finds the photo that a reference means.

    The closest `_Fit` wins. Folders that disagree never match, and a reference that fits two
    photos equally well is refused.

    Args:
        names: the photos' names, from `photo_name`.
        root: the folder that they are relative to. Give it for references written for these
            photos, where `van8/a.jpg` cannot be the `a.jpg` in `van7`. Leave it out for references
            written on another machine, whose folders mean nothing here.
    """

    def __init__(self, names: Iterable[str], root: PathLike | None = None) -> None:
        self._names = dict.fromkeys(names)
        folder = "" if root is None else photo_name(as_path(root).absolute()).casefold()
        self._root_endings = [f"{each.rstrip('/')}/" for each in path_endings(folder) if each]

    def find(self, reference: str, source: object) -> str | None:
        """Return the photo that a reference in the file `source` means, or None."""
        candidates = self._candidates(photo_name(reference))
        if candidates is None:
            return None
        if len(candidates.names) > 1:
            raise _ambiguous(source, reference, candidates.names)
        return candidates.names[0]

    def match(self, references: Iterable[str], source: object) -> dict[str, str]:
        """Map references to photo names, one to one. One that finds no free photo is left out.

        Closer fits choose first, so `may/a.jpg` takes its photo before `a.jpg` does. Photos with
        fewer folders count only if no reference fits more closely, as when all have been moved.
        """
        found = []
        for reference in dict.fromkeys(references):
            if candidates := self._candidates(photo_name(reference)):
                found.append((candidates, reference))
        close = [pair for pair in found if pair[0].rank[0] < _Fit.FEWER_FOLDERS]

        taken_by: dict[str, str] = {}
        taken_at: dict[str, tuple[_Fit, int]] = {}
        for (rank, names), reference in sorted(close or found):
            free = [name for name in names if taken_at.get(name, rank) == rank]
            if not free:
                continue
            if len(free) > 1:
                raise _ambiguous(source, reference, free)
            (name,) = free
            if name in taken_by:
                raise OrdinalRCNNError(
                    f"{source}: the photo {name} could be {taken_by[name]!r} or {reference!r}. "
                    "Name each photo once, by its path below the photos' folder."
                )
            taken_by[name], taken_at[name] = reference, rank
        return {reference: name for name, reference in taken_by.items()}

    def _candidates(self, reference: str) -> _Candidates | None:
        depth = reference.count("/")
        if reference in self._names:
            return _Candidates((_Fit.EXACT, -depth), [reference])
        folded = reference.casefold()
        for prefix in ("", *self._root_endings):
            if folded.startswith(prefix) and (names := self._by_path.get(folded[len(prefix) :])):
                same_case = [name for name in names if reference.endswith(name)]
                return _Candidates((_Fit.SAME_PATH, -depth), same_case or names)
        if names := self._by_ending.get(folded):
            return _Candidates((_Fit.MORE_FOLDERS, -depth), names)
        for ending in path_endings(folded)[1:]:
            if ending in self._by_path and self._may_drop_folders(folded, ending):
                return _Candidates((_Fit.FEWER_FOLDERS, -ending.count("/")), self._by_path[ending])
        return None

    def _may_drop_folders(self, reference: str, ending: str) -> bool:
        """A photo that lies directly in a known root fits only after that folder's own name."""
        if "/" in ending or not self._root_endings:
            return True
        return reference.endswith(f"/{self._root_endings[-1]}{ending}")

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        """The photos by their case-folded names, with and without the extension."""
        index = defaultdict(list)
        for name in self._names:
            folded = name.casefold()
            for spelling in {folded, _EXTENSION.sub("", folded)}:
                index[spelling].append(name)
        return index

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """As `_by_path`, with one or more leading folders removed."""
        index: dict[str, list[str]] = defaultdict(list)
        for path, names in self._by_path.items():
            for ending in path_endings(path)[1:]:
                index[ending] += names
        return index


def _ambiguous(source: object, reference: str, names: Sequence[str]) -> OrdinalRCNNError:
    return OrdinalRCNNError(
        f"{source}: {reference!r} could be any of {first_few(names)}. Put its folder and extension "
        "in the name, or give only the folder of the photos that it describes."
    )


def pair_names(
    names: Sequence[str],
    root: Path,
    others: Sequence[str],
    other_root: Path | None,
    source: object,
) -> dict[str, str]:
    """Map photo names to those that another list, such as a predictions file, has for them.

    The first of these that pairs any photo is used for all, so that a photo that `others` lacks
    never borrows a namesake: the same file on disk, the same name, and `PhotoIndex.match`.

    Args:
        root, other_root: the folders that the two lists are relative to.
        source: what to call the other list in an error.
    """
    if other_root is not None:
        own, theirs = _by_location(root, names), _by_location(other_root, others)
        if pairs := {name: theirs[path] for path, name in own.items() if path in theirs}:
            return pairs
    shared = set(names).intersection(others)
    if shared:
        return {name: name for name in names if name in shared}
    return PhotoIndex(others).match(names, source)


def _by_location(root: Path, names: Sequence[str]) -> dict[str, str]:
    folder = photo_name(root.resolve())
    return {posixpath.normpath(posixpath.join(folder, name)): name for name in names}
