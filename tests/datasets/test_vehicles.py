"""A dataset's vehicles, and names that are not UTF-8."""

import json
import os

import pytest

from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_dataset, load_split
from ordinal_rcnn.datasets.vehicles import MAX_PHOTOS
from ordinal_rcnn.structures.vehicles import assign_vehicles
from tests.datasets.scenes import SCENE, coco, export, spec, write
from tests.datasets.textures import texture


def vehicles(folder, names, **keys):
    path = export(folder, "coco", dict.fromkeys(names, SCENE["van1_front.jpg"]), **keys)
    found = {sample.file_name: sample.vehicle for sample in load_split(path, "train").samples}
    return [found[name] for name in names]


def test_folders_are_the_vehicles_that_they_are_for_predict(tmp_path):
    views = ("a.jpg", "b.jpg", "c.jpg", "closeups/a.jpg")
    names = [f"van{number}/{view}" for number in range(3) for view in views]
    assert vehicles(tmp_path, names) == list(assign_vehicles(names).vehicles.values())
    assert len(set(vehicles(tmp_path, names))) == 3


@pytest.mark.parametrize(
    ("names", "keys", "expected"),
    [
        ("may/a.jpg may/b.jpg", {}, [None, None]),
        ("may/van1/a.jpg may/van2/a.jpg", {}, ["van1", "van2"]),
        ("Train/a.jpg default/b.jpg", {}, [None, None]),
        ("train/van1/a.jpg test/van1/b.jpg test/van2/b.jpg", {}, ["van1", "van1", "van2"]),
        ("train/a.rf.1.jpg valid/a.rf.2.jpg", {}, ["a", "a"]),
        ("heavy/a.jpg mud/b.jpg", {}, [None, None]),
        ("van1/a.jpg b.jpg", {}, ["van1", None]),
        ("Van1/a.jpg van1/b.jpg", {}, ["Van1", "Van1"]),
        ("may/v1_a.jpg june/v1_b.jpg", {"group": r"^(v\d)_"}, ["v1", "v1"]),
        ("may/a.jpg june/b.jpg", {"vehicle_folders": False}, [None, None]),
        ("van1/a.jpg van1/b.jpg", {"vehicle_folders": True}, ["van1", "van1"]),
    ],
)
def test_an_exports_own_folders_are_not_vehicles(tmp_path, names, keys, expected):
    assert vehicles(tmp_path, names.split(), **keys) == expected


def test_large_folders_are_batches(tmp_path):
    names = [f"{month}/{n}.jpg" for month in ("may", "june") for n in range(MAX_PHOTOS + 1)]
    assert set(vehicles(tmp_path, names)) == {None}


def test_a_split_of_one_vehicle_keeps_it(tmp_path):
    export(tmp_path / "a", "coco", {"van1/a.jpg": SCENE["van1_front.jpg"], "van2/a.jpg": []})
    export(tmp_path / "b", "coco", {"van1/b.jpg": []})
    splits = {n: {"annotations": f"{n}/labels.json", "images": f"{n}/images"} for n in "ab"}
    assert load_split(spec(tmp_path, "coco", splits=splits), "b").samples[0].group == "van1"


def test_a_photo_that_the_manifest_forgot_joins_its_folder(tmp_path):
    write(tmp_path / "photos.csv", "file_name,vehicle\nx/a.jpg,KA 12\n")
    names = ["x/a.jpg", "x/b.jpg", "y/c.jpg"]
    assert vehicles(tmp_path, names, manifest="photos.csv") == ["KA 12", "KA 12", "y"]


def test_many_sources_list_their_folder_once(tmp_path, monkeypatch):
    sources = []
    for number in range(20):
        coco(tmp_path / str(number), {f"{number}.jpg": SCENE["van1_front.jpg"]})
        sources.append({"annotations": f"{number}/labels.json", "images": "images"})
    (tmp_path / "images").mkdir()
    path, listed, scandir = spec(tmp_path, "coco", splits={"train": sources}), [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    assert len(load_split(path, "train").samples) == 20
    assert len(listed) == 1


def test_names_that_are_not_utf8_pass_through_every_command(tmp_path, capsys):
    odd = os.fsdecode("차".encode("cp949"))
    folder = tmp_path / odd
    for number, grade in enumerate(["light", "heavy"] * 3):
        path = folder / "images" / grade / f"{odd}{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        texture(number % 5).save(path)
    path = str(spec(folder, "folders", "images"))
    for command, output in ("check", "check"), ("export", "out.json"), ("split", "split"):
        assert main(["dataset", command, path, "--output", str(tmp_path / output)]) == 0
    assert "%C2%F70.jpg" in (tmp_path / "check/check.html").read_text(encoding="utf-8")
    assert len(json.loads((tmp_path / "out.json").read_bytes())["images"]) == 6
    written = load_dataset(tmp_path / "split")
    paths = {one.path for name in written.split_names for one in written.split(name).samples}
    assert paths == set(folder.rglob("*.jpg"))
