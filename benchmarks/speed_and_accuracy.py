"""gAP against time for torch, ONNX, int8 and fewer proposals, from file to result.

    python benchmarks/speed_and_accuracy.py model_final.pth --dataset palm_ripeness

Run it on a checkpoint with a shorter backbone to add that to the comparison.
"""

import tempfile
import time
from pathlib import Path

from inference_common import export, limit_cores, make_parser, print_table, to_int8

from ordinal_rcnn import load_predictor
from ordinal_rcnn.annotations import load_dataset
from ordinal_rcnn.evaluation import score
from ordinal_rcnn.inference.inputs import split_inputs
from ordinal_rcnn.report.figure_text import format_figure

_FIGURES = ("gAP", "gAP50", "AP", "MAE")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--proposals", type=int, nargs="*", default=[20], help="caps to try")
    args = parser.parse_args()
    limit_cores(args.threads)
    dataset = load_dataset(args.dataset)
    split = dataset.split(args.split)

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        models = {"torch": args.weights}
        for cap in (None, *args.proposals):
            label = f", {cap} proposals" if cap else ""
            overrides = ["MODEL.RPN.POST_NMS_TOPK_TEST", cap] if cap else []
            path = export(args.weights, Path(folder, f"{cap}.onnx"), overrides)
            models[f"ONNX float32{label}"] = path
            models[f"ONNX int8{label}"] = to_int8(path, dataset.split("train"))
        for label, path in models.items():
            predictor = load_predictor(path, device="cpu", threads=args.threads)
            inputs = split_inputs(split)
            list(predictor.stream(inputs.photos[: 2 * args.threads]))
            predictions = predictor.header(inputs.root)
            start = time.perf_counter()
            predictions.images += predictor.stream(inputs.photos)
            milliseconds = 1000 * (time.perf_counter() - start) / len(split.samples)
            scores = score(split, predictions)
            figures = [format_figure(name, scores[name]) for name in _FIGURES]
            rows.append([label, *figures, f"{milliseconds:.1f}"])
    print_table([f"{split.name}, {args.threads} cores", *_FIGURES, "ms a photo"], rows)


if __name__ == "__main__":
    main()
