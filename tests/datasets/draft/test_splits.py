"""`dataset init` keeps the splits that an export states, however it states them."""

import json

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.commands.dataset.init import init
from ordinal_rcnn.datasets import load_dataset
from tests.datasets.documents import cvat
from tests.datasets.scenes import GRADES, WRITERS, photos, read, spec, write

SPLITS = {"train": ["a", "b"], "val": ["c"], "test": ["d"]}
OF_PHOTO = {name: split for split, names in SPLITS.items() for name in names}
SCENE = {
    f"{name}.jpg": [("mud", GRADES[number % 3], (8, 4, 24, 16))]
    for number, name in enumerate(OF_PHOTO)
}
NAMES = "names: [light-mud, heavy-mud]\n"
BOX = 'box xtl="1" ytl="1" xbr="5" ybr="5"'


def drafted(path, **options):
    """Return the stems of each split's photos, and what was said of the export."""
    written = init(path, **{"grades": GRADES} | options)
    dataset = load_dataset(written.path)
    splits = {name: dataset.split(name) for name in dataset.split_names}
    assert not any(split.unreadable for split in splits.values())
    assert all(sample.path.exists() for split in splits.values() for sample in split.samples)
    stems = {name: sorted(x.path.stem for x in one.samples) for name, one in splits.items()}
    return stems, "\n".join(written.findings)


def yolo(folder, images, labels, *names):
    photos(folder / images, *(f"{name}.jpg" for name in names))
    for name in names:
        write(folder / labels / f"{name}.txt", "0 .5 .5 .2 .2\n1 .2 .2 .1 .1")


def lists(folder, file, line, splits=SPLITS):
    for split, names in splits.items():
        write(folder / file.format(split), "".join(f"{line.format(name)}\r\n" for name in names))


@pytest.mark.parametrize(
    ("file", "line", "settings"),
    [
        ("{}.txt", "./images/{}.jpg", ""),
        ("splits/{}_list.txt", "C:\\fleet\\images\\{}.jpg", ""),
        ("images/autosplit_{}.txt", "./{}.jpg", ""),
        ("labels/{}.txt", "data/images/{}.jpg", ""),
        ("fold-3{}x.txt", "images/{}.jpg", "".join(f"{s}: fold-3{s}x.txt\n" for s in SPLITS)),
    ],
)
def test_yolo_lists(tmp_path, file, line, settings):
    yolo(tmp_path, "images", "labels", *OF_PHOTO, "unlisted")
    write(tmp_path / "fleet.yaml", NAMES + settings)
    lists(tmp_path, file, line)
    splits, said = drafted(tmp_path)
    assert splits == SPLITS and "1 photo of labels that no split's list" in said


def test_yolo_lists_beat_folders_and_tell_photos_of_one_name_apart(tmp_path):
    yolo(tmp_path, "train/images", "train/labels", "a", "b")
    yolo(tmp_path, "valid/images", "valid/labels", "b")
    photos(tmp_path / "train/images", "empty.jpg")
    write(tmp_path / "data.yaml", NAMES + "train: one.txt\nval: two.txt")
    write(tmp_path / "one.txt", "train/images/empty.jpg\ntrain/images/b.jpg")
    write(tmp_path / "two.txt", "train/images/a.jpg\nvalid/images/b.jpg")
    assert drafted(tmp_path)[0] == {"train": ["b", "empty"], "val": ["a", "b"]}


def test_darknets_obj_data(tmp_path):
    yolo(tmp_path, "obj_train_data", "obj_train_data", *"abc")
    write(tmp_path / "obj.names", "light-mud\nheavy-mud")
    write(tmp_path / "obj.data", "classes = 2\ntrain = data/one.txt\nvalid = data/two.txt\n")
    lists(tmp_path, "{}.txt", "data/obj_train_data/{}.jpg", {"one": "ab", "two": "c"})
    assert drafted(tmp_path)[0] == {"train": ["a", "b"], "val": ["c"]}


@pytest.mark.parametrize(
    ("images", "labels", "entry", "head"),
    [
        ("images/{}", "labels/{}", "images/{}", "path: ../datasets/fleet\n"),
        ("{}/images", "{}/labels", "../{}/images", ""),
        ("{}/images", "{}/labels", "{}", ""),
        ("{}/images", "{}/labels", "/content/fleet/{}/images", ""),
        ("set/images/{}", "set/labels/{}", "images/{}", "path: /home/me/set\n"),
        ("{}", "{}", "{}", ""),
    ],
)
def test_the_folders_that_a_yaml_names(tmp_path, images, labels, entry, head):
    for batch, names in (("may", "a"), ("june", "b"), ("test", "c"), ("july", "d")):
        yolo(tmp_path, images.format(batch), labels.format(batch), names)
    may, june, test, july = map(entry.format, ("may", "june", "test", "july"))
    write(tmp_path / "x.yaml", f"{NAMES}{head}train: [{may}, {june}]\nval: {test}\ntest: {july}")
    assert drafted(tmp_path)[0] == SPLITS


def test_a_yaml_kept_apart_from_its_dataset(tmp_path):
    yolo(tmp_path, "fleet/images/one", "fleet/labels/one", "a")
    settings = "path: ../fleet\ntrain: images/one\nval: images/one\ntest:"
    splits, said = drafted(write(tmp_path / "configs/x.yaml", NAMES + settings))
    assert splits == {"train": ["a"]} and "as both train and val" in said


def test_vocs_image_sets(tmp_path):
    WRITERS["voc"](tmp_path, SCENE)
    photos(tmp_path / "JPEGImages", *SCENE)
    photos(tmp_path / "SegmentationClass", "a.png")
    lists(tmp_path, "ImageSets/Main/{}.txt", "{}", SPLITS | {"trainval": "abc"})
    lists(tmp_path, "ImageSets/Main/mud_{}.txt", "{} -1")
    lists(tmp_path, "ImageSets/Layout/{}.txt", "{}", {"val": "a"})
    assert drafted(tmp_path)[0] == SPLITS
    assert not load_dataset(tmp_path).unlabelled()


@pytest.mark.parametrize("folder", ["images/{}", "images"])
@pytest.mark.parametrize("by_task", [False, True])
def test_cvats_subsets(tmp_path, folder, by_task):
    subsets = {"a": "Train", "b": "default", "c": "Validation", "d": "Test", "e": "Night shift"}
    tasks = "".join(f"<task><id>{x}</id><subset>{s}</subset></task>" for x, s in subsets.items())
    images = [
        (f'name="{x}.jpg" ' + (f'task_id="{x}"' if by_task else f'subset="{subset}"'), [BOX])
        for x, subset in subsets.items()
    ]
    write(tmp_path / "a.xml", cvat(*images, meta=f"<project><tasks>{tasks}</tasks></project>"))
    for name, subset in subsets.items():
        photos(tmp_path / folder.format(subset), f"{name}.jpg")
    assert drafted(tmp_path)[0] == SPLITS | {"night_shift": ["e"]}


def test_cvats_tasks_each_of_one_subset(tmp_path):
    for task, subset in (("one", "Test"), ("two", "")):
        meta = f"<task><subset>{subset}</subset></task>"
        write(tmp_path / task / "a.xml", cvat((f'name="{task}.jpg"', [BOX]), meta=meta))
        photos(tmp_path / task / "images", f"{task}.jpg")
    assert drafted(tmp_path)[0] == {"train": ["two"], "test": ["one"]}


@pytest.mark.parametrize("format_", ["coco", "label_studio", "csv"])
def test_a_field_of_each_photo(tmp_path, format_):
    photos(tmp_path / "images", *SCENE)
    file = tmp_path / WRITERS[format_](tmp_path, SCENE)[0]
    if format_ == "csv":
        cells = zip(
            file.read_text(encoding="utf-8").split(), ["Split", *OF_PHOTO.values()], strict=True
        )
        write(file, "\n".join(map(",".join, cells)))
    else:
        document = json.loads(file.read_bytes())
        records = document["images"] if format_ == "coco" else [task["data"] for task in document]
        for record, split in zip(records, OF_PHOTO.values(), strict=True):
            record["split"] = split
        write(file, document)
    assert drafted(tmp_path)[0] == SPLITS


@pytest.mark.parametrize("format_", ["coco", "yolo", "voc", "csv"])
@pytest.mark.parametrize("way", ["names", "folders", "table"])
def test_splits_beside_labels_that_state_none(tmp_path, format_, way):
    placed = {f"{OF_PHOTO[name[0]]}/{name}": boxes for name, boxes in SCENE.items()}
    WRITERS[format_](tmp_path, placed if way == "names" else SCENE)
    photos(tmp_path / "images", *(SCENE if way == "table" else placed))
    if way == "table":
        rows = [f"{name}.jpg,{split},van {name}" for name, split in OF_PHOTO.items()]
        write(tmp_path / "photos.csv", "\n".join(["file_name,split,vehicle", *rows]))
    assert drafted(tmp_path)[0] == SPLITS
    assert len({sample.group for sample in load_dataset(tmp_path).split("train").samples}) == 2


def test_a_subset_that_the_export_lacks_is_refused(tmp_path):
    write(tmp_path / "a.xml", cvat(('name="a.jpg" subset="Train"', [BOX])))
    splits = {"train": {"annotations": "a.xml", "subset": "Trian"}}
    with pytest.raises(OrdinalRCNNError, match=r"no subset 'Trian'\. Did you mean 'Train'"):
        read(spec(tmp_path, "cvat", splits=splits))


def test_an_empty_list_is_no_split(tmp_path):
    yolo(tmp_path, "images", "labels", "a", "b")
    write(tmp_path / "data.yaml", NAMES)
    lists(tmp_path, "{}.txt", "{}.jpg", {"train": "a", "val": "b", "test": ""})
    assert drafted(tmp_path)[0] == {"train": ["a"], "val": ["b"]}
    write(tmp_path / "train.txt", "")
    with pytest.raises(OrdinalRCNNError, match=r"train\.txt names no photo"):
        read(tmp_path)
