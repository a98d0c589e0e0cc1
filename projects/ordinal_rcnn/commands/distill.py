"""`distill`: train a small model from a large one."""

from collections.abc import Sequence
from pathlib import Path

from ..structures.errors import OrdinalRCNNError
from ..structures.storage import PathLike
from .train import Scored, train

DEFAULT_CONFIG = "ordinal_rcnn_student"


def distill(
    weights: PathLike,
    dataset: PathLike,
    output: PathLike,
    overrides: Sequence[str] = (),
    *,
    config_file: PathLike = DEFAULT_CONFIG,
    resume: bool = False,
    num_gpus: int = 1,
) -> list[Scored]:
    """Train the config's model with `weights` as its teacher, and return its scores."""
    for key, flag in (("OUTPUT_DIR", "--output"), ("MODEL.TEACHER.WEIGHTS", "--weights")):
        if key in overrides[::2]:
            raise OrdinalRCNNError(f"Leave out {key}: {flag} sets it.")
    if Path(weights).resolve().parent == Path(output).resolve():
        raise OrdinalRCNNError(
            f"{output} holds the teacher, whose files the student's would replace. Change --output."
        )
    overrides = ["MODEL.TEACHER.WEIGHTS", str(weights), "OUTPUT_DIR", str(output), *overrides]
    return train(config_file, dataset, overrides, resume=resume, num_gpus=num_gpus)
