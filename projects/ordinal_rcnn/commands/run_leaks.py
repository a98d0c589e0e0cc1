"""Refusing to train on splits that leak, with the command that mends them."""

import shlex
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from detectron2.config import CfgNode

from ..datasets import Dataset
from ..datasets.leaks import describe_leaks
from ..datasets.spec import SPEC_NAME
from ..structures.annotations import Split
from ..structures.errors import OrdinalRCNNError, first_few
from ..training.dataset_dicts import catalog_split
from .run_dataset import SHARES


def refuse_leaks(cfg: CfgNode, data: Dataset | None, folder: Path) -> None:
    """Refuse copies and vehicles that lie in both DATASETS.TRAIN and DATASETS.TEST.

    Args:
        data: the dataset of `--dataset`, if there is one.
        folder: the output, beside which the mended dataset would be written.
    """
    # A benchmark's published splits stay as they are, so that its results can be compared.
    if not cfg.DATASETS.TEST or (data and not data.path):
        return
    training, held_out = ([*map(catalog_split, cfg.DATASETS[key])] for key in ("TRAIN", "TEST"))
    others = _other_splits(data, [*training, *held_out]) if data else {}
    if not (leaks := describe_leaks(training, held_out, list(others.values()))):
        return
    names = [first_few([split.name for split in side]) for side in (training, held_out)]
    fault = (
        f"{names[0]} and {names[1]} share {' and '.join(leaks)}. The model would be scored and "
        "calibrated on photos that it was trained on."
    )
    if {split.name for split in training} & {split.name for split in held_out}:
        raise OrdinalRCNNError(f"{fault} Name another split in DATASETS.TEST.")
    if not (data and data.path):
        raise OrdinalRCNNError(f"{fault} Divide the photos with `ordinal-rcnn dataset split`.")
    base = folder.resolve()
    outputs = (base.with_name(f"{base.name}_split{n if n > 1 else ''}") for n in count(1))
    output = next(path for path in outputs if not path.exists())
    spec = data.path.resolve()
    words = ["ordinal-rcnn", "dataset", "split", str(spec), "--output", str(output), "--shares"]
    words += [f"{name}={share:g}" for name, share in SHARES.items()]
    if others:
        words += ["--keep", *others]
    raise OrdinalRCNNError(
        f"{fault} Divide the photos anew, which changes none of your files:\n"
        f"  {shlex.join(words)}\n"
        f"Then train with --dataset {shlex.quote(str(output / SPEC_NAME))}"
    )


def _other_splits(data: Dataset, used: Sequence[Split]) -> dict[str, Split]:
    """Return the splits that are on this machine and that the run does not use."""
    names = {split.name for split in used}
    return {
        name: data.split(name)
        for name, sources in data.sources.items()
        if f"{data.name}_{name}" not in names and all(x.annotations.exists() for x in sources)
    }
