from .backends import (  # noqa: F401  # fmt: skip  # MOVED
    INPUT_NAMES,
    OUTPUT_NAMES,
    OnnxBackend,
    onnxruntime,  # fmt: skip  # MOVED
)
