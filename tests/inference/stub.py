"""A backend whose right answers are known: it finds red patches on a dark photo."""

from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image
from scipy import ndimage

from ordinal_rcnn.commands import predict
from ordinal_rcnn.inference import Predictor
from ordinal_rcnn.structures.card import ModelCard, Preprocessing
from ordinal_rcnn.structures.detections import NetworkOutput, RawDetections

RELEASED = Path(__file__).parents[1] / "released" / "ffd7e59"
ONNX, PHOTOS = RELEASED / "calibrated.onnx", RELEASED / "data" / "val"
"""A tiny real model and its photos, for tests that load a model from a file."""

GRADES = ["light", "moderate", "heavy"]


def make_card(calibration=None, **preprocessing):
    return ModelCard(
        classes=["진흙", "=1+1"],
        grades=GRADES,
        method="corn",
        decoder="median",
        preprocessing=Preprocessing(**{"min_size": 60, "max_size": 1000} | preprocessing),
        config="",
        calibration=calibration,
    )


def paint(size, patches):
    """Return a photo with patches of (x, y, width, height, class, grade) on it."""
    pixels = np.zeros((size[1], size[0], 3), dtype=np.uint8)
    for x, y, width, height, class_id, grade in patches:
        pixels[y : y + height, x : x + width] = (255, 100 * grade, 255 * class_id)
    return Image.fromarray(pixels)


def write_photos(folder, count):
    for number in range(count):
        path = folder / f"van{number // 3}" / f"{number:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        paint((80, 60), [(number, 10, 20, 30, number % 2, number % 3)]).save(path)
    return folder


def run_with(backend, output, *paths, **options):
    """Run the `predict` command on a backend that has no file to be loaded from."""

    def load(_, score_threshold, **__):
        return Predictor(backend, score_threshold)

    with mock.patch.object(predict, "load_predictor", load):
        return predict.predict(weights="stub", output=output, input=paths, **options).summary


class StubBackend:
    def __init__(self, card=None, path=None):
        self.card, self.path, self.calls = card or make_card(), path, 0

    def detect(self, rgb, score_threshold=0):
        self.calls += 1
        found = ndimage.find_objects(ndimage.label(rgb[..., 0] > 127)[0])
        boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in found], np.float32)
        boxes = boxes.reshape(-1, 4)
        classes = (self._centres(rgb, boxes)[:, 2] > 127).astype(np.int64)
        scores = np.full(len(boxes), 0.9, np.float32)
        return NetworkOutput(RawDetections(boxes, scores, classes, self.grade(rgb, boxes, classes)))

    def grade(self, rgb, boxes, classes):
        grades = (self._centres(rgb, boxes)[:, 1] / 100).round().astype(int).clip(0, 2)
        return 0.04 + 0.88 * np.eye(3, dtype=np.float32)[grades]

    def _centres(self, rgb, boxes):
        x, y = ((boxes[:, :2] + boxes[:, 2:]) // 2).astype(int).T
        return rgb[y, x]
