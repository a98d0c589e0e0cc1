import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import Boxes, BoxMode, Instances

from ordinal_rcnn import OrdinalCOCOEvaluator
from ordinal_rcnn.structures.storage import read_json

GT = [[(0, 0), (20, 2), (40, -1)], [(0, 1), (20, 0), (40, 0)]]  # (x, grade) on each photo
PREDICTED = [  # (score, x, grade)
    [(0.9, 0, 0), (0.8, 1, 1), (0.7, 40, 2), (0.6, 20, 1)],
    [(0.55, 60, 2), (0.4, 20, 2), (0.3, 0, 1)],
]


def score(gt, predicted, folder=None, **metadata):
    dicts = [
        {
            "file_name": f"{n}.jpg",
            "image_id": n,
            "width": 100,
            "height": 20,
            "annotations": [
                {"id": 0, "bbox": [x, 0, 10, 10], "bbox_mode": BoxMode.XYWH_ABS}
                | {"category_id": 0, "grade": grade}
                for x, grade in boxes
            ],
        }
        for n, boxes in enumerate(gt)
    ]
    DatasetCatalog.pop("golden", None)
    DatasetCatalog.register("golden", lambda: dicts)
    MetadataCatalog.pop("golden", None)
    MetadataCatalog.get("golden").set(
        thing_classes=["mud"], grade_names=["a", "b", "c"], **metadata
    )
    evaluator = OrdinalCOCOEvaluator("golden", output_dir=folder)
    evaluator.reset()
    for record, rows in zip(dicts, predicted, strict=True):
        scores, x, grades = torch.tensor(rows).reshape(-1, 3).unbind(1)
        instances = Instances(
            (20, 100),
            pred_boxes=Boxes(torch.stack([x, x * 0, x + 10, x * 0 + 10], dim=1)),
            scores=scores,
            pred_classes=x.long() * 0,
            pred_grades=grades.long(),
            pred_grade_probs=torch.eye(3)[grades.long()],
        )
        evaluator.process([record], [{"instances": instances}])
    return evaluator.evaluate()


def perfect(gt):
    return [[(0.9, x, max(grade, 0)) for x, grade in boxes] for boxes in gt]


def test_the_golden_value(tmp_path):
    results = score(GT, PREDICTED, tmp_path)
    assert results["bbox"]["AP50"] == pytest.approx(65.417, abs=1e-3)
    assert results["grades"]["gAP50"] == pytest.approx(42.362, abs=1e-3)
    assert results["grades"]["AP"] == pytest.approx(results["bbox"]["AP"])
    assert all(isinstance(value, float) for value in results["grades"].values())
    assert read_json(tmp_path / "scores.json")["gAP50"] == results["grades"]["gAP50"]
    grades = [x["grade"] for x in read_json(tmp_path / "coco_instances_results.json")]
    assert grades == [0, 1, 2, 1, 2, 2, 1]


def test_perfect_boxes_score_100_with_ids_from_0_and_after_the_labels_change(tmp_path):
    for gt in (GT, [[(55, 1)], [(70, 2)]]):
        results = score(gt, perfect(gt), tmp_path)
        assert (results["bbox"]["AP"], results["grades"]["gAP"]) == pytest.approx((100, 100))


def test_no_detections_score_0_in_strict_json(tmp_path):
    assert score(GT, [[], []], tmp_path)["grades"]["gAP"] == 0
    assert read_json(tmp_path / "scores.json")["MAE"] is None


def test_a_split_of_clean_photos_has_no_gap():
    assert "gAP" not in score([[], []], PREDICTED)["grades"]


def test_the_results_file_has_the_datasets_own_category_ids(tmp_path):
    results = score(GT, perfect(GT), tmp_path, thing_dataset_id_to_contiguous_id={7: 0})
    assert results["bbox"]["AP"] == pytest.approx(100)
    assert {x["category_id"] for x in read_json(tmp_path / "coco_instances_results.json")} == {7}
