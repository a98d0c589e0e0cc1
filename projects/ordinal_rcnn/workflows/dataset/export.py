"""`dataset export`: a split as COCO with grades, or predictions as pre-annotations."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...annotations import Dataset, load_dataset
from ...annotations.overview import has_own_levels
from ...annotations.writers import coco_document, graded_coco, preannotations
from ...core.errors import OrdinalRCNNError
from ...core.grades import level_names
from ...core.predictions import Predictions
from ...core.records import Split
from ...core.storage import PathLike, guard_output, write_csv, write_json, write_text
from ...core.tables import column_key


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
    document, table = coco_document(split), output.with_suffix(".photos.csv")
    files = {output: f"the labels of {len(document['images']):,} photos, as COCO"}
    if has_own_levels(split) and not document["whole_photo"]:
        guard_output(table, signature=_side_file(output), inputs=dataset.files())
        _write_levels(table, split)
        files[output] += "; a dirty photo with no box is not in it"
        files[table] = f"all {len(split.samples):,} photos and their own grades, which COCO lacks"
    write_json(output, document, indent=None)
    return ExportedSplit(split, files)


def _write_levels(path: Path, split: Split) -> None:
    own, names = ["file_name", "grade", "vehicle"], [*level_names(split.grades), ""]
    columns = list(dict.fromkeys(column for sample in split.samples for column in sample.columns))
    taken = set(map(column_key, [*own, "class"]))
    header = own + [f"other_{name}" if column_key(name) in taken else name for name in columns]
    rows = (
        [one.file_name, names[one.stated_level], one.vehicle or ""]
        + [one.columns.get(column, "") for column in columns]
        for one in split.samples
    )
    write_csv(path, header, rows)


def _side_file(output: Path) -> str:
    """Return the signature of a file with no mark of its own: it is ours if `output` is there."""
    return "" if output.exists() else r"\A\Z"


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
    for file in files:
        guard_output(file.path, signature=file.signature or _side_file(output), inputs=predictions)
    for file in files:
        write_text(file.path, file.text)
    unread = [photo.file_name for photo in run.images if photo.error is not None]
    return ExportedTasks(tasks, len(run.images), unread, {f.path: f.purpose for f in files})
