"""`predict`: from photos to a predictions file."""

import logging
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from tabulate import tabulate

from ..datasets import load_split
from ..inference.cluster import on_cluster
from ..inference.inputs import Input, Inputs, find_inputs, split_inputs
from ..inference.long_run import CSV_NAME, Part, RunSummary, Stream, begin_run, predict_to_folder
from ..report.notebook import photo_figures
from ..structures.display import Displayable, Figure, prediction_parts
from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.grades import level_names
from ..structures.names import photo_name
from ..structures.predictions import DEFAULT_SCORE_THRESHOLD, FILE_NAME, Predictions
from ..structures.storage import PathLike, as_path, read_bytes
from ..structures.wording import counted
from .arguments import Device, Group, Integer, Paths, as_list, check_split
from .load_predictor import load_predictor

logger = logging.getLogger(__name__)

_ERRORS_SHOWN = 10


@dataclass
class PredictResult(Displayable):
    """A finished run in the folder `output`."""

    output: Path
    summary: RunSummary

    @cached_property
    def predictions(self) -> Predictions:
        """The run's predictions, read from its folder."""
        return Predictions.load(self.output)

    @property
    def exit_code(self) -> int:
        """1 if some photos could not be read."""
        return 1 if self.summary.errors else 0

    def _parts(self) -> list[object]:
        return [*prediction_parts(self.predictions), f"Wrote {self.output / FILE_NAME}"]

    def _figures(self) -> list[Figure]:
        return photo_figures(self.predictions)

    def __str__(self) -> str:
        summary, header = self.summary, self.summary.header
        resumed = f", {summary.resumed} of them from the earlier run" if summary.resumed else ""
        levels = (f"{summary.levels[name]} {name}" for name in level_names(header.grades))
        grades: dict[int | None, str] = dict(enumerate(header.grades))
        if header.ungraded_classes:
            grades[None] = "no grade"
        rows = [[name, *(summary.regions[name, k] for k in grades)] for name in header.classes]
        return (
            f"{counted(summary.photos, 'photo')}{resumed}: {', '.join(levels)}.\n"
            f"Regions that score {header.score_threshold:g} or more:\n"
            f"{tabulate(rows, ['class', *grades.values()], disable_numparse=[0])}\n"
            f"Wrote {self.output / FILE_NAME} and {self.output / CSV_NAME}"
        )


def predict(
    *,
    weights: PathLike,
    output: PathLike,
    input: Paths = (),
    dataset: PathLike | None = None,
    split: str | None = None,
    group: Group = (),
    score_threshold: float = DEFAULT_SCORE_THRESHOLD,
    resume: bool = False,
    shard: str | None = None,
    device: Device = "auto",
    threads: Integer | None = None,
    ray: str | None = None,
) -> PredictResult:
    """Find and grade regions in photos.

    Give `--input`, or `--dataset` and `--split`. A photo that cannot be read is listed with its
    error, and the exit code is then 1.

    Args:
        weights: A .pth or .onnx model, or its URL.
        output: The folder, or its URL, for predictions.json and predictions.csv.
        input: Photos, folders, CSV manifests, or their URLs.
        dataset: In place of `--input`: a spec file or a built-in name.
        split: The split of `--dataset`.
        score_threshold: Keep the regions that score this or more.
        resume: Keep what an earlier run into `--output` did for the photos that are unchanged.
        shard: I/N does part I of N, for I in 1..N or in 0..N-1. Give each its own `--output`.
        threads: The number of cores to use; by default all. With `--ray`, for each worker.
        ray: Predict on a running Ray cluster, at HOST:PORT or `auto`.
    """
    folder, paths, part = as_path(output), as_list(input), _parse_shard(shard)
    check_split(dataset, split)
    if bool(paths) == bool(dataset):
        raise OrdinalRCNNError("Give either --input, or --dataset and --split.")
    if dataset and group:
        raise OrdinalRCNNError("--group is for --input. Put a dataset's `group` in its spec.")

    with begin_run(folder, part, [weights, *paths]):
        if dataset and split:
            inputs = dataset_inputs(dataset, split)
        else:
            inputs = find_inputs(paths, as_list(group))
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
            summary = predict_to_folder(header, stream, inputs, folder, resume=resume, part=part)

    if skipped := [f"{each.file_name} ({each.reason})" for each in header.passed_over]:
        logger.info("Passed over: %s.", _on_one_line(first_few(skipped, 3)))
    if summary.errors:
        logger.warning(
            "%d of %d photos could not be read, and have their `error` in both files:\n  %s",
            len(summary.errors),
            summary.photos,
            "\n  ".join(map(_on_one_line, summary.errors[:_ERRORS_SHOWN])),
        )
    return PredictResult(folder, summary)


def _on_one_line(text: str) -> str:
    """Escape the line breaks of file names. `cli` escapes the other control characters."""
    return text.replace("\n", "\\n")


def _parse_shard(text: str | None) -> Part | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", text)
    if not match or int(match[1]) > int(match[2]):
        raise OrdinalRCNNError(f"--shard {text!r} is not a part such as 2/8, with I up to N.")
    index, count = int(match[1]), int(match[2])
    return index or count, count  # part 0 is part N, so a job array may count from 0 or from 1


def dataset_inputs(dataset: PathLike, split: str) -> Inputs:
    """Return every photo of a dataset's split, including those that cannot be read."""
    labelled = load_split(dataset, split)
    for note in labelled.notes:
        logger.warning(note)
    inputs = split_inputs(labelled)
    for path in labelled.unreadable:  # metrics cannot use these photos, but a verdict must
        inputs.photos.append(Input(photo_name(path.relative_to(inputs.root)), str(path)))
    return inputs
