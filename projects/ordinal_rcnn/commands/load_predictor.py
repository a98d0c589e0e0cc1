"""`load_predictor`: from a model's file to a checked `Predictor`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

from ..inference.backends import Backend, OnnxBackend, check_backend
from ..inference.inputs import Inputs
from ..inference.predictor import Predictor, Transform, name_photo
from ..report.notebook import PhotoResult, PredictionsResult
from ..structures.errors import OrdinalRCNNError, needs_detectron2
from ..structures.photos import PhotoLike
from ..structures.predictions import DEFAULT_SCORE_THRESHOLD
from ..structures.storage import PathLike, as_path, is_path, is_remote, reaching


class NotebookPredictor(Predictor):
    """A Predictor whose calls also take a list of photos, and give `PhotoResult`s.

    Attributes:
        redact: if not None, the results' pictures are blurred outside their boxes, and these
            classes are blanked.
    """

    redact: Sequence[str] | None = None

    @overload
    def __call__(self, photo: PhotoLike, name: str | None = None) -> PhotoResult: ...

    @overload
    def __call__(self, photo: list[Any] | tuple[Any, ...]) -> list[PhotoResult]: ...

    def __call__(self, photo: Any, name: str | None = None) -> PhotoResult | list[PhotoResult]:
        """Predict a photo, or each of a list. Several threads may call this at once.

        Args:
            photo: a path or URL, bytes, an open file, a Pillow image or an RGB array.
            name: the result's `file_name`; by default the file's own.

        Raises:
            OrdinalRCNNError: a photo cannot be read, or the model is broken.
        """
        if isinstance(photo, list | tuple):
            return [self(each) for each in photo]
        read = self._read(photo)
        prediction = self._predict(self.backend, read, name_photo(photo, name))
        source = as_path(photo).absolute() if is_path(photo) else read.image
        return PhotoResult.of(prediction, self.card, source, self.redact)

    def predict_inputs(
        self, inputs: Inputs, transform: Transform | None = None
    ) -> PredictionsResult:
        """Predict the photos that `find_inputs` or `split_inputs` listed."""
        return PredictionsResult.of(super().predict_inputs(inputs, transform), self.redact)


def load_predictor(
    weights: PathLike,
    *,
    score_threshold: float = DEFAULT_SCORE_THRESHOLD,
    device: str = "auto",
    threads: int | None = None,
) -> NotebookPredictor:
    """Load a model from its one file.

    Args:
        weights: the path or fsspec URL of a `.pth` checkpoint, or of an `.onnx` export, which
            needs no torch.
        score_threshold: the minimum score of a detection that is kept, from 0 to 1.
        device: where a checkpoint runs: "auto", "cpu", "cuda" or "cuda:1". ONNX runs on the CPU.
        threads: the number of cores for the network; by default all. For a checkpoint this
            changes torch's setting for the whole process.

    Example:
        >>> predictor = load_predictor("model.onnx")
        >>> predictor("van7/a.jpg").detections[0].grade_name
        'moderate'
        >>> predictor.predict("photos/").save("predictions.json")
    """
    path = as_path(weights)
    with reaching(path):
        if not path.is_file():
            raise OrdinalRCNNError(f"There is no model file {path}. Give a .pth or .onnx file.")
    if threads is not None and threads < 1:
        raise OrdinalRCNNError(f"The number of threads is {threads}. Give 1 or more.")
    if path.suffix.lower() != ".onnx":
        backend = _torch_backend(path, device, threads)
    elif device in ("auto", "cpu"):
        backend = OnnxBackend(path, threads)
    else:
        raise OrdinalRCNNError(f"{path} runs on the CPU only. For {device}, give the .pth.")
    check_backend(backend)
    return NotebookPredictor(backend, score_threshold)


def _torch_backend(path: Path, device: str, threads: int | None) -> Backend:
    with needs_detectron2(f"The checkpoint {path}"):
        import torch

        from ..training.checkpoint import load_model
        from ..training.torch_backend import TorchBackend

    if threads:
        torch.set_num_threads(threads)
    if is_remote(path):
        with tempfile.TemporaryDirectory() as folder, reaching(path):
            (copy := Path(folder, path.name)).write_bytes(path.read_bytes())
            backend = TorchBackend(*load_model(copy, device))
    else:
        backend = TorchBackend(*load_model(path, device))
    backend.path = path
    return backend
