"""From predictions, through a labelling tool, back into the dataset."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from PIL import ImageOps

from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_dataset, load_split
from ordinal_rcnn.datasets.audit import audit
from ordinal_rcnn.structures.grades import UNGRADED
from tests.datasets.scenes import spec, write
from tests.datasets.textures import GRADES, photo, texture, write_dataset

BOX = (16, 12, 40, 30)
GUESSES = {
    "van1-b.jpg": "heavy",
    "van2-b.jpg": "light",
    "van3-a.jpg": "light",
    "van4-a.jpg": "clean",
}


@pytest.fixture
def fleet(tmp_path):
    splits = {"train": [photo("van1-a.jpg")], "val": [photo("van2-a.jpg", texture(0))]}
    (tmp_path / "archive").mkdir()
    for number, name in enumerate(GUESSES, 1):
        texture(number).save(tmp_path / "archive" / name)
    return write_dataset(tmp_path, splits, ("dust", "mud"), group=r"^(van\d)", unlabelled="archive")


def preannotate(folder, format_, name):
    levels, images = ["clean", *GRADES], []
    for file_name, guess in GUESSES.items():
        box = {"bbox": BOX, "class": "dust", "score": 0.9, "grade": levels.index(guess) - 1}
        overall = {"grade_name": guess, "probs": [float(guess == level) for level in levels]}
        image = {"file_name": file_name, "width": 160, "height": 120, "overall": overall}
        images.append(image | {"detections": [] if guess == "clean" else [box]})
    content = {"classes": ["dust"], "grades": GRADES, "root": "archive", "images": images}
    flags = ["--predictions", write(folder / "p.json", content), "--format", format_]
    assert main(["dataset", "export", *map(str, flags), "--output", str(folder / name)]) == 0
    return folder / name


def merge(fleet, labels, *flags, images="archive", code=0):
    """Return each photo's split, level and boxes' classes."""
    output = fleet.parent / "merged"
    words = [fleet, labels, "--images", fleet.parent / images, "--output", output, *flags]
    assert main(["dataset", "merge", *map(str, words)]) == code
    if code == 2:
        return {}
    merged = load_dataset(output)
    return {
        one.path.name: (name, one.level, [merged.classes[r.class_id] for r in one.regions])
        for name in merged.split_names
        for one in merged.split(name).samples
    }


OLD = {"van1-a.jpg": ("train", 1, ["mud"]), "van2-a.jpg": ("val", 1, ["mud"])}


def test_label_studio_gives_back_what_was_submitted(fleet, tmp_path, capsys):
    path = preannotate(tmp_path, "label_studio", "review.json")
    tasks = json.loads(path.read_bytes())
    for task in tasks:
        if "van2" not in task["data"]["image"]:
            task["annotations"] = task["predictions"]
    assert merge(fleet, write(path, tasks)) == OLD | {
        "van1-b.jpg": ("train", 3, ["dust"]),
        "van3-a.jpg": ("train", 1, ["dust"]),
        "van4-a.jpg": ("train", 0, []),
    }
    assert "val has no box of 'dust'" in capsys.readouterr().out
    merged = load_dataset(tmp_path / "merged")
    assert merged.unlabelled() == []  # the one that is left shows a vehicle of val
    assert audit(merged).errors == 0


def test_an_untouched_frame_does_not_come_back(fleet, tmp_path, capsys):
    path = preannotate(tmp_path, "cvat", "review.xml")
    merge(fleet, path, code=2)
    assert "--all-reviewed" in capsys.readouterr().err
    shutil.copytree(tmp_path / "archive", tmp_path / "plain/images")
    plain = load_split(spec(tmp_path / "plain", "cvat", str(path), grade_from=None), "train")
    assert [one.level for one in plain.samples] == [3, 1, 1]

    tree = ElementTree.parse(path)
    tree.find("image[@name='van2-b.jpg']/tag/attribute[@name='confirmed']").text = "true"
    tree.find("image[@name='van4-a.jpg']/tag/attribute[@name='photo_grade']").text = "clean"
    tree.write(path)
    new = {"van2-b.jpg": ("val", 1, ["dust"]), "van4-a.jpg": ("train", 0, [])}
    assert merge(fleet, path) == OLD | new


@pytest.mark.parametrize(("flags", "level"), [([], 1), (["--all-reviewed"], 0)])
def test_an_empty_frame_cleans_a_dirty_photo_only_when_told(fleet, tmp_path, flags, level):
    box = '<box label="dust" xtl="1" ytl="1" xbr="9" ybr="9"><attribute name="grade">heavy'
    frames = f'<image name="van1-a.jpg"/><image name="van2-a.jpg">{box}</attribute></box></image>'
    path = write(tmp_path / "a.xml", f"<annotations>{frames}</annotations>")
    found = merge(fleet, path, *flags, images=".")
    assert (found["van1-a.jpg"][1], found["van2-a.jpg"]) == (level, ("val", 3, ["dust"]))


def test_a_table_of_grades_keeps_boxes_and_splits(fleet, tmp_path, caplog):
    folder = tmp_path / "archive"
    shutil.copy(tmp_path / "train/van1-a.jpg", folder / "upload.jpg")
    for name in ("copy.jpg", "van1-c.jpg"):
        ImageOps.mirror(texture(0)).save(folder / name)
    rows = "upload.jpg,heavy\nvan3-a.jpg,moderate\nvan4-a.jpg,clean\nvan1-c.jpg,light"
    assert merge(fleet, write(tmp_path / "a.csv", f"file_name,grade\n{rows}"), code=1) == OLD | {
        "van1-a.jpg": ("train", 3, ["mud"]),
        "van3-a.jpg": ("train", 2, []),
        "van4-a.jpg": ("train", 0, []),
    }
    assert "several splits: archive/van1-c.jpg" in caplog.text
    shutil.rmtree(tmp_path / "merged")
    found = merge(fleet, write(tmp_path / "a.csv", "file_name,grade\ncopy.jpg,light"))
    assert found["copy.jpg"][0] == "val"
    merge(fleet, tmp_path / "a.csv", code=2)  # the folder is taken


def test_the_first_boxes_give_a_dataset_its_classes(fleet, tmp_path):
    (tmp_path / "sorted/heavy").mkdir(parents=True)
    texture(9).save(tmp_path / "sorted/heavy/old.jpg")
    path = spec(tmp_path, "folders", splits={"train": {"images": "sorted"}}, classes=["car"])
    found = merge(path, preannotate(tmp_path, "cvat", "review.xml"), "--all-reviewed")
    assert (found["old.jpg"], found["van4-a.jpg"]) == (("train", 3, []), ("train", 0, []))
    assert load_dataset(tmp_path / "merged").classes == ("dust",)


def one_box(folder, name, grade, size=""):
    """Write a CVAT export of one photo with one box."""
    box = f'<box label="mud" xtl="1" ytl="1" xbr="9" ybr="9"><attribute name="grade">{grade}'
    frame = f'<image name="{name}" {size}>{box}</attribute></box></image>'
    return write(folder / "a.xml", f"<annotations>{frame}</annotations>")


def test_boxes_drawn_on_a_photo_of_another_size_are_refused(fleet, tmp_path, capsys):
    labels = one_box(tmp_path, "van3-a.jpg", "heavy", 'width="320" height="240"')
    merge(fleet, labels, code=2)
    assert "another size or rotation" in capsys.readouterr().err
    assert not (tmp_path / "merged").exists()


@pytest.mark.parametrize(("grade", "stated_level"), [("moderate", 2), ("heavy", UNGRADED)])
def test_a_photos_own_grade_stays_unless_new_boxes_contradict_it(tmp_path, grade, stated_level):
    (tmp_path / "images").mkdir()
    texture(0).save(tmp_path / "images/a.jpg")
    write(tmp_path / "grades.csv", "file_name,grade\na.jpg,moderate\n")
    dataset = spec(tmp_path, "csv", "grades.csv", grade_from=None)
    merge(dataset, one_box(tmp_path, "a.jpg", grade), images="images")
    (sample,) = load_split(tmp_path / "merged", "train").samples
    assert (sample.stated_level, len(sample.regions)) == (stated_level, 1)


def test_every_box_that_an_export_removes_is_named(tmp_path, capsys):
    near, far = ("mud", "light", (1, 1, 8, 9)), ("mud", "light", (50, 50, 20, 20))
    photos = [photo("a.jpg", boxes=[near, near, far]), photo("b.jpg", boxes=[near])]
    dataset = write_dataset(tmp_path, {"train": [*photos, photo("c.jpg", boxes=[far])]})
    rows = "a.jpg,mud,heavy,1,1,8,8\nb.jpg,mud,heavy,1,1,8,8\nc.jpg"
    table = write(tmp_path / "a.csv", f"file_name,class,grade,x,y,width,height\n{rows}")
    merge(dataset, table, "--all-reviewed", images="train")
    text = capsys.readouterr().out
    assert "Removed 3 boxes from 2 photos" in text and "b.jpg" not in text
    assert "train/a.jpg: 2 boxes" in text and "train/c.jpg: 1 box" in text


@pytest.mark.parametrize(
    ("name", "rule"), [("van{}-{}.jpg", {"group": r"^(van\d)"}), ("van{}/{}.jpg", {})]
)
def test_the_next_round_still_knows_the_vehicles(tmp_path, name, rule):
    def row(folder, vehicle, view):
        path = tmp_path / folder / name.format(vehicle, view)
        path.parent.mkdir(parents=True, exist_ok=True)
        texture([vehicle, ord(view)]).save(path)
        return f"{name.format(vehicle, view)},light\n"

    for folder, vehicles, view in (
        ("train", (1, 2), "a"),
        ("val", (3, 4), "a"),
        ("b", (1, 5), "b"),
        ("c", (3, 6), "c"),
    ):
        rows = "".join(row(folder, vehicle, view) for vehicle in vehicles)
        write(tmp_path / f"{folder}.csv", f"file_name,grade\n{rows}")
    splits = {each: {"annotations": f"{each}.csv", "images": each} for each in ("train", "val")}
    merge(
        spec(tmp_path, "csv", splits=splits, grade_from=None, **rule),
        tmp_path / "b.csv",
        images="b",
    )
    second = (tmp_path / "merged").rename(tmp_path / "second")
    merge(second, tmp_path / "c.csv", images="c")
    val = load_split(tmp_path / "merged", "val").samples
    assert sorted(each.vehicle for each in val) == ["van3", "van3", "van4"]


def test_each_refusal_leads_to_a_merge_that_works(tmp_path, capsys):
    dataset = write_dataset(tmp_path, {"all": [photo("a.jpg")]})
    (tmp_path / "export").mkdir()
    labels = one_box(tmp_path / "export", "a.jpg", "heavy")
    archive = shutil.make_archive(tmp_path / "export", "zip", tmp_path / "export")
    for export, flags, advice in (
        (archive, [], "Give --split, with one of: all"),
        (archive, ["--split", "all"], "Unpack it, and give its label file"),
        (labels.parent, ["--split", "all"], "Give the label file itself, or add --format"),
    ):
        merge(dataset, export, *flags, images="all", code=2)
        assert advice in capsys.readouterr().err
    found = merge(dataset, labels.parent, "--split", "all", "--format", "cvat", images="all")
    assert found == {"a.jpg": ("all", 3, ["mud"])}
