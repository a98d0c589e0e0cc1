"""Opening a model's file as a Predictor."""

from pathlib import Path

from ..core.errors import OrdinalRCNNError, needs_detectron2
from ..core.predictions import DEFAULT_SCORE_THRESHOLD
from ..core.storage import PathLike
from ..inference import Backend, Predictor
from ..inference.onnx_backend import OnnxBackend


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

            from ..engine.checkpoint import load_model
            from ..engine.torch_backend import TorchBackend

        if threads:
            torch.set_num_threads(threads)
        backend = TorchBackend(*load_model(path, device), path)
    return Predictor(backend, score_threshold)
