"""Files past the limits are refused, and nothing in a file is ever run or expanded."""

import os

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.structures.folders import MAX_FOLDER_DEPTH
from ordinal_rcnn.structures.storage import MAX_TEXT_BYTES
from tests.datasets.scenes import SCENE, export, read, spec, write

# Ten to the twelfth items, if anything were to expand the last alias.
ALIASES = ["&a0 [x]", *(f"&a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(12))]
NESTED_ALIASES = f"[{', '.join(ALIASES)}]"


@pytest.mark.parametrize("format_", ["cvat", "voc"])
def test_xml_entities_are_refused(tmp_path, format_):
    own_file = write(tmp_path / "note.txt", "text")
    for entity in ('"text"', f'SYSTEM "{own_file}"'):
        write(
            tmp_path / "a.xml", f"<!DOCTYPE a [<!ENTITY e {entity}>]><annotation>&e;</annotation>"
        )
        with pytest.raises(OrdinalRCNNError, match="declares XML entities"):
            read(spec(tmp_path, format_, "a.xml"))


def test_a_doctype_with_no_entities_is_harmless(tmp_path):
    path, labels = export(tmp_path, "cvat"), tmp_path / "annotations.xml"
    write(labels, "<!DOCTYPE annotations>" + labels.read_text(encoding="utf-8"))
    assert read(path) == SCENE


def test_yaml_tags_are_not_run(tmp_path):
    made = tmp_path / "made"
    text = f"name: !!python/object/apply:os.mkdir ['{made}']\nformat: coco"
    with pytest.raises(OrdinalRCNNError):
        load_dataset(write(tmp_path / "a.yaml", text))
    assert not made.exists()


@pytest.mark.parametrize("key", ["grades", "format", "root", "splits", "grade_from", "unknown"])
def test_yaml_aliases_are_not_expanded(tmp_path, key):
    with pytest.raises(OrdinalRCNNError):
        load_dataset(write(tmp_path / "a.yaml", f"name: a\n{key}: {NESTED_ALIASES}"))


def test_yaml_aliases_in_yolo_names_are_not_expanded(tmp_path):
    path = export(tmp_path, "yolo")
    write(tmp_path / "data.yaml", f"names: {NESTED_ALIASES}")
    with pytest.raises(OrdinalRCNNError, match=r"data\.yaml"):
        read(path)


@pytest.mark.parametrize(
    ("format_", "text", "message"),
    [
        ("coco", "[" * 100_000, "nested too deeply"),
        ("cvat", "<a>" * 50_000 + "</a>" * 50_000, "starts with <a>"),
        ("csv", 'file_name,severity\n"' + "x" * 200_000, "field limit"),
    ],
    ids=["json", "xml", "csv"],
)
def test_deep_or_endless_files_are_refused(tmp_path, format_, text, message):
    write(tmp_path / "labels", text)
    with pytest.raises(OrdinalRCNNError, match=message):
        read(spec(tmp_path, format_, "labels"))


@pytest.mark.parametrize("format_", ["coco", "cvat", "csv"])
def test_a_file_past_the_size_limit_is_refused_unread(tmp_path, format_):
    os.truncate(write(tmp_path / "labels", ""), MAX_TEXT_BYTES + 1)  # sparse: it takes no space
    with pytest.raises(OrdinalRCNNError, match="larger than the limit"):
        read(spec(tmp_path, format_, "labels"))


def test_folder_loops_are_passed_over_and_depth_is_limited(tmp_path):
    path = export(tmp_path, "coco")
    (tmp_path / "images/again").symlink_to(tmp_path / "images")
    assert read(path) == SCENE
    (tmp_path / "images" / ("a/" * (MAX_FOLDER_DEPTH + 1))).mkdir(parents=True)
    with pytest.raises(OrdinalRCNNError, match="nested past the limit"):
        read(path)
