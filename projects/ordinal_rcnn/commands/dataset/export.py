"""`dataset export`: a split as COCO with grades, or predictions as pre-annotations."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ...datasets import Dataset, load_dataset
from ...datasets.overview import has_own_levels
from ...datasets.writers import coco_document, graded_coco, preannotations
from ...datasets.writers.new_folder import require_new_folder
from ...evaluation.worth_labelling import choose
from ...fleet.policy import load_policy
from ...structures.errors import OrdinalRCNNError
from ...structures.grades import level_names
from ...structures.photos import MAX_PHOTO_BYTES, locate_photo
from ...structures.predictions import Predictions
from ...structures.records import Split
from ...structures.storage import (
    PathLike,
    guard_output,
    is_remote,
    read_bytes,
    write_csv,
    write_json,
    write_text,
)
from ...structures.tables import column_key
from ...structures.wording import counted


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
    labelled: int
    """How many of those the dataset has labels for."""
    set_aside: dict[str, list[str]]
    """As in `Choice`."""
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
    files = {output: f"the labels of {counted(len(document['images']), 'photo')}, as COCO"}
    if has_own_levels(split) and not document["whole_photo"]:
        guard_output(table, signature=_side_file(output), inputs=dataset.files())
        _write_levels(table, split)
        files[output] += "; a dirty photo with no box is not in it"
        files[table] = (
            f"all {counted(len(split.samples), 'photo')} and their own grades, which COCO lacks"
        )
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
    policy: PathLike | None = None,
    labelled: PathLike | Dataset | None = None,
    gather: Path | None = None,
) -> ExportedTasks:
    """Write the `limit` photos most worth labelling as pre-annotations for a labelling tool.

    Args:
        policy: a policy's file, whose limits say which photos are usable.
        labelled: a dataset whose photos are not to be labelled again.
        gather: a new folder for copies of the chosen photos, to which the tasks then refer.
    """
    if limit is not None and limit < 1:
        raise OrdinalRCNNError(f"--limit is {limit}. Give 1 or more.")
    if not 0 <= (score_threshold or 0) <= 1:
        raise OrdinalRCNNError(f"--score-threshold is {score_threshold}. Give 0 to 1.")
    run = Predictions.load(*predictions)
    limits, total = load_policy(policy, run) if policy else None, len(run.images)
    if run.root is None and (gather or labelled):
        raise OrdinalRCNNError(
            f"{predictions[0]} does not say where its photos are, which --gather and --labelled "
            "need. Add their folder to it as `root`."
        )
    root = run.root or Path()
    if gather:
        require_new_folder(gather)
        if not is_remote(root) and gather.resolve().is_relative_to(root):
            raise OrdinalRCNNError(
                f"--gather {gather} is inside {root}, where the copies would count as new photos. "
                "Give a folder outside it."
            )
    if labelled:
        dataset = load_dataset(labelled)
        splits = map(dataset.split, dataset.split_names)
        known = {
            one.path.resolve() for split in splits for one in split.samples if one.path.exists()
        }
        run.images = [
            x
            for x in run.images
            if x.error or locate_photo(root, x.file_name).resolve() not in known
        ]

    choice = choose(run, limit, score_threshold=score_threshold, policy=limits)
    tasks = choice.tasks
    if gather:
        tasks = [replace(task, file_name=_inside(task.file_name)) for task in tasks]
        run.root = gather.resolve()
    if tool == "cvat":
        files = preannotations.cvat_files(output, tasks, run)
    else:
        files = preannotations.label_studio_files(output, tasks, run, url_prefix)
    for file in files:
        signature = file.signature or _side_file(output)
        guard_output(file.path, signature=signature, inputs=[*predictions, policy])
    purposes = {file.path: file.purpose for file in files}
    if gather:
        _gather([task.file_name for task in choice.tasks], root, gather.resolve())
        purposes = {gather: "copies of the photos, to upload"} | purposes
    for file in files:
        write_text(file.path, file.text)
    unread = [photo.file_name for photo in run.images if photo.error is not None]
    return ExportedTasks(tasks, total, total - len(run.images), choice.set_aside, unread, purposes)


def _inside(name: str) -> str:
    """Return a photo's name with nothing in it that leads out of a folder."""
    return "/".join(
        part for part in name.split("://")[-1].split("/") if part not in ("", ".", "..")
    )


def _gather(names: Sequence[str], root: Path, folder: Path) -> None:
    """Copy all of the photos into a new folder, or none."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as temporary:
        (filling := Path(temporary, "photos")).mkdir()
        for name in names:
            source, copy = locate_photo(root, name), filling / _inside(name)
            if copy.exists():
                raise OrdinalRCNNError(
                    f"{source} and another photo would both be {folder / _inside(name)}. Predict "
                    "on a folder that holds both, or leave --gather out."
                )
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(read_bytes(source, MAX_PHOTO_BYTES))
        filling.replace(folder)
