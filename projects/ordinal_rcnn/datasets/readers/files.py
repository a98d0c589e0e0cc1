"""Finding and parsing label files, and refusing a malformed record by its file and name."""

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import defusedxml.ElementTree

from ...structures.errors import OrdinalRCNNError
from ...structures.folders import files_below
from ...structures.names import photo_name
from ...structures.storage import read_text
from ...structures.tables import fold
from ..labels import PhotoLabels
from ..spec import Source

PARSE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
"""What a reader raises on a record that is not as its format promises."""

NAME_COLUMNS = (
    *("file_name", "image_name", "image_path", "image_file", "file_path", "img_name", "img_path"),
    *("image", "photo", "file", "img", "path", "image_id"),
)
"""The names that a table's column of photos may have, in order of preference."""


def parse_error(path: Path, record: str, format_: str, error: Exception) -> OrdinalRCNNError:
    """Turn one of `PARSE_ERRORS` into an error that names the file and the record."""
    fault = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    return OrdinalRCNNError(
        f"{path}: {record} is not valid {format_}: {fault:.200}. Correct it or export it again, "
        "and check `format` in the spec."
    )


@contextmanager
def parsing(path: Path, record: str, format_: str) -> Iterator[None]:
    """Raise `parse_error` for any of `PARSE_ERRORS` in the block."""
    try:
        yield
    except PARSE_ERRORS as error:
        raise parse_error(path, record, format_, error) from None


def own_fields(record: Mapping[str, Any], of_format: Container[str]) -> dict[str, Any]:
    """Return the fields that a user or a tool added to a photo's record."""
    return {key: value for key, value in record.items() if key not in of_format and value != ""}


def label_files(source: Source, *suffixes: str) -> list[Path]:
    """Return the source's one file, or the files of one kind below its folder."""
    folder = source.annotations
    if not folder.is_dir():
        return [folder]
    if files := [folder / name for name in files_below(folder, suffixes)]:
        return files
    raise OrdinalRCNNError(
        f"{folder} holds no {suffixes[0]} file. Check `annotations` and `format` in the spec."
    )


def read_xml(path: Path, encoding: str) -> ElementTree.Element:
    """Return an XML file's root element. Entities are never expanded."""
    text = read_text(path, encoding).lstrip()
    # Entities can only be declared in a DOCTYPE. Without one the C parser, several times faster
    # than the defused one, is as safe.
    parser = defusedxml.ElementTree if "<!DOCTYPE" in text else ElementTree
    try:
        return parser.fromstring(text)
    except defusedxml.DefusedXmlException:
        raise OrdinalRCNNError(
            f"{path} declares XML entities, which are never expanded. Remove its DOCTYPE."
        ) from None
    except ElementTree.ParseError as error:
        raise OrdinalRCNNError(f"{path} is not valid XML: {error}. Export it again.") from None


def stem_below(source: Source, path: Path) -> str:
    """Return a label file's path below the source's folder, without its extension."""
    # Slicing is many times faster than `Path.relative_to`, and this runs once for each photo.
    below = str(path)[len(str(source.annotations)) + 1 :] or path.name
    return below.rpartition(".")[0]


def photo_of_file(source: Source, path: Path, declared: str) -> PhotoLabels:
    """Return the photo of a per-photo label file that also declares the photo's name.

    Files get renamed and the name inside them does not, so the file's own name comes first.
    """
    stem, declared = stem_below(source, path), photo_name(declared)
    folder, _, base = stem.rpartition("/")
    if not declared:
        return PhotoLabels(stem, path)
    if fold(PurePosixPath(declared).stem) != fold(base):
        return PhotoLabels(declared, path, other_names=(stem,))
    return PhotoLabels(f"{folder}/{declared}" if folder and "/" not in declared else declared, path)
