import os
import unicodedata

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.inference.inputs import find_inputs


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def groups(inputs):
    return {photo.file_name: photo.group for photo in inputs.photos}


def test_folders_are_nested_in_any_case_and_each_photo_comes_once(tmp_path, caplog):
    touch(tmp_path, "b/1.JPG", "a/1.jpg", "a/deep/2.HeIc", "a/._1.jpg", "a/notes.txt", "a/3.dng")
    (tmp_path / "a" / "deep" / "loop").symlink_to(tmp_path / "a")
    inputs = find_inputs([tmp_path / "b", tmp_path / "a", tmp_path / "b" / ".." / "a" / "1.jpg"])
    assert inputs.root == tmp_path
    assert list(groups(inputs).items()) == [
        (name, None) for name in ("a/1.jpg", "a/deep/2.HeIc", "b/1.JPG")
    ]
    assert "3.dng" in caplog.text


def test_a_folder_is_the_root_even_with_one_vehicle_in_it(tmp_path):
    touch(tmp_path, "van7/a.jpg")
    assert list(groups(find_inputs([tmp_path]))) == ["van7/a.jpg"]
    assert list(groups(find_inputs([tmp_path / "van7" / "a.jpg"]))) == ["a.jpg"]


def test_a_manifest_keeps_missing_photos_and_vehicles_without_any(tmp_path):
    touch(tmp_path, unicodedata.normalize("NFD", "사진/a.jpg"), "unlisted.jpg")
    table = "File Name;Vehicle\n사진\\a.jpg;12가3456\ngone.jpg;van8\n;van9\n;van8\n"
    (tmp_path / "tonight.csv").write_text(table, encoding="utf-8-sig")
    assert groups(find_inputs([tmp_path / "tonight.csv"])) == {
        unicodedata.normalize("NFD", "사진/a.jpg"): "12가3456",
        "gone.jpg": "van8",
        "van8 (no photo)": "van8",
        "van9 (no photo)": "van9",
    }


def test_a_manifest_of_base_names_needs_the_folder_and_beats_a_pattern(tmp_path, caplog):
    touch(tmp_path, "photos/x/17-a.jpg", "photos/x/18-a.jpg", "photos/other.jpg")
    (manifest := tmp_path / "m.csv").write_text("file_name,vehicle\n17-a.jpg,bus\n", "utf-8")
    with pytest.raises(OrdinalRCNNError, match="Give their folder as well"):
        find_inputs([manifest])
    inputs = find_inputs([manifest, tmp_path / "photos"], [r"^(\d+)-"])
    assert groups(inputs) == {"x/17-a.jpg": "bus", "x/18-a.jpg": "18", "other.jpg": None}
    assert "other.jpg" in caplog.text


def test_a_name_that_is_not_utf8_is_spelled_out(tmp_path):
    touch(tmp_path, os.fsdecode("차.jpg".encode("cp949")))
    (photo,) = find_inputs([tmp_path]).photos
    assert photo.file_name == r"\xc2\xf7.jpg"


@pytest.mark.parametrize(
    ("name", "patterns", "message"),
    [("", [], "no photo in"), ("typo", [], "no file or folder"), ("", ["("], "not a regular")],
)
def test_bad_inputs_are_refused(tmp_path, name, patterns, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        find_inputs([tmp_path / name], patterns)
