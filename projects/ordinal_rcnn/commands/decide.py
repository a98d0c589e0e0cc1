"""`decide`: from photos, or their predictions, to a verdict for each vehicle."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from ..datasets import load_split
from ..fleet.check_text import tabulate_check
from ..fleet.default_policy import edited_policy, save_default_policy
from ..fleet.policy import Policy, load_policy
from ..fleet.policy_check import check_policy, label_vehicles
from ..fleet.rentals import RentalChange, compare_rentals
from ..fleet.runs import decide_batch
from ..fleet.verdicts import VERDICTS, Decision, Verdict
from ..fleet.wash_list import write_decisions_csv, write_decisions_page, write_rentals_csv
from ..inference.inputs import find_inputs
from ..inference.measures import with_measures
from ..report.notebook import photo_figures
from ..report.redaction import classes_to_redact
from ..structures.calibration import DEFAULT_TARGET_RECALL
from ..structures.display import Displayable, Figure, Table
from ..structures.errors import OrdinalRCNNError
from ..structures.outputs import guard_outputs
from ..structures.predictions import Predictions
from ..structures.storage import PathLike, as_path, locked, read_yaml, write_json
from ..structures.vehicles import read_manifest
from ..structures.wording import counted
from .arguments import (
    ONE_WORD,
    REQUIRED,
    WORDS,
    Group,
    Integer,
    Paths,
    Redact,
    as_list,
    check_range,
    check_split,
    open_predictions,
    paths_of,
)
from .load_predictor import load_predictor
from .predict import dataset_inputs, predict

logger = logging.getLogger(__name__)


@dataclass
class DecideResult(Displayable):
    """The verdicts of one run."""

    decisions: list[Decision]
    """One for each vehicle, the most urgent first."""
    policy: Policy
    notes: list[str]
    """Warnings: what the verdicts assume, or cannot take into account."""
    rentals: dict[tuple[str, str], RentalChange]
    """By vehicle and rental."""
    predictions: Predictions = field(repr=False)
    redact: frozenset[str] | None = field(default=None, repr=False)
    labels: dict[str, str] | None = None
    """With a dataset: whether each vehicle is `dirty`, `clean` or `unknown`."""
    check: dict[str, Any] | None = None
    """With a dataset: the contents of `decision_scores.json`."""
    files: list[Path] = field(default_factory=list)

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """Each vehicle's verdict, the most urgent first."""
        return {each.vehicle.name: each.verdict for each in self.decisions}

    def _parts(self) -> list[object]:
        rows = [[each.vehicle.name, each.verdict, each.words] for each in self.decisions]
        return [str(self), Table(["vehicle", "verdict", "why"], rows), *self.notes]

    def _figures(self) -> list[Figure]:
        shown = ((each.photo, f"{each.vehicle.name}: {each.words}") for each in self.decisions)
        findings = {each.photo.file_name: each.finding for each in self.decisions if each.photo}
        return photo_figures(self.predictions, shown, self.redact, findings)

    def __str__(self) -> str:
        lines = [summarize_verdicts(Counter(self.verdicts.values())), self.policy.summary]
        if changes := Counter(each.change for each in self.rentals.values()):
            counts = ", ".join(f"{count} {change}" for change, count in changes.items())
            lines.append(f"{counted(changes.total(), 'rental')}: {counts}")
        if self.check:
            for table, remark in tabulate_check(self.check, self.policy):
                lines.append(f"\n{table}\n{remark}".rstrip())
            lines.append("")
        if self.files:
            lines.append("Wrote " + ", ".join(map(str, self.files)))
        return "\n".join(lines)


def decide(
    predictions: Annotated[Predictions | PathLike | Sequence[PathLike] | None, WORDS] = None,
    policy: Annotated[PathLike | Mapping[str, Any] | None, ONE_WORD] = None,
    *,
    weights: PathLike | None = None,
    input: Paths = (),
    output: Annotated[PathLike | None, REQUIRED] = None,
    manifest: PathLike | None = None,
    group: Group = (),
    images: PathLike | None = None,
    max_pictures: Integer = 300,
    redact: Redact = None,
    dataset: PathLike | None = None,
    split: str | None = None,
    target_recall: float | None = None,
) -> DecideResult:
    """Give each vehicle a verdict, from its photos.

    Give `--weights` and `--input`, or the `--predictions` of an earlier run.

    The verdict is the first that applies of `act` (a rule fires), `retake` (a photo is missing or
    unusable), `review` (a grade is in doubt) and `ok`. The exit code is 0 whatever the verdicts.

    Args:
        predictions: A predictions.json, its folder, or all the parts of a sharded run.
        policy: The rules, as a YAML file. By default `act` starts at the middle grade. That policy
            is saved as policy.yaml in `--output`, and used from there once you edit it.
        weights: A .pth or .onnx model, or its URL.
        input: Photos, folders, CSV manifests, or their URLs.
        output: The folder for decisions.csv, decisions.html, rentals.csv if there are rentals,
            and the predictions of `--weights`.
        manifest: A CSV of the photos expected: `file_name`, `vehicle`, and any other columns, such
            as `site`, `rental`, `phase` and `time`. A vehicle with a missing photo is
            never `ok`.
        images: The photos' folder, if it has moved.
        max_pictures: The page has a picture for this many vehicles of each verdict.
        dataset: Check the verdicts against the labels of this spec file or built-in name, and
            write decision_scores.json.
        split: The split of `--dataset` that was predicted.
        target_recall: With `--dataset`, suggest thresholds that flag at least this share of the
            dirty vehicles; by default 0.9.
    """
    check_split(dataset, split)
    check_range("--max-pictures", max_pictures, 0)
    if target_recall is not None and not dataset:
        raise OrdinalRCNNError("--target-recall needs labels. Add --dataset and --split.")
    if target_recall is not None and not 0 < target_recall <= 1:
        raise OrdinalRCNNError(
            f"--target-recall is {target_recall:g}. Give a share above 0 and up to 1."
        )

    if (predictions is None) == (weights is None) or (input and weights is None):
        raise OrdinalRCNNError("Give either --weights and --input, or --predictions.")

    # Predicting takes long, so these files are tried first.
    if policy is None:
        policy = _edited_policy(output, paths_of(predictions))
    if policy is not None and not isinstance(policy, Mapping):
        read_yaml(policy)
    expected = read_manifest(manifest) if manifest else None
    if weights is not None:
        predictions = _predict(weights, as_list(input), dataset, split, as_list(group), output)
    assert predictions is not None

    run = with_measures(open_predictions(predictions, images))
    hidden = classes_to_redact(redact, run.classes)
    resolved = load_policy(policy, run)
    decisions, notes = decide_batch(run, resolved, expected, as_list(group))
    if not decisions:
        where = next(iter(paths_of(predictions)), "The run")
        raise OrdinalRCNNError(f"{where} holds no photo. Predict on some first.")
    rentals = compare_rentals((each.vehicle for each in decisions), resolved)
    result = DecideResult(decisions, resolved, notes, rentals, run, hidden)
    if dataset and split:
        _check_against_labels(result, run, dataset, split, target_recall or DEFAULT_TARGET_RECALL)
    for note in result.notes:
        logger.warning(note)

    if output is not None:
        inputs = [*paths_of(predictions), manifest, None if isinstance(policy, Mapping) else policy]
        with locked(as_path(output)):
            result.files = _write(as_path(output), result, inputs, max_pictures)
            if policy is None:
                result.files.append(save_default_policy(output, run))
    return result


def _edited_policy(output: PathLike | None, predictions: Sequence[PathLike]) -> Path | None:
    """Return the edited policy in `output`, and warn of one beside the predictions instead."""
    if output is not None and (edited := edited_policy(output)):
        return edited
    for path in map(as_path, predictions):
        if unused := edited_policy(path.parent if path.suffix == ".json" else path):
            logger.warning("The default policy applies. To use %s, give it as --policy.", unused)
    return None


def _predict(
    weights: PathLike,
    paths: Sequence[PathLike],
    dataset: PathLike | None,
    split: str | None,
    patterns: Sequence[str],
    output: PathLike | None,
) -> Predictions:
    """Predict the photos at `paths` or, if there are none, those of the dataset's split."""
    if not (paths or dataset):
        raise OrdinalRCNNError("--weights needs photos. Add --input.")
    if output is None:
        if dataset and split and not paths:
            found = dataset_inputs(dataset, split)
        else:
            found = find_inputs(paths, patterns)
        return load_predictor(weights).predict_inputs(found)
    if paths:
        return predict(weights=weights, output=output, input=paths, group=patterns).predictions
    return predict(weights=weights, output=output, dataset=dataset, split=split).predictions


def summarize_verdicts(counts: Counter[Any]) -> str:
    """Write a line such as `4 vehicles: 1 act, 1 retake, 0 review, 2 ok`."""
    listed = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS)
    return f"{counted(counts.total(), 'vehicle')}: {listed}"


def _check_against_labels(
    result: DecideResult, run: Predictions, dataset: PathLike, split: str, recall: float
) -> None:
    gt = load_split(dataset, split)
    vehicles = [each.vehicle for each in result.decisions]
    labels, notes = label_vehicles(vehicles, result.policy, gt, run)
    metrics = check_policy(vehicles, result.policy, labels, recall)
    result.labels = {name: label.status for name, label in labels.items()}
    result.check = {"format_version": 1, "split": gt.name, **metrics}
    result.notes += [*gt.notes, *notes]
    if result.policy.costs and not metrics["costs"]:
        result.notes.append("`costs` needs at least two vehicles that the labels settle.")


def _write(
    folder: Path, result: DecideResult, inputs: list[PathLike | None], max_pictures: int
) -> list[Path]:
    table, page = folder / "decisions.csv", folder / "decisions.html"
    rentals, scores = folder / "rentals.csv", folder / "decision_scores.json"
    files = [table, page]
    for path, content in ((rentals, result.rentals), (scores, result.check)):
        if content:
            files.append(path)
        elif path.exists():
            logger.warning("%s is from an earlier run; this one writes none.", path)
    guard_outputs(*files, inputs=inputs)

    write_decisions_page(
        page,
        result.decisions,
        result.predictions,
        result.policy,
        notes=result.notes,
        check=result.check,
        max_pictures=max_pictures,
        redact=result.redact,
    )
    write_decisions_csv(table, result.decisions, result.labels)
    if result.rentals:
        write_rentals_csv(rentals, result.rentals)
    if result.check:
        write_json(scores, result.check)
    return files
