"""Time a model's ONNX export against Ultralytics' YOLO26, from file to result.

Both read the same photos at the same input size on the same cores. YOLO runs offline with
random weights, so it finds nothing and its post-processing is as cheap as it can be. Ultralytics
is AGPL-licensed and no dependency of this project. Give it an environment of its own:

    .venv/bin/python -m venv --system-site-packages /tmp/peer
    /tmp/peer/bin/pip install --no-deps ultralytics psutil
    /tmp/peer/bin/python benchmarks/speed_against_yolo.py model_final.pth --dataset palm_ripeness
"""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from inference_common import export, limit_cores, make_parser, median_seconds, print_table, to_int8

from ordinal_rcnn import load_predictor
from ordinal_rcnn.annotations import load_split
from ordinal_rcnn.core.photos import photo_size
from ordinal_rcnn.inference.inputs import split_inputs

_PHOTOS = 24


def load_yolo(name: str, size: list[int], threads: int, folder: Path, photo: str) -> Callable:
    """Export an untrained YOLO to ONNX, and return Ultralytics' own predictor for it."""
    os.environ.update(
        YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=str(folder)
    )
    import onnxruntime
    from ultralytics import YOLO

    with contextlib.chdir(folder), contextlib.redirect_stdout(sys.stderr):
        path = folder / YOLO(f"{name}.yaml").export(format="onnx", imgsz=size, simplify=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # as ours has it
    session = onnxruntime.InferenceSession(path, options)
    predict = partial(YOLO(path, task="detect").predict, imgsz=size, device="cpu", verbose=False)
    with mock.patch("onnxruntime.InferenceSession", return_value=session):
        predict(photo)  # the first call opens the session, and has no setting for its threads
    return predict


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--size", type=int, help="the shorter side (default: the model's own)")
    args = parser.parse_args()
    limit_cores(args.threads)
    split = load_split(args.dataset, args.split)
    photos = split_inputs(split).photos[:_PHOTOS]
    paths = [photo.path for photo in photos]
    sizes = ["INPUT.MIN_SIZE_TEST", args.size, "INPUT.MAX_SIZE_TEST", 10**4] if args.size else []

    arms: dict[str, Callable[[], object]] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        float32 = export(args.weights, folder / "model.onnx", sizes)
        for label, path in {"float32": float32, "int8": to_int8(float32, split)}.items():
            ours = load_predictor(path, threads=args.threads)
            arms[f"Ordinal R-CNN {label}, a folder"] = lambda p=ours: list(p.stream(photos))
            arms[f"Ordinal R-CNN {label}, one at a time"] = lambda p=ours: list(map(p, paths))
        width, height = ours.card.preprocessing.resized(*photo_size(paths[0]))
        padded = [-(-side // 32) * 32 for side in (height, width)]
        for label in ("YOLO26s", "YOLO26n"):
            peer = load_yolo(label.lower(), padded, args.threads, folder, paths[0])
            arms[label] = lambda p=peer: list(map(p, paths))
        torch.set_num_threads(1)  # its idle threads would take cores from YOLO's network
        seconds = median_seconds(arms, rounds=3)

    print_table(
        [f"{width}x{height}, {args.threads} cores", "ms a photo", "to YOLO26s", "to YOLO26n"],
        (
            [label, f"{1000 * value / len(paths):.1f}"]
            + [f"{value / seconds[peer]:.2f}" for peer in ("YOLO26s", "YOLO26n")]
            for label, value in seconds.items()
        ),
    )


if __name__ == "__main__":
    main()
