"""What the inference benchmarks share: flags, export, timing and tables."""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import torch
from tabulate import tabulate

from ordinal_rcnn.inference.backends import OnnxBackend
from ordinal_rcnn.structures.annotations import Split
from ordinal_rcnn.training.checkpoint import load_model
from ordinal_rcnn.training.onnx_export import export_onnx, network_inputs
from ordinal_rcnn.training.quantization import RANGE_PHOTOS, quantize
from ordinal_rcnn.training.torch_backend import TorchBackend

Key = TypeVar("Key")


def make_parser(description: str | None, dataset: bool = True) -> argparse.ArgumentParser:
    """Return a parser with the flags that every inference benchmark has."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("weights", type=Path, help="a checkpoint (.pth)")
    parser.add_argument("--threads", type=int, default=2)
    if dataset:
        parser.add_argument("--dataset", required=True, help="a spec file or a built-in name")
        parser.add_argument("--split", default="val")
    return parser


def limit_cores(count: int) -> None:
    """Keep the threads that start from now on, decoders included, on `count` cores."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    torch.set_num_threads(count)


def export(weights: Path, path: Path, overrides: Sequence[object] = ()) -> Path:
    """Export a checkpoint, with config overrides."""
    export_onnx(TorchBackend(*load_model(weights, "cpu", overrides), weights), path)
    return path


def to_int8(source: Path, photos: Split) -> Path:
    """Quantise an export as `export --int8` does, and return the new file."""
    path = source.with_suffix(".int8.onnx")
    preprocessing = OnnxBackend(source, 1).card.preprocessing
    quantize(source, path, network_inputs(photos, preprocessing, RANGE_PHOTOS))
    return path


def median_seconds(calls: Mapping[Key, Callable[[], object]], rounds: int = 5) -> dict[Key, float]:
    """Return each call's median time. The calls are interleaved, after one round of warm-up."""
    times: dict[Key, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    print(tabulate(list(rows), header, tablefmt="github", disable_numparse=True), end="\n\n")
