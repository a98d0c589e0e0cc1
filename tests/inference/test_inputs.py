import os
import unicodedata

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.inference.inputs import find_inputs
from ordinal_rcnn.structures.outputs import guard_pictures
from ordinal_rcnn.structures.photos import locate_photo
from tests.inference.stub import paint, write_photos


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def groups(inputs):
    return {photo.file_name: photo.group for photo in inputs.photos}


def test_folders_are_nested_in_any_case_and_each_photo_comes_once(tmp_path):
    touch(tmp_path, "b/1.JPG", "a/1.jpg", "a/deep/2.HeIc")
    inputs = find_inputs([tmp_path / "b", tmp_path / "a", tmp_path / "b" / ".." / "a" / "1.jpg"])
    assert inputs.root == tmp_path
    assert list(groups(inputs).items()) == [
        ("a/1.jpg", "a"),
        ("a/deep/2.HeIc", "a"),
        ("b/1.JPG", "b"),
    ]


def test_every_file_is_a_photo_or_is_passed_over_with_a_reason(tmp_path):
    photos = ["a/1.jpg", "a/2.avif", "a/3", "a/4.jpg.part", "a/5.dng", "a/6.zip", "a/.7.jpg.tmp"]
    touch(tmp_path, *photos, "a/._1.jpg", "a/notes.txt", "a/1.MOV", "a/.DS_Store", ".git/x.jpg")
    paint((8, 8), []).save(tmp_path / "a" / "8.txt", "JPEG")
    (tmp_path / "a" / "up").symlink_to(tmp_path.parent)
    (tmp_path / "a" / "self").symlink_to("self")
    (tmp_path / "empty").mkdir()
    guard_pictures(tmp_path / "drawn", ["a/1.jpg"])
    touch(tmp_path, "drawn/a/1.jpg", "drawn/a/added later.jpg")

    inputs = find_inputs([tmp_path])
    assert set(groups(inputs)) == {*photos, "a/8.txt", "a/self", "drawn/a/added later.jpg"}
    assert {each.file_name: each.reason for each in inputs.passed_over} == {
        ".git/": "it is a hidden folder",
        "a/._1.jpg": "it is a side file of macOS",
        "a/.DS_Store": "it is a hidden file",
        "a/1.MOV": "it is the raw file or video of a photo beside it",
        "a/notes.txt": "it is a document",
        "a/up/": "it is a link back to a folder above it",
        "drawn/a/1.jpg": "it is a picture that Ordinal R-CNN drew",
        "empty/": "it is an empty folder",
    }
    assert [each.file_name for each in inputs.passed_over if each.code == "empty_folder"] == [
        "empty/"
    ]


def test_two_links_to_one_folder_are_two_vehicles(tmp_path):
    touch(tmp_path, "van7/a.jpg")
    (tmp_path / "van8").symlink_to("van7")
    assert groups(find_inputs([tmp_path])) == {"van7/a.jpg": "van7", "van8/a.jpg": "van8"}


@pytest.mark.parametrize("folder", [[], ["photos"]])
@pytest.mark.parametrize("more", ["", "car8/r2/end/back.jpg,car8,end\n", "gone.jpg,car9,end\n"])
def test_a_name_does_not_depend_on_the_rest_of_the_batch(tmp_path, folder, more):
    touch(tmp_path / "photos", "car7/r1/start/front.jpg", *["car8/r2/end/back.jpg"] * bool(more))
    manifest = tmp_path / ("m.csv" if folder else "photos/m.csv")
    manifest.write_text(
        f"file_name,vehicle,phase\ncar7/r1/start/front.jpg,7,start\n{more}", "utf-8"
    )
    inputs = find_inputs([manifest, *(tmp_path / name for name in folder)])
    assert inputs.root == tmp_path / "photos"
    first = inputs.photos[0]
    assert (first.file_name, first.columns) == ("car7/r1/start/front.jpg", {"phase": "start"})


def test_a_manifest_may_name_photos_outside_its_folder(tmp_path):
    touch(tmp_path, "p/van7/a.jpg", "p/van7/closeups/b.jpg", "p/van8/a.jpg", "lists/m.csv")
    names = ["../p/van7/a.jpg", "../p/van7/closeups/b.jpg", f"{tmp_path}/p/van8/a.jpg"]
    (manifest := tmp_path / "lists/m.csv").write_text("\n".join(["file_name", *names]), "utf-8")
    inputs = find_inputs([manifest])
    assert list(groups(inputs)) == names
    assert list(groups(inputs).values()) == ["../p/van7", "../p/van7", f"{tmp_path}/p/van8"]
    assert all((inputs.root / name).exists() for name in names)
    assert len(find_inputs([manifest, tmp_path / "p"]).photos) == 3


def test_a_row_that_fits_two_photos_is_refused(tmp_path):
    touch(tmp_path, "van7/IMG_0001.jpg", "van8/IMG_0001.jpg")
    (tmp_path / "m.csv").write_text("file_name,vehicle\nIMG_0001.jpg,van7\n", "utf-8")
    with pytest.raises(OrdinalRCNNError, match=r"could be any of van7/IMG_0001\.jpg, van8/"):
        find_inputs([tmp_path, tmp_path / "m.csv"])


def test_a_folder_is_the_root_even_with_one_vehicle_in_it(tmp_path):
    touch(tmp_path, "van7/a.jpg")
    assert list(groups(find_inputs([tmp_path]))) == ["van7/a.jpg"]
    assert list(groups(find_inputs([tmp_path / "van7" / "a.jpg"]))) == ["a.jpg"]


def test_a_manifest_keeps_missing_photos_and_vehicles_without_any(tmp_path):
    touch(tmp_path, unicodedata.normalize("NFD", "사진/a.jpg"), "unlisted.jpg")
    table = "File Name;Vehicle\n사진\\a.jpg;12가3456\ngone.jpg;van8\n;van9\n;van8\n"
    (tmp_path / "tonight.csv").write_text(table, encoding="utf-8-sig")
    assert groups(find_inputs([tmp_path / "tonight.csv"])) == {
        "사진/a.jpg": "12가3456",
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
    touch(tmp_path, os.fsdecode("van7/차.jpg".encode("cp949")))
    assert groups(find_inputs([tmp_path])) == {"van7/%C2%F7.jpg": "van7"}
    assert locate_photo(tmp_path, "van7/%C2%F7.jpg").exists()


@pytest.mark.parametrize(
    ("name", "patterns", "message"),
    [("", [], "no photo in"), ("typo", [], "no file or folder"), ("", ["("], "not a regular")],
)
def test_bad_inputs_are_refused(tmp_path, name, patterns, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        find_inputs([tmp_path / name], patterns)


def test_a_workbook_is_refused_as_a_manifest(tmp_path):
    (sheet := tmp_path / "fleet.xlsx").write_bytes(b"PK\x03\x04")
    with pytest.raises(OrdinalRCNNError, match="save the sheet as CSV"):
        find_inputs([write_photos(tmp_path / "photos", 1), sheet])
