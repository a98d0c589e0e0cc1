"""A photo's key, and which photo a name means: the same in every command."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from urllib.parse import quote

from .errors import OrdinalRCNNError, first_few
from .storage import PathLike, as_path

_START = re.compile(r"\w{2,}:///?|[A-Za-z]:/|/|")
_NOT_UTF8 = re.compile("[\udc80-\udcff]+")


def photo_name(text: PathLike) -> str:
    """Return a photo's key: its path in NFC, with forward slashes and no `./`.

    Bytes that are not UTF-8 are spelled as in a URL, `%C2%F7.jpg`, so that any file can hold them.
    """
    text = _NOT_UTF8.sub(lambda run: quote(run[0], errors="surrogateescape"), str(text))
    text = unicodedata.normalize("NFC", text).strip().replace("\\", "/")
    start = _start(text)
    return start + "/".join(part for part in text[len(start) :].split("/") if part not in ("", "."))


def is_outside(name: str) -> bool:
    """Tell whether a key leaves the folder that it is relative to."""
    return bool(_start(name)) or name.startswith("../")


def _start(name: str) -> str:
    """Return the `/`, drive or URL scheme that an absolute name starts with."""
    return _START.findall(name[:32])[0]


def path_endings(name: str) -> list[str]:
    """Return `a/b/c`, `b/c` and `c` for the path `a/b/c`."""
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class PhotoIndex:
    """Finds the photo that a label, a manifest's row or a prediction names.

    The closest fit wins: the key itself; the key but for letter case or its extension; a key with
    more folders in front; a key with fewer. Folders that disagree never match.

    Args:
        keys: the photos' keys, from `photo_name`.
        root: the folder that they are relative to. Give it for names written for these photos,
            where `van8/a.jpg` cannot be the `a.jpg` in `van7`. Leave it out for names written on
            another machine, whose folders mean nothing here.
    """

    def __init__(self, keys: Iterable[str], root: PathLike | None = None) -> None:
        self._keys = dict.fromkeys(keys)
        place = "" if root is None else photo_name(as_path(root).absolute()).casefold()
        self._roots = [f"{ending.rstrip('/')}/" for ending in path_endings(place) if ending]

    def find(self, name: str, source: object) -> str | None:
        """Return the key of the photo that a name in the file `source` means, if it is here."""
        fits = self._fits(photo_name(name))[1]
        if len(fits) > 1:
            raise _fits_two(source, name, fits)
        return fits[0] if fits else None

    def match(self, names: Iterable[str], source: object) -> dict[str, str]:
        """Pair names with keys, one to one. A name that finds no photo of its own is left out.

        Of `may/a.jpg` and `a.jpg`, the first chooses first. Keys with fewer folders than a name
        count only if no name fits more closely, as when the photos have moved.
        """
        ranked = sorted((*self._fits(photo_name(name)), name) for name in dict.fromkeys(names))
        ranked = [each for each in ranked if each[1]]
        ranked = [each for each in ranked if each[0][0] < _SHORTER] or ranked
        owners: dict[str, tuple[tuple[int, int], str]] = {}
        for rank, fits, name in ranked:
            free = [key for key in fits if key not in owners or owners[key][0] == rank]
            if len(free) > 1:
                raise _fits_two(source, name, free)
            if free and (other := owners.setdefault(free[0], (rank, name))[1]) != name:
                raise OrdinalRCNNError(
                    f"{source}: the photo {free[0]} could be {other!r} or {name!r}. Name each "
                    "photo once, by its path below the photos' folder."
                )
        return {name: key for key, (_, name) in owners.items()}

    def _fits(self, name: str) -> tuple[tuple[int, int], list[str]]:
        """Return the keys that fit best, and their rank: the kind of fit, then its length."""
        depth = -name.count("/")
        if name in self._keys:
            return (_SAME, depth), [name]
        folded = name.casefold()
        for root in ("", *self._roots):
            if folded.startswith(root) and (fits := self._by_path.get(folded[len(root) :])):
                exact = [key for key in fits if name.endswith(key)]
                return (_ALIKE, depth), exact or fits
        if fits := self._by_ending.get(folded):
            return (_LONGER, depth), fits
        for ending in path_endings(folded)[1:]:
            if (fits := self._by_path.get(ending)) and (
                "/" in ending or not self._roots or folded.endswith(f"/{self._roots[-1]}{ending}")
            ):
                return (_SHORTER, -ending.count("/")), fits
        return (_SHORTER, 0), []

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for key in self._keys:
            folded = key.casefold()
            for spelling in {folded, re.sub(r"(?<=[^/])\.[^./]+$", "", folded)}:
                index[spelling].append(key)
        return index

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = defaultdict(list)
        for path, keys in self._by_path.items():
            for ending in path_endings(path)[1:]:
                index[ending] += keys
        return index


_SAME, _ALIKE, _LONGER, _SHORTER = range(4)


def _fits_two(source: object, name: str, keys: Sequence[str]) -> OrdinalRCNNError:
    return OrdinalRCNNError(
        f"{source}: {name!r} could be any of {first_few(keys)}. Put its folder and extension in "
        "the name, or give only the folder of the photos that it describes."
    )
