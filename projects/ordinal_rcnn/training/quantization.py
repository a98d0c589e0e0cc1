"""Post-training quantization of an exported model to int8."""

import logging
import math
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import onnx

from ..inference.backends import INPUT_NAMES, onnxruntime  # with its telemetry off

# isort: split
from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantType,
    quantize_dynamic,
    quantize_static,
)

RANGE_PHOTOS = 64
"""How many photos are enough to calibrate the activation ranges."""
_BACKBONE = re.compile("/(bottom_up|network|attn|mlp)/")
"""Matches the backbone's nodes. Their names are module paths, which in a ViT start at a block."""
_WIDE_WEIGHTS = 2**15
"""The minimum number of weights of a layer that gains speed from int8."""
_OUTLIER_PHOTOS = 4
_MAX_RANGE_IN_STDS = 128
"""Over a wider input range, one int8 step exceeds half a typical token's standard deviation."""
_WEIGHT_OPTIONS = {
    "weight_type": QuantType.QInt8,
    "per_channel": True,
    "reduce_range": True,  # without VNNI, a CPU overflows on 8-bit weights
}


class _ImageReader(CalibrationDataReader):
    def __init__(self, images: Iterable[np.ndarray]) -> None:
        self._images = iter(images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        if (image := next(self._images, None)) is None:
            return None
        return dict(zip(INPUT_NAMES, (image, np.array(1, dtype=np.float32)), strict=True))


def quantize(source: Path, destination: Path, images: Iterable[np.ndarray]) -> None:
    """Write `source` with the layers that take most of its time in int8.

    A transformer's activations vary too much for fixed ranges, so it is quantized dynamically.

    Args:
        images: (H, W, 3) uint8 network inputs, which calibrate a CNN's static ranges.
    """
    model = onnx.load(source)
    nodes = [node for node in model.graph.node if _BACKBONE.search(node.name)]
    convolutions = [node for node in nodes if node.op_type == "Conv"]
    attributes = [attribute for node in convolutions for attribute in node.attribute]
    if any(attribute.name == "group" and attribute.i > 1 for attribute in attributes):
        # Depthwise convolutions: a MobileNet. In int8 it loses accuracy and gains no speed.
        nodes = _wide_layers(model)
    logging.disable(logging.WARNING)  # advice to pre-process, which the export has done
    try:
        if len(convolutions) <= 1:  # a transformer, whose patch embedding is its one convolution
            names = _without_outliers(model, nodes, images)
            quantize_dynamic(
                source, destination, ["MatMul"], nodes_to_quantize=names, **_WEIGHT_OPTIONS
            )
        else:
            quantize_static(
                source,
                destination,
                _ImageReader(images),
                nodes_to_quantize=[node.name for node in nodes],
                op_types_to_quantize=["Conv", "Gemm", "Add", "MaxPool", "Relu", "Clip"],
                activation_type=QuantType.QUInt8,
                **_WEIGHT_OPTIONS,
            )
    finally:
        logging.disable(logging.NOTSET)


def _wide_layers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Return the wide layers after the backbone that run before the score threshold is applied.

    That leaves in float32 the layers that give boxes and scores, and those of grades and masks.
    """
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in model.graph.initializer}
    after_threshold = {INPUT_NAMES[1]}  # the tensors that depend on the score threshold
    layers = []
    for node in model.graph.node:
        if after_threshold.intersection(node.input):
            after_threshold.update(node.output)
        elif node.op_type in ("Conv", "Gemm") and not _BACKBONE.search(node.name):
            layers.append((node, sizes.get(node.input[1], 0)))
    # At least one, since ONNX Runtime reads an empty list as every layer.
    minimum = min(_WIDE_WEIGHTS, max(size for _, size in layers))
    return [node for node, size in layers if size >= minimum]


def _without_outliers(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], images: Iterable[np.ndarray]
) -> list[str]:
    """Name the linear layers whose inputs have no outliers. Adds outputs to `model`.

    In one layer of DINOv2 a few tokens are so large that all the others would round to zero.
    """
    weights = {tensor.name for tensor in model.graph.initializer}
    layers = [x for x in nodes if x.op_type == "MatMul" and x.input[1] in weights]
    inputs = [layer.input[0] for layer in layers]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(inputs))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    fits = np.ones(len(layers), bool)
    for feed in _ImageReader(islice(images, _OUTLIER_PHOTOS)):
        activations = session.run(inputs, feed)
        fits &= [np.ptp(x) <= _MAX_RANGE_IN_STDS * np.median(x.std(-1)) for x in activations]
    return [layer.name for layer, fit in zip(layers, fits, strict=True) if fit]
