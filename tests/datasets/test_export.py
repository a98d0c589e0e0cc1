"""`dataset export`."""

import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO

from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.datasets.preannotations import Task, label_studio_files, review_queue
from ordinal_rcnn.datasets.synthesis import synthesize
from ordinal_rcnn.structures import masks
from ordinal_rcnn.structures.photo_prediction import Detection
from ordinal_rcnn.structures.predictions import Predictions
from tests.datasets.scenes import GRADES, HEIGHT, SCENE, WIDTH, export, photos, read, spec, write

TEXT = "<b>&흙"


def run(*words):
    return main(["dataset", "export", *map(str, words)])


@pytest.mark.parametrize("grades", [GRADES, ["3", "1", "0"]])
def test_coco_reads_back_unchanged(tmp_path, grades):
    write(tmp_path / "photos.csv", "file_name,vehicle,site\nvan1_rear.jpg,van1,north\n")
    scene = SCENE | {"b.jpg": [("mud", None, (1, 2, 3, 4))]}
    aliases = {old: new for old, new in zip(GRADES, grades, strict=True) if old != new}
    path = export(tmp_path, "voc", scene, manifest="photos.csv", grades=grades, aliases=aliases)
    before = load_split(path, "train")
    assert run(path, "--split", "train", "--output", tmp_path / "out.json") == 0
    after = load_split(spec(tmp_path, "coco", "out.json", grades=grades, grade_from=None), "train")
    assert after == replace(before, notes=())
    coco = COCO(tmp_path / "out.json")
    assert coco.dataset["grades"] == grades
    assert {id_: box["grade"] for id_, box in coco.anns.items()} == {1: -1, 2: 2, 3: 0, 4: 1, 5: 0}


def test_whole_photos_stay_whole_photos(tmp_path):
    photos(tmp_path / "images", "heavy/a.jpg")
    assert run(spec(tmp_path, "folders", "images"), "--output", tmp_path / "out.json") == 0
    (sample,) = load_split(spec(tmp_path, "coco", "out.json", grade_from=None), "train").samples
    assert (sample.regions, sample.boxed, sample.class_grades) == ((), False, ((0, 2),))


def test_the_labels_are_never_overwritten(tmp_path):
    path = export(tmp_path, "coco")
    assert run(path, "--output", tmp_path / "labels.json") == 2
    assert read(path) == SCENE


def test_only_an_earlier_export_is_replaced(tmp_path, predictions):
    path, before = export(tmp_path / "data", "coco"), predictions.read_bytes()
    commands = {
        "a.json": [path],
        "b.xml": ["--predictions", predictions, "--format", "cvat"],
        "c.json": ["--predictions", predictions, "--format", "label_studio"],
    }
    for name, words in commands.items():
        assert run(*words, "--output", predictions) == 2
        assert run(*words, "--output", tmp_path / name) == 0
        assert run(*words, "--output", tmp_path / name) == 0
    assert predictions.read_bytes() == before
    mine = write(tmp_path / "d.order.txt", "mine")
    corrected = write(
        tmp_path / "e.xml", "<annotations><version>1.1</version><meta/></annotations>"
    )
    for name in ("d.xml", corrected):
        assert run(*commands["b.xml"], "--output", tmp_path / name) == 2
    assert mine.read_bytes() == b"mine" and not (tmp_path / "d.xml").exists()


def test_a_table_of_photo_grades_replaces_no_input_and_no_other_file(tmp_path):
    path = synthesize(tmp_path / "data", counts={"train": 8}, size=(96, 96), boxed_share=0.5)
    output, table = tmp_path / "out.json", write(tmp_path / "out.photos.csv", "mine")
    assert run(path, "--output", output) == 2 and table.read_bytes() == b"mine"
    table.unlink()
    assert run(path, "--output", output) == run(path, "--output", output) == 0
    write(path, path.read_text(encoding="utf-8").replace("train_photos.csv", str(table)))
    assert run(path, "--output", output) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "either a dataset or --predictions"),
        (["d.yaml", "--predictions", "p.json"], "either a dataset or --predictions"),
        (["d.yaml", "--limit", "3"], "--limit is for --predictions"),
        (["--predictions", "p.json"], "takes --format"),
        (["--predictions", "p.json", "--format", "cvat", "--limit", "0"], "1 or more"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(tmp_path, capsys, words, message):
    assert run(*words, "--output", tmp_path / "out.json") == 2
    assert message in capsys.readouterr().err


@pytest.fixture
def predictions(tmp_path):
    def found(score, probs):
        grade = probs.index(max(probs))
        box = [1.25, 2.5, 30.125, 20]
        return {"bbox": box, "class": TEXT, "score": score, "grade": grade, "grade_probs": probs}

    detections = {
        "clean.jpg": [],
        "faint.jpg": [found(0.2, [1, 0, 0])],  # certainty 0.8, and drawn as the reason for that
        "van 1/sure #1.jpg": [found(0.95, [0, 0, 1])],
        "차/torn.jpg": [found(0.95, [0, 0, 1]), found(0.9, [0.1, 0.5, 0.4])],  # 0.45
    }
    photos(tmp_path / "images", *detections)
    images = [
        {"file_name": name, "width": WIDTH, "height": HEIGHT, "detections": boxes}
        for name, boxes in detections.items()
    ]
    return write(tmp_path / "p.json", {"classes": [TEXT], "grades": GRADES, "images": images})


ORDER = ["차/torn.jpg", "faint.jpg", "van 1/sure #1.jpg", "clean.jpg"]
DRAWN = {
    name: [(TEXT, grade, (1.25, 2.5, 30.125, 20)) for grade in grades]
    for name, grades in zip(ORDER, (["heavy", "moderate"], ["light"], ["heavy"], []), strict=True)
}


def test_cvat_preannotations_read_back_least_certain_first(tmp_path, predictions):
    output = tmp_path / "review.xml"
    assert run("--predictions", predictions, "--format", "cvat", "--output", output) == 0
    assert [image.get("name") for image in ElementTree.parse(output).iter("image")] == ORDER
    assert min(int(image.get("id")) for image in ElementTree.parse(output).iter("image")) >= 10**9
    assert (tmp_path / "review.order.txt").read_text(encoding="utf-8").splitlines() == ORDER
    (label,) = json.loads((tmp_path / "review.labels.json").read_bytes())
    assert label["attributes"][0]["default_value"] not in GRADES
    assert read(spec(tmp_path, "cvat", "review.xml", grade_from=None)) == DRAWN


@pytest.mark.parametrize("flags", [[], ["--url-prefix", "s3://fleet/may/"]])
def test_label_studio_preannotations_read_back_once_accepted(tmp_path, predictions, flags):
    output = tmp_path / "review.json"
    flags = ["--format", "label_studio", "--output", output, *flags]
    assert run("--predictions", predictions, *flags) == 0
    path = spec(tmp_path, "label_studio", "review.json", grade_from=None)
    assert read(path) == {}  # a model's guesses are not labels
    tasks = json.loads(output.read_bytes())
    assert [task["predictions"][0]["score"] for task in tasks] == pytest.approx(
        [0.45, 0.8, 0.95, 1]
    )
    write(output, [task | {"annotations": task["predictions"]} for task in tasks])
    assert read(path) == DRAWN
    config = ElementTree.parse(tmp_path / "review.config.xml")
    assert [choice.get("value") for choice in config.iter("Choice")] == GRADES


@pytest.mark.parametrize(
    ("tool", "name"), [("cvat", "review.xml"), ("label_studio", "review.json")]
)
def test_masks_come_back_from_preannotations(tmp_path, predictions, tool, name):
    size, content = (WIDTH, HEIGHT), json.loads(predictions.read_bytes())
    two_parts = masks.union([[[4, 4, 24, 4, 4, 24]], masks.box_outline((34, 6, 12, 20))], size)
    outlined, boxed = content["images"][-1]["detections"]
    outlined["segmentation"] = two_parts
    boxed["segmentation"] = masks.from_patch(np.zeros((1, 1), bool), 0, 0, size)  # it has no pixel
    output = tmp_path / name
    assert (
        run("--predictions", write(predictions, content), "--format", tool, "--output", output) == 0
    )
    if tool == "label_studio":
        assert (
            ElementTree.parse(tmp_path / "review.config.xml").find("PolygonLabels/Label")
            is not None
        )
        tasks = json.loads(output.read_bytes())
        write(output, [task | {"annotations": task["predictions"]} for task in tasks])
    first, second = (
        load_split(spec(tmp_path, tool, name, grade_from=None), "train").samples[-1].regions
    )
    assert (first.grade, second.grade, second.segmentation) == (2, 1, None)
    sent, back = (masks.pixels(each, size) for each in (two_parts, first.segmentation))
    assert (sent & back).sum() > 0.85 * (sent | back).sum()
    assert not back[:, 26:33].any()


def test_an_unread_photo_is_not_sent_as_clean(tmp_path, predictions):
    content = json.loads(predictions.read_bytes())
    content["images"].append({"file_name": "broken.jpg", "error": "it is empty"})
    flags = ["--format", "cvat", "--output", tmp_path / "a.xml", "--score-threshold", 0.1]
    assert run("--predictions", write(predictions, content), *flags, "--limit", 1) == 1
    assert list(read(spec(tmp_path, "cvat", "a.xml", grade_from=None))) == ["faint.jpg"]


def test_a_threshold_that_is_given_holds(predictions):
    tasks = review_queue(Predictions.load(predictions), 0.3)
    assert [len(task.detections) for task in tasks] == [2, 0, 1, 0]


def studio_task(task, root=None):
    header = Predictions(classes=["mud"], grades=GRADES, images=[], root=root)
    return json.loads(label_studio_files(Path("a.json"), [task], header)[0].text)[0]


@given(st.integers(1, 5000), st.floats(-0.1, 1), st.sampled_from([1, 1.001]), st.booleans())
def test_no_box_passes_the_edge_in_label_studio(side, start, end, graded):
    span = (start * side, (end - start) * side)
    bbox = (span[0], 0, span[1], side)
    found = Detection(bbox=bbox, class_name="mud", score=1, grade=1 if graded else None)
    results = studio_task(Task("a.jpg", side, side, [found], 1))["predictions"][0]["result"]
    box = results[0]["value"]
    assert len(results) == 1 + graded
    assert box["x"] == pytest.approx(max(0, 100 * start), abs=1e-4)
    assert box["x"] + box["width"] == box["height"] == 100


@pytest.mark.parametrize(
    ("name", "address"),
    [
        ("a 1.jpg", "may/a%201.jpg"),
        ("van/a.jpg", "may/van/a.jpg"),
        ("../june/a.jpg", "fleet/june/a.jpg"),
    ],
)
def test_a_local_photos_address_starts_with_its_storages_folder(name, address):
    task = studio_task(Task(name, 9, 9, [], 1), Path("/fleet/may"))
    assert task["data"]["image"] == f"/data/local-files/?d={address}"
