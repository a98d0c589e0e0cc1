"""Boxes, grades for whole photos and photos with no label, in one dataset."""

import shutil
from dataclasses import replace

import pytest
from pycocotools.coco import COCO

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import Dataset, count_table, load_dataset, load_split
from ordinal_rcnn.datasets.audit import audit
from ordinal_rcnn.datasets.labels import Labels, PhotoLabels, Shape
from tests.datasets.scenes import coco, photos, spec, write
from tests.datasets.textures import texture

BOX = (1, 2, 3, 4)
SOURCES = [
    {"annotations": "labels.json", "images": "images"},
    {"annotations": "photos.csv", "images": "images", "format": "csv"},
]


def mixed(folder, cases, **keys):
    """`cases` gives each photo's box grades and its own grade; None is absence from a source."""
    photos(folder / "images", *cases)
    boxed = {name: boxes for name, (boxes, _) in cases.items() if boxes is not None}
    coco(folder, {name: [("mud", grade, BOX) for grade in boxed[name]] for name in boxed})
    rows = [f"{name},{grade},van {name[0]},north" for name, (_, grade) in cases.items()]
    rows = [row for row in rows if ",None," not in row]
    write(folder / "photos.csv", "\n".join(["file_name,severity,Vehicle,Site", *rows]))
    return spec(folder, "coco", **{"clean": ["clean"], "splits": {"train": SOURCES}} | keys)


@pytest.mark.parametrize(
    ("boxes", "stated", "expected", "note"),
    [  # expected: boxed, level
        (["light", "heavy"], None, (True, 3), None),
        (["light", "heavy"], "heavy", (True, 3), None),
        ([None], "light", (True, 1), None),
        ([], None, (True, 0), None),
        ([], "", (True, 0), None),
        ([], "Clean", (True, 0), None),
        (None, "clean", (True, 0), None),
        (None, "moderate", (False, 2), None),
        ([], "moderate", (False, 2), None),  # listed with no box, and still not background
        (["moderate"], "clean", (True, 2), "graded clean that have boxes"),
        ([None], "clean", (True, -1), "graded clean that have boxes"),
        (["light"], "heavy", (True, 3), "not that of their worst box"),
        (["heavy", None], "light", (True, 1), "not that of their worst box"),
        (None, "", None, "have no label"),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_what_two_sources_say_of_one_photo(tmp_path, boxes, stated, expected, note, order):
    cases = {"a.jpg": (boxes, stated), "z.jpg": (["light"], "light")}
    split = load_split(mixed(tmp_path, cases, splits={"train": SOURCES[::order]}), "train")
    found = {one.file_name: (one.boxed, one.level) for one in split.samples}
    assert found.get("a.jpg") == expected
    assert split.classes == ("mud",)
    assert not any(one.class_grades for one in split.samples)
    assert [note in line for line in split.notes] == ([True] if note else [])


def test_a_table_of_grades_is_also_a_manifest(tmp_path):
    cases = {"a1.jpg": (["light"], ""), "a2.jpg": (None, "heavy")}
    for sample in load_split(mixed(tmp_path, cases), "train").samples:
        assert (sample.group, sample.columns) == ("van a", {"site": "north"})


@pytest.mark.parametrize("clean", [["spotless"], None])
def test_a_staff_scale_maps_onto_the_levels(tmp_path, clean):
    aliases = {1: (clean or ["clean"])[0], 2: "light", 3: "light", 4: "moderate", 5: "heavy"}
    cases = {f"{mark}.jpg": (None, f"{mark}.0") for mark in aliases}
    split = load_split(mixed(tmp_path, cases, aliases=aliases, clean=clean), "train")
    assert [sample.level for sample in split.samples] == [0, 1, 1, 2, 3]


def test_clean_is_never_assumed_and_never_a_grade_too(tmp_path):
    with pytest.raises(OrdinalRCNNError, match=r"(?s)unknown grade 'clean'.*`clean`"):
        load_split(mixed(tmp_path, {"a.jpg": (None, "clean")}, clean=None), "train")
    with pytest.raises(OrdinalRCNNError, match="move it to `clean`"):
        load_dataset(mixed(tmp_path, {}, clean=["ok"], grades=["clean", "dirty"]))


def test_with_no_box_each_label_keeps_its_class(tmp_path):
    photos(tmp_path / "images", "a.jpg", "b.jpg", "c.jpg")
    rows = "a.jpg,mud,light\na.jpg,dust,heavy\nb.jpg,,clean\nc.jpg,mud,clean\nc.jpg,dust,"
    write(tmp_path / "a.csv", f"file_name,class,severity\n{rows}")
    split = load_split(spec(tmp_path, "csv", "a.csv", clean="clean"), "train")
    assert split.classes == ("dust", "mud")
    assert [(one.regions, one.boxed, one.level, one.class_grades) for one in split.samples] == [
        ((), False, 3, ((1, 0), (0, 2))),
        ((), True, 0, ()),
        ((), False, -1, ((0, -1),)),
    ]


def test_without_the_clean_key_a_grade_named_clean_stays_a_grade(tmp_path):
    photos(tmp_path / "images", "clean/a.jpg", "dirty/b.jpg")
    split = load_split(spec(tmp_path, "folders", "images", grades=["clean", "dirty"]), "train")
    assert [(one.level, one.class_grades) for one in split.samples] == [
        (1, ((0, 0),)),
        (2, ((0, 1),)),
    ]
    assert [one.group for one in split.samples] == ["clean/a.jpg", "dirty/b.jpg"]


def test_boxes_in_one_split_give_the_classes_of_all(tmp_path):
    photos(tmp_path / "sorted", "heavy/b.jpg", "clean/c.jpg")
    splits = {"train": SOURCES, "val": {"images": "sorted", "format": "folders"}}
    val = load_split(mixed(tmp_path, {"a.jpg": (["light"], None)}, splits=splits), "val")
    assert val.classes == ("mud",)
    assert [(one.level, one.class_grades) for one in val.samples] == [(0, ()), (3, ())]


@pytest.mark.parametrize(
    ("tag", "grade", "expected"),
    [("photo", "heavy", 3), ("night", "", None), ("mud", "", None), ("photo", "hevy", None)],
)
def test_a_tag_beside_boxes_never_leaves_a_dirty_photo_clean(tmp_path, tag, grade, expected):
    photos(tmp_path / "images", "a.jpg", "b.jpg")
    attribute = '<attribute name="severity">{}</attribute>'.format
    box = f'<box label="mud" xtl="1" ytl="1" xbr="9" ybr="9">{attribute("light")}</box>'
    text = f'<image name="a.jpg"><tag label="{tag}">{attribute(grade)}</tag></image>'
    write(tmp_path / "a.xml", f'<annotations>{text}<image name="b.jpg">{box}</image></annotations>')
    split = load_split(spec(tmp_path, "cvat", "a.xml"), "train")
    assert {one.file_name: one.level for one in split.samples}.get("a.jpg") == expected


def test_ungraded_boxes_do_not_hide_behind_graded_photos(tmp_path):
    with pytest.raises(OrdinalRCNNError, match="no box has a grade"):
        load_split(mixed(tmp_path, {"a.jpg": ([None], "heavy")}), "train")


def test_unlabelled_photos_are_those_in_no_split(tmp_path):
    path = mixed(tmp_path, {"a.jpg": (["light"], None)}, unlabelled=["images", "archive"])
    with pytest.raises(OrdinalRCNNError, match=r"`unlabelled` folder .*archive is not there"):
        load_dataset(path).unlabelled()
    photos(tmp_path, "images/b.jpg", "archive/van1/c.png")
    dataset = load_dataset(path)
    assert dataset.unlabelled() == [tmp_path / "images/b.jpg", tmp_path / "archive/van1/c.png"]
    assert dataset.split("train").notes == ()


def test_the_table_counts_levels(tmp_path):
    cases = {"a.jpg": (["light"], None), "b.jpg": (None, "heavy"), "c.jpg": (None, "clean")}
    title, *lines = count_table(load_split(mixed(tmp_path, cases), "train")).splitlines()
    assert title.endswith("1 clean, 1 with boxes, 1 labelled only as whole photos")
    assert lines[-1].split() == ["photos", "1", "1", "0", "1", "0", "3"]


def test_a_region_that_is_left_out_is_never_background(tmp_path):
    photos(tmp_path / "images", "blank.jpg", "lost.jpg", "only_blank.jpg")
    mud, blank = Shape("mud", BOX, {"severity": "heavy"}), Shape("", (5, 6, 7, 8))
    labelled = [
        PhotoLabels("blank.jpg", tmp_path, shapes=[mud, blank]),
        PhotoLabels("lost.jpg", tmp_path, shapes=[mud], incomplete=True),
        PhotoLabels("only_blank.jpg", tmp_path, shapes=[blank]),
    ]
    read = load_dataset(spec(tmp_path, "coco", "images")).spec
    split = Dataset(read, reader=lambda *_: Labels(labelled)).split("train")
    assert [(one.file_name, one.boxed, one.level, one.ignored) for one in split.samples] == [
        ("blank.jpg", True, 3, (blank.bbox,)),
        ("lost.jpg", False, 3, ()),
    ]


@pytest.fixture
def fleet(tmp_path):
    """120 photos, each its own vehicle, with every kind of label; 1 in 10 is heavy."""
    kinds = [(None, "heavy"), (["light"], "light"), (["light"], None), ([], None), ([], "clean")]
    kinds += [(["moderate"], "clean"), (None, "clean"), (None, "light"), *[(None, "moderate")] * 2]
    cases = {f"{chr(0x4E00 + n)}.jpg": kinds[n % 10] for n in range(120)}
    path = mixed(tmp_path / "data", cases, unlabelled="archive")
    for number, name in enumerate(cases):
        texture(number, (80, 40)).save(path.parent / "images" / name)
    (path.parent / "archive").mkdir()
    texture(999).save(path.parent / "archive/new.jpg")
    return path


def labels_of(dataset):
    samples = (one for name in dataset.split_names for one in dataset.split(name).samples)
    return {one.path: replace(one, file_name="", group=one.vehicle) for one in samples}


def test_a_split_keeps_every_label_shares_out_the_levels_and_withholds_leaks(fleet, tmp_path):
    before = load_dataset(fleet)
    for sample in before.split("train").samples[:20]:
        shutil.copy(sample.path, fleet.parent / "archive")
    flags = ["--output", str(tmp_path / "out"), "--shares", "train=3", "val=1"]
    assert main(["dataset", "split", str(fleet), *flags]) == 0
    after = load_dataset(tmp_path / "out")
    assert labels_of(after) == labels_of(before)
    assert after.split("val").level_counts().tolist() == [9, 9, 9, 3, 0]
    held = {sample.path.name for sample in after.split("val").samples}
    archive = {path.name for path in (fleet.parent / "archive").iterdir()}
    assert archive & held and {path.name for path in after.unlabelled()} == archive - held
    assert audit(after).errors == 0


def test_an_export_keeps_dirty_photos_with_no_box_out_of_coco(fleet):
    assert main(["dataset", "export", str(fleet), "--output", str(fleet.parent / "out.json")]) == 0
    before = labels_of(load_dataset(fleet))
    sources = [
        SOURCES[0] | {"annotations": "out.json"},
        SOURCES[1] | {"annotations": "out.photos.csv"},
    ]
    after = spec(fleet.parent, "coco", clean="clean", grade_from=None, splits={"train": sources})
    labels = labels_of(load_dataset(after))
    assert {path: replace(one, columns={}) for path, one in labels.items()} == {
        path: replace(one, columns={}) for path, one in before.items()
    }
    assert len(COCO(fleet.parent / "out.json").imgs) == sum(one.boxed for one in before.values())


def test_with_no_box_a_split_keeps_classes_and_clean_photos(tmp_path):
    (tmp_path / "images").mkdir()
    rows = ["file_name,class,severity"]
    for n in range(6):
        texture(n).save(tmp_path / f"images/{n}.jpg")
        rows += [f"{n}.jpg,,clean"] if n % 2 else [f"{n}.jpg,mud,light", f"{n}.jpg,dust,heavy"]
    write(tmp_path / "a.csv", "\n".join(rows))
    path = spec(tmp_path, "csv", "a.csv", clean="clean")
    assert main(["dataset", "split", str(path), "--output", str(tmp_path / "out")]) == 0
    assert labels_of(load_dataset(tmp_path / "out")) == labels_of(load_dataset(path))


def test_the_check_finds_contradictions_and_copies_with_other_levels(tmp_path):
    cases = {"a1.jpg": (["heavy"], "clean"), "b1.jpg": (None, "light"), "b2.jpg": (None, "heavy")}
    path = mixed(tmp_path, cases)
    texture(0, (80, 40)).save(tmp_path / "images/a1.jpg")
    found = {name: list(map(str, cases)) for name, _, cases in audit(load_dataset(path)).findings}
    assert found["contradictory_grade"] == [
        "train: a1.jpg: graded clean, and its worst box is heavy mud (3x4 at 1, 2)"
    ]
    assert found["conflicting_grades"] == [
        "train: b1.jpg and train: b2.jpg: one is labelled light and the other is heavy"
    ]
    assert "train: 2 heavy photos" in found["rare_cell"]
