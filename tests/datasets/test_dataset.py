"""The rules that every format shares."""

import subprocess
import sys

import pytest
from PIL import Image

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.datasets import count_table, load_dataset, load_split, require_photos
from tests.datasets.scenes import (
    SCENE,
    WRITERS,
    as_scene,
    coco,
    export,
    photos,
    read,
    spec,
    table,
    write,
)

BOX = (1, 2, 3, 4)


def labelled(folder, *labels, format_="labelme", **keys):
    """Return the (class, grade) that each class name is read as."""
    scene = {"a.jpg": [(label, None, BOX) for label in labels]}
    return [box[:2] for box in read(export(folder, format_, scene, **keys))["a.jpg"]]


def test_graded_and_ungraded_classes_share_a_dataset(tmp_path):
    assert labelled(tmp_path, "heavy-mud", "sticker") == [("mud", "heavy"), ("sticker", None)]
    keys = {"classes": ["mud", "bird-lime"]}
    assert labelled(tmp_path, "heavy-mud", "bird-lime", **keys)[1] == ("bird-lime", None)


@pytest.mark.parametrize(
    ("label", "message"),
    [("hevy-mud", "(?s)unknown grade 'hevy'.*Did you mean 'heavy'"), ("heavy_mud", "does not fit")],
)
def test_a_mistyped_label_does_not_become_an_ungraded_class(tmp_path, label, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        labelled(tmp_path, "heavy-mud", label)


def test_aliases_and_ungraded_values(tmp_path):
    keys = {"aliases": {"mid": "moderate"}, "ungraded": ["can't say"]}
    found = labelled(tmp_path, "Mid-mud", "can't say-mud", **keys)
    assert found == [("mud", "moderate"), ("mud", None)]


def test_the_longest_grade_name_wins(tmp_path):
    keys = {"grades": ["ripe", "half_ripe"], "grade_from": {"class_name": "{class}_{grade}"}}
    assert labelled(tmp_path, "b_half_ripe", "b_ripe", **keys) == [
        ("b", "half_ripe"),
        ("b", "ripe"),
    ]


def test_an_unknown_grade_names_the_file_the_box_and_the_values_seen(tmp_path):
    path = export(tmp_path, "coco", SCENE | {"b.jpg": [("mud", "severe", BOX)]})
    with pytest.raises(OrdinalRCNNError) as error:
        read(path)
    for part in ("labels.json", "label 1 of b.jpg", "'severe'", "'light' (2)", "aliases"):
        assert part in str(error.value)


def test_a_wrong_attribute_name_is_refused_but_none_is_not(tmp_path):
    with pytest.raises(OrdinalRCNNError, match=r"(?s)attribute 'grade'.*seen:.*severity"):
        read(export(tmp_path, "coco", grade_from=None))
    counts = load_split(export(tmp_path, "coco", grade_from="none"), "train").counts()
    assert counts.tolist() == [[0, 0, 0, 2], [0, 0, 0, 2]]


def test_an_unlisted_class_is_refused_unless_ignored(tmp_path):
    with pytest.raises(OrdinalRCNNError, match=r"'water stain'.*ignore_classes"):
        read(export(tmp_path, "coco", classes=["mud"]))
    split = load_split(export(tmp_path, "coco", ignore_classes=["water stain"]), "train")
    assert split.classes == ("mud",)
    assert "'water stain' left out by ignore_classes: 2" in split.notes[0]


def test_classes_are_the_same_for_all_splits(tmp_path):
    coco(tmp_path / "train", {"a.jpg": [("mud", "heavy", BOX)]})
    coco(tmp_path / "val", {"a.jpg": [("dust", "light", BOX), ("Mud", "light", BOX)]})
    splits = {name: {"annotations": f"{name}/labels.json"} for name in ("train", "val")}
    dataset = load_dataset(spec(tmp_path, "coco", splits=splits))
    assert dataset.split("train").classes == dataset.split("val").classes == ("dust", "mud")
    assert dataset.split("train").samples[0].regions[0].class_id == 1
    assert dataset.split("val") is dataset.split("val")
    with pytest.raises(OrdinalRCNNError, match="Did you mean 'val'"):
        dataset.split("valid")


def test_sources_of_two_formats_join_and_one_name_stays_two_photos(tmp_path):
    export(tmp_path / "may", "coco")
    export(tmp_path / "june", "labelme")
    june = {"format": "labelme", "grade_from": {"class_name": "{grade}-{class}"}}
    sources = [
        {"annotations": "may/labels.json", "images": "may/images"},
        {"annotations": "june/labels", "images": "june/images", **june},
    ]
    split = load_split(spec(tmp_path, "coco", splits={"train": sources}), "train")
    assert split.root == tmp_path
    assert as_scene(split) == {
        f"{batch}/images/{name}": boxes
        for batch in ("may", "june")
        for name, boxes in SCENE.items()
    }
    assert len({sample.group for sample in split.samples}) == 6


def test_a_photo_labelled_twice_is_refused(tmp_path):
    source = {"annotations": "labels.json", "images": "images"}
    with pytest.raises(OrdinalRCNNError, match=r"van1_front\.jpg is labelled twice"):
        read(export(tmp_path, "coco", splits={"train": [source, dict(source)]}))


@pytest.mark.parametrize("writer", [coco, table])
def test_two_labelled_photos_never_share_one_file(tmp_path, writer):
    name, _ = writer(tmp_path, {"x/a.jpg": SCENE["van1_front.jpg"], "y/a.jpg": []})
    photos(tmp_path / "images", "a.jpg")
    with pytest.raises(OrdinalRCNNError, match="labelled twice"):
        read(spec(tmp_path, "coco" if writer is coco else "csv", name))


def test_a_name_finds_its_photo_only_when_that_is_certain(tmp_path):
    def found(name, *on_disk):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        coco(folder, {name: SCENE["van1_front.jpg"]})
        photos(folder / "images", *on_disk)
        (sample,) = load_split(spec(folder, "coco", "labels.json"), "train").samples
        return sample.file_name, sample.path.exists()

    assert found("C:\\Users\\me\\van1\\A.JPG", "van1/a.jpg", "van2/a.jpg") == ("van1/a.jpg", True)
    assert found("a.jpg", "van1/a.jpg") == ("van1/a.jpg", True)
    assert found("van2/a.jpg", "van1/a.jpg") == ("van2/a.jpg", False)
    with pytest.raises(OrdinalRCNNError, match=r"could be any of van1/a\.jpg, van2/a\.jpg"):
        found("a.jpg", "van1/a.jpg", "van2/a.jpg")


def test_the_manifest_comes_before_patterns(tmp_path):
    write(tmp_path / "photos.csv", "File name;Vehicle;Site\nimages\\van1_rear.jpg;KA 12;north\n")
    split = load_split(export(tmp_path, "coco", manifest="photos.csv", group="^(van1)_"), "train")
    assert [sample.group for sample in split.samples] == ["KA 12", "KA 12", "van2_clean.jpg"]
    assert split.samples[1].columns == {"site": "north"}
    assert split.notes[0].startswith("Photos that the manifest does not list: 2")


def test_a_manifest_without_vehicles_is_noted(tmp_path):
    write(tmp_path / "photos.csv", "file_name,plate\nvan1_rear.jpg,KA 12\n")
    split = load_split(export(tmp_path, "coco", manifest="photos.csv"), "train")
    assert "Photos to which the manifest gives no `vehicle`: 1 (van1_rear.jpg)" in split.notes


def test_a_manifest_row_that_fits_two_photos_is_refused(tmp_path):
    write(tmp_path / "photos.csv", "file_name,vehicle\na.jpg,van1\n")
    scene = {"x/a.jpg": SCENE["van1_front.jpg"], "y/a.jpg": []}
    with pytest.raises(OrdinalRCNNError, match=r"could be any of x/a\.jpg, y/a\.jpg"):
        read(export(tmp_path, "coco", scene, manifest="photos.csv"))


@pytest.mark.parametrize("format_", WRITERS)
def test_bad_photos_load_and_are_then_refused(tmp_path, format_):
    path = export(tmp_path, format_)
    (tmp_path / "images/van1_front.jpg").unlink()
    write(tmp_path / "images/van1_rear.jpg", "")
    split = load_split(path, "train")
    assert len(split.samples) + len(split.unreadable) == 3
    assert all(sample.regions for sample in split.samples if "clean" not in sample.file_name)
    with pytest.raises(OrdinalRCNNError, match=r"(?s)2 of its photos.*van1_front.*van1_rear"):
        require_photos(split)


def test_a_photo_labelled_without_its_exif_rotation_is_refused(tmp_path):
    path = export(tmp_path, "coco")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (80, 40)).save(tmp_path / "images/van1_rear.jpg", exif=exif)
    with pytest.raises(OrdinalRCNNError, match=r"it is 40x80 but its labels say 80x40.*EXIF"):
        require_photos(load_split(path, "train"))


def test_empty_and_outside_boxes_are_kept_and_counted(tmp_path):
    scene = {
        "a.jpg": [("mud", "heavy", box) for box in [(5, 5, 0, 9), (90, 5, 9, 9), (-2, 5, 9, 9)]]
    }
    split = load_split(export(tmp_path, "coco", scene), "train")
    assert as_scene(split) == scene
    assert split.notes[0].endswith(": 2 (a.jpg)")


def test_count_table(tmp_path):
    title, *lines = count_table(load_split(export(tmp_path, "coco"), "train")).splitlines()
    assert title == "fleet_train: 3 photos in 3 groups, 1 clean"
    assert lines[0].split() == ["class", "light", "moderate", "heavy", "ungraded", "total"]
    assert lines[2].split() == ["mud", "1", "0", "1", "0", "2"]
    assert lines[-1].split() == ["total", "2", "1", "1", "0", "4"]


def test_importing_the_package_is_light():
    heavy = {"torch", "scipy", "sklearn", "matplotlib", "pandas"}
    code = f"import sys, ordinal_rcnn.datasets; sys.exit(bool({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
