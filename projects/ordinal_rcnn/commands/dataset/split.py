"""`dataset split`: split a dataset by vehicle, with no leak."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from ...datasets import load_dataset
from ...datasets.pool import NewDatasetResult
from ...datasets.splitting import split_dataset
from ...structures.errors import OrdinalRCNNError
from ...structures.storage import PathLike
from ..arguments import WORDS, Integer, Words, as_list, check_range, local_path
from . import DatasetPath, parse_pairs

logger = logging.getLogger(__name__)


def split(
    dataset: DatasetPath,
    /,
    *,
    output: PathLike | None = None,
    shares: Annotated[Mapping[str, float] | Sequence[str], WORDS] = (),
    hold_out: Words = (),
    keep: Words = (),
    seed: Integer = 0,
) -> NewDatasetResult:
    """Split a dataset so that no vehicle or duplicate is in two splits.

    It pools all the splits, and writes a new spec and COCO labels that point at your photos. Run
    it again with the same `--output` when photos arrive: no old photo moves. The exit code is 1 if
    photos were left out, because they are broken or would leak.

    Args:
        output: A new folder, or that of an earlier run; by default `output/NAME_split`.
        shares: The splits and their relative sizes; by default those of the last run, or
            `train=70 val=15 test=15`.
        hold_out: COLUMN=VALUE pairs of the manifest, such as `site=harbour`. Those photos and their
            vehicles alone make up `test`. By default those of the last run.
        keep: Splits of the dataset whose photos stay where they are.
        seed: Chooses among equally balanced splits.
    """
    check_range("--seed", seed, 0)
    pairs = []
    for word in as_list(hold_out):
        column, separator, value = word.partition("=")
        if not separator:
            raise OrdinalRCNNError(f"Cannot read --hold-out {word}. Write --hold-out site={word}.")
        pairs.append((column, value))
    loaded = load_dataset(dataset)
    folder = local_path("--output", output or Path("output", f"{loaded.name}_split"))
    sizes = parse_pairs("--shares", shares, float)
    result = split_dataset(loaded, folder, sizes, pairs, as_list(keep), seed)
    for problem in result.problems:
        logger.warning(problem)
    return result
