"""Small splits and predictions for the evaluation tests."""

from pathlib import Path

import numpy as np

from ordinal_rcnn.structures.annotations import Region, Sample, Split
from ordinal_rcnn.structures.photo_prediction import Detection, Overall, PhotoPrediction
from ordinal_rcnn.structures.predictions import Predictions

GRADES = ("light", "moderate", "heavy")
SIDE = 400


def square(x, side=10):
    return (float(x), 0.0, float(side), float(side))


def make_split(photos, classes=("mud",), grades=GRADES, root=Path("/photos"), **fields):
    """`photos` maps a file name to its regions; each photo is a vehicle of its own."""
    samples = tuple(
        Sample(root / name, name, SIDE, SIDE, name, tuple(regions))
        for name, regions in photos.items()
    )
    return Split("toy_val", tuple(classes), tuple(grades), root, samples, **fields)


def found(bbox, grade, score=0.9, name="mud", **fields):
    return Detection(bbox=bbox, class_name=name, score=score, grade=grade, **fields)


def make_predictions(photos, classes=("mud",), grades=GRADES, **fields):
    images = [PhotoPrediction(file_name=name, detections=boxes) for name, boxes in photos.items()]
    return Predictions(classes=list(classes), grades=list(grades), images=images, **fields)


def random_case(seed, photos=12, classes=("mud", "dust"), grades=GRADES, odd_boxes=True):
    """A split and a fallible model's predictions; `odd_boxes` adds crowds and ungraded boxes."""
    rng = np.random.default_rng(seed)
    k = len(grades)

    def box():
        return np.array([*rng.uniform(0, 250, 2), *rng.uniform(10, 140, 2)])

    def detection(bbox, class_id, grade):
        probs = rng.dirichlet(1 + 4 * np.eye(k)[grade]).tolist()
        return found(tuple(bbox), grade, rng.uniform(0.05, 1), classes[class_id], grade_probs=probs)

    gt, predicted = {}, {}
    for photo in range(photos):
        regions, boxes = [], []
        for _ in range(rng.integers(0, 6)):
            bbox, class_id, grade = box(), int(rng.integers(len(classes))), int(rng.integers(k))
            ungraded, crowd = (rng.random(2) < 0.1) & odd_boxes
            regions.append(Region(tuple(bbox), class_id, -1 if ungraded else grade, bool(crowd)))
            for _ in range(rng.choice(3, p=[0.15, 0.65, 0.2])):
                moved = bbox + rng.normal(0, 0.07, 4) * np.tile(bbox[2:], 2)
                guess = int(np.clip(round(grade + rng.normal(0, 0.8)), 0, k - 1))
                boxes.append(detection(moved, class_id, guess))
        boxes += [detection(box(), 0, int(rng.integers(k))) for _ in range(rng.integers(0, 3))]
        gt[f"{photo}.jpg"], predicted[f"{photo}.jpg"] = regions, boxes
    return make_split(gt, classes, grades), make_predictions(predicted, classes, grades)


def graded_photos(true, predicted, groups=None, columns=None, grades=GRADES):
    """Photos with a level and no box, and a model's `overall`; a predicted None is unread."""
    names = ["clean", *grades]
    samples, images = [], []
    for n, (level, guess) in enumerate(zip(true, predicted, strict=True)):
        name = f"{n}.jpg"
        samples.append(
            Sample(
                *(Path("/photos", name), name, SIDE, SIDE, str(groups[n] if groups else n)),
                columns=columns[n] if columns else {},
                boxed=level == 0,
                stated_level=int(level),
            )
        )
        if guess is None:
            images.append(PhotoPrediction(file_name=name, error="it is empty"))
        else:
            probs = 0.2 / len(names) + 0.8 * np.eye(len(names))[guess]
            overall = Overall(grade_name=names[guess], probs=probs.tolist())
            images.append(PhotoPrediction(file_name=name, overall=overall))
    split = Split("toy_val", ("object",), tuple(grades), Path("/photos"), tuple(samples))
    return split, Predictions(classes=["mud"], grades=list(grades), images=images)
