import json

import pytest
from PIL import Image

from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.evaluation import score
from ordinal_rcnn.evaluation.coco_results import read_coco_results
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from tests.evaluation.builders import GRADES

BOXES = [[0, 0, 10, 10], [20, 0, 10, 10], [40, 0, 10, 10]]
FLAT = [f"{grade}-mud" for grade in GRADES]


def write_labels(path, image_ids, categories):
    """Photo n holds box n, of grade n."""
    document = {
        "images": [
            {"id": id_, "file_name": f"{n}.jpg", "width": 100, "height": 100}
            for n, id_ in enumerate(image_ids)
        ],
        "categories": [{"id": id_, "name": name} for id_, name in categories.items()],
        "annotations": [
            {"id": n, "image_id": id_, "bbox": BOXES[n], "grade": GRADES[n]}
            | {"category_id": list(categories)[n % len(categories)]}
            for n, id_ in enumerate(image_ids)
        ],
    }
    path.write_text(json.dumps(document), encoding="utf-8")
    return path


def write_spec(folder, text):
    spec = folder / "dataset.yaml"
    spec.write_text(f"name: toy\ngrades: [{', '.join(GRADES)}]\n{text}", encoding="utf-8")
    return load_dataset(spec)


def coco_dataset(folder, image_ids, categories, more=""):
    write_labels(folder / "val.json", image_ids, categories)
    return write_spec(folder, f"format: coco\nsplits: {{val: {{annotations: val.json}}}}\n{more}")


def results(image_ids, category_ids, graded=False):
    return [
        {"image_id": image, "category_id": category, "bbox": BOXES[n], "score": 0.9}
        | ({"grade": n} if graded else {})
        for n, (image, category) in enumerate(zip(image_ids, category_ids, strict=True))
    ]


def read(dataset, rows, labels=None):
    predictions, note = read_coco_results(
        dataset.path.with_name("r.json"), rows, dataset, "val", labels
    )
    return score(dataset.split("val"), predictions), note


@pytest.mark.parametrize(
    ("image_ids", "category", "source"),
    [([3, 1, 2], 1, "val.json"), ([1, 2, 3], 0, "catalog")],
)
def test_results_with_grades_in_each_numbering(tmp_path, image_ids, category, source):
    dataset = coco_dataset(tmp_path, [3, 1, 2], {1: "mud"})
    scores, note = read(dataset, results(image_ids, [category] * 3, graded=True))
    assert scores["gAP"] == pytest.approx(100)
    assert source in note


def test_the_numbering_that_would_hit_more_is_not_preferred(tmp_path):
    rows = results([1, 2, 3], [1, 1, 1], graded=True)  # perfect as those of `dataset export`
    scores, note = read(coco_dataset(tmp_path, [3, 1, 2], {1: "mud"}), rows)
    assert scores["recall"] == 0
    assert "those of val.json. They also fit `dataset export`" in note
    assert read(coco_dataset(tmp_path, [7, 8, 9], {1: "mud"}), rows)[0]["recall"] == 1


def test_flat_classes_of_the_dataset_itself(tmp_path):
    more = 'grade_from: {class_name: "{grade}-{class}"}'
    dataset = coco_dataset(tmp_path, ["x", "y", "z"], dict(enumerate(FLAT, 5)), more)
    scores, _ = read(dataset, results("xy", [5, 7]))
    assert scores["confusion"]["table"] == [[1, 0, 0], [0, 0, 1], [0, 0, 0]]
    assert (scores["confusion"]["missed"], scores["missing_photos"]) == ([0, 0, 1], [])


def test_flat_classes_of_another_label_file(tmp_path):
    dataset = coco_dataset(tmp_path, [1, 2, 3], {1: "mud"})
    names = {3: "Mud_Light", 2: "mud (moderate)", 1: "heavy mud"}
    rows = results([7, 8, 9], [3, 2, 1])
    with pytest.raises(OrdinalRCNNError, match=r"image_id 7.*--coco-labels"):
        read(dataset, rows)
    labels = write_labels(tmp_path / "flat.json", [7, 8, 9], names)
    assert read(dataset, rows, labels)[0]["gAP"] == pytest.approx(100)


def test_results_of_a_yolo_dataset(tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for n, (x, *_) in enumerate(BOXES):
        Image.new("RGB", (100, 100)).save(tmp_path / "images" / f"van{n}.jpg")
        row = f"{n} {(x + 5) / 100} 0.05 0.1 0.1"
        (tmp_path / "labels" / f"van{n}.txt").write_text(row, encoding="utf-8")
    (tmp_path / "classes.txt").write_text("\n".join(GRADES), encoding="utf-8")
    dataset = write_spec(
        tmp_path,
        'format: yolo\ngrade_from: {class_name: "{grade}"}\nsplits: {val: {annotations: labels}}',
    )
    stems = ["van0", "van1", "van2"]
    for categories in ([0, 1, 2], [1, 2, 3]):
        assert read(dataset, results(stems, categories))[0]["gAP"] == pytest.approx(100)
    scores, note = read(dataset, results(stems[:2], [1, 2]))
    assert (scores["matched"], scores["MAE"]) == (2, 0)
    assert "also fit classes.txt, counted from 0" in note

    Image.new("RGB", (100, 100)).save(tmp_path / "images" / "unlabelled.jpg")
    scores, _ = read(dataset, results(["van0", "unlabelled"], [1, 2]))
    assert scores["precision"] == 1 and "unlabelled.jpg" in scores["notes"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grade": None}, "has no `grade`"),
        ({"grade": 3}, "the grade 3"),
        ({"grade": 1.5}, "1.5"),
        ({"category_id": 9}, "category_id 9"),
        ({"bbox": [1, 2]}, "bbox"),
    ],
)
def test_bad_results_are_refused(tmp_path, change, message):
    rows = results([1, 2, 3], [1, 1, 1], graded=True)
    rows[1] |= change
    with pytest.raises(OrdinalRCNNError, match=message):
        read(coco_dataset(tmp_path, [1, 2, 3], {1: "mud"}), rows)
