"""Compares several models on one split, each over several seeds, against a baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..structures.annotations import Split
from ..structures.grades import UNGRADED
from ..structures.predictions import Predictions
from .baselines import box_baselines, level_baselines
from .bootstrap import Bootstrap, Draws, with_verdicts
from .box_metrics import resolve_threshold
from .matching import match
from .scores import to_plain

FORMAT_VERSION = 1
COSTS = ("parameters", "flops", "milliseconds", "training_seconds")


@dataclass
class Entry:
    """One row of a comparison.

    Attributes:
        predictions: each seed's predictions file. All rows have the same seeds.
        settings: the method, and the swept config keys with their values.
        cost: values for the keys of `COSTS`, where known.
    """

    name: str
    predictions: dict[int, Path]
    settings: dict[str, Any] = field(default_factory=dict)
    cost: Mapping[str, float | None] = field(default_factory=dict)


def compare_entries(
    gt: Split,
    entries: Sequence[Entry],
    baseline: str,
    *,
    training: Split | None = None,
    threshold: float | None = None,
) -> dict[str, Any]:
    """Return the contents of `comparison.json`.

    Args:
        gt: the split that the entries predicted.
        baseline: the entry that the others are measured against. The size-only and constant
            baselines regrade its boxes.
        training: the split to fit the size-only baseline on.
        threshold: the minimum score of the boxes that count in the grade metrics.
    """
    bootstrap = Bootstrap(gt)
    photo_grades = any(sample.stated_level != UNGRADED for sample in gt.samples)
    draws_by_seed: dict[str, list[Draws]] = {entry.name: [] for entry in entries}
    # For each trivial baseline, each seed's description of it. The best constant may vary.
    descriptions: dict[str, list[str]] = {}
    for entry in entries:
        for path in entry.predictions.values():
            matches = match(gt, Predictions.load(path))
            threshold = resolve_threshold(matches, threshold)
            draws_by_seed[entry.name].append(bootstrap.all_draws(matches, threshold))
            if entry.name != baseline:
                continue
            trivial = level_baselines(matches.levels, bootstrap) if photo_grades else {}
            for name, (regraded, how) in box_baselines(matches, training).items():
                draws = bootstrap.draws(regraded, threshold=threshold)
                trivial[name] = (draws, f"the boxes of {baseline}, regraded: {how}")
            for name, (draws, description) in trivial.items():
                draws_by_seed.setdefault(name, []).append(draws)
                descriptions.setdefault(name, []).append(description)

    stacked = {name: Draws.of_seeds(draws) for name, draws in draws_by_seed.items()}
    rows = [
        _row(entry, bootstrap, stacked, baseline)
        for entry in (*entries, *(Entry(name, {}) for name in descriptions))
    ]
    seeds = list(entries[0].predictions)
    notes = [
        _interval_note(bootstrap, len(seeds)),
        "MAE and far_error_share (errors of two grades or more) rest on the matched boxes "
        f"that score at least {threshold:g}, so read them with the recall.",
    ]
    for name, texts in descriptions.items():
        notes.append(f"{name} is {'; or '.join(dict.fromkeys(texts))}.")
    return {
        "format_version": FORMAT_VERSION,
        "split": gt.name,
        "photos": len(gt.samples),
        "vehicles": bootstrap.vehicles,
        "whole_photo": matches.whole_photo,
        "photo_grades": photo_grades,
        "seeds": seeds,
        "baseline": baseline,
        "score_threshold": threshold,
        "rows": rows,
        "notes": notes,
    }


def _row(
    entry: Entry, bootstrap: Bootstrap, stacked: Mapping[str, Draws], baseline: str
) -> dict[str, Any]:
    draws = stacked[entry.name]
    metrics = {}
    for name, estimate in bootstrap.estimates(draws).items():
        by_seed = draws[name][:, 0]  # the first draw is the split itself
        metrics[name] = {
            **estimate,
            "deviation": to_plain(by_seed.std(ddof=1)) if len(by_seed) > 1 else None,
            "by_seed": to_plain(by_seed),
        }
    difference = None
    if entry.name != baseline:
        difference = with_verdicts(bootstrap.estimates(draws - stacked[baseline]))
    return {
        "name": entry.name,
        "settings": entry.settings,
        "figures": metrics,
        "difference": difference,
        "cost": {key: entry.cost.get(key) for key in COSTS},
    }


def _interval_note(bootstrap: Bootstrap, seeds: int) -> str:
    if not bootstrap.resamples:
        return "The split holds one vehicle, so there are no intervals and no clear differences."
    if seeds == 1:
        return (
            "The 95% intervals resample vehicles. With one seed they leave out the randomness of "
            "training, so a clear difference may not repeat."
        )
    ending = ", of which two seeds say little: a third narrows them a lot." if seeds == 2 else "."
    return (
        "Metrics are means over the seeds, with their standard deviation. The 95% intervals cover "
        f"the choice of vehicles and the randomness of training{ending}"
    )
