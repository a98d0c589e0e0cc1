"""For any folders and manifest, a vehicle with a dirty or unread photo is listed and not `ok`."""

import io
import os
import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ordinal_rcnn import OrdinalRCNNError, decide
from ordinal_rcnn.structures.names import photo_name
from ordinal_rcnn.structures.storage import write_csv
from tests.inference.stub import StubBackend, paint, run_with, write_photos

POLICIES = [
    {"rules": [{kind: "moderate", "min_score": 0.5}], "min_brightness": 0, "min_sharpness": 0}
    for kind in ("grade_at_least", "overall_at_least")
]
NOT_UTF8 = os.fsdecode(b"\xc2\xf7")
VEHICLES = [
    "van7",
    "van70",
    "Van 8",
    "트럭",
    unicodedata.normalize("NFD", "차9"),
    NOT_UTF8,
    "a.jpg",
]
FOLDERS = ["", "closeups/", "may/front/", "van7/"]
NAMES = ["IMG_0001.jpg", "a.JPG", "upload", "b.avif", "c.jpg.part", "d.dat", "e.rf.0f.gif"]
NAMES += [f"{NOT_UTF8}.png", "\u1100\u1161", "뒤 #2 50%.png"]


def png(patches):
    paint((80, 60), patches).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


CLEAN, DIRTY = png([]), png([(10, 10, 40, 30, 0, 2)])
MAKERS = {
    "clean": lambda path: path.write_bytes(CLEAN),
    "dirty": lambda path: path.write_bytes(DIRTY),
    "cut short": lambda path: path.write_bytes(DIRTY[:60]),
    "video": lambda path: path.write_bytes(b"\0\0\0\x18ftypmp42"),
    "empty": Path.touch,
    "pipe": os.mkfifo,
    "link to nothing": lambda path: path.symlink_to("nothing"),
    "link to itself": lambda path: path.symlink_to(path.name),
    "absent": lambda path: None,
}

trees = st.dictionaries(
    st.tuples(*map(st.sampled_from, (VEHICLES, FOLDERS, NAMES))),
    st.tuples(
        st.just("clean") | st.sampled_from(list(MAKERS)),
        st.sampled_from(["full", "full", "none", "no vehicle", "base name"]),
    ),
    min_size=1,
    max_size=7,
)


@settings(max_examples=200)
@given(
    trees,
    st.sampled_from([(), ("predict",), ("decide",), ("predict", "decide")]),
    st.sampled_from(POLICIES),
    st.sampled_from(["{}/{}", "./{}/{}", "{}\\{}"]),
)
def test_only_a_vehicle_whose_photos_are_all_read_and_clean_is_ok(
    tree, manifest_for, policy, spelling
):
    with tempfile.TemporaryDirectory() as name:
        folder, rows, sound, plates = Path(name), [], {}, set()
        tree = {("bus", "", "front.jpg"): ("clean", "full"), **tree}
        for (vehicle, inner, base), (kind, row) in tree.items():
            if kind == "absent" and not (manifest_for and row == "full"):
                continue
            (path := folder / "photos" / vehicle / inner / base).parent.mkdir(0o777, True, True)
            MAKERS[kind](path)
            path.with_name("notes.txt").write_bytes(b"keys in the box")
            sound[vehicle] = sound.get(vehicle, True) and kind == "clean"
            plate = "" if row == "no vehicle" else f"plate of {photo_name(vehicle)}"
            if row != "none":
                spelled = base if row == "base name" else spelling.format(vehicle, inner + base)
                rows.append([photo_name(spelled) if NOT_UTF8 in spelled else spelled, plate])
                plates.update([vehicle] if plate and manifest_for else [])
        write_csv(manifest := folder / "m.csv", ["file_name", "vehicle"], rows)

        try:
            paths = [folder / "photos"]
            if "predict" in manifest_for:
                paths.append(manifest)
            run_with(StubBackend(), folder / "out", *paths)
            listed = manifest if "decide" in manifest_for else None
            verdicts = decide(folder / "out", policy, manifest=listed).verdicts
        except OrdinalRCNNError as error:
            assert "could be any of" in str(error) or "listed again" in str(error)
            assert any(row == "base name" for _, row in tree.values())
            return

    names = {each: photo_name(each) for each in sound}
    names |= {each: f"plate of {photo_name(each)}" for each in plates}
    assert set(verdicts) == set(names.values())
    assert {each: verdicts[names[each]] == "ok" for each in sound} == sound


@pytest.mark.parametrize("litter", [[], [".DS_Store"], ["Thumbs.db", "._front.jpg"]])
def test_a_folder_with_no_photo_is_a_retake(tmp_path, litter):
    write_photos(tmp_path / "photos", 1)
    (empty := tmp_path / "photos" / "van9").mkdir()
    for name in litter:
        (empty / name).write_bytes(b"\0")
    run_with(StubBackend(), tmp_path / "out", tmp_path / "photos")
    assert decide(tmp_path / "out", POLICIES[0]).verdicts == {"van9": "retake", "van0": "ok"}
