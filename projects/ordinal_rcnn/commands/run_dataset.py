"""How `train` gets from an export or a spec to a dataset with `train` and `val`.

What it drafts and splits goes into a pending folder first, and replaces the run's `dataset_spec`
only once training starts. So a refused run leaves the earlier one as it was.
"""

import hashlib
import logging
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import yaml

from ..datasets import Dataset, load_dataset, require_photos
from ..datasets.builtin import BUILT_IN
from ..datasets.draft import Draft, Scale, draft_spec
from ..datasets.grade_words import check_grade_order
from ..datasets.overview import label_counts
from ..datasets.readers.yolo import YAML_SUFFIXES, is_ultralytics_yaml
from ..datasets.spec import SPEC_NAME, Format, value_key
from ..datasets.splitting import RECORD_NAME, SplitRecord, split_dataset
from ..register import VALIDATION_SPLITS, has_validation
from ..structures.annotations import Split
from ..structures.errors import OrdinalRCNNError, first_few, validating
from ..structures.storage import PathLike, read_json, read_text, write_text
from ..structures.wording import counted
from ..training.run_folder import SPEC_FOLDER
from .dataset.init import checked_encoding, parse_aliases, read_splits

logger = logging.getLogger(__name__)

_PENDING_FOLDER = f"{SPEC_FOLDER}.new"
_SPLIT_FOLDER = "split"
SHARES = {"train": 80.0, "val": 20.0}
_DRAFT_HEADER = "# Drafted by `ordinal-rcnn train`, which keeps your edits. Checksum: {}\n"


@dataclass(frozen=True)
class ExportOptions:
    """The flags of `train` that say how to read an export."""

    grades: Sequence[str] = ()
    aliases: Sequence[str] | Mapping[str, str] = ()
    grade_from: str | None = None
    format: Format | None = None
    images: Path | None = None
    encoding: str | None = None
    group: Sequence[str] = ()

    @property
    def flags(self) -> list[str]:
        """The flags that were given."""
        names = (each.name for each in fields(self) if getattr(self, each.name))
        return [f"--{name.replace('_', '-')}" for name in names]


def is_export(dataset: PathLike, options: ExportOptions) -> bool:
    """Tell labels that have no spec from a spec, a folder with one, and a built-in name."""
    path = Path(dataset)
    if path.is_dir():
        if (path / SPEC_NAME).is_file():
            return is_ultralytics_yaml(path / SPEC_NAME)
        return bool(options.grades) or str(dataset) not in BUILT_IN
    return path.is_file() and (
        is_ultralytics_yaml(path) or path.suffix.lower() not in YAML_SUFFIXES
    )


def name_of(dataset: PathLike, options: ExportOptions) -> str:
    """Return the name that stands for `{dataset}` in OUTPUT_DIR."""
    if not is_export(dataset, options):
        return load_dataset(dataset).name
    return re.sub(r"\W+", "_", _root_of(dataset).name)


def prepare_dataset(
    dataset: PathLike, options: ExportOptions, folder: Path, *, split: bool, is_trained: bool
) -> Dataset:
    """Return the dataset to train on. Any spec or split that it needs is written as pending.

    Args:
        folder: the run's folder.
        split: whether to make a `val` split if there is none.
        is_trained: the run in `folder` is to be resumed or scored, so it gets no new split.
    """
    current, pending = folder / SPEC_FOLDER, folder / _PENDING_FOLDER
    _guard_spec_folder(current)
    if Path(dataset).resolve().is_relative_to(pending.resolve()):
        raise OrdinalRCNNError(f"{dataset} is replaced by each run. Copy it, or give the export.")
    drop_pending(folder)
    is_own = Path(dataset).resolve().is_relative_to(current.resolve())
    if is_own:
        shutil.copytree(current, pending)
    if is_export(dataset, options):
        data = _draft(Path(dataset), options, folder)
    else:
        data = load_dataset(dataset)
        _refuse_unused_options(data, dataset, options)
    if not is_trained:
        check_grade_order(data.grades, str(data.path), "List its `grades` lowest first.")

    earlier_split = current / _SPLIT_FOLDER
    if is_trained and not earlier_split.is_dir():
        return data
    # Model labels carry their grades into training, so none of those can be held out afterwards.
    if not split or has_validation(data) or data.spec.model_labelled:
        return data
    if _is_extendable(earlier_split / RECORD_NAME, data):
        shutil.copytree(earlier_split, pending / _SPLIT_FOLDER, dirs_exist_ok=True)
    return _split(data, pending / _SPLIT_FOLDER)


def spec_of_export(export: PathLike, folder: Path) -> Path | None:
    """Return the spec, with any split, by which the run in `folder` read that export."""
    draft = folder / SPEC_FOLDER / SPEC_NAME
    if not draft.is_file() or load_dataset(draft).spec.root != _root_of(export):
        return None
    divided = folder / SPEC_FOLDER / _SPLIT_FOLDER / SPEC_NAME
    return divided if divided.is_file() else draft


def _root_of(export: PathLike) -> Path:
    path = Path(export).resolve()
    return path if path.is_dir() else path.parent


def keep_pending(folder: Path) -> None:
    """Make the pending spec and split the run's own."""
    shutil.rmtree(folder / SPEC_FOLDER, ignore_errors=True)
    if (folder / _PENDING_FOLDER).is_dir():
        (folder / _PENDING_FOLDER).rename(folder / SPEC_FOLDER)


def drop_pending(folder: Path) -> None:
    """Delete the pending spec and split."""
    shutil.rmtree(folder / _PENDING_FOLDER, ignore_errors=True)


def kept_path(dataset: PathLike, folder: Path) -> PathLike:
    """Return where a spec lies after `keep_pending`. Any other spec or name is unchanged."""
    pending = folder / _PENDING_FOLDER
    if not Path(dataset).is_relative_to(pending):
        return dataset
    return folder / SPEC_FOLDER / Path(dataset).relative_to(pending)


def _guard_spec_folder(folder: Path) -> None:
    names = {path.name for path in folder.glob("*")}
    spec = folder / SPEC_NAME
    is_foreign = spec.is_file() and "`ordinal-rcnn train`" not in read_text(spec)
    if is_foreign or names - {SPEC_NAME, _SPLIT_FOLDER}:
        raise OrdinalRCNNError(
            f"{folder} holds files that `train` did not write, and they would be lost. Move them "
            "away, or change --output."
        )


def _refuse_unused_options(data: Dataset, dataset: PathLike, options: ExportOptions) -> None:
    if options.grades and not _same_grades(options.grades, data.grades):
        raise OrdinalRCNNError(
            f"--grades is {shlex.join(options.grades)}, but {data.path or dataset} has the grades "
            f"{shlex.join(data.grades)}. Leave out --grades, or change the spec."
        )
    if flags := [flag for flag in options.flags if flag != "--grades"]:
        raise OrdinalRCNNError(
            f"{data.path or dataset} says how its labels are read. Leave out {first_few(flags)}, "
            "which is for an export with no spec."
        )


def _same_grades(one: Sequence[str], other: Sequence[str]) -> bool:
    return list(map(value_key, one)) == list(map(value_key, other))


def _draft(export: Path, options: ExportOptions, folder: Path) -> Dataset:
    """Write an export's spec: a new draft, unless the run's folder has one that is to be kept."""
    if folder.resolve() == _root_of(export):
        raise OrdinalRCNNError(f"--output is {folder}, the export's own folder. Give a new one.")
    if options.images and not options.images.is_dir():
        raise OrdinalRCNNError(f"--images is {options.images}, which is no folder. Check the path.")
    _check_grades(options.grades)
    earlier, path = folder / SPEC_FOLDER / SPEC_NAME, folder / _PENDING_FOLDER / SPEC_NAME
    if earlier.is_file() and _is_reusable(earlier, export, options):
        logger.info("The labels are read as %s says.", earlier)
        if not set(options.group) <= set(load_dataset(earlier).spec.group):
            raise OrdinalRCNNError(
                f"{earlier} has your edits, so --group cannot change it. Add the pattern there, as "
                "`group`, or delete the file to have it drafted again."
            )
        write_text(path, read_text(earlier))
        return load_dataset(path)

    draft = draft_spec(
        export,
        path,
        Scale(options.grades, (), parse_aliases(options.aliases)),
        grade_from=options.grade_from,
        format_=options.format,
        images=options.images,
        encoding=checked_encoding(options.encoding or "utf-8"),
    )
    logger.info("%s\n", "\n".join(draft.findings))
    if not options.grades:
        raise _ask_for_grades(export, draft)
    if options.group:
        group = yaml.safe_dump({"group": list(options.group)}, allow_unicode=True)
        draft = replace(draft, text=draft.text + group)
    read_splits(draft, path)
    write_text(path, _header(draft.text) + draft.text)
    return load_dataset(path)


def _check_grades(grades: Sequence[str]) -> None:
    """Refuse one grade alone, and an order under which the heaviest dirt would be `ok`."""
    if len(grades) == 1:
        raise OrdinalRCNNError(
            f"--grades is only {grades[0]!r}. Give two or more, with spaces between them. For "
            "photos that are just clean or dirty, name both, as in --grades clean dirty."
        )
    check_grade_order(grades, "--grades", "Give the grades lowest first.")


def _is_reusable(spec: Path, export: Path, options: ExportOptions) -> bool:
    """Tell whether to keep the earlier run's draft of this export.

    With no flags it is kept. With `--grades` it is kept only if it was edited and has those grades;
    otherwise the export is drafted again, which takes in any new label files.
    """
    data = load_dataset(spec)
    if data.spec.root != _root_of(export):
        return False
    if not options.flags:
        return True
    header, _, text = read_text(spec).partition("\n")
    is_edited = f"{header}\n" != _header(text)
    return is_edited and _same_grades(options.grades, data.grades)


def _header(text: str) -> str:
    return _DRAFT_HEADER.format(hashlib.sha256(text.encode()).hexdigest()[:12])


def _ask_for_grades(export: Path, draft: Draft) -> OrdinalRCNNError:
    # Not as a flag to paste: the order found may be wrong, and would then pass dirty vehicles.
    values = first_few(list(map(repr, draft.scale.grades)), 12)
    return OrdinalRCNNError(
        f"{export} has no spec, and only you know the order of its grades. Its labels have "
        f"{values}, {draft.scale.order}. Give them after --grades, lowest first."
    )


def _is_extendable(record_file: Path, data: Dataset) -> bool:
    """Tell whether an earlier split is of this dataset, and no photo has changed vehicle since."""
    if not record_file.is_file():
        return False
    with validating(record_file):
        record = SplitRecord.model_validate(read_json(record_file))
    samples = (sample for name in data.split_names for sample in data.split(name).samples)
    vehicles = {data.name_of(sample.path): sample.vehicle for sample in samples}
    are_same = (vehicles.get(old.path, old.vehicle) == old.vehicle for old in record.photos)
    return record.dataset == data.name and all(are_same)


def _split(data: Dataset, output: Path) -> Dataset:
    """Hold a part of `train` out as `val`. If the photos are too few, return `data` as it is."""
    names = [name for name in data.split_names if name not in VALIDATION_SPLITS]
    if "train" not in names and len(names) != 1:
        return data  # refused later, since only the user knows which split to train on
    keep = [name for name in names if name != "train" and len(names) > 1]
    (pool,) = (data.split(name) for name in names if name not in keep)
    require_photos(pool)
    reason = "they are all of one vehicle, or copies"
    if len({sample.group for sample in pool.samples}) > 1:
        try:
            result = split_dataset(data, output, SHARES, (), keep, seed=0)
        except OrdinalRCNNError as error:
            if "No vehicle is left" not in str(error):
                raise
        else:
            for line in (*result.notes[:-1], *result.problems):
                logger.warning("%s", line)
            divided = load_dataset(result.spec)
            reason = "a grade or a class would be missing from training"
            if (_labels_present(divided.split("train")) >= _labels_present(pool)).all():
                _log_split(divided)
                return divided
    logger.warning("No photos are held out for validation: %s.\n", reason)
    shutil.rmtree(output, ignore_errors=True)
    return data


def _labels_present(split: Split) -> np.ndarray:
    """Return a mask of the levels, the grades and the classes that a split has."""
    counts = label_counts(split)
    return np.concatenate([split.level_counts()[:-1], counts.sum(0)[:-1], counts.sum(1)]) > 0


def _log_split(data: Dataset) -> None:
    training = data.split("train").samples
    held_out = data.split("val").samples if "val" in data.split_names else ()
    logger.info(
        "There is no `val` split, so %d of %s are held out, each with its vehicle and its copies.",
        len(held_out),
        counted(len(training) + len(held_out), "photo"),
    )
    if not any(sample.vehicle for sample in training):
        logger.info(
            "Nothing names a vehicle, so each photo counts as one. If the photos' names do, give a "
            "pattern, as in `train --group '^(van[0-9]+)_'`, or as `group` in a spec."
        )
