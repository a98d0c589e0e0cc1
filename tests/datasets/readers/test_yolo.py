"""What is particular to YOLO labels."""

import pytest

from ordinal_rcnn import OrdinalRCNNError, evaluate
from ordinal_rcnn.datasets import load_split
from tests.datasets.documents import HEAVY, MUD, split_of
from tests.datasets.scenes import BY_NAME, as_scene, photos, read, spec, write


def yolo(folder, rows, **keys):
    write(folder / "labels/classes.txt", "light-mud\r\nheavy-mud\r\n")
    return split_of(folder, "yolo", "labels/a.txt", rows, grade_from=BY_NAME, **keys)


def test_yolo_polygons_become_boxes_and_a_photo_with_no_file_is_not_clean(tmp_path):
    split = yolo(tmp_path, "1 0.1 0.25 0.6 0.25 0.3 0.5\n", on_disk=["a.jpg", "b.jpg"])
    assert as_scene(split) == {"a.jpg": [("mud", "heavy", (8, 10, 40, 10))]}
    assert split.notes == ("Photos left out because no label mentions them: 1 (b.jpg)",)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2 .5 .5 .1 .1", "class 2"),
        ("-1 .5 .5 .1 .1", "class -1"),
        ("0 40 20 8 4", "40 is not a fraction"),
        ("0 .5 .5 .1 .1 .9", "5 numbers"),
        ("0 0,5 0,5 0,1 0,1", "'0,5'"),
    ],
)
def test_yolo_names_a_malformed_line(tmp_path, row, cause):
    with pytest.raises(OrdinalRCNNError, match=rf"a\.txt: line 2 .*{cause}"):
        yolo(tmp_path, f"0 .5 .5 .1 .1\n{row}")


def test_joined_yolo_exports_keep_their_own_class_ids(tmp_path):
    for batch, names in (("may", "[light-mud, heavy-mud]"), ("june", "{1: light-mud}")):
        photos(tmp_path / batch / "images", "a.jpg")
        write(tmp_path / batch / "labels/a.txt", "1 .5 .5 .5 .5")
        write(tmp_path / batch / "data.yaml", f"names: {names}")
    sources = [{"annotations": "may/labels"}, {"annotations": "june/labels"}]
    scene = read(spec(tmp_path, "yolo", grade_from=BY_NAME, splits={"train": sources}))
    grades = {name: boxes[0][1] for name, boxes in scene.items()}
    assert grades == {"may/images/a.jpg": "heavy", "june/images/a.jpg": "light"}


BOX_ROW = "0 0.7 0.7 0.2 0.2"


def with_yaml(folder, rows, settings=""):
    write(folder / "data.yaml", f"names: [heavy-mud]\n{settings}")
    return split_of(folder, "yolo", "labels/a.txt", rows, grade_from=BY_NAME)


@pytest.mark.parametrize(
    ("more", "settings"),
    [
        ("17", ""),
        ("1", ""),
        (".65 .65", "kpt_shape: [1, 2]"),
        (".65 .65 2 0 0 0", "kpt_shape: [2, 3]"),
        (".65 .65 2", "kpt_shape: [1, 3]"),
        (".65 .65 2 9", "kpt_shape: [1, 3]"),
        ("", "kpt_shape: [2, 3]"),
    ],
)
def test_yolo_keypoints_and_track_numbers_leave_the_box(tmp_path, more, settings):
    split = with_yaml(tmp_path, f"{BOX_ROW} {more}", settings)
    assert as_scene(split) == MUD and split.samples[0].regions[0].segmentation is None


@pytest.mark.parametrize(
    ("more", "settings", "cause"),
    [
        ("0.91 1", "", "tracker"),
        ("0.91 35", "", "tracker"),
        (".65 .65 .75 .75", "", "kpt_shape"),
        (".1 .1 2.0 .9 .9 1.0", "", "kpt_shape"),
        (".65 .65 2", "", "kpt_shape"),
        (".65 .65", "kpt_shape: [2, 2]", "6 numbers"),
    ],
)
def test_yolo_columns_that_nothing_explains_are_refused(tmp_path, more, settings, cause):
    with pytest.raises(OrdinalRCNNError, match=rf"a\.txt: line 1 .*{cause}"):
        with_yaml(tmp_path, f"{BOX_ROW} {more}", settings)


@pytest.mark.parametrize(
    ("row", "settings", "box"),
    [
        ("0 .5 .5 .55 .5 .55 .55 .5 .55", "", (40, 20, 4, 2)),
        ("0 .5 .5 .9 .5 .7 1.0", "", (40, 20, 32, 20)),
        (f"{BOX_ROW} .65 .65 .75 .75", "task: segment", (16, 8, 44, 22)),
    ],
)
def test_yolo_polygons_are_not_taken_for_more_columns(tmp_path, row, settings, box):
    assert as_scene(with_yaml(tmp_path, row, settings))["a.jpg"][0][2] == box


ROW = "1 .35 .375 .5 .25"
NAMES = "names: [light-mud, heavy-mud]\n"


def export_of(folder, files, on_disk=("a.jpg",), **source):
    for name, text in ({"labels/train/a.txt": ROW} | files).items():
        write(folder / name, text)
    photos(folder / "images/train", *on_disk)
    splits = {"train": {"annotations": "labels/train", "images": "images/train"} | source}
    return spec(folder, "yolo", grade_from=BY_NAME, splits=splits)


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({"Fleet v2.yml": NAMES, "args.yaml": "{not: [yaml"}, {}),
        ({"a.yaml": NAMES, "b.yaml": NAMES}, {}),
        ({"data.yaml": '{"nc": 2, "names": ["light-mud", "heavy-mud"]}'}, {}),
        ({"old.yaml": "names: [x, y]", "new.yaml": NAMES + "train: images/train"}, {}),
        ({"a.yaml": "names: [x, y]", "cfg/b.yaml": NAMES}, {"names": "cfg/b.yaml"}),
        ({"labels/train/_darknet.labels": "light-mud\nheavy-mud"}, {}),
        (
            {
                "labels/classes.txt": "light-mud\nheavy-mud",
                "x.yaml": "names: [x]\ntrain: b",
                "b/c": "",
            },
            {},
        ),
    ],
)
def test_yolos_names_are_found(tmp_path, files, source):
    assert read(export_of(tmp_path, files, **source)) == {"a.jpg": HEAVY}


@pytest.mark.parametrize("stale", ["classes.txt", "labels/train/classes.txt"])
def test_the_yaml_beats_a_list_that_disagrees(tmp_path, stale):
    split = load_split(
        export_of(tmp_path, {"v.yaml": NAMES, stale: "heavy-mud\nlight-mud"}), "train"
    )
    assert as_scene(split) == {"a.jpg": HEAVY} and stale in split.notes[0]


def test_two_yamls_that_disagree_are_refused(tmp_path):
    with pytest.raises(OrdinalRCNNError, match=r"a\.yaml, b\.yaml, whose class names differ"):
        read(export_of(tmp_path, {"a.yaml": NAMES, "b.yaml": "names: [x, y]"}))


@pytest.mark.parametrize(
    ("files", "source", "is_clean"),
    [
        ({"data.yaml": NAMES + "train: images/train"}, {}, True),
        ({"data.yaml": NAMES + "train: images/train"}, {"background": False}, False),
        ({"data.yaml": NAMES + "train: images/train", "labels/train/b (1).txt": ROW}, {}, False),
        ({"data.yaml": NAMES}, {}, False),
        ({"data.yaml": NAMES}, {"background": True}, True),
    ],
)
def test_a_photo_with_no_label_file(tmp_path, files, source, is_clean):
    split = load_split(export_of(tmp_path, files, ["a.jpg", "b.jpg"], **source), "train")
    assert as_scene(split) == {"a.jpg": HEAVY} | ({"b.jpg": []} if is_clean else {})
    assert "b.jpg" in "".join(split.notes)


def test_another_splits_photos_are_not_background(tmp_path):
    photos(tmp_path / "images/val", "c.jpg")
    path = export_of(tmp_path, {"data.yaml": NAMES + "train: images/train"}, images="images")
    assert list(read(path)) == ["train/a.jpg"]


def test_yolos_false_alarm_on_a_background_photo_counts(tmp_path):
    path = export_of(tmp_path, {"data.yaml": NAMES + "train: images/train"}, ["a.jpg", "b.jpg"])
    found = {"category_id": 2, "bbox": [8, 10, 40, 10], "score": 0.9}
    results = write(tmp_path / "results.json", [found | {"image_id": name} for name in "ab"])
    scores = evaluate(path, "train", results, resamples=0)
    assert (scores["recall"], scores["precision"]) == (1, 0.5)


@pytest.mark.parametrize(
    ("label", "photo"),
    [
        ("van%207%20%EC%B0%A8", "van 7 차.jpg"),
        ("van 7", "van%207.jpg"),
        ("100%25", "100%25.jpg"),
        ("1a2b3c4d-van", "van.jpg"),
        ("1a2b3c4d__van%207", "van 7.jpg"),
    ],
)
def test_names_that_a_web_tool_changed(tmp_path, label, photo):
    path = export_of(
        tmp_path, {"data.yaml": NAMES, f"labels/train/{label}.txt": ROW}, ["a.jpg", photo]
    )
    assert read(path) == {"a.jpg": HEAVY, photo: HEAVY}


def test_a_list_finds_percent_encoded_photos_as_labels_do(tmp_path):
    files = {"data.yaml": NAMES, "labels/train/van 7.txt": ROW, "some.txt": "van%207.jpg"}
    path = export_of(tmp_path, files, ["a.jpg", "van 7.jpg"], only="some.txt")
    assert read(path) == {"van 7.jpg": HEAVY}
