"""What the grade branch adds to the same detector without it, at the default score threshold.

    python benchmarks/grade_branch_cost.py model_final.pth --dataset palm_ripeness

Only the network is timed. Use a trained model: the cost grows with the number of detections.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from inference_common import export, limit_cores, make_parser, median_seconds, print_table

from ordinal_rcnn.annotations import load_split
from ordinal_rcnn.core.predictions import DEFAULT_SCORE_THRESHOLD
from ordinal_rcnn.engine.checkpoint import load_model
from ordinal_rcnn.engine.export import network_inputs
from ordinal_rcnn.engine.torch_backend import find_regions
from ordinal_rcnn.inference.onnx_backend import INPUT_NAMES, OUTPUT_NAMES

_PHOTOS = 16

Network = Callable[[np.ndarray], object]


def onnx_network(path: Path, graded: bool, threads: int) -> Network:
    """Return the part of an export that its outputs need, with or without the grades."""
    outputs = [name for name in OUTPUT_NAMES if graded or name != "grade_probs"]
    part = onnx.utils.Extractor(onnx.load(path)).extract_model(list(INPUT_NAMES), outputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(part.SerializeToString(), options)
    threshold = np.array(DEFAULT_SCORE_THRESHOLD, dtype=np.float32)
    return lambda rgb: session.run(None, dict(zip(INPUT_NAMES, (rgb, threshold), strict=True)))


def torch_network(weights: Path, graded: bool) -> Network:
    """Return a checkpoint's network, with or without the grade branch."""
    model, _ = load_model(weights, "cpu")
    if not graded:
        model.roi_heads.forward_with_given_boxes = lambda features, instances: instances
    return lambda rgb: find_regions(model, torch.tensor(rgb), DEFAULT_SCORE_THRESHOLD)


@torch.no_grad()
def main() -> None:
    args = make_parser(__doc__).parse_args()
    limit_cores(args.threads)
    _, card = load_model(args.weights, "cpu")
    images = network_inputs(load_split(args.dataset, args.split), card.preprocessing, _PHOTOS)
    images = list(images)
    with tempfile.TemporaryDirectory() as folder:
        path = export(args.weights, Path(folder, "model.onnx"))
        runtimes = {
            "ONNX": [onnx_network(path, graded, args.threads) for graded in (False, True)],
            "torch": [torch_network(args.weights, graded) for graded in (False, True)],
        }

    rows = []
    for runtime, (plain, graded) in runtimes.items():
        times = []
        for rgb in images:
            arms = {"plain": partial(plain, rgb), "graded": partial(graded, rgb)}
            times.append(list(median_seconds(arms, rounds=3).values()))
        without, whole = 1000 * np.mean(times, axis=0)
        rows.append([runtime, f"{without:.1f}", f"{whole:.1f}", f"{whole / without - 1:+.1%}"])
    found = np.mean([len(runtimes["torch"][0](rgb)) for rgb in images])
    title = f"{card.method}, {found:.0f} detections a photo"
    print_table([title, "ms without grades", "ms with grades", "added"], rows)


if __name__ == "__main__":
    main()
