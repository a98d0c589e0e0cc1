"""`dataset suspects`: list the grades that are most likely wrong."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from tqdm import tqdm

from ...datasets import load_dataset
from ...datasets.audit import unused_folder
from ...datasets.regrading import corrected_rows, read_suspects
from ...evaluation.label_noise import (
    MIN_GRADES,
    MIN_VEHICLES,
    PhotoFeatures,
    Ranking,
    rank_box_grades,
    rank_photo_grades,
)
from ...report.redaction import classes_to_redact
from ...report.suspects_page import summarize, write_suspects_page, write_suspects_table
from ...structures.annotations import Split
from ...structures.errors import OrdinalRCNNError, first_few, needs_detectron2
from ...structures.outputs import guard_outputs
from ...structures.photos import PhotoError
from ...structures.storage import PathLike, locked
from ..arguments import Integer, Redact, as_list, check_range, local_path
from . import DatasetPath

logger = logging.getLogger(__name__)

DEFAULT_CONFIG = "ordinal_rcnn_vehicles"


@dataclass(frozen=True)
class SuspectsResult:
    """The `rankings` of "photo" and "box" grades, and the paths of suspects.html and .csv.

    Attributes:
        command: merges the table, once it is corrected.
    """

    rankings: dict[str, Ranking]
    unreadable: list[Path]
    page: Path
    table: Path
    command: str

    @property
    def exit_code(self) -> int:
        return 1 if self.unreadable else 0

    def __str__(self) -> str:
        lines = [summarize(kind, ranking) for kind, ranking in self.rankings.items()]
        lines += [
            f"Pictures are in {self.page}, and every grade in {self.table}.",
            "Correct the wrong ones in its column `grade`, and run:",
            f"  {self.command}",
        ]
        return "\n".join(lines)


def suspects(
    dataset: DatasetPath,
    /,
    *,
    output: PathLike | None = None,
    split: Annotated[Sequence[str], Parameter(show_default=False)] = (),
    config_file: PathLike = DEFAULT_CONFIG,
    overrides: Annotated[
        Sequence[tuple[str, str]], Parameter(name="--set", show_default=False)
    ] = (),
    max_pictures: Integer = 48,
    redact: Redact = None,
) -> SuspectsResult:
    """List the grades that are most likely wrong.

    Each photo's and box's grade is compared with an estimate from other vehicles' grades. It needs
    Detectron2 but no trained model, and changes no label. The exit code is 1 if a photo cannot be
    read.

    Args:
        output: The folder for suspects.html and suspects.csv; by default `output/NAME_suspects`.
        split: A split to use; by default all. May be repeated.
        config_file: Gives the pretrained backbone and the input size. One with MODEL.WEIGHTS is
            refused, as they may have seen the labels.
        overrides: KEY VALUE changes a key of that config, such as MODEL.DEVICE. May be repeated.
        max_pictures: How many photos, and how many boxes, the page shows.
    """
    check_range("--max-pictures", max_pictures, 0)
    loaded = load_dataset(dataset)
    splits = {name: loaded.split(name) for name in as_list(split) or loaded.split_names}
    hidden = classes_to_redact(redact, loaded.classes)
    folder = local_path("--output", output or Path("output", f"{loaded.name}_suspects"))
    page, table = folder / "suspects.html", folder / "suspects.csv"
    is_edited = _may_hold_corrections(table)
    guard_outputs(*([page] if is_edited else [page, table]), inputs=loaded.files())
    spec = loaded.path.resolve() if loaded.path else loaded.name
    corrected = unused_folder(folder.resolve().parent / f"{loaded.name}_corrected")
    words = [spec, table.resolve(), "--output", corrected]
    command = f"ordinal-rcnn dataset merge {shlex.join(map(str, words))}"

    with locked(folder):
        opts = [word for pair in overrides for word in pair]
        photos, unreadable = _extract_features(dataset, splits, config_file, opts)
        rankings = {
            "photo": rank_photo_grades(photos, len(loaded.grades)),
            "box": rank_box_grades(photos, len(loaded.grades)),
        }
        if not any(ranking.suspects for ranking in rankings.values()):
            raise OrdinalRCNNError(
                f"{dataset} has {rankings['photo'].num_labels} photo grades and "
                f"{rankings['box'].num_labels} box grades on photos that can be read. To judge "
                f"either kind takes {MIN_GRADES}, on {MIN_VEHICLES} vehicles or more. Label more."
            )
        if is_edited:
            places = (folder / f"suspects.{number}.csv" for number in count(1))
            kept = table.rename(next(place for place in places if not place.exists()))
            logger.warning("The earlier table may hold corrections, and is kept as %s.", kept)
        write_suspects_table(table, rankings, loaded)
        write_suspects_page(page, rankings, loaded, unreadable, max_pictures, hidden, command)
    if unreadable:
        logger.warning("Left out because they could not be read: %s", first_few(unreadable))
    return SuspectsResult(rankings, unreadable, page, table, command)


def _may_hold_corrections(path: Path) -> bool:
    table = read_suspects(path)
    return bool(table and corrected_rows(table))


def _extract_features(
    dataset: PathLike, splits: Mapping[str, Split], config_file: PathLike, opts: Sequence[str]
) -> tuple[list[PhotoFeatures], list[Path]]:
    """Return the features of the splits' photos, and the photos that cannot be read."""
    with needs_detectron2("`dataset suspects`"):
        from ...training.backbone_features import FrozenFeatures
        from ...training.runs import set_up

    extract = FrozenFeatures(set_up(config_file, dataset, opts))
    photos, unreadable = [], [path for split in splits.values() for path in split.unreadable]
    samples = [(name, sample) for name, split in splits.items() for sample in split.samples]
    for name, sample in tqdm(samples, unit="photo", leave=False, disable=None):
        try:
            rows = extract(sample)
        except PhotoError:
            unreadable.append(sample.path)
        else:
            photos.append(PhotoFeatures(name, sample, rows[0], rows[1:]))
    return photos, unreadable
