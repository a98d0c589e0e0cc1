"""Files that only repeat a photo beside them: its raw file, its own clip, or an unfinished copy."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..structures.clutter import finished_name
from ..structures.containers import movie_header, movie_seconds
from ..structures.photos import MAX_PHOTO_BYTES, PHOTO_SUFFIXES, looks_like_photo
from ..structures.storage import read_bytes

RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2")
CLIP_SUFFIXES = (".mov", ".mp4", ".mp", ".mv")

_MAX_CLIP_SECONDS = 6
"""A Live Photo or a motion photo lasts about three."""
_MAX_CLIP_BYTES = 32 * 1024**2
_LIVE_PHOTO_KEY = b"com.apple.quicktime.content.identifier"
_PHONE_NAME = re.compile(r"(img_e?|mvimg_|pxl_)\d{4}|\d{8}_\d{6}|.*\.m[pv]$", re.IGNORECASE)
_NAME_ENDING = re.compile(r"(_hevc|\.mp|\.raw-\d+\.\w+(\.cover)?)$")
"""What phones and their exports add to the name that a photo shares with its clip or raw file."""


class Companions:
    """The photos below a folder, by which other files are known to add nothing."""

    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        self._folder = folder
        self._photos = {name for name in names if Path(name).suffix.lower() in PHOTO_SUFFIXES}
        self._stems = set(map(_shared_stem, self._photos))

    def reason(self, name: str) -> str:
        """Return why a file adds nothing to a photo beside it, or "" if it may."""
        path, suffix = self._folder / name, Path(name).suffix.lower()
        try:
            if _shared_stem(name) in self._stems and (
                suffix in RAW_SUFFIXES or (suffix in CLIP_SUFFIXES and _is_own_clip(path))
            ):
                return "it is the raw file or video of a photo beside it"
            finished = finished_name(path.name)
            if (
                finished
                and name.removesuffix(path.name) + finished in self._photos
                and _adds_nothing(path, path.with_name(finished))
            ):
                return "it is an unfinished copy of a photo beside it"
        except Exception:  # it then counts against its vehicle, and reading it will say why
            return ""
        return ""


def _shared_stem(name: str) -> str:
    return _NAME_ENDING.sub("", name.lower().rpartition(".")[0])


def _is_own_clip(path: Path) -> bool:
    """Tell the clip that a phone takes with a photo from a video that someone shot or named."""
    if not path.is_file() or path.stat().st_size > _MAX_CLIP_BYTES:
        return False
    with path.open("rb") as file:
        header = movie_header(file, _MAX_CLIP_BYTES)
    is_named_by_phone = bool(_PHONE_NAME.match(path.name))
    if header is None:  # nothing can play it, so only its name tells what it was
        is_named_as_clip = is_named_by_phone or path.suffix.lower() == ".mov"
        return is_named_as_clip and not looks_like_photo(path)
    seconds = movie_seconds(header)
    is_short = seconds is not None and seconds <= _MAX_CLIP_SECONDS
    return is_short and (is_named_by_phone or _LIVE_PHOTO_KEY in header)


def _adds_nothing(unfinished: Path, finished: Path) -> bool:
    """Tell a leftover from a newer photo that is on its way to replace the finished one."""
    start = read_bytes(unfinished, MAX_PHOTO_BYTES).rstrip(b"\0")  # some tools allocate first
    return read_bytes(finished, MAX_PHOTO_BYTES).startswith(start) or not looks_like_photo(start)
