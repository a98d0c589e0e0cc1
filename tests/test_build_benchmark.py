"""tools/build_benchmark.py, on stand-ins with the layout of the public downloads."""

import csv
import importlib
import shutil
import subprocess
import sys
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.structures.storage import read_json
from tests.datasets.scenes import as_scene, photos, write

ROOT = Path(__file__).parents[1]
with pytest.MonkeyPatch.context() as _patch:
    _patch.syspath_prepend(ROOT / "tools")  # as Python does for a script
    tool = importlib.import_module("build_benchmark")

NAMES = list(tool.BENCHMARKS)
LISTED_BY_PHOTO = ["car_dirt", "car_damage", "palm_ripeness"]
DIRT, FLEET, PALMS = "one/Dirty-Car-dataset", "three/dataset", "four/Dataset"
LEAVES = "five/classification/dataset"
LEVELS = ["healthy", "very_low", "low", "high", "very_high"]
# Ids have gaps, as the real ones do. The splits are what the authors' code makes of eleven rows.
LEAF_TABLE = "id,rust,severity\n" + "".join(f"{id_},1,{id_ % 5}\n" for id_ in range(2, 24, 2))
LEAF_SPLITS = {"train": [4, 6, 8, 12, 14, 16, 18, 22], "val": [2, 20], "test": [10]}
CATEGORIES = [{"id": 0, "name": "severity-damage"}, {"id": 1, "name": "minor-dent"}]
# One patch, whose upright box is PATCH, as a YOLO box or polygon in a photo lying each way.
PATCH = (64, 128, 128, 64)
LYING = {
    "top": (0, "0.25 0.3125 0.25 0.125"),
    "left": (90, "0.3125 0.75 0.125 0.25"),
    "bottom": (180, "0.625 0.625 0.875 0.625 0.75 0.75"),
    "right": (270, "0.6875 0.25 0.125 0.25"),
}


@pytest.fixture
def use_lists(tmp_path, monkeypatch):
    """Return a function that gives the tool other lists, and sends its output to `tmp_path`."""
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path / "built"))

    def use(**lists):
        folder = shutil.copytree(tool.LISTS, tmp_path / "lists")
        for name, rows in lists.items():
            with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(file, tool.listed(name)[0])
                writer.writeheader()
                writer.writerows(rows)
        monkeypatch.setattr(tool, "LISTS", folder)

    return use


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def yolo_labels(photo):
    return photo.parents[1] / "labels" / f"{photo.stem}.txt"


def run(downloads, *names):
    return tool.main([*names, "--downloads", str(downloads)])


@pytest.fixture
def downloads(tmp_path, use_lists):
    """Five small checkouts, and lists that take photos from each published split."""
    root, dirt = tmp_path / "downloads", []
    upright = Image.new("RGB", (640, 640), "black")
    upright.paste("white", (80, 160, 240, 240))
    for top_was, (degrees, row) in LYING.items():
        photo = root / DIRT / f"test/images/-{top_was}.rf.a.jpg"
        save(upright.rotate(degrees), photo)
        write(yolo_labels(photo), f"0 .5 .5 1 1\r\n1 {row}\r\n1 .5 .5 1.1 1.1\r\n\r\n")
        dirt.append(
            {"source": "dirt-car", "path": photo.relative_to(root / "one").as_posix()}
            | {"split": "train", "top_was": top_was, "boxes": "mud:heavy dust:light"}
        )
    exif = Image.Exif()
    exif[0x0112] = 6
    save(upright.rotate(90), root / "two/dirt finding/valid/exif.rf.a.jpg", exif=exif)
    dirt.append({"source": "dirt-finding", "path": "dirt finding/valid/exif.rf.a.jpg"})
    dirt.append({"source": "fleet", "path": "val/b.rf.a.jpg", "grade": "clean", "boxes": "none"})
    usual = {"split": "val", "top_was": "top", "grade": "heavy"}

    for split, names in (("train", ["aug_a.jpg", "b.rf.a.jpg"]), ("test", ["a.rf.a.jpg"])):
        photos(root / FLEET / "images" / split, *names)
        images = [{"id": id_, "file_name": name} for id_, name in enumerate(names)]
        boxes = [
            {"id": id_, "image_id": id_, "category_id": 1, "bbox": [id_, 2, 30, 4]}
            for id_ in range(len(names))
        ]
        document = {"categories": CATEGORIES, "images": images, "annotations": boxes}
        write(root / FLEET / f"annotations/instances_{split}.json", document)
    # What else the real repositories hold: photos of the same name, and JSON that is not COCO.
    photos(root / "three/data_exploration/results/images", "a.rf.a.jpg", "b.rf.a.jpg", size=(9, 9))
    photos(root / "one/dataset/test/images", "-top.rf.a.jpg")
    write(root / "two/frontend/tsconfig.json", "{ /* a comment */ }")

    write(root / PALMS / "data.yaml", "names: ['kurang masak', 'masak', 'mentah', 'terlalu masak']")
    for split, name, row in (("test", "1", "2 .5 .5 .5 .25"), ("train", "2", "1 0 0 .5 1 .5 0")):
        photos(root / PALMS / split / "images", f"{name}_mp4-1.jpg", size=(540, 540))
        write(root / PALMS / split / f"labels/{name}_mp4-1.txt", row)

    write(root / LEAVES / "dataset.csv", LEAF_TABLE)
    leaves = []
    for split, ids in LEAF_SPLITS.items():
        photos(root / LEAVES / "leaf", *(f"{id_}.jpg" for id_ in ids), size=(640, 320))
        table = "file_name,grade\n" + "".join(f"{id_}.jpg,{LEVELS[id_ % 5]}\n" for id_ in ids)
        crc = tool.checksum(table.encode())
        leaves.append({"split": split, "photos": len(ids), "labels_crc": crc})
    photos(root / "five/segmentation/dataset/images/train", "2.jpg", "4.jpg")

    def in_splits(*names):
        pairs = zip(names, tool.SPLITS, strict=True)
        return [{"name": name, "split": split, "boxes": 1} for name, split in pairs]

    use_lists(
        car_dirt=[usual | {"vehicle": f"g{number}"} | row for number, row in enumerate(dirt)],
        car_damage=in_splits("a.rf.a.jpg", "b.rf.a.jpg"),
        palm_ripeness=in_splits("1_mp4-1.jpg", "2_mp4-1.jpg"),
        leaf_severity=leaves,
    )
    return root


def test_car_dirt_is_upright_and_its_boxes_follow(downloads):
    assert run(downloads, "car_dirt") == 0
    train, val = map(load_dataset("car_dirt").split, tool.SPLITS)
    boxes = [("mud", "heavy", PATCH), ("dust", "light", (0, 0, 512, 512))]
    assert list(as_scene(train).values()) == [boxes] * 4
    graded, clean = sorted(val.samples, key=lambda sample: sample.group)
    assert (graded.level, graded.group, clean.level, clean.group) == (3, "g4", 0, "g5")
    assert (clean.width, clean.height) == (80, 40)
    for sample in (*train.samples, graded):
        with Image.open(sample.path) as image:
            assert image.size == (512, 512) and not image.getexif()
            assert image.convert("L").point(lambda v: v > 128).getbbox() == (64, 128, 192, 192)


def test_car_damage_and_the_palms_are_divided_again(downloads, tmp_path):
    assert run(downloads, "car_damage", "palm_ripeness") == 0
    damage, palms = load_dataset("car_damage"), load_dataset("palm_ripeness")
    assert [as_scene(one.split(split)) for one in (damage, palms) for split in tool.SPLITS] == [
        {"a.rf.a.jpg": [("dent", "minor", (0, 2, 30, 4))]},
        {"b.rf.a.jpg": [("dent", "minor", (1, 2, 30, 4))]},
        {"1_mp4-1.jpg": [("bunch", "mentah", (80, 120, 160, 80))]},
        {"2_mp4-1.jpg": [("bunch", "masak", (0, 0, 160, 320))]},
    ]
    published = downloads / FLEET / "images/test/a.rf.a.jpg"
    assert (tmp_path / "built/car_damage/train/a.rf.a.jpg").read_bytes() == published.read_bytes()


def test_the_leaves_are_shrunk_and_split_as_their_authors_do(downloads, tmp_path):
    assert run(downloads, "leaf_severity") == 0
    dataset = load_dataset("leaf_severity")
    assert dataset.spec == load_dataset(tmp_path / "built/leaf_severity/dataset.yaml").spec
    save(Image.new("RGB", (8, 8)), tmp_path / "88.jpg", quality=88)
    for split, ids in LEAF_SPLITS.items():
        samples = dataset.split(split).samples
        levels = {int(Path(sample.path).stem): sample.level for sample in samples}
        assert levels == {id_: id_ % 5 for id_ in ids}
        for sample in samples:
            with Image.open(sample.path) as image, Image.open(tmp_path / "88.jpg") as reference:
                assert image.size == (512, 256) and image.quantization == reference.quantization


def test_the_leaves_are_compared_split_by_split(downloads, tmp_path):
    found = tool.Downloads([downloads])
    first = tool.build("leaf_severity", found, tmp_path / "first").folder
    rows = [row | {"photo_crc": leaves_crc(first, row)} for row in tool.listed("leaf_severity")]
    save(
        Image.new("RGB", (640, 320), "red"),
        downloads / LEAVES / f"leaf/{LEAF_SPLITS['val'][0]}.jpg",
    )
    tool.leaf_severity(rows, found, output := tool.Output(tmp_path / "second"))
    said = tool.summary(output)
    assert ": 11 photos." in said and "2 of 3 splits" in said and said.endswith(": val.")


def leaves_crc(folder, row):
    paths = sorted((folder / row["split"]).iterdir(), key=lambda path: int(path.stem))
    return tool.checksum(b"".join(path.read_bytes() for path in paths))


def test_the_real_leaves_follow_the_split_rule_and_the_checksums(real_data):
    if not (folder := real_data / "leaf_severity").is_dir():
        pytest.skip("DETECTRON2_DATASETS does not hold leaf_severity")
    splits = {}
    for row in tool.listed("leaf_severity"):
        table = (folder / f"{row['split']}_photos.csv").read_text("utf-8")
        splits[row["split"]] = list(csv.DictReader(table.splitlines()))
        assert int(row["photos"]) == len(splits[row["split"]])
        assert row["labels_crc"] == tool.checksum(table.encode())
        assert row["photo_crc"] == leaves_crc(folder, row)
    # The authors' table is in order of id.
    leaves = sorted(chain(*splits.values()), key=lambda leaf: int(Path(leaf["file_name"]).stem))
    assert tool.split_leaves(leaves) == splits


def test_the_exports_may_be_given_alone_and_renamed(downloads, tmp_path):
    exports = enumerate((DIRT, "two/dirt finding", FLEET, PALMS, LEAVES))
    folders = [str((downloads / one).rename(tmp_path / str(number))) for number, one in exports]
    assert tool.main([*NAMES, "--downloads", *folders, "--output", str(tmp_path / "new")]) == 0
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == sorted(NAMES)


def test_data_that_is_not_the_published_results_is_pointed_out(downloads, capsys):
    assert run(downloads, "car_damage") == 0
    said = capsys.readouterr().out
    assert "Warning: the boxes of train/a.rf.a.jpg, val/b.rf.a.jpg" in said and "0 of 2" in said


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        ("car_dirt", "two/dirt finding/valid/exif.rf.a.jpg", None, "decentrathon at 19a1914a"),
        ("car_dirt", f"{DIRT}/test/labels/-left.rf.a.txt", None, "There is no"),
        ("car_dirt", f"{DIRT}/test/labels/-left.rf.a.txt", "1 .5 .5 1 1", "is 1, but the bench"),
        ("car_dirt", f"{DIRT}/test/labels/-left.rf.a.txt", "1 .5 .5", "neither a box nor"),
        ("car_damage", f"{FLEET}/annotations/instances_test.json", None, "COCO labels for a.rf"),
        ("car_damage", f"{FLEET}/images/test/a.rf.a.jpg", "a Git LFS pointer", "a.rf.a.jpg"),
        ("palm_ripeness", f"{PALMS}/train/images/2_mp4-1.jpg", None, "lacks photos images/2_mp4"),
        ("palm_ripeness", f"{PALMS}/train/labels/2_mp4-1.txt", "", "is 0, but the benchmark has 1"),
        ("palm_ripeness", "other/images/2_mp4-1.jpg", "another", "either could be"),
        ("leaf_severity", f"{LEAVES}/dataset.csv", None, "lara2018 at a6c38b69"),
        ("leaf_severity", f"{LEAVES}/dataset.csv", "id,grade\n2,0", "severity"),
        ("leaf_severity", f"{LEAVES}/dataset.csv", "id,severity\n2,5", "line 2: severity is '5'"),
        ("leaf_severity", f"{LEAVES}/dataset.csv", f"{LEAF_TABLE}24,1,0", "has 12 rows, but"),
        ("leaf_severity", f"{LEAVES}/dataset.csv", f"{LEAF_TABLE[:-2]}0", "other photos or grades"),
        ("leaf_severity", f"{LEAVES}/leaf/2.jpg", None, "lacks photos 2.jpg"),
        ("leaf_severity", f"{LEAVES}/leaf/4.jpg", "a Git LFS pointer", "leaf/4.jpg"),
    ],
)
def test_a_faulty_download_leaves_nothing(downloads, capsys, name, file, content, message):
    if content is None:
        (downloads / file).unlink()
    else:
        write(downloads / file, content)
    assert run(downloads, name) == 2
    assert message in capsys.readouterr().err
    assert not list(downloads.with_name("built").iterdir())


def test_nothing_is_overwritten(downloads, tmp_path, capsys):
    mine = write(tmp_path / "built/car_damage/mine.txt", "mine")
    assert run(downloads, *NAMES) == 2
    assert "car_damage exists" in capsys.readouterr().err
    assert sorted((tmp_path / "built").rglob("*")) == [mine.parent, mine]


def test_it_runs_as_a_script_without_torch(tmp_path):
    words = ["car_dirt", "--downloads", tmp_path / "absent", "--output", tmp_path]
    command = [sys.executable, "-X", "importtime", tool.__file__, *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "absent is not a folder" in done.stderr
    assert " torch\n" not in done.stderr


def test_the_lists_hold_whole_splits_that_share_no_vehicle():
    sizes = [Counter(row["split"] for row in tool.listed(name)) for name in LISTED_BY_PHOTO]
    assert [(one["train"], one["val"]) for one in sizes] == [
        (544, 175),
        (1066, 148),
        (975, 325),
    ]
    dirt = tool.listed("car_dirt")
    places = {(row["vehicle"], row["split"]) for row in dirt}
    assert len(places) == len(dict(places))
    damage = {f"{row['split']}/{row['name']}" for row in tool.listed("car_damage")}
    for row in (row for row in dirt if row["source"] == "fleet"):
        assert row["path"] in damage and row["path"].startswith(row["split"])


def labelled(path):
    """Return a COCO file's other keys, and each photo's entry and annotations, with no ids."""
    document = read_json(path)
    images, annotations = document.pop("images"), document.pop("annotations")
    return document, {
        image["file_name"]: (
            image | {"id": 0},
            [
                one | {"id": 0, "image_id": 0}
                for one in annotations
                if one["image_id"] == image["id"]
            ],
        )
        for image in images
    }


def publish(data, lists, root):
    """Make stand-in downloads by undoing, on the built data, what the tool does."""
    for split, published in zip(tool.SPLITS, ("test", "train"), strict=True):
        folder = shutil.copytree(
            data / "car_damage" / split,
            root / FLEET / "images" / published,
            copy_function=lambda source, target: Path(target).symlink_to(Path(source).resolve()),
        )
        folder.chmod(0o755)
        (root / FLEET / "annotations").mkdir(exist_ok=True)
        labels = root / FLEET / f"annotations/instances_{published}.json"
        (folder / "_annotations.coco.json").rename(labels)
    write(root / PALMS / "data.yaml", (data / "palm_ripeness/data.yaml").read_text("utf-8"))
    for number, row in enumerate(lists["palm_ripeness"]):
        (built,) = data.glob(f"palm_ripeness/{row['split']}*/images/{row['name']}")
        photo = root / PALMS / ("train", "valid", "test")[number % 3] / "images" / row["name"]
        save(Image.open(built).resize((540, 540), Image.Resampling.LANCZOS), photo, quality=95)
        write(yolo_labels(photo), yolo_labels(built).read_text("utf-8"))
    boxed = {split: labelled(data / f"car_dirt/{split}_boxes.json")[1] for split in tool.SPLITS}
    for row in (row for row in lists["car_dirt"] if row["source"] != "fleet"):
        name, degrees = tool.dirt_name(row["path"]), LYING[row["top_was"]][0]
        image = Image.open(data / "car_dirt" / row["split"] / name).rotate(degrees)
        photo = root / "one" / row["path"]
        save(image.resize((640, 640), Image.Resampling.LANCZOS), photo, quality=95)
        lines = ["0 .5 .5 1 1"]
        for annotation in boxed[row["split"]].get(name, (None, []))[1]:
            x, y, width, height = (number / 512 for number in annotation["bbox"])
            x, y = x + width / 2, y + height / 2
            for _ in range(degrees // 90):
                x, y, width, height = y, 1 - x, height, width
            lines.append(f"1 {x} {y} {width} {height}")
        if row["source"] == "dirt-car":
            write(yolo_labels(photo), "\n".join(lines))


def test_stand_ins_made_from_the_real_data_build_it_again(real_data, use_lists, tmp_path):
    if not (real_data / "car_dirt").is_dir():
        pytest.skip("DETECTRON2_DATASETS does not hold car_dirt")
    lists = {name: tool.listed(name)[::60] for name in LISTED_BY_PHOTO}
    kinds = {
        (row["source"], row["top_was"], row["boxes"].count(":"), row["grade"] == "clean"): row
        for row in tool.listed("car_dirt")
    }
    lists["car_dirt"] = list(kinds.values())
    publish(real_data, lists, tmp_path / "downloads")
    use_lists(**lists)
    downloads = tool.Downloads([tmp_path / "downloads"])
    for name in LISTED_BY_PHOTO:
        output = tool.build(name, downloads, tmp_path / "built")
        assert output.photos == len(lists[name]) and not output.other_labels
        assert name != "car_damage" or not output.other_bytes
        for path in filter(Path.is_file, output.folder.rglob("*")):
            real = real_data / name / path.relative_to(output.folder)
            if path.suffix == ".jpg":
                ours, theirs = (np.asarray(Image.open(one), float) for one in (path, real))
                assert np.abs(ours - theirs).mean() < 3, path
            elif path.suffix == ".json":
                (header, ours), (real_header, theirs) = labelled(path), labelled(real)
                assert header == real_header and ours == {photo: theirs[photo] for photo in ours}
            else:
                ours, theirs = (one.read_text("utf-8").splitlines() for one in (path, real))
                assert set(ours) <= set(theirs) if path.suffix == ".csv" else ours == theirs
