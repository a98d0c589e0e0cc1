"""Static int8 quantisation of an exported model's backbone."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx

from ..inference.onnx_backend import INPUT_NAMES  # which turns off ONNX Runtime's telemetry

# isort: split
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

RANGE_PHOTOS = 64
"""How many photos are enough to set the activations' ranges."""


class _Images(CalibrationDataReader):
    def __init__(self, images: Iterable[np.ndarray]) -> None:
        self._images = iter(images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        if (image := next(self._images, None)) is None:
            return None
        return dict(zip(INPUT_NAMES, (image, np.array(1, dtype=np.float32)), strict=True))


def quantize(source: Path, destination: Path, images: Iterable[np.ndarray]) -> None:
    """Write `source` with its backbone in int8. Boxes, scores and grades stay in float32.

    Args:
        images: (H, W, 3) uint8 network inputs, which set the range of each activation.
    """
    nodes = [node.name for node in onnx.load(source).graph.node if "/bottom_up/" in node.name]
    logging.disable(logging.WARNING)  # advice to pre-process, which the export has done
    try:
        quantize_static(
            source,
            destination,
            _Images(images),
            op_types_to_quantize=["Conv", "Add", "MaxPool", "Relu", "Clip"],
            nodes_to_quantize=nodes,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # without VNNI, a CPU overflows on 8-bit weights
        )
    finally:
        logging.disable(logging.NOTSET)
