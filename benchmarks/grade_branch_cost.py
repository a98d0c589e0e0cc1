"""The time that the grade branch adds to the detector, at the default score threshold.

    python benchmarks/grade_branch_cost.py model_final.pth --dataset palm_ripeness

Only the network is timed. Use a trained model: the cost grows with the number of detections.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from inference_common import limit_cores, make_parser, median_seconds, print_table

from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.inference.backends import OnnxBackend
from ordinal_rcnn.structures.predictions import DEFAULT_SCORE_THRESHOLD
from ordinal_rcnn.training.checkpoint import load_model
from ordinal_rcnn.training.onnx_export import export_onnx, network_inputs
from ordinal_rcnn.training.torch_backend import TorchBackend

_PHOTOS = 16


def skip_grading(features: dict, instances: list) -> list:
    """Stand in for the grade branch. An export needs the field, so it gets the scores."""
    for image in instances:
        image.pred_grade_probs = image.scores[:, None]
    return instances


def main() -> None:
    args = make_parser(__doc__).parse_args()
    limit_cores(args.threads)
    plain, graded = (TorchBackend(*load_model(args.weights, "cpu")) for _ in range(2))
    plain.model.roi_heads.forward_with_given_boxes = skip_grading
    runtimes: dict[str, list] = {"ONNX": [], "torch": [plain, graded]}
    with tempfile.TemporaryDirectory() as folder:
        for backend in (plain, graded):
            path = Path(folder, "model.onnx")
            export_onnx(backend, path)
            runtimes["ONNX"].append(OnnxBackend(path, args.threads))

    split = load_split(args.dataset, args.split)
    images = list(network_inputs(split, graded.card.preprocessing, _PHOTOS))
    rows = []
    for runtime, backends in runtimes.items():
        times = []
        for rgb in images:
            calls = (partial(each.detect, rgb, DEFAULT_SCORE_THRESHOLD) for each in backends)
            arms = dict(zip(("plain", "graded"), calls, strict=True))
            times.append(list(median_seconds(arms, rounds=3).values()))
        without, with_grades = 1000 * np.mean(times, axis=0)
        rows.append(
            [runtime, f"{without:.1f}", f"{with_grades:.1f}", f"{with_grades / without - 1:+.1%}"]
        )
    found = np.mean(
        [len(graded.detect(rgb, DEFAULT_SCORE_THRESHOLD).detections.scores) for rgb in images]
    )
    title = f"{graded.card.method}, {found:.0f} detections a photo"
    print_table([title, "ms without grades", "ms with grades", "added"], rows)


if __name__ == "__main__":
    main()
