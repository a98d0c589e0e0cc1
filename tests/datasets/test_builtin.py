"""Each built-in name, on a small imitation of its documented layout."""

import numpy as np
import pytest
from PIL import Image

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.cli import main
from ordinal_rcnn.commands.dataset.list import list_datasets
from ordinal_rcnn.datasets import load_dataset, require_photos
from ordinal_rcnn.datasets.builtin import BUILT_IN, CATALOGUE
from tests.datasets.scenes import HEIGHT, WIDTH, as_scene, coco, photos, write

BOX, WHOLE = (8, 10, 40, 10), (0, 0, WIDTH, HEIGHT)


@pytest.fixture
def base(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    return tmp_path


def scenes(name):
    """Return each split's scene, having checked its photos and that no group crosses splits."""
    dataset = load_dataset(name)
    splits = {split: dataset.split(split) for split in dataset.split_names}
    for split in splits.values():
        if split.samples or split.unreadable:
            require_photos(split)
    groups = [{one.group for one in split.samples} for split in splits.values()]
    assert sum(map(len, groups)) == len(set().union(*groups))
    return {name: as_scene(split) for name, split in splits.items()}


def grades(name):
    """Return every photo's one grade, whatever its split."""
    found = {photo: boxes for scene in scenes(name).values() for photo, boxes in scene.items()}
    assert not load_dataset(name).split("train").has_boxes
    assert all(box == WHOLE for ((_, _, box),) in found.values())
    return {photo: grade for photo, ((_, grade, _),) in found.items()}


def coco_split(root, annotations, images, photo, category):
    (root / annotations).parent.mkdir(parents=True, exist_ok=True)
    (root / coco(root, {photo: [(category, None, BOX)]})[0]).rename(root / annotations)
    photos(root / images, photo)


def mask(path, *patches):
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8)
    for (x, y, width, height), value in patches:
        pixels[y : y + height, x : x + width] = value
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def test_car_dirt(base):
    root = base / "car_dirt"
    images = [{"id": 1, "file_name": "boxed.jpg"}, {"id": 2, "file_name": "clean.jpg"}]
    box = {"image_id": 1, "category_id": 1, "bbox": BOX, "attributes": {"grade": "light"}}
    document = {"images": images, "annotations": [box], "categories": [{"id": 1, "name": "mud"}]}
    write(root / "val_boxes.json", document)
    rows = ["boxed.jpg,moderate,g1,a", "clean.jpg,clean,g1,b", "graded.jpg,heavy,g2,a"]
    write(root / "val_photos.csv", "\n".join(["file_name,grade,vehicle,source", *rows]))
    photos(root / "val", "boxed.jpg", "clean.jpg", "graded.jpg")
    scene = scenes("car_dirt")["val"]
    assert sorted(scene) == ["boxed.jpg", "clean.jpg", "graded.jpg"]
    assert scene["boxed.jpg"] == [("mud", "light", BOX)]
    assert [one.group for one in load_dataset("car_dirt").split("val").samples] == [
        "g1",
        "g1",
        "g2",
    ]


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("car_dirt", {"train": 544, "val": 175}),
        ("leaf_severity", {"train": 1180, "val": 253, "test": 252}),
    ],
)
def test_a_name_reads_as_its_spec_does(real_data, name, sizes):
    if not (spec := real_data / name / "dataset.yaml").exists():
        pytest.skip(f"DETECTRON2_DATASETS does not hold {name}")
    by_name, by_spec = load_dataset(name), load_dataset(spec)
    assert by_name.spec == by_spec.spec
    for split, size in sizes.items():
        assert by_name.split(split) == by_spec.split(split)
        assert len(by_name.split(split).samples) == size


def test_car_damage(base):
    names = {
        "train": ("1234567-van_jpg.rf.a.jpg", "1234567"),
        "valid": ("swift-2021-1725788387_02_jpeg.rf.a.jpg", "1725788387"),
        "test": ("57_jpg.rf.a1234567890b.jpg", "57_jpg"),
    }
    for folder, (name, _) in names.items():
        labels = f"{folder}/_annotations.coco.json"
        coco_split(base / "car_damage", labels, folder, name, "severe-dent")
    assert scenes("car_damage")["test"] == {names["test"][0]: [("dent", "severe", BOX)]}
    dataset = load_dataset("car_damage")
    groups = [dataset.split(split).samples[0].group for split in ("train", "val", "test")]
    assert groups == [group for _, group in names.values()]


def test_palm_ripeness(base):
    root = base / "palm_ripeness"
    write(root / "data.yaml", "train: ../train/images\nnames: ['kurang masak', 'masak']")
    write(root / "valid/labels/7_mp4-1_jpg.rf.a.txt", "0 .35 .375 .5 .25")
    photos(root / "valid/images", "7_mp4-1_jpg.rf.a.jpg")
    expected = {"val": {"7_mp4-1_jpg.rf.a.jpg": [("bunch", "kurang masak", BOX)]}}
    assert scenes("palm_ripeness") == expected
    assert load_dataset("palm_ripeness").split("val").samples[0].group == "7"


def test_laboro_tomato(base):
    root = base / "laboro_tomato"
    coco_split(root, "annotations/train.json", "train", "a.jpg", "b_fully_ripened")
    coco_split(root, "annotations/test.json", "test", "b.jpg", "l_green")
    assert scenes("laboro_tomato") == {
        "train": {"a.jpg": [("b", "fully_ripened", BOX)]},
        "test": {"b.jpg": [("l", "green", BOX)]},
    }


@pytest.mark.parametrize("held_out", ["test", "val"])
def test_tomatod(base, held_out):
    labels = f"tomatOD_annotations/tomatOD_{held_out}.json"
    coco_split(base / "tomatod", labels, f"tomatOD_images/{held_out}", "a.jpg", "semi-ripe")
    assert scenes("tomatod") == {"test": {"a.jpg": [("tomato", "semi-ripe", BOX)]}}


@pytest.mark.parametrize("has_training_file", [True, False])
def test_tomatod_whose_test_file_lists_its_categories_as_one(base, has_training_file):
    names, root = ["unripe", "semi-ripe", "fully-ripe"], base / "tomatod"
    categories = {
        "test": [{"id": 1, "name": names}],
        "train": [{"id": id_, "name": name} for id_, name in enumerate(names, 1)],
    }
    for split in list(categories)[: 1 + has_training_file]:
        document = {"images": [{"id": 1, "file_name": f"{split}.jpg"}]}
        document["annotations"] = [{"image_id": 1, "category_id": 3, "bbox": BOX}]
        document["categories"] = categories[split]
        write(root / f"tomatOD_annotations/tomatOD_{split}.json", document)
        photos(root / "tomatOD_images" / split, f"{split}.jpg")
    assert scenes("tomatod")["test"] == {"test.jpg": [("tomato", "fully-ripe", BOX)]}


def test_xbd(base):
    outline = "POLYGON ((8 10, 48 10, 48 20.0, 8 10))"
    for when, subtypes in (("pre", [None]), ("post", ["destroyed", "un-classified"])):
        buildings = [{"wkt": outline, "properties": {"subtype": one}} for one in subtypes]
        stem = f"flood_00000001_{when}_disaster"
        write(base / f"xbd/train/labels/{stem}.json", {"features": {"xy": buildings}})
        photos(base / "xbd/train/images", f"{stem}.png")
    boxes = [("building", "destroyed", BOX), ("building", None, BOX)]
    assert scenes("xbd") == {"train": {"flood_00000001_post_disaster.png": boxes}}


@pytest.mark.parametrize(
    "folders", [("test/gtLabels", "test/rgbImages"), ("gt_labels", "rgb_images")]
)
def test_woodscape_soiling(base, folders):
    root = base / "woodscape_soiling/soiling_dataset"
    ring, core, speck = (BOX, 1), ((9, 11, 38, 8), 3), ((70, 30, 2, 2), 2)
    mask(root / folders[0] / "0001_FV.png", ring, core, speck)
    mask(root / folders[0] / "0002_RV.png")
    photos(root / folders[1], "0001_FV.png", "0002_RV.png")
    (scene,) = filter(None, scenes("woodscape_soiling").values())
    assert scene == {"0001_FV.png": [("soiling", "opaque", BOX)], "0002_RV.png": []}


def test_cardd(base):
    labels = "annotations/instances_val2017.json"
    coco_split(base / "CarDD_COCO", labels, "val2017", "a.jpg", "tire flat")
    assert scenes("cardd") == {"val": {"a.jpg": [("tire flat", None, BOX)]}}


def test_mvtec_ad(base):
    root = base / "mvtec_ad/grid"
    faulty = [f"test/bent/{number:03}.png" for number in range(12)]
    photos(root, "train/good/000.png", *faulty)
    for number in range(12):
        mask(root / f"ground_truth/bent/{number:03}_mask.png", (BOX, 255), ((60, 30, 5, 5), 255))
    found = scenes("mvtec_ad")
    assert found["train"].pop("grid/train/good/000.png") == []
    assert found["train"] and found["val"]
    boxes = [("defect", "area 5% and up", BOX), ("defect", "area under 1%", (60, 30, 5, 5))]
    assert found["train"] | found["val"] == {f"grid/{name}": boxes for name in faulty}


def test_leaf_severity(base):
    root = base / "leaf_severity"
    tables = {"train": ["healthy", "very_high"], "val": ["very_low", "high"], "test": ["low"]}
    for split, levels in tables.items():
        rows = [f"{level}.jpg,{level}" for level in levels]
        write(root / f"{split}_photos.csv", "\n".join(["file_name,grade", *rows]))
        photos(root / split, *(f"{level}.jpg" for level in levels))
    dataset = load_dataset("leaf_severity")
    found = [[one.level for one in dataset.split(split).samples] for split in tables]
    assert list(map(sorted, found)) == [[0, 4], [1, 3], [2]]
    assert not dataset.split("train").has_boxes


def test_car_damage_severity(base):
    root = base / "car_damage_severity/data3a"
    photos(root, "training/01-minor/0001.JPEG", "validation/03-severe/0001.jpeg")
    expected = {"01-minor/0001.JPEG": "minor", "03-severe/0001.jpeg": "severe"}
    assert grades("car_damage_severity") == expected


def test_aptos(base):
    ids = [f"0{number}e123" for number in range(12)]  # each would also read as a number
    write(base / "aptos/train.csv", "id_code,diagnosis\n" + "".join(f"{id_},4\n" for id_ in ids))
    photos(base / "aptos/train_images", *(f"{id_}.png" for id_ in ids))
    assert grades("aptos") == {f"{id_}.png": "proliferative" for id_ in ids}
    assert all(scenes("aptos").values())


def test_eyepacs(base):
    root = base / "eyepacs"
    write(root / "trainLabels.csv", "image,level\n4_left,0\n4_right,1\n")
    write(root / "retinopathy_solution.csv", "image,level,Usage\n1_left,2,Public\n2_left,3,Private")
    photos(root, "train/4_left.jpeg", "train/4_right.jpeg", "test/1_left.jpeg", "test/2_left.jpeg")
    assert list(grades("eyepacs").values()) == ["no retinopathy", "mild", "moderate", "severe"]
    assert list(scenes("eyepacs")["val"]) == ["1_left.jpeg"]
    assert {sample.group for sample in load_dataset("eyepacs").split("train").samples} == {"4"}


def test_utkface(base):
    expected = {
        "part1/2_0_0_20170109142408071.JPG": "0-2",
        "part1/61_1_20170109142408075.jpg": "60+",
        "part2/53__0_20170116184028385.jpg": "50-59",
        "crops/20_1_0_20170116174525125.jpg.chip.jpg": "20-29",
    }
    photos(base / "utkface", *expected, "logo.png")
    assert grades("utkface") == expected


def test_morph2(base):
    rows = [(person, age) for person in range(8) for age in (19, 50)]
    lines = [f"{person},{age},Album2/{person}_M{age}.JPG\n" for person, age in rows]
    write(base / "morph2/morph_2008_nonCommercial.csv", "id_num,age,photo\n" + "".join(lines))
    names = {f"Album2/{p}_M{age}.JPG": "16-19" if age < 20 else "50+" for p, age in rows}
    photos(base / "morph2", *names)
    assert grades("morph2") == names
    assert all(scenes("morph2").values())


def test_ava(base):
    root = base / "ava/AVA_dataset"
    votes = {"11": "9 0 0 0 0 0 0 0 0 1", "12": "0 0 0 0 1 1 0 0 0 0", "13": "1 " * 10}
    write(root / "AVA.txt", "".join(f"1 {id_} {counts} 0 0 7\n" for id_, counts in votes.items()))
    write(root / "aesthetics_image_lists/generic_test.jpgl", "12\n")
    photos(root / "images", "11.jpg", "12.jpg")
    assert grades("ava") == {"11.jpg": "under 4.5", "12.jpg": "5.5-6"}
    assert list(scenes("ava")["test"]) == ["12.jpg"]


def test_aadb(base):
    root = base / "aadb"
    for name, line in (("Train", "a.jpg 0.0"), ("Validation", "b.jpg 0.6"), ("TestNew", "c.jpg 1")):
        write(root / f"imgListFiles_label/imgList{name}Regression_score.txt", line)
    photos(root / "datasetImages_originalSize", "a.jpg", "b.jpg")
    photos(root / "AADB_newtest_originalSize", "c.jpg")
    assert grades("aadb") == {"a.jpg": "0-0.2", "b.jpg": "0.6-0.8", "c.jpg": "0.8-1"}


def test_every_built_in_name_is_described_and_has_a_fixture():
    assert {name for name, entry in CATALOGUE.items() if "tested_on" in entry} == set(BUILT_IN)
    assert all(f"test_{name}" in globals() for name in BUILT_IN)


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_absent_dataset_says_where_it_belongs(base, name):
    with pytest.raises(OrdinalRCNNError, match=f"{base / name}.*DETECTRON2_DATASETS"):
        load_dataset(name)


@pytest.mark.parametrize("name", CATALOGUE)
def test_list_prints_every_fact_of_an_entry(base, name):
    text = list_datasets(name)
    facts = [fact for key, fact in CATALOGUE[name].items() if key != "load"]
    assert all(fact in " ".join(text.split()) for fact in facts)
    assert all(f"\n{heading}:" in text for heading in ("Licence", "Commercial use", "Known faults"))


def test_list_shows_what_is_on_disk(base, capsys):
    photos(base / "car_damage_severity", "training/01-minor/a.jpg")
    assert main(["dataset", "list"]) == 0
    lines = capsys.readouterr().out.splitlines()
    for name, on_disk in (("car_damage_severity ", "train"), ("xbd ", "no"), ("kitti ", "-")):
        assert next(line for line in lines if line.startswith(name)).split()[-1] == on_disk
    assert main(["dataset", "list", "aptos"]) == 0
    assert "kaggle competitions download" in capsys.readouterr().out
    assert main(["dataset", "list", "aptoss"]) == 2


@pytest.mark.parametrize(
    ("name", "expected"),
    [("car_damage", [(1066, 2328), (148, 311)]), ("palm_ripeness", [(975, 1896), (325, 644)])],
)
def test_the_real_datasets(real_data, name, expected):
    train, val = (load_dataset(name).split(split) for split in ("train", "val"))
    assert [(len(one.samples), one.counts().sum()) for one in (train, val)] == expected
    assert not {one.group for one in train.samples} & {one.group for one in val.samples}
