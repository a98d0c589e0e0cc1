"""`dataset export`: a split as COCO with grades, or predictions as pre-annotations."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from ...datasets import Dataset, count_table, gathering, load_dataset, preannotations
from ...datasets.coco_writer import coco_document, write_photo_grades
from ...datasets.overview import has_own_levels
from ...datasets.review_order import read_chosen, select_photos
from ...fleet.policy import Policy, load_policy
from ...structures.errors import OrdinalRCNNError, first_few
from ...structures.names import photo_name
from ...structures.outputs import guard_outputs, require_new
from ...structures.photos import locate_photo
from ...structures.predictions import Predictions
from ...structures.storage import PathLike, is_remote, write_json, write_text
from ...structures.wording import counted
from ..arguments import Integer, Paths, as_list, check_range, local_path
from . import DatasetPath

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetExportResult:
    """The files that were written, each with what it holds or what to do with it."""

    summary: str
    files: dict[Path, str]
    unreadable: list[str]
    notes: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return 1 if self.unreadable else 0

    def __str__(self) -> str:
        files = [f"  {path}: {purpose}" for path, purpose in self.files.items()]
        return "\n".join([self.summary, *files, *self.notes])


def export(
    dataset: DatasetPath | None = None,
    /,
    *,
    output: PathLike,
    split: str | None = None,
    predictions: Paths = (),
    format: Literal["cvat", "label_studio"] | None = None,
    score_threshold: float | None = None,
    chosen: PathLike | None = None,
    limit: Integer | None = None,
    gather: PathLike | None = None,
    labelled: PathLike | None = None,
    policy: PathLike | None = None,
    url_prefix: str | None = None,
) -> DatasetExportResult:
    """Write a split as COCO, or predictions as pre-annotations for a labelling tool.

    The flags after `--predictions` apply only to pre-annotations. The exit code is 1 if photos
    were left out because they cannot be read.

    Args:
        output: The file to write. Others may be written beside it.
        split: The dataset's split, unless it has only one.
        predictions: In place of a dataset: what `predict` wrote.
        format: The labelling tool.
        score_threshold: Draw the detections that score this or more. By default a calibrated
            model's thresholds, or else 0.3, and also each photo's least certain detection.
        chosen: The chosen.csv of `label`: take only its photos, in its order. By default all are
            taken, the least certain first.
        limit: Keep this many photos. Unusable photos and duplicates are then left out; with no
            limit they come last.
        gather: Copy the photos, with their subfolders, into this new folder, and refer to them
            there. HEIC and other formats that browsers cannot show become upright JPEGs. For CVAT,
            upload a zip of its contents.
        labelled: Leave out the photos that this dataset has labels for, known by their paths.
        policy: Take the limits of a usable photo from this policy, in place of the default ones.
        url_prefix: What Label Studio needs before a file name to show the photo. By default its
            address for local files, or the photos' bucket.
    """
    output, sources = local_path("--output", output), as_list(predictions)
    if output.is_dir():
        raise OrdinalRCNNError(f"--output {output} is a folder. Name the file to write.")
    if bool(dataset) == bool(sources):
        raise OrdinalRCNNError("Give either a dataset or --predictions.")
    if dataset:
        only_for_predictions = {
            "--format": format,
            "--score-threshold": score_threshold,
            "--chosen": chosen,
            "--limit": limit,
            "--gather": gather,
            "--labelled": labelled,
            "--policy": policy,
            "--url-prefix": url_prefix,
        }
        for flag, value in only_for_predictions.items():
            if value is not None:
                raise OrdinalRCNNError(f"{flag} is for --predictions; a split is written as COCO.")
        return _export_split(load_dataset(dataset), split, output)

    if format is None or split:
        raise OrdinalRCNNError("--predictions takes --format cvat or label_studio, and no --split.")
    check_range("--limit", limit, 1)
    check_range("--score-threshold", score_threshold, 0, 1)
    run = Predictions.load(*sources)
    root, total, notes = run.root or Path(), len(run.images), []
    if run.root is None and (gather or labelled):
        raise OrdinalRCNNError(
            f"{sources[0]} does not say where its photos are, which --gather and --labelled "
            "need. Add their folder to it as `root`."
        )
    batch = _gather_folder(gather, root) if gather else None
    unusable = _unusable_photos(run, policy)
    order = read_chosen(chosen, run) if chosen else None
    if labelled:
        _drop_labelled(run, root, load_dataset(labelled))
        dropped = counted(total - len(run.images), "photo")
        notes.append(f"Left out {dropped} that {labelled} has labels for.")

    tasks, set_aside = select_photos(
        run, limit, score_threshold=score_threshold, unusable=unusable, chosen=order
    )
    names = [task.file_name for task in tasks]
    if batch:
        tasks = [replace(x, file_name=gathering.gathered_name(x.file_name)) for x in tasks]
        run.root = batch.resolve()
    if format == "cvat":
        files = preannotations.cvat_files(output, tasks, run)
    else:
        files = preannotations.label_studio_files(output, tasks, run, url_prefix)
    for file in files:
        if file.kind:
            guard_outputs(file.path, inputs=[*sources, policy, chosen], kind=file.kind)
        else:
            _guard_side_file(file.path, output, [*sources, policy, chosen])
    purposes = {file.path: file.purpose for file in files}
    if batch:
        gathering.gather_photos(names, root, batch.resolve())
        purposes = {batch: "copies of the photos, to upload"} | purposes
        purposes[gathering.record_path(batch)] = "keep it there; it leads back to the originals"
    elif not_shown := [name for name in names if not gathering.is_shown(name)]:
        notes.append(
            f"Labelling tools cannot show {first_few(not_shown, 3)}. Add --gather FOLDER, which "
            "converts such photos to JPEG."
        )
    for file in files:
        write_text(file.path, file.text)

    verb = "Left out" if limit else "Put last"
    notes += [f"{verb}, as {reason}: {first_few(some)}." for reason, some in set_aside.items()]
    if run.root and not is_remote(run.root):
        words = [labelled or "DATASET", "EXPORT", "--images", run.root, "--output", "NEW_FOLDER"]
        notes.append(
            "When people have corrected them, merge the tool's export:\n"
            f"  ordinal-rcnn dataset merge {shlex.join(map(str, words))}"
        )
    unreadable = [photo.file_name for photo in run.images if photo.error is not None]
    if unreadable:
        logger.warning("Left out because they could not be read: %s", first_few(unreadable))
    boxes = counted(sum(len(task.detections) for task in tasks), "box")
    summary = f"{boxes} on {len(tasks):,} of {counted(total, 'photo')}:"
    return DatasetExportResult(summary, purposes, unreadable, notes)


def _unusable_photos(run: Predictions, policy_file: PathLike | None = None) -> dict[str, str]:
    """Return the photos that fail a policy's quality limits, each with a reason like "too dark"."""
    policy = load_policy(policy_file, run) if policy_file else Policy(run, rules=())
    reasons: dict[str, str] = {}
    for photo in run.images:
        for limit, value in policy.measurements(photo):
            if value is not None and not limit.allows(value):
                reasons.setdefault(photo.file_name, f"too {limit.fault}")
    return reasons


def _gather_folder(gather: PathLike, root: Path) -> Path:
    folder = local_path("--gather", gather)
    require_new(folder)
    guard_outputs(gathering.record_path(folder))
    if not is_remote(root) and folder.resolve().is_relative_to(root):
        raise OrdinalRCNNError(
            f"--gather {folder} is inside {root}, where the copies would count as new photos. "
            "Give a folder outside it."
        )
    return folder


def _drop_labelled(run: Predictions, root: Path, dataset: Dataset) -> None:
    samples = [sample for name in dataset.split_names for sample in dataset.split(name).samples]
    known = {sample.path.resolve() for sample in samples if sample.path.exists()}
    run.images = [
        photo
        for photo in run.images
        if photo.error or locate_photo(root, photo.file_name).resolve() not in known
    ]


def _export_split(dataset: Dataset, name: str | None, output: Path) -> DatasetExportResult:
    if name is None and len(dataset.split_names) > 1:
        raise OrdinalRCNNError(f"Choose a --split from: {', '.join(dataset.split_names)}.")
    guard_outputs(output, inputs=dataset.files(), kind="coco")
    split = dataset.split(name or dataset.split_names[0])
    document = coco_document(split)
    files = {output: f"the labels of {counted(len(document['images']), 'photo')}, as COCO"}
    if has_own_levels(split) and not document["whole_photo"]:
        table, photos = output.with_suffix(".photos.csv"), counted(len(split.samples), "photo")
        _guard_side_file(table, output, dataset.files())
        write_photo_grades(table, split)
        files[output] += "; a dirty photo with no box is not in it"
        files[table] = f"all {photos} and their own grades, which COCO lacks"
    write_json(output, document, indent=None)
    summary = f"{count_table(split)}\nFile names are relative to {photo_name(split.root)}:"
    return DatasetExportResult(summary, files, [str(path) for path in split.unreadable])


def _guard_side_file(path: Path, main: Path, inputs: Sequence[PathLike | None]) -> None:
    """Guard a file that cannot be recognised by itself: it is ours if its `main` file exists."""
    is_input = any(each and Path(each).resolve() == path.resolve() for each in inputs)
    if is_input or not main.exists():
        require_new(path)
