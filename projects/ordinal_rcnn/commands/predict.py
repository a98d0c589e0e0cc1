"""`predict`: from photos to a predictions file."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from ..datasets import load_split
from ..inference.cluster import on_cluster
from ..inference.inputs import Input, Inputs, find_inputs, split_inputs
from ..inference.long_run import Part, Stream, Summary, claimed, predict_to_folder
from ..structures.errors import OrdinalRCNNError
from ..structures.names import photo_name
from ..structures.predictions import DEFAULT_SCORE_THRESHOLD
from ..structures.storage import PathLike, as_path, read_bytes
from .models import load_predictor

logger = logging.getLogger(__name__)


def predict(
    weights: PathLike,
    output: PathLike,
    *,
    paths: Sequence[PathLike] = (),
    patterns: Sequence[str] = (),
    dataset: PathLike | None = None,
    split: str | None = None,
    score_threshold: float = DEFAULT_SCORE_THRESHOLD,
    resume: bool = False,
    part: Part | None = None,
    device: str = "auto",
    threads: int | None = None,
    ray: str | None = None,
) -> Summary:
    """Predict `paths`, or a dataset's split, into the folder `output`.

    Args:
        paths: photos, folders and manifests. They, `weights` and `output` may be fsspec URLs.
        patterns: regular expressions that find the vehicle in a photo's name.
        resume: keep what an earlier run into `output` did for photos that are unchanged.
        ray: the address of a Ray cluster, each of whose workers gets `threads` cores.
    """
    output = as_path(output)
    with claimed(output, part, [weights, *paths]):
        inputs = _inputs(paths, patterns, dataset, split)
        load = partial(load_predictor, score_threshold=score_threshold, device=device)
        predictor = load(weights, threads=threads, device="cpu" if ray else device)
        runner: AbstractContextManager[Stream] = nullcontext(predictor.stream)
        if ray:
            runner = on_cluster(
                ray,
                partial(load, threads=threads or 1),
                as_path(weights).name,
                read_bytes(weights),
                cores=threads or 1,
                gpus=int(device.startswith("cuda")),
            )
        with runner as stream:
            header = predictor.header(inputs.root)
            return predict_to_folder(header, stream, inputs, output, resume=resume, part=part)


def _inputs(
    paths: Sequence[PathLike], patterns: Sequence[str], dataset: PathLike | None, split: str | None
) -> Inputs:
    if not (dataset or split):
        return find_inputs(paths, patterns)
    if paths or not (dataset and split):
        raise OrdinalRCNNError("--dataset and --split go together. Give both, or --input alone.")
    if patterns:
        raise OrdinalRCNNError("--group is for --input. Put a dataset's `group` in its spec.")
    labelled = load_split(dataset, split)
    for note in labelled.notes:
        logger.warning(note)
    inputs = split_inputs(labelled)
    for path in labelled.unreadable:  # no score can use them, but a verdict must
        inputs.photos.append(Input(photo_name(path.relative_to(inputs.root)), str(path)))
    return inputs
