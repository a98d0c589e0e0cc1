"""Runs an exported model with ONNX Runtime."""

import os
from copy import copy
from functools import cached_property
from pathlib import Path

import numpy as np
import onnxruntime

from ..core.card import CARD_KEY, ModelCard
from ..core.detections import Detections, Findings
from ..core.errors import OrdinalRCNNError
from ..core.storage import PathLike

INPUT_NAMES = ("image", "score_threshold")
OUTPUT_NAMES = Detections._fields


def _usable_cores() -> int:
    """Return the number of cores that a scheduler allows. ONNX Runtime would take the machine's."""
    if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(limit):
        return int(limit)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class OnnxBackend:
    """The network in an ONNX file that `export` wrote, on the CPU."""

    def __init__(self, path: PathLike, threads: int | None = None) -> None:
        self.path: Path | None = Path(path)
        self.threads = threads or _usable_cores()
        self._graph = Path(path).read_bytes()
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

    @cached_property
    def on_one_core(self) -> "OnnxBackend":
        """The same network with no threads of its own, for many threads to call at once."""
        if self.threads == 1:
            return self
        twin = copy(self)
        twin.threads, twin.session = 1, _session(self._graph, 1)
        return twin

    def detect(self, rgb: np.ndarray, score_threshold: float) -> Findings:
        """Find the regions of an (H, W, 3) uint8 image that score above the threshold."""
        values = (rgb, np.array(score_threshold, dtype=np.float32))
        feed = dict(zip(INPUT_NAMES, values, strict=True))
        names = [output.name for output in self.session.get_outputs()]
        outputs = dict(zip(names, self.session.run(names, feed), strict=True))
        return Findings(Detections(*map(outputs.pop, OUTPUT_NAMES)), **outputs)

    def grade(self, rgb: np.ndarray, boxes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Refuse: the exported graph grades only the boxes that it finds."""
        raise OrdinalRCNNError(
            f"{self.path} cannot grade given boxes. Use the .pth checkpoint it was exported from."
        )


def _session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Between photos the cores are needed for decoding.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
