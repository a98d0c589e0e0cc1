import csv
import json
import os
import zipfile

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.structures.storage import (
    MAX_YAML_BYTES,
    as_path,
    read_text,
    read_yaml,
    write_csv,
    write_json,
)


def test_what_is_not_a_text_file_is_named_for_what_it_is(tmp_path):
    with zipfile.ZipFile(tmp_path / "book.csv", "w") as book:
        book.writestr("xl/workbook.xml", "")
    os.mkfifo(tmp_path / "pipe.csv")
    (tmp_path / "loop.csv").symlink_to("loop.csv")
    words = {"book.csv": "zip archive", "pipe.csv": "pipe", "loop.csv": "links", "": "a folder"}
    for name, message in words.items():
        with pytest.raises(OrdinalRCNNError, match=message):
            read_text(tmp_path / name)


def test_yaml_past_its_limit_is_refused_unread(tmp_path):
    (path := tmp_path / "a.yaml").write_bytes(b"\xff" * (MAX_YAML_BYTES + 1))
    with pytest.raises(OrdinalRCNNError, match="limit of 1 MB"):
        read_yaml(path)


def test_a_path_that_is_not_utf8_survives_json_and_csv(tmp_path):
    name = os.fsdecode(b"van7/\xc2\xf7.jpg")
    write_json(tmp_path / "a.json", name)
    write_csv(tmp_path / "a.csv", ["file_name"], [[name]])
    assert json.loads(read_text(tmp_path / "a.json")) == name
    assert list(csv.reader(read_text(tmp_path / "a.csv").split()))[1] == [ascii(name)[1:-1]]


def test_an_unknown_protocol_is_refused():
    with pytest.raises(OrdinalRCNNError, match="Check the URL"):
        as_path("typo://bucket/a")


def test_a_pipe_that_the_shell_passes_is_read():
    out, into = os.pipe()
    with os.fdopen(out, "rb"):
        os.write(into, b"text")
        os.close(into)
        assert read_text(f"/dev/fd/{out}") == "text"


def test_an_archive_past_the_limit_is_named_as_an_archive(tmp_path):
    (path := tmp_path / "export.zip").write_bytes(b"PK\x03\x04" + bytes(MAX_YAML_BYTES))
    with pytest.raises(OrdinalRCNNError, match="a zip archive"):
        read_yaml(path)
