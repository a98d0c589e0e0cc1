"""`dataset export`: a split as COCO with grades, or predictions as pre-annotations."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...annotations import Dataset, load_dataset
from ...annotations.writers import coco_document, graded_coco, preannotations
from ...core.errors import OrdinalRCNNError
from ...core.predictions import Predictions
from ...core.records import Split
from ...core.storage import PathLike, guard_output, write_json, write_text


@dataclass(frozen=True)
class ExportedSplit:
    """A split, and what each file that was written for it holds."""

    split: Split
    files: dict[Path, str]


@dataclass(frozen=True)
class ExportedTasks:
    """The photos to review, and what to do with each file that was written for them."""

    tasks: list[preannotations.Task]
    photos: int
    """How many the predictions hold."""
    unread: list[str]
    files: dict[Path, str]


def export_split(
    dataset: PathLike | Dataset, output: Path, name: str | None = None
) -> ExportedSplit:
    """Write a split, which needs no name if it is the only one, as COCO."""
    dataset = load_dataset(dataset)
    if name is None and len(dataset.split_names) > 1:
        raise OrdinalRCNNError(f"Choose a --split from: {', '.join(dataset.split_names)}.")
    guard_output(output, signature=graded_coco.SIGNATURE, inputs=dataset.files())
    split = dataset.split(name or dataset.split_names[0])
    write_json(output, coco_document(split), indent=None)
    return ExportedSplit(split, {output: "the labels as COCO"})


def export_tasks(
    predictions: Sequence[PathLike],
    output: Path,
    tool: Literal["cvat", "label_studio"],
    *,
    score_threshold: float | None = None,
    limit: int | None = None,
    url_prefix: str | None = None,
) -> ExportedTasks:
    """Write the `limit` least certain photos of a run as pre-annotations for a labelling tool."""
    if limit is not None and limit < 1:
        raise OrdinalRCNNError(f"--limit is {limit}. Give 1 or more.")
    if not 0 <= (score_threshold or 0) <= 1:
        raise OrdinalRCNNError(f"--score-threshold is {score_threshold}. Give 0 to 1.")
    run = Predictions.load(*predictions)
    tasks = preannotations.review_queue(run, score_threshold)[:limit]
    if tool == "cvat":
        files = preannotations.cvat_files(output, tasks, run)
    else:
        files = preannotations.label_studio_files(output, tasks, run, url_prefix)
    # A side file with no mark of its own is ours if the main file is.
    for file in files:
        signature = file.signature or ("" if output.exists() else r"\A\Z")
        guard_output(file.path, signature=signature, inputs=predictions)
    for file in files:
        write_text(file.path, file.text)
    unread = [photo.file_name for photo in run.images if photo.error is not None]
    return ExportedTasks(tasks, len(run.images), unread, {f.path: f.purpose for f in files})
