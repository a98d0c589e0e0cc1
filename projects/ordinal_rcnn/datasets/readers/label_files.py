"""Finding a source's label files and their photos' names, and refusing a malformed record."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from ...structures.errors import OrdinalRCNNError
from ...structures.folders import files_below
from ...structures.names import photo_name
from ...structures.tables import fold
from ..raw import LabelledPhoto
from ..spec import Source

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)

# Label Studio's id before an uploaded file's name. A date or the start of a UUID is none.
_UPLOAD_ID = re.compile(r"(?<![^/\\])(?!\d{8})[0-9a-f]{8}(?:-|__)(?![0-9a-f]{4}-)(?=[^/\\]+$)")


def malformed(path: Path, record: str, format_: str, error: Exception) -> OrdinalRCNNError:
    """Word the error that a record raised by not being what its format promises."""
    fault = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    return OrdinalRCNNError(
        f"{path}: {record} is not valid {format_}: {fault:.200}. Correct it or export it again, "
        "and check `format` in the spec."
    )


@contextmanager
def reading(path: Path, record: str, format_: str) -> Iterator[None]:
    """Refuse a malformed record by its file and name."""
    try:
        yield
    except MALFORMED as error:
        raise malformed(path, record, format_, error) from None


def label_files(source: Source, suffix: str) -> list[Path]:
    """Return the source's one file, or the files of one kind below its folder."""
    folder = source.annotations
    if not folder.is_dir():
        return [folder]
    if files := [folder / name for name in files_below(folder, {suffix})]:
        return files
    raise OrdinalRCNNError(
        f"{folder} holds no {suffix} file. Check `annotations` and `format` in the spec."
    )


def stem_below(source: Source, path: Path) -> str:
    """Return a label file's path below the source's folder, without its extension."""
    return (str(path)[len(str(source.annotations)) + 1 :] or path.name).rpartition(".")[0]


def photo_of_file(source: Source, path: Path, declared: str) -> LabelledPhoto:
    """Return the photo of a label file that also declares a photo's name.

    Files get renamed and the name inside them does not, so the file's own name comes first.
    """
    stem, declared = stem_below(source, path), photo_name(declared)
    folder, _, base = stem.rpartition("/")
    if not declared or fold(PurePosixPath(declared).stem) == fold(base):
        beside = f"{folder}/{declared}" if folder and "/" not in declared else declared
        return LabelledPhoto(beside if declared else stem, path)
    return LabelledPhoto(declared, path, other_names=(stem,))


def add_spellings(photo: LabelledPhoto) -> LabelledPhoto:
    """Let a photo be found though a web tool percent-encoded either name, or put an id first."""
    plain = unquote(photo.name)
    spellings = [photo.name, plain, quote(photo.name, "/\\:", errors="replace")]
    if _UPLOAD_ID.search(plain):
        spellings.append(_UPLOAD_ID.sub("", plain))
    if len(set(spellings)) > 1:
        photo.other_names = tuple(dict.fromkeys([*photo.other_names, *spellings]))
    return photo
