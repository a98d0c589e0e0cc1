"""`dataset suspects`: list the grades that are most likely wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from ...datasets import load_dataset
from ...evaluation.suspect_grades import (
    LEAST_GRADES,
    LEAST_VEHICLES,
    Described,
    Ranking,
    rank_box_grades,
    rank_photo_grades,
)
from ...report.redaction import classes_to_redact
from ...report.suspects_page import write_suspects_page, write_suspects_table
from ...structures.errors import OrdinalRCNNError, needs_detectron2
from ...structures.photos import PhotoError
from ...structures.records import Split
from ...structures.storage import PathLike, guard_output, locked

DEFAULT_CONFIG = "ordinal_rcnn_vehicles"
DEFAULT_PICTURES = 48


@dataclass(frozen=True)
class Suspects:
    """The `rankings` of "photo" and of "box" grades, the photos left out, and what was written."""

    rankings: dict[str, Ranking]
    unread: list[Path]
    page: Path
    table: Path


def suspects(
    dataset: PathLike,
    output: PathLike | None = None,
    *,
    splits: Sequence[str] = (),
    config_file: PathLike = DEFAULT_CONFIG,
    overrides: Sequence[str] = (),
    max_pictures: int = DEFAULT_PICTURES,
    redact: Sequence[str] | None = None,
) -> Suspects:
    """Write suspects.html and suspects.csv. docs/labelling.md describes the options."""
    if max_pictures < 0:
        raise OrdinalRCNNError(f"--max-pictures is {max_pictures}. Give 0 or more.")
    loaded = load_dataset(dataset)
    chosen = {name: loaded.split(name) for name in splits or loaded.split_names}
    hidden = classes_to_redact(redact, loaded.classes)
    output = Path(output or Path("output", f"{loaded.name}_suspects"))
    page, table = output / "suspects.html", output / "suspects.csv"
    guard_output(page, signature="<title>Suspect grades", inputs=loaded.files())
    guard_output(table, signature="kind,rank,split,", inputs=loaded.files())

    with locked(output):
        photos, unread = _describe(dataset, chosen, config_file, overrides)
        rankings = {
            "photo": rank_photo_grades(photos, len(loaded.grades)),
            "box": rank_box_grades(photos, len(loaded.grades)),
        }
        if not any(ranking.suspects for ranking in rankings.values()):
            raise OrdinalRCNNError(
                f"{dataset} has {rankings['photo'].labels} photo grades and "
                f"{rankings['box'].labels} box grades on photos that can be read. To judge either "
                f"kind takes {LEAST_GRADES}, on {LEAST_VEHICLES} vehicles or more. Label more."
            )
        write_suspects_table(table, rankings, loaded)
        write_suspects_page(page, rankings, loaded, unread, max_pictures, hidden)
    return Suspects(rankings, unread, page, table)


def _describe(
    dataset: PathLike, splits: dict[str, Split], config_file: PathLike, overrides: Sequence[str]
) -> tuple[list[Described], list[Path]]:
    """Return the features of some of a dataset's splits, and the photos that cannot be read."""
    with needs_detectron2("`dataset suspects`"):
        from ...training.frozen_features import FrozenFeatures
        from ...training.runs import set_up

    features = FrozenFeatures(set_up(config_file, dataset, overrides))
    photos, unread = [], [path for split in splits.values() for path in split.unreadable]
    samples = [(name, sample) for name, split in splits.items() for sample in split.samples]
    for name, sample in tqdm(samples, unit="photo", leave=False, disable=None):
        try:
            rows = features(sample)
        except PhotoError:
            unread.append(sample.path)
        else:
            photos.append(Described(name, sample, rows[0], rows[1:]))
    return photos, unread
