"""`decide`: predictions and a policy in, a verdict for each vehicle out."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..datasets import load_split
from ..evaluation.pairing import pair_classes, pair_photos
from ..fleet.against_labels import check_policy, label_vehicles
from ..fleet.decision_tables import write_decisions, write_rentals
from ..fleet.policy import Policy, load_policy
from ..fleet.policy_check import check_view
from ..fleet.rentals import RentalChange, compare_rental
from ..fleet.verdicts import Decision, Verdict, decide_batch
from ..fleet.wash_list import DEFAULT_MAX_PICTURES, write_depot_page
from ..report.redaction import classes_to_redact
from ..structures.calibration import DEFAULT_TARGET_RECALL
from ..structures.errors import OrdinalRCNNError
from ..structures.manifest import read_manifest
from ..structures.predictions import Predictions
from ..structures.storage import PathLike, as_path, guard_output, locked, write_json

logger = logging.getLogger(__name__)

_SIGNATURES = {
    "decisions.csv": r"^vehicle,verdict,priority,",
    "decisions.html": r"<title>Vehicle list",
    "rentals.csv": r"^vehicle,rental,change,probability,",
    "decision_scores.json": r'"min_scores"',
}


@dataclass
class Decided:
    """What `decide` found."""

    decisions: list[Decision]
    """One for each vehicle, most urgent first."""
    policy: Policy
    notes: list[str]
    """Warnings: what the verdicts assume, or cannot take into account."""
    rentals: dict[tuple[str, str], RentalChange]
    """By vehicle and rental."""
    truths: dict[str, str] | None = None
    """With labels: whether each vehicle is `dirty`, `clean` or `unknown`."""
    check: dict[str, Any] | None = None
    """With labels: the figures of `decision_scores.json`."""
    files: list[Path] = field(default_factory=list)

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """Each vehicle's verdict, most urgent first."""
        return {each.vehicle.name: each.verdict for each in self.decisions}


def decide(
    predictions: Predictions | PathLike | Sequence[PathLike],
    policy: PathLike | Mapping[str, Any],
    *,
    output: PathLike | None = None,
    manifest: PathLike | None = None,
    group: str | Sequence[str] = (),
    images: PathLike | None = None,
    dataset: PathLike | None = None,
    split: str | None = None,
    target_recall: float | None = None,
    max_pictures: int = DEFAULT_MAX_PICTURES,
    redact: Sequence[str] | None = None,
) -> Decided:
    """Give each vehicle its verdict. The arguments are the command's flags.

    Args:
        predictions: predictions, their file or folder, or the files of their parts.
        policy: a YAML file, or what it would hold.
        output: a folder for the tables and the page; by default nothing is written.
    """
    _check_arguments(dataset, split, target_recall, max_pictures)
    run, sources = open_predictions(predictions, images)
    rules = load_policy(policy, run)
    hidden = classes_to_redact(redact, run.classes)
    listed = read_manifest(manifest) if manifest else None
    patterns = [group] if isinstance(group, str) else group
    decisions, notes = decide_batch(run, rules, listed, patterns)
    if not decisions:
        where = sources[0] if sources else "The run"
        raise OrdinalRCNNError(f"{where} holds no photo. Predict on some first.")
    vehicles = [each.vehicle for each in decisions]
    rentals = {
        (vehicle.name, rental.name): compare_rental(rental.start, rental.end, rules)
        for vehicle in vehicles
        for rental in vehicle.rentals
    }
    result = Decided(decisions, rules, notes, rentals)

    if dataset and split:
        truth = load_split(dataset, split)
        pairs = pair_photos(truth, run), pair_classes(truth, run)
        labels, more = label_vehicles(vehicles, rules, truth, *pairs)
        result.notes += [*truth.notes, *more]
        result.truths = {name: label.truth for name, label in labels.items()}
        figures = check_policy(vehicles, rules, labels, target_recall or DEFAULT_TARGET_RECALL)
        result.check = {"format_version": 1, "split": truth.name, **figures}
        if rules.costs and not figures["costs"]:
            result.notes.append("`costs` needs at least two vehicles that the labels settle.")
    for note in result.notes:
        logger.warning(note)
    if output is not None:
        inputs = [*sources, manifest, None if isinstance(policy, Mapping) else policy]
        _write(as_path(output), result, run, inputs, max_pictures, hidden)
    return result


def open_predictions(
    predictions: Predictions | PathLike | Sequence[PathLike], images: PathLike | None = None
) -> tuple[Predictions, list[PathLike]]:
    """Return a whole run, whose photos may have moved to `images`, and the paths it came from."""
    paths: list[PathLike] = []
    if not isinstance(predictions, Predictions):
        paths = list(predictions) if isinstance(predictions, list | tuple) else [predictions]  # type: ignore[list-item]
        predictions = Predictions.load(*paths)
    if predictions.shard:
        raise OrdinalRCNNError(
            f"These predictions are part {predictions.shard.index}/{predictions.shard.count} of a "
            "run. Give the files of all its parts."
        )
    if images is None:
        return predictions, paths
    if not as_path(images).is_dir():
        raise OrdinalRCNNError(f"--images is {images}, which is no folder. Check the path.")
    return predictions.model_copy(update={"root": as_path(images).resolve()}), paths


def _check_arguments(
    dataset: PathLike | None, split: str | None, target_recall: float | None, max_pictures: int
) -> None:
    if bool(dataset) != bool(split):
        raise OrdinalRCNNError("--dataset and --split go together. Give both or neither.")
    if target_recall is not None:
        if not dataset:
            raise OrdinalRCNNError("--target-recall needs labels. Add --dataset and --split.")
        if not 0 < target_recall <= 1:
            raise OrdinalRCNNError(
                f"--target-recall is {target_recall:g}. Give a share above 0 and up to 1."
            )
    if max_pictures < 0:
        raise OrdinalRCNNError(f"--max-pictures is {max_pictures}. Give 0 or more.")


def _write(
    folder: Path,
    result: Decided,
    run: Predictions,
    inputs: Sequence[PathLike | None],
    max_pictures: int,
    hidden: Collection[str] | None,
) -> None:
    table, page, rentals, scores = (folder / name for name in _SIGNATURES)
    result.files = [table, page, *[rentals] * bool(result.rentals), *[scores] * bool(result.check)]
    with locked(folder):
        for path in result.files:
            guard_output(path, signature=_SIGNATURES[path.name], inputs=inputs)
        write_depot_page(
            page,
            result.decisions,
            run,
            result.policy,
            notes=result.notes,
            check=result.check and check_view(result.check, result.policy),
            max_pictures=max_pictures,
            redact=hidden,
        )
        write_decisions(table, result.decisions, result.truths)
        if result.check:
            write_json(scores, result.check)
        if result.rentals:
            write_rentals(rentals, result.rentals)
        for path in (rentals, scores):
            if path not in result.files and path.exists():
                logger.warning("%s is from an earlier run; this one writes none.", path)
