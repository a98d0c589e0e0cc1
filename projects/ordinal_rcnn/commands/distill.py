"""`distill`: train a small model from a large one."""

import re
from pathlib import Path

from ..structures.errors import OrdinalRCNNError, needs_detectron2
from ..structures.storage import PathLike
from .arguments import Integer, Overrides, as_list
from .train import TrainResult, train, with_override

_EXPORT_FLAG = re.compile(r"--(grades|aliases|grade-from|format|images|encoding)\b")


def distill(
    opts: Overrides = (),
    *,
    weights: PathLike,
    dataset: PathLike,
    output: PathLike,
    config_file: PathLike = "ordinal_rcnn_student",
    resume: bool = False,
    num_gpus: Integer = 1,
) -> TrainResult:
    """Train a small, fast model from a large one.

    The student is an ordinary model with the teacher's classes, grades and input size. It is
    calibrated, exported and scored as by `train`. KEY VALUE pairs after the flags override its
    config.

    Args:
        weights: The teacher: any .pth model of this project.
        dataset: As for `train`, with the teacher's classes and grades. The teacher's own export
            keeps its split. `unlabelled` photos are used too, up to four for each labelled one.
        output: The student's folder, which gets the same files as from `train`.
        config_file: The student's recipe: a YAML file, or a shipped config's name.
        resume: Continue from the folder's last checkpoint, with the same teacher.
        num_gpus: The number of GPUs.
    """
    if Path(weights).resolve().parent == Path(output).resolve():
        raise OrdinalRCNNError(
            f"{output} holds the teacher, whose files the student's would replace. Change --output."
        )
    overrides = with_override(as_list(opts), "MODEL.TEACHER.WEIGHTS", weights, "--weights")
    with needs_detectron2("Training"):
        from ..training.checkpoint import card_of, read_checkpoint
        from .run_dataset import ExportOptions, is_export, spec_of_export

    grades = []
    if is_export(dataset, ExportOptions()):
        grades = card_of(read_checkpoint(weights), weights).grades
        dataset = spec_of_export(dataset, Path(weights).parent) or dataset
    try:
        return train(
            overrides,
            grades=grades,
            config_file=config_file,
            dataset=dataset,
            output=output,
            resume=resume,
            num_gpus=num_gpus,
        )
    except OrdinalRCNNError as error:
        if not _EXPORT_FLAG.search(str(error)):
            raise
        raise OrdinalRCNNError(
            f"{error}\nThose flags belong to `ordinal-rcnn dataset init`. Write a spec with it, "
            "with the teacher's grades, and give that as --dataset."
        ) from None
