"""The `Backend` protocol, its ONNX Runtime implementation, and the checks of a loaded model."""

import math
import os
from collections.abc import Iterable, Iterator
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from ..structures.card import CARD_KEY, ModelCard
from ..structures.cores import usable_cores
from ..structures.detections import NetworkOutput, RawDetections
from ..structures.errors import ModelError, OrdinalRCNNError
from ..structures.storage import PathLike, as_path, read_bytes

# ONNX Runtime's own builds send usage events to Microsoft unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

INPUT_NAMES = ("image", "score_threshold")
OUTPUT_NAMES = ("boxes", "scores", "classes", "grade_probs")
_MAX_WEIGHT = 1e20
"""Its square overflows float32."""
_LARGE_MODEL_BYTES = 50 * 10**6


class Backend(Protocol):
    """A network that the `Predictor` runs. Images are (H, W, 3) uint8 RGB, and boxes are XYXY."""

    card: ModelCard
    path: Path | None

    def detect(self, rgb: np.ndarray, score_threshold: float) -> NetworkOutput:
        """Find the regions that score above the threshold."""

    def grade(self, rgb: np.ndarray, boxes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return the (R, K) grade probabilities of (R, 4) boxes of the (R,) classes."""


def check_weights(path: object, weights: Iterable[tuple[str, np.ndarray]]) -> None:
    """Refuse NaN or huge weights. A ReLU can turn NaN into 0, so the outputs may not show them."""
    for name, values in weights:
        # An attention mask may hold -inf, and a clamp's scalar bound may be inf.
        if np.isnan(values).any() or (values.size > 1 and values.max() > _MAX_WEIGHT):
            raise ModelError(path, f"its weight {name} is not a number, or is far too large")


def check_backend(backend: Backend) -> None:
    """Refuse a network that scores no box on noise: Detectron2 silently drops NaN boxes."""
    multiple = backend.card.preprocessing.multiple
    side = math.ceil(96 / multiple) * multiple
    noise = np.random.default_rng(0).integers(0, 256, (side, side, 3), dtype=np.uint8)
    output = backend.detect(noise, -1e-6)
    if not len(output.detections.scores) or not output.is_finite():
        raise ModelError(backend.path, "it gives no score for any box, however low the threshold")


class OnnxBackend:
    """The network in an ONNX file that `export` wrote, on the CPU."""

    def __init__(self, path: PathLike, threads: int | None = None) -> None:
        self.path: Path | None = as_path(path)
        self.threads = threads or usable_cores()
        self._graph = read_bytes(path)
        try:
            self.session = _session(self._graph, self.threads)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            raise OrdinalRCNNError(
                f"Cannot load {path} as an ONNX model. Copy or export it again. ({error})"
            ) from None
        card = self.session.get_modelmeta().custom_metadata_map.get(CARD_KEY)
        if card is None:
            raise OrdinalRCNNError(
                f"{path} does not describe its classes and grades. "
                "Give a model that `ordinal-rcnn export` wrote."
            )
        self.card = ModelCard.parse(card, path)
        check_weights(path, _float_weights(self._graph))

    @cached_property
    def on_one_core(self) -> "OnnxBackend":
        """A single-threaded session of the same network, for many threads to call at once."""
        if self.threads == 1:
            return self
        twin = copy(self)
        twin.threads, twin.session = 1, _session(self._graph, 1)
        return twin

    def save_memory(self) -> None:
        """Drop the file's bytes, and let a large model do without a second session's weights."""
        if len(self._graph) > _LARGE_MODEL_BYTES:
            self.on_one_core = self
        for each in (self.on_one_core, self):
            # A session keeps them too, only to fall back on another execution provider.
            each.session.disable_fallback()
            each._graph = each.session._model_bytes = b""

    def detect(self, rgb: np.ndarray, score_threshold: float) -> NetworkOutput:
        """Find the regions of an (H, W, 3) uint8 image that score above the threshold."""
        values = (rgb, np.array(score_threshold, dtype=np.float32))
        feed = dict(zip(INPUT_NAMES, values, strict=True))
        names = [output.name for output in self.session.get_outputs()]
        outputs = dict(zip(names, self.session.run(names, feed), strict=True))
        found = RawDetections._make(map(outputs.get, RawDetections._fields))
        return NetworkOutput(found, *map(outputs.get, NetworkOutput._fields[1:]))

    def grade(self, rgb: np.ndarray, boxes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Refuse: the exported graph grades only the boxes that it finds."""
        raise OrdinalRCNNError(
            f"{self.path} cannot grade given boxes. Use the .pth checkpoint it was exported from."
        )


def _float_weights(model: bytes) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a model's float32 weights.

    A server lacks the onnx package, so the protobuf is read by onnx.proto's field numbers:
    graph (7), its initializers (5), and their data_type (2), float_data (4), name (8) and
    raw_data (9).
    """

    def fields(message: bytes, number: int) -> list[Any]:
        parsed = Empty.FromString(message)
        return [each.data for each in UnknownFieldSet(parsed) if each.field_number == number]

    for tensor in (each for graph in fields(model, 7) for each in fields(graph, 5)):
        if fields(tensor, 2) == [1]:
            data = b"".join(fields(tensor, 9) or fields(tensor, 4))
            yield b"".join(fields(tensor, 8)).decode(), np.frombuffer(data, "<f4")


def _session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Between photos the cores are needed for decoding.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
