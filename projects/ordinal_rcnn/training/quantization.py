"""Quantisation of an exported model to int8."""

import logging
import math
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import onnx

from ..inference.onnx_backend import INPUT_NAMES, onnxruntime  # with its telemetry off

# isort: split
from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantType,
    quantize_dynamic,
    quantize_static,
)

RANGE_PHOTOS = 64
"""How many photos are enough to set the activations' ranges."""
_BACKBONE = re.compile("/(bottom_up|network|attn|mlp)/")
"""A node is named by the modules that were called, which for a ViT begin at its blocks."""
_WIDE_WEIGHTS = 2**15
_SPREAD_PHOTOS = 4
_WIDEST_SPREAD = 128
"""The widest range, in a typical token's deviations, at which a step of 8 bits is half of one."""
_WEIGHTS = {
    "weight_type": QuantType.QInt8,
    "per_channel": True,
    "reduce_range": True,  # without VNNI, a CPU overflows on 8-bit weights
}


class _Images(CalibrationDataReader):
    def __init__(self, images: Iterable[np.ndarray]) -> None:
        self._images = iter(images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        if (image := next(self._images, None)) is None:
            return None
        return dict(zip(INPUT_NAMES, (image, np.array(1, dtype=np.float32)), strict=True))


def quantize(source: Path, destination: Path, images: Iterable[np.ndarray]) -> None:
    """Write `source` with the layers that take most of its time in int8.

    A transformer's activations vary too much for fixed ranges, so it finds them as it runs.

    Args:
        images: (H, W, 3) uint8 network inputs, which set the ranges of any other backbone.
    """
    model = onnx.load(source)
    nodes = [node for node in model.graph.node if _BACKBONE.search(node.name)]
    convolutions = [node for node in nodes if node.op_type == "Conv"]
    if any(x.name == "group" and x.i > 1 for node in convolutions for x in node.attribute):
        # A MobileNet's own layers lose accuracy in 8 bits, and gain no speed.
        nodes = _wide_layers(model)
    logging.disable(logging.WARNING)  # advice to pre-process, which the export has done
    try:
        if len(convolutions) <= 1:
            names = _without_outliers(model, nodes, images)
            quantize_dynamic(source, destination, ["MatMul"], nodes_to_quantize=names, **_WEIGHTS)
        else:
            quantize_static(
                source,
                destination,
                _Images(images),
                nodes_to_quantize=[node.name for node in nodes],
                op_types_to_quantize=["Conv", "Gemm", "Add", "MaxPool", "Relu", "Clip"],
                activation_type=QuantType.QUInt8,
                **_WEIGHTS,
            )
    finally:
        logging.disable(logging.NOTSET)


def _wide_layers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Return the wide layers after the backbone that run before the score threshold is applied.

    That leaves in float32 the layers that give boxes and scores, and those of grades and masks.
    """
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in model.graph.initializer}
    late, layers = {INPUT_NAMES[1]}, []
    for node in model.graph.node:
        if late.intersection(node.input):
            late.update(node.output)
        elif node.op_type in ("Conv", "Gemm") and not _BACKBONE.search(node.name):
            layers.append((node, sizes.get(node.input[1], 0)))
    # At least one, since ONNX Runtime reads an empty list as every layer.
    least = min(_WIDE_WEIGHTS, max(size for _, size in layers))
    return [node for node, size in layers if size >= least]


def _without_outliers(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], images: Iterable[np.ndarray]
) -> list[str]:
    """Name the linear layers whose inputs 8 bits can hold. `model` gains those as outputs.

    In one layer of DINOv2 a few tokens are so large that all the others would round to nothing.
    """
    weights = {tensor.name for tensor in model.graph.initializer}
    layers = [x for x in nodes if x.op_type == "MatMul" and x.input[1] in weights]
    inputs = [layer.input[0] for layer in layers]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(inputs))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    fits = np.ones(len(layers), bool)
    for feed in _Images(islice(images, _SPREAD_PHOTOS)):
        seen = session.run(inputs, feed)
        fits &= [np.ptp(x) <= _WIDEST_SPREAD * np.median(x.std(-1)) for x in seen]
    return [layer.name for layer, fit in zip(layers, fits, strict=True) if fit]
