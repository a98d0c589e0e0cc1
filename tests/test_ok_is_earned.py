"""For any folders and manifest, a vehicle with a dirty or unread photo is listed and not `ok`."""

import io
import os
import struct
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, TiffImagePlugin

from ordinal_rcnn import OrdinalRCNNError, decide
from ordinal_rcnn.structures.names import photo_name
from ordinal_rcnn.structures.predictions import Predictions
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


def encoded(format_, first, *more, **options):
    pages = {"save_all": True, "append_images": [each.copy() for each in more]} if more else {}
    # Copies, because Pillow keeps one format's options in an image that it has saved.
    first.copy().save(file := io.BytesIO(), format_, **pages, **options)
    return file.getvalue()


CLEAN_CAR, DIRTY_CAR = paint((80, 60), []), paint((80, 60), [(10, 10, 40, 30, 0, 2)])
CLEAN, DIRTY = encoded("PNG", CLEAN_CAR), encoded("PNG", DIRTY_CAR)
MAKERS = {
    "clean": lambda path: path.write_bytes(CLEAN),
    "dirty": lambda path: path.write_bytes(DIRTY),
    "tiny": lambda path: path.write_bytes(encoded("PNG", CLEAN_CAR.resize((16, 12)))),
    "two pages": lambda path: path.write_bytes(encoded("TIFF", CLEAN_CAR, DIRTY_CAR)),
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


@pytest.mark.parametrize(
    "litter", [[], [".DS_Store"], ["Thumbs.db", "._front.jpg"], [".nomedia", ".trashed-17-a.jpg"]]
)
def test_a_folder_with_no_photo_is_a_retake(tmp_path, litter):
    write_photos(tmp_path / "photos", 1)
    (empty := tmp_path / "photos" / "van9").mkdir()
    for name in litter:
        (empty / name).write_bytes(b"\0")
    run_with(StubBackend(), tmp_path / "out", tmp_path / "photos")
    assert decide(tmp_path / "out", POLICIES[0]).verdicts == {"van9": "retake", "van0": "ok"}


def decide_van(folder, files, **keys):
    """Return the decision on a vehicle whose folder holds these files."""
    for name, content in files.items():
        (path := folder / "photos" / "van" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    run_with(StubBackend(), folder / "out", folder / "photos")
    [decision] = decide(folder / "out", POLICIES[0] | keys).decisions
    return decision


@pytest.mark.parametrize("format_", ["TIFF", "GIF", "WEBP", "PNG", "HEIF", "MPO"])
def test_a_file_of_several_pictures_is_a_retake(tmp_path, format_):
    decision = decide_van(tmp_path, {"a.jpg": encoded(format_, CLEAN_CAR, DIRTY_CAR)})
    assert (decision.verdict, decision.words) == ("retake", "File holds several pictures")


def test_a_heic_that_is_a_sequences_cover_is_a_retake(tmp_path):
    cover = encoded("HEIF", CLEAN_CAR).replace(b"miaf", b"msf1", 1)
    assert decide_van(tmp_path, {"a.heic": cover}).verdict == "retake"


def tiff_with_preview():
    with TiffImagePlugin.AppendingTiffWriter(file := io.BytesIO()) as tiff:
        for image, subfile_type in ((CLEAN_CAR, 0), (CLEAN_CAR.reduce(2), 1)):
            image.copy().save(tiff, "TIFF", tiffinfo={254: subfile_type})
            tiff.newFrame()
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        encoded("MPO", CLEAN_CAR, CLEAN_CAR.reduce(2)),
        encoded("MPO", CLEAN_CAR, CLEAN_CAR.convert("L")),
        encoded("MPO", CLEAN_CAR, DIRTY_CAR).rpartition(b"\xff\xd8")[0],
        encoded("HEIF", CLEAN_CAR, thumbnails=[32]),
        tiff_with_preview(),
    ],
    ids=["preview", "gain map", "frame removed", "thumbnail", "pyramid"],
)
def test_a_photo_with_its_own_preview_or_map_is_one_photo(tmp_path, content):
    assert decide_van(tmp_path, {"a.jpg": content}).words == "No dirt found in 1 photo"


def view(seed):
    """Return a clean photo: the stub finds only red."""
    cells = np.random.default_rng(seed).integers(0, 100, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize((320, 240), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("seed", range(3))
def test_copies_count_once_and_other_views_each(tmp_path, seed):
    front = view(seed)
    files = {
        "a.png": encoded("PNG", front),
        "renamed.png": encoded("PNG", front),
        "resaved.jpg": encoded("JPEG", front, quality=50),
        "resized.webp": encoded("WEBP", front.resize((133, 100))),
        "turned.jpg": encoded("JPEG", front.transpose(Image.Transpose.ROTATE_90)),
    }
    decision = decide_van(tmp_path, files, min_photos=2)
    assert decision.verdict == "retake" and "only 1 of the 2" in decision.reason
    files["other.jpg"] = encoded("JPEG", Image.blend(front, view(seed + 9), 0.3))
    assert decide_van(tmp_path, files, min_photos=2).words == "No dirt found in 2 photos"


def video(seconds, metadata=b""):
    def box(kind, content):
        return struct.pack(">I", len(content) + 8) + kind + content

    header = box(b"mvhd", struct.pack(">12xII80x", 600, 600 * seconds)) + box(b"meta", metadata)
    return box(b"ftyp", b"qt  \0\0\0\0") + box(b"mdat", bytes(99)) + box(b"moov", header)


@pytest.mark.parametrize(
    ("photo", "name", "content", "verdict"),
    [
        ("IMG_0001.HEIC", "IMG_0001.MOV", video(3), "ok"),
        ("IMG_0001.JPG", "IMG_0001_HEVC.MOV", video(3), "ok"),
        ("PXL_20260531_1.MP.jpg", "PXL_20260531_1.MP", video(2), "ok"),
        ("front.jpg", "front.mov", video(3, b"com.apple.quicktime.content.identifier"), "ok"),
        ("PXL_1.RAW-01.COVER.jpg", "PXL_1.RAW-02.ORIGINAL.dng", b"II*\0", "ok"),
        ("IMG_0001.JPG", "IMG_0001.MOV", video(20), "retake"),
        ("IMG_0001.JPG", "IMG_0002.MOV", video(3), "retake"),
        ("walk.jpg", "walk.mp4", video(2), "retake"),
        ("walk.jpg", "walk.mov", video(2), "retake"),
        ("walk.jpg", "walk.mp4", video(2)[:50], "retake"),
        ("a.png", ".trashed-1782844200-b.png", DIRTY, "ok"),
        ("a.png", ".nfs000000000123abcd00000001", DIRTY, "ok"),
        ("a.png", "@eaDir/b.png/SYNOPHOTO_THUMB_M.jpg", DIRTY, "ok"),
        ("a.png", "#recycle/b.png", DIRTY, "ok"),
        ("a.png", "$RECYCLE.BIN/b.png", DIRTY, "ok"),
        ("a.png", "a.png@SynoEAStream", b"\0", "ok"),
        ("a.png", "a.png\uf03aZone.Identifier", b"[ZoneTransfer]", "ok"),
        ("a.png", "Thumbs.db:encryptable", b"", "ok"),
        ("a.png", "Icon\r", b"", "ok"),
        ("a.png", "IndexerVolumeGuid", b"{", "ok"),
        ("a.png", "log.gsheet", b"{}", "ok"),
        ("a.png", "~$log.xlsx", b"\5", "ok"),
        ("a.png", "~$b.png", DIRTY, "act"),
        ("a.png", "a.mov", DIRTY, "retake"),
        ("a.png", ".syncthing.a.png.tmp", CLEAN[:60], "ok"),
        ("a.png", "a.png.part", b"", "ok"),
        # These are photos that have not arrived, or that may be newer than the one beside them.
        ("a.png", ".syncthing.b.png.tmp", CLEAN[:60], "retake"),
        ("a.png", ".b.png.icloud", b"bplist00", "retake"),
        ("a.png", ".a.png.Xy12Zq", DIRTY[:-30], "retake"),
        ("a.png", "a.sync-conflict-20260531-183000-ABCDEFG.png", DIRTY, "act"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_beside_a_clean_photo_counts_only_if_it_may_show_more(
    tmp_path, photo, name, content, verdict
):
    assert decide_van(tmp_path, {photo: CLEAN, name: content}).verdict == verdict
    assert bool(Predictions.load(tmp_path / "out").passed_over) == (verdict == "ok")


def test_another_programs_photos_are_measured_before_they_clear_a_vehicle(tmp_path):
    (tmp_path / "van").mkdir()
    (tmp_path / "van" / "black.png").write_bytes(CLEAN)
    images = [{"file_name": "van/black.png", "detections": []}]
    run = Predictions(classes=["mud"], grades=["light", "heavy"], images=images)
    [decision] = decide(run, images=tmp_path).decisions
    assert (decision.verdict, decision.words) == ("retake", "Photo is too dark")


def test_damaged_metadata_does_not_hide_a_second_frame(tmp_path):
    frames = encoded("MPO", CLEAN_CAR, DIRTY_CAR)
    damaged = frames[:2] + b"\xff\xe2\0\x0eICC_PROFILE\0" + frames[2:]
    assert decide_van(tmp_path, {"a.jpg": damaged}).words == "File holds several pictures"
