"""Ultralytics' YOLO26 as a baseline: trained on flat classes, and timed as its users run it.

    python benchmarks/yolo.py car_dirt --output output/results/yolo

Ultralytics is AGPL-licensed and no dependency of this project, so `make results` gives it an
environment of its own. It runs offline. It learns from the photos that have boxes or are clean,
and starts from random weights unless --start names its COCO ones.
"""

import argparse
import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import yaml

from ordinal_rcnn import Predictions
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.inference.backends import onnxruntime  # with its telemetry off
from ordinal_rcnn.structures.annotations import Split
from ordinal_rcnn.structures.photo_prediction import Detection, PhotoPrediction


def load(model: str | Path, folder: Path) -> Any:
    """Open a YOLO model, with Ultralytics' settings in `folder` and its network calls off."""
    (settings := folder / "Ultralytics").mkdir(parents=True, exist_ok=True)
    (settings / "Arial.ttf").touch()  # or it would download the font, for plots that are off
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(folder))
    os.environ.setdefault("YOLO_VERBOSE", "0")
    from ultralytics import SETTINGS, YOLO

    SETTINGS.update({key: False for key, value in SETTINGS.items() if value is True})
    return YOLO(model, task="detect")


def write_split(split: Split, folder: Path) -> None:
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(split.boxed().samples):
        shutil.copyfile(sample.path, folder / "images" / f"{number}{sample.path.suffix}")
        lines = []
        for region in sample.regions:
            start, sides = np.reshape(region.bbox, (2, 2)) / (sample.width, sample.height)
            flat = region.class_id * len(split.grades) + region.grade
            lines.append(" ".join(map(str, [flat, *(start + sides / 2), *sides])))
        (folder / "labels" / f"{number}.txt").write_text("\n".join(lines), encoding="utf-8")


def predictions_of(predict: Callable, split: Split) -> Predictions:
    """Return what YOLO finds in a split, with each flat class as a class and a grade."""
    images = []
    for sample in split.samples:
        found = []
        for *corners, score, flat in predict(sample.path, conf=0.001)[0].boxes.data.tolist()[:100]:
            kind, grade = divmod(int(flat), len(split.grades))
            box = *corners[:2], corners[2] - corners[0], corners[3] - corners[1]
            name = split.classes[kind]
            found.append(Detection(bbox=box, class_name=name, score=score, grade=grade))
        size = {"width": sample.width, "height": sample.height}
        images.append(PhotoPrediction(file_name=sample.file_name, detections=found, **size))
    return Predictions(classes=list(split.classes), grades=list(split.grades), images=images)


def to_onnx(weights: Path, size: list[int], folder: Path, num_classes: int) -> Path:
    """Export trained weights, or a model's YAML name with random ones, into a new folder."""
    folder.mkdir()
    model = shutil.copyfile(weights, folder / "yolo.pt") if weights.suffix == ".pt" else weights
    with contextlib.chdir(folder), contextlib.redirect_stdout(sys.stderr):
        peer = load(model, folder)
        if weights.suffix != ".pt":  # COCO's 80 classes would widen its head, and slow it
            recipe = yaml.safe_dump(peer.model.yaml | {"nc": num_classes})
            (folder / weights.name).write_text(recipe, encoding="utf-8")
            peer = load(folder / weights.name, folder)
        return folder / peer.export(format="onnx", imgsz=size, simplify=False)


def to_int8(source: Path, images: Iterable[np.ndarray]) -> Path:
    """Quantise every node before the head's decoding, with the settings that our models get."""
    import onnx
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        feeds = ({"images": (x.transpose(2, 0, 1)[None] / np.float32(255))} for x in images)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    path, names = source.with_suffix(".int8.onnx"), [x.name for x in onnx.load(source).graph.node]
    quantization.quantize_static(
        source,
        path,
        Images(),
        nodes_to_quantize=[x for x in names if not x.startswith("/model.23/") or "cv" in x],
        op_types_to_quantize=["Conv", "Add", "Mul", "Sigmoid", "MaxPool", "Concat", "Split"],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )
    return path


def predictor(path: Path, size: list[int], threads: int, photo: Path) -> Callable:
    """Return Ultralytics' own predictor for an ONNX file, on a session set up as ours is."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    predict = partial(load(path, path.parent).predict, imgsz=size, device="cpu", verbose=False)
    with mock.patch("onnxruntime.InferenceSession", return_value=session):
        predict(photo)  # the first call opens the session, and has no setting for its threads
    return predict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--start", default="yolo26n.yaml")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()
    data, output = load_dataset(args.dataset), args.output.resolve()
    for name in ("train", "val"):
        write_split(data.split(name), output / name)
    names = [f"{grade} {kind}" for kind in data.classes for grade in data.grades]
    spec = {"path": str(output), "train": "train/images", "val": "val/images", "names": names}
    (output / "data.yaml").write_text(yaml.safe_dump(spec), encoding="utf-8")
    load(args.start, output).train(
        data=output / "data.yaml",
        imgsz=args.size,
        epochs=args.epochs,
        nbs=16,  # no gradient accumulation: the default would give only five updates an epoch
        **{"project": output, "name": "run", "exist_ok": True},
        **{"device": "cpu", "workers": 0, "val": False, "plots": False, "amp": False},
    )
    shutil.copyfile(output / "run/weights/last.pt", output / "yolo26n.pt")


if __name__ == "__main__":
    main()
