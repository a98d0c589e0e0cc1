"""`depot load` and `depot export`: add a run to the service's store, and export staff's grades."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from ..fleet.default_policy import save_default_policy
from ..fleet.wash_list import warn_of_missing_pictures
from ..structures.errors import OrdinalRCNNError
from ..structures.outputs import guard_outputs
from ..structures.storage import PathLike
from ..structures.wording import warnings_of
from .arguments import Group, PredictionsLike, local_path, open_predictions
from .decide import decide, summarize_verdicts
from .serve import Database, open_store

logger = logging.getLogger(__name__)


@dataclass
class LoadResult:
    """What became of a run's vehicles."""

    added: Counter[str]
    """The number that were added, by verdict."""
    skipped: int
    """The number that the store had already, with the same photos and the same verdict."""
    rule: str
    """The policy that was used, in one line."""

    def __str__(self) -> str:
        added = summarize_verdicts(self.added)
        return f"Added {added}. {self.skipped} were there already.\n{self.rule}"


def load(
    *,
    predictions: PredictionsLike,
    data: PathLike,
    policy: PathLike | None = None,
    database: Database = None,
    manifest: PathLike | None = None,
    group: Group = (),
    images: PathLike | None = None,
    site: str | None = None,
) -> LoadResult:
    """Add the photos of a `predict` run to the vehicles' records, and so to the depot's list.

    Loading a run again adds only what is missing, and corrects its sites and its manifest's
    columns. Start `serve` once first.

    Args:
        predictions: A predictions.json, its folder, or all the parts of a sharded run.
        data: The service's `--data` folder.
        policy: The rules, as a YAML file. By default, as for `serve`, policy.yaml in `--data`.
        manifest: A CSV of the photos expected, as for `decide`. Its `time` column dates them, and
            its `view` column lets them clear earlier dirt.
        images: The photos' folder, if it has moved.
        site: The site of the vehicles that the manifest gives none.
    """
    run = open_predictions(predictions, images)
    added, differing = Counter[str](), []
    with open_store(data, database, create=False) as store:
        from ..fleet.service.loader import Loader
        from ..fleet.service.recorder import Recorder

        policy = policy or save_default_policy(data, run)
        result = decide(run, policy, manifest=manifest, group=group)
        loader = Loader(Recorder(store, result.policy, policy), run, site)
        for decision in tqdm(result.decisions, unit="vehicle", leave=False, disable=None):
            if loader.load(decision.vehicle):
                added[decision.verdict] += 1
                name = decision.vehicle.name
                if (state := store.line(name).line.state) != decision.verdict:
                    differing.append(f"{name} ({state})")

    warn_of_missing_pictures(loader.without_file, run)
    heading = "Other photos or staff's marks give these vehicles another state on the list"
    for note in warnings_of({heading: differing}):
        logger.warning(note)
    return LoadResult(added, len(result.decisions) - added.total(), result.policy.summary)


@dataclass
class ExportResult:
    """An exported dataset's spec file, and the number of photos in each split."""

    spec: Path
    counts: dict[str, int]

    def __str__(self) -> str:
        counts = " and ".join(f"{count} in {split}" for split, count in self.counts.items())
        return f"Wrote {self.spec}. Photos: {counts}."


def export(
    *, data: PathLike, output: PathLike, database: Database = None, val_share: float = 0.2
) -> ExportResult:
    """Write the photos that staff graded as a dataset that `train` reads.

    Only staff's grades become labels: no verdict does, and no wash. The photos carry no
    EXIF data. Exporting to the same folder again removes those of deleted vehicles.

    Args:
        data: The service's `--data` folder.
        output: The folder for dataset.yaml, a table for each split, and the photos.
        val_share: The share of the vehicles that goes to `val`. A vehicle's name alone settles its
            split, so it stays there as the dataset grows.
    """
    if not 0 <= val_share < 1:
        raise OrdinalRCNNError(f"--val-share is {val_share:g}. Give a share from 0 to below 1.")
    folder = local_path("--output", output)
    with open_store(data, database, create=False) as store:
        from ..fleet.service.labels import SPEC_NAME, export_labels

        guard_outputs(folder / SPEC_NAME, kind="depot export")
        guard_outputs(folder / "train.csv", folder / "val.csv")
        return ExportResult(folder / SPEC_NAME, export_labels(store, folder, val_share))
