"""The functions that scripts call. Each imports what it needs when it is called."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .core.errors import OrdinalRCNNError, needs_detectron2
from .core.predictions import DEFAULT_SCORE_THRESHOLD, Predictions
from .core.storage import PathLike
from .inference import Backend, Predictor
from .inference.onnx_backend import OnnxBackend


def load_predictor(
    weights: PathLike,
    *,
    score_threshold: float = DEFAULT_SCORE_THRESHOLD,
    device: str = "auto",
    threads: int | None = None,
) -> Predictor:
    """Load a model from its one file.

    Args:
        weights: a `.pth` checkpoint, or an `.onnx` export, which needs no torch.
        score_threshold: the least score that is kept, from 0 to 1.
        device: where a checkpoint runs: "auto", "cpu", "cuda" or "cuda:1". ONNX runs on the CPU.
        threads: the number of cores for the network; by default all. For a checkpoint this
            changes torch's setting for the whole process.

    Example:
        >>> predictor = load_predictor("model.onnx")
        >>> predictor("van7/a.jpg").detections[0].grade_name
        'moderate'
        >>> predictor.predict("photos/").save("predictions.json")
    """
    path = Path(weights)
    if not path.is_file():
        raise OrdinalRCNNError(f"There is no model file {path}. Give a .pth or .onnx file.")
    if threads is not None and threads < 1:
        raise OrdinalRCNNError(f"The number of threads is {threads}. Give 1 or more.")
    backend: Backend
    if path.suffix.lower() == ".onnx":
        if device not in ("auto", "cpu"):
            raise OrdinalRCNNError(f"{path} runs on the CPU only. For {device}, give the .pth.")
        backend = OnnxBackend(path, threads)
    else:
        with needs_detectron2(f"The checkpoint {path}"):
            import torch

            from .engine.checkpoint import load_model
            from .engine.torch_backend import TorchBackend

        if threads:
            torch.set_num_threads(threads)
        backend = TorchBackend(*load_model(path, device), path)
    return Predictor(backend, score_threshold)


def evaluate(
    dataset: PathLike,
    split: str,
    predictions: Predictions | PathLike | Sequence[PathLike],
    *,
    output: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score predictions against a split, and return the figures of `scores.json`.

    Args:
        dataset: a spec file or a built-in name.
        split: the split's name, such as "val".
        predictions: predictions, their file, the files of their parts, or COCO results.
        output: a folder for `scores.json` and `report.html`; by default nothing is written.
        options: the `evaluate` command's other flags, such as `against`, `score_threshold` and
            `resamples`. In place of `--weights`, give `predictor=load_predictor(...)`.
    """
    from .workflows.evaluate import evaluate_predictions

    return evaluate_predictions(dataset, split, predictions, output=output, **options)
