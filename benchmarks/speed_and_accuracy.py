"""Accuracy against time a photo, for checkpoints and for YOLO26n, in float32 and in int8.

    python benchmarks/speed_and_accuracy.py --dataset car_dirt --yolo yolo26n.pt --chart chart.svg \
        student=student/model_final.pth teacher=teacher/model_final.pth

Times are from file to result, one photo at a time, in ONNX Runtime on the same cores. The models'
runs are interleaved. YOLO gets the first one's input size, and needs Ultralytics; see yolo.py.
The first table compares those two on small photos and on 12-megapixel JPEGs.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import phone_photos
import torch
import yolo
from inference_common import export, limit_cores, median_seconds, print_table, to_int8
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from ordinal_rcnn import Predictions, load_predictor
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.evaluation import score
from ordinal_rcnn.report.charts import chart
from ordinal_rcnn.report.metric_text import format_metric
from ordinal_rcnn.structures.annotations import Split
from ordinal_rcnn.structures.card import Preprocessing
from ordinal_rcnn.structures.photos import photo_size
from ordinal_rcnn.training.onnx_export import network_inputs
from ordinal_rcnn.training.quantization import RANGE_PHOTOS

PEER, PRECISIONS = "YOLO26n", ("float32", "int8")
_PHOTOS = 12


class Model(NamedTuple):
    predict: Callable[[Path], object]
    predictions: Callable[[Split], Predictions] | None


def draw(axes: Axes, times: dict[tuple, float], scores: dict[tuple, Any]) -> None:
    for name in dict.fromkeys(name for name, _ in times):
        if (name, "int8") not in scores:
            for precision, style in zip(PRECISIONS, ("-", ":"), strict=True):
                axes.axvline(
                    times[name, precision], c="grey", ls=style, label=f"{name}, {precision}"
                )
            continue
        x, y = zip(*((times[name, p], scores[name, p]["gAP50"]) for p in PRECISIONS), strict=True)
        (line,) = axes.plot(x, y, "o-", markevery=[0], label=name)
        axes.plot(x[1], y[1], "o", color=line.get_color(), markerfacecolor="white")
    axes.set(xscale="log", ylim=(0, 1.1 * axes.get_ylim()[1]), ylabel="gAP50")
    axes.set_xlabel("ms a photo (filled: float32, hollow: int8)")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.legend()


def peer_shape(preprocessing: Preprocessing, size: tuple[int, int]) -> list[int]:
    """Return the height and width of YOLO's input, for photos of a width and height."""
    return [32 * -(-side // 32) for side in preprocessing.resized(*size)[::-1]]


def compare_by_photo(
    args: argparse.Namespace, model: Path, paths: list[Path], folder: Path
) -> None:
    """Print the times of one model and of YOLO in float32, for each kind of photo."""
    ours = load_predictor(model, threads=args.threads)
    kinds = {
        "Small": paths,
        "12 MP": phone_photos.write_photos(folder / "plain", paths),
        "12 MP, restart markers": phone_photos.write_photos(folder / "marked", paths, True),
    }
    flat_classes = len(ours.card.classes) * len(ours.card.grades)
    rows = []
    for kind, photos in kinds.items():
        shape = peer_shape(ours.card.preprocessing, photo_size(photos[0]))
        path = yolo.to_onnx(args.yolo, shape, folder / f"peer{len(rows)}", flat_classes)
        pair = ours, yolo.predictor(path, shape, args.threads, photos[0])
        torch.set_num_threads(1)  # its idle threads would take cores from YOLO's network
        calls = {each: lambda p=each, x=photos: list(map(p, x)) for each in pair}
        own, peer = (1000 * x / len(photos) for x in median_seconds(calls, args.rounds).values())
        megabytes = fmean(photo.stat().st_size for photo in photos) / 1e6
        boxes = fmean(len(ours(photo).detections) for photo in photos)
        times = f"{own:.1f}", f"{peer:.1f}", f"{own / peer:.2f}"
        rows.append([kind, f"{megabytes:.2f}", f"{boxes:.1f}", *times])
    print_table(
        [f"Photos, {args.threads} cores", "MB", "boxes", "ms", f"{PEER}, ms", "ratio"], rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", metavar="NAME=WEIGHTS")
    parser.add_argument("--dataset", required=True)
    parser.add_argument(
        "--yolo", type=Path, help="weights from yolo.py, or yolo26n.yaml to time it untrained"
    )
    parser.add_argument("--chart", type=Path, help="an SVG file")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--speed-only", action="store_true", help="stop after the first table")
    args = parser.parse_args()
    if args.speed_only and not args.yolo:
        parser.error("--speed-only needs --yolo")
    limit_cores(args.threads)
    data = load_dataset(args.dataset)
    train, val = data.split("train"), data.split("val")
    size = val.samples[0].width, val.samples[0].height
    paths = [x.path for x in val.samples if (x.width, x.height) == size][:_PHOTOS]

    models: dict[tuple[str, str], Model] = {}
    sizes = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, _, weights in (model.partition("=") for model in args.models):
            path = export(Path(weights), folder / f"{len(models)}.onnx")
            if args.yolo and not models:
                compare_by_photo(args, path, paths, folder)
            if args.speed_only:
                return
            for precision, file in zip(PRECISIONS, (path, to_int8(path, train)), strict=True):
                ours = load_predictor(file, threads=args.threads)
                models[name, precision] = Model(ours, ours.predict_split)
            sizes.append(ours.card.preprocessing)
        if args.yolo:
            shape = peer_shape(sizes[0], size)
            images = network_inputs(train, sizes[0], RANGE_PHOTOS)
            flat_classes = len(val.classes) * len(val.grades)
            path = yolo.to_onnx(args.yolo, shape, folder / "peer", flat_classes)
            int8 = yolo.to_int8(path, (x for x in images if list(x.shape[:2]) == shape))
            for precision, file in zip(PRECISIONS, (path, int8), strict=True):
                peer = yolo.predictor(file, shape, args.threads, paths[0])
                predict_split = (
                    partial(yolo.predictions_of, peer) if args.yolo.suffix == ".pt" else None
                )
                models[PEER, precision] = Model(peer, predict_split)
        torch.set_num_threads(1)  # its idle threads would take cores from YOLO's network

        calls = {key: lambda p=model.predict: list(map(p, paths)) for key, model in models.items()}
        times = {
            key: 1000 * x / len(paths) for key, x in median_seconds(calls, args.rounds).items()
        }
        print(f"Timing is done, and scoring follows: {times}", file=sys.stderr)
        scores = {
            key: score(val, model.predictions(val))
            for key, model in models.items()
            if model.predictions
        }
    print_table(
        [f"{val.name}, {args.threads} cores", "", "gAP50", "photo QWK", "ms", f"to {PEER}"],
        (
            [
                *key,
                format_metric("gAP50", scores[key]["gAP50"] if key in scores else None),
                format_metric("QWK", scores[key]["overall"]["QWK"] if key in scores else None),
                f"{time:.1f}",
                f"{time / times[PEER, key[1]]:.2f}" if args.yolo else "",
            ]
            for key, time in times.items()
        ),
    )
    if args.chart:
        svg = chart(partial(draw, times=times, scores=scores), "gAP50 against time", (6, 3.4))
        args.chart.write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    main()
