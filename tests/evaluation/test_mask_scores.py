from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.datasets.coco_writer import coco_document
from ordinal_rcnn.datasets.synthesis import synthesize
from ordinal_rcnn.evaluation import score
from ordinal_rcnn.structures import masks
from ordinal_rcnn.structures.photo_prediction import Detection, PhotoPrediction
from ordinal_rcnn.structures.predictions import Predictions


@pytest.fixture(scope="module")
def gt(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outlined")
    return load_split(synthesize(folder, counts={"val": 12}, outlines=True), "val")


def shifted(gt, max_shift, regrade=0):
    """The ground-truth boxes, with each mask moved by some pixels."""
    rng, photos = np.random.default_rng(0), []
    for sample in gt.samples:
        size = sample.width, sample.height
        found = [
            Detection(
                bbox=region.bbox,
                class_name=gt.classes[region.class_id],
                score=rng.random(),
                grade=region.grade + regrade * (1 if region.grade < 2 else -1),
                segmentation=masks.from_patch(
                    masks.pixels(region.segmentation, size),
                    *rng.integers(max_shift + 1, size=2),
                    size,
                ),
            )
            for region in sample.regions
        ]
        photos.append(
            PhotoPrediction(
                file_name=sample.file_name, width=size[0], height=size[1], detections=found
            )
        )
    return Predictions(classes=gt.classes, grades=gt.grades, images=photos)


def test_mask_ap_is_that_of_pycocotools(gt):
    predictions, labels = shifted(gt, 12), COCO()
    labels.dataset = coco_document(gt)
    for each in labels.dataset["annotations"]:
        each["area"] = masks.area(each["segmentation"])
    labels.createIndex()
    results = [
        {"image_id": number, "category_id": gt.classes.index(each.class_name) + 1}
        | {"score": each.score, "segmentation": dict(each.segmentation)}
        for number, photo in enumerate(predictions.images, 1)
        for each in photo.detections
    ]
    run = COCOeval(labels, labels.loadRes(results), "segm")
    run.evaluate(), run.accumulate(), run.summarize()
    scores = score(gt, predictions)
    ours = [scores["masks"][name] for name in ("AP", "AP50", "AP75", "APm")]
    assert ours == pytest.approx(100 * run.stats[[0, 1, 2, 4]])
    assert 10 < ours[0] < 70 and scores["AP"] == pytest.approx(100)


def test_mask_gap_takes_off_for_grades_and_passes_over_boxes_with_no_mask(gt):
    assert score(gt, shifted(gt, 0, regrade=1))["masks"]["gAP"] == pytest.approx(50, abs=1)
    first, *others = gt.samples
    bare = tuple(replace(region, segmentation=None) for region in first.regions)
    partly = replace(gt, samples=(replace(first, regions=bare), *others))
    assert bare and score(partly, shifted(gt, 0))["masks"]["gAP"] == pytest.approx(100)
