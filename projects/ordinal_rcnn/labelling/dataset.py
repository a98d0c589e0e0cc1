"""The dataset for `train`: a person's grades in its splits, and model labels for the rest."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..datasets import Dataset
from ..datasets.coco_writer import dataset_files, relative_path
from ..datasets.interpret import DEFAULT_CLASS
from ..datasets.model_labels import ModelLabel, ModelLabelsFile
from ..datasets.spec import SPEC_NAME
from ..structures.annotations import Sample
from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.grades import UNGRADED, level_names
from ..structures.names import photo_name
from ..structures.storage import write_text
from .ranking import Ranking

MODEL_LABELS = "model_labelled.json"
COMMENT = "From `ordinal-rcnn label`, which replaces this file. Correct grades in grades.csv."

_FOLDS = 5
_MIN_TO_HOLD_OUT, _HELD_OUT_SHARE = 200, 0.2
"""With fewer grades, all are needed for training, and `train` cross-validates them."""


class Written(NamedTuple):
    """The number of a person's grades in each split, and of model-labelled photos."""

    splits: dict[str, int]
    model_labelled: int


def write_dataset(
    ranking: Ranking, source: Dataset, others: Sequence[Dataset], output: Path
) -> Written | None:
    """Write dataset.yaml and its labels, if `train` would have photos of two levels.

    Args:
        source: names the grades and the folder of photos.
        others: the datasets that gave some of the ranking's photos.
    """
    photos, groups, levels = ranking.photos, ranking.groups, ranking.levels
    labelled = [row for row, x in enumerate(photos) if x.split or levels[row] != UNGRADED]
    held_out = _held_out_groups(ranking, labelled)
    splits: dict[str, list[Sample]] = {"train": []}
    for row in labelled:
        split = photos[row].split or held_out.get(groups[row], "train")
        splits.setdefault(split, []).append(ranking.sample(row))

    fitted = [row for row in labelled if levels[row] != UNGRADED and groups[row] not in held_out]
    if len(set(levels[fitted])) < 2:
        (output / SPEC_NAME).unlink(missing_ok=True)  # its grades were taken back
        return None
    rest = [row for row in ranking.usable if levels[row] == UNGRADED and not photos[row].split]
    rest = [row for row in rest if groups[row] not in held_out]
    labels = _model_labels(ranking, fitted, rest, source, output)
    sources = [x for dataset in others for own in dataset.sources.values() for x in own]
    texts = dataset_files(
        source,
        output,
        splits=splits,
        classes=_classes(others),
        unlabelled=[photos[row].sample.path for row in rest],
        comment=COMMENT,
        extra_folders=[*source.unlabelled_folders, *(x.images for x in sources)],
    )
    texts[SPEC_NAME] += f"model_labelled: {MODEL_LABELS}\n"
    for name, text in ({MODEL_LABELS: labels.model_dump_json() + "\n"} | texts).items():
        write_text(output / name, text)
    return Written({name: len(samples) for name, samples in splits.items()}, len(rest))


def _classes(datasets: Sequence[Dataset]) -> tuple[str, ...]:
    """Return the classes of the datasets' boxes."""
    boxed = [x for x in datasets if any(x.split(name).has_boxes for name in x.split_names)]
    if len({dataset.classes for dataset in boxed}) > 1:
        raise OrdinalRCNNError(
            f"{first_few([x.path for x in boxed])} have different classes. Make them one dataset."
        )
    return boxed[0].classes if boxed else (DEFAULT_CLASS,)


def _held_out_groups(ranking: Ranking, labelled: Sequence[int]) -> dict[str, str]:
    """Return the split of each group that is not trained on. Another dataset's splits stand."""
    pairs = [(ranking.groups[row], ranking.photos[row].split) for row in labelled]
    held_out = {group: split for group, split in pairs if split and split != "train"}
    if held_out or len(labelled) < _MIN_TO_HOLD_OUT:
        return held_out
    trained = {group for group, split in pairs if split}
    val = {group for group, _ in pairs if group not in trained and _draw(group) < _HELD_OUT_SHARE}
    left = {ranking.levels[row] for row in labelled if ranking.groups[row] not in val}
    return dict.fromkeys(val, "val") if left == set(ranking.levels[labelled]) else {}


def _draw(group: str) -> float:
    """Return a number from 0 to 1 that is the same in every run, so that no vehicle moves."""
    return int.from_bytes(hashlib.sha256(ascii(group).encode()).digest()[:4]) / 2**32


def _model_labels(
    ranking: Ranking, fitted: Sequence[int], rest: Sequence[int], source: Dataset, output: Path
) -> ModelLabelsFile:
    groups = sorted({ranking.groups[row] for row in fitted}, key=_draw)
    fold_of = {group: number % _FOLDS for number, group in enumerate(groups)}
    folds = np.array([fold_of.get(group, -1) for group in ranking.groups])
    levels = np.full(len(folds), UNGRADED)
    levels[fitted] = ranking.levels[fitted]

    def fit(known: np.ndarray) -> np.ndarray:
        return ranking.estimator.probs(known).round(3)

    probs = fit(levels)
    by_fold = [fit(np.where(folds == fold, UNGRADED, levels)) for fold in range(folds.max() + 1)]

    def name(row: int) -> str:
        return photo_name(relative_path(ranking.photos[row].sample.path, output.resolve()))

    def label(row: int) -> ModelLabel:
        sample = ranking.sample(row)
        return ModelLabel(
            file_name=name(row),
            width=sample.width,
            height=sample.height,
            vehicle=sample.vehicle,
            probs=probs[row].tolist(),
            fold_probs=[
                None if n == folds[row] else x[row].tolist() for n, x in enumerate(by_fold)
            ],
        )

    return ModelLabelsFile(
        levels=level_names(source.grades),
        fitted_on={name(row): int(folds[row]) for row in fitted},
        photos=list(map(label, rest)),
    )
