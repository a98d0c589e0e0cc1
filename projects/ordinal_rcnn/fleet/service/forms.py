"""Reads a multipart form whole, or refuses it.

Starlette's reader accepts a form that lacks its end, and FastAPI ignores the parts that a route
does not name. Either would drop a photo in silence, and it could be the dirty one.
"""

import re
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO, cast, get_args, get_origin

from pydantic import BaseModel
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException

_MAX_OTHER_PARTS = 32
_MAX_TEXT_BYTES = 4096


@dataclass(frozen=True)
class FormFields:
    """The names in a route's form that take files, and those that take one value only."""

    files: frozenset[str]
    single: frozenset[str]

    @classmethod
    def of(cls, model: type[BaseModel]) -> "FormFields":
        """Read them from the model of the route's body."""
        files, single = set(), set()
        for name, field in model.model_fields.items():
            types = list(_types_in(field.annotation))
            if any(isinstance(each, type) and issubclass(each, UploadFile) for each in types):
                files.add(field.alias or name)
            if list not in types:
                single.add(field.alias or name)
        return cls(frozenset(files), frozenset(single))


def _types_in(annotation: Any) -> Iterator[Any]:
    yield get_origin(annotation) or annotation
    for argument in get_args(annotation):
        yield from _types_in(argument)


async def read_form(
    body: AsyncIterator[bytes], boundary: bytes, fields: FormFields, max_photos: int
) -> FormData:
    """Read a form, with its files on the disk. The caller closes it."""
    with ExitStack() as open_files:
        reader = _PartReader(fields, max_photos, open_files)
        starts = _PartCounter(boundary)
        try:
            parser = reader.parser(boundary)
            async for chunk in body:
                parser.write(chunk)
                starts.add(chunk)
        except FormParserError:
            raise HTTPException(
                400, "The form is not valid multipart data. Check its boundary and its line ends."
            ) from None
        if not reader.ended:
            raise HTTPException(
                400, "The form was cut short: its closing boundary is missing. Send it again."
            )
        if starts.count > len(reader.items):
            raise HTTPException(
                400,
                "A part of the form lies inside another, or after the closing boundary. Put a "
                "line end before each boundary, and close the form once.",
            )
        # Text that is repeated exactly says nothing new. Files are never equal.
        for name, count in Counter(name for name, _ in set(reader.items)).items():
            if count > 1 and name in fields.single:
                raise HTTPException(422, f"The form has {count} parts named {name!r}. Send one.")
        open_files.pop_all()
    return FormData(reader.items)


class _PartCounter:
    """Counts what looks like a part's start, also where the parser takes it for content."""

    def __init__(self, boundary: bytes) -> None:
        self.count = 0
        self._start = re.compile(re.escape(boundary) + rb"[-\s]{1,8}(?i:content-)")
        self._overlap, self._tail = len(boundary) + 16, b""

    def add(self, chunk: bytes) -> None:
        window = self._tail + chunk
        self.count += sum(found.end() > len(self._tail) for found in self._start.finditer(window))
        self._tail = window[-self._overlap :]


class _PartReader:
    """The callbacks of python-multipart's parser, which collect the parts in `items`."""

    def __init__(self, fields: FormFields, max_photos: int, open_files: ExitStack) -> None:
        self.items: list[tuple[str, str | UploadFile]] = []
        self.ended = False
        self._fields, self._max_photos, self._open_files = fields, max_photos, open_files
        self._header, self._disposition = bytearray(), b""
        self._name = ""
        self._file_name: str | None = None
        self._content: IO[bytes]

    def parser(self, boundary: bytes) -> MultipartParser:
        def add_to_header(data: bytes, start: int, end: int) -> None:
            self._header += data[start:end]

        return MultipartParser(
            boundary,
            {
                "on_header_field": add_to_header,
                "on_header_value": add_to_header,
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_part,
                "on_part_data": self._add_to_part,
                "on_part_end": self._end_part,
                "on_end": self._end_form,
            },
        )

    def _end_header(self) -> None:
        wanted = b"content-disposition"
        if self._header.lower().startswith(wanted):
            self._disposition = bytes(self._header[len(wanted) :])
        self._header.clear()

    def _begin_part(self) -> None:
        _, parameters = parse_options_header(self._disposition)
        options = {key: value.decode(errors="replace") for key, value in parameters.items()}
        self._name, self._file_name = options.get(b"name", ""), options.get(b"filename")
        self._disposition = b""
        if not self._name:
            raise HTTPException(400, "A part of the form has no name. Give each part one.")
        photos = sum(name in self._fields.files for name, _ in self.items)
        if self._name in self._fields.files and photos >= self._max_photos:
            raise HTTPException(413, f"Too many photos. Send up to {self._max_photos}.")
        # Each photo may come with a field of its own, such as its view.
        if len(self.items) - photos >= self._max_photos + _MAX_OTHER_PARTS:
            raise HTTPException(400, "The form has too many fields. /docs lists those it takes.")
        content = SpooledTemporaryFile(_MAX_TEXT_BYTES)  # noqa: SIM115
        self._content = self._open_files.enter_context(content)

    def _add_to_part(self, data: bytes, start: int, end: int) -> None:
        self._content.write(data[start:end])

    def _end_part(self) -> None:
        size = self._content.tell()
        self._content.seek(0)
        # RFC 7578 lets a file come without a file name, so only its content tells it from text.
        text = None if self._file_name is not None else _as_text(self._content)
        if self._name not in self._fields.files:
            if text is None:
                raise HTTPException(422, self._describe_stray_part())
            self.items.append((self._name, text))
            self._content.close()
        elif text:
            raise HTTPException(
                422, f"{self._name!r} holds text. Send the file itself: in curl, with an @."
            )
        else:
            file = cast(BinaryIO, self._content)
            self.items.append((self._name, UploadFile(file, size=size, filename=self._file_name)))

    def _end_form(self) -> None:
        self.ended = True

    def _describe_stray_part(self) -> str:
        what = "a file"
        if self._file_name is None:
            what = f"a file, text that is not UTF-8, or more than {_MAX_TEXT_BYTES} bytes of text"
        names = " or ".join(map(repr, sorted(self._fields.files)))
        return f"The part {self._name[:100]!r} holds {what}. Send each photo as {names}."


def _as_text(file: IO[bytes]) -> str | None:
    """Return a part's content if it is a short text, and rewind the file."""
    content = file.read(_MAX_TEXT_BYTES + 1)
    file.seek(0)
    if len(content) <= _MAX_TEXT_BYTES:
        with suppress(UnicodeDecodeError):
            return content.decode()
    return None
