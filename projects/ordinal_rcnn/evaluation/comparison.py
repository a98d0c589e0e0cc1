"""Several models on one split, each over its seeds, against a baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..structures.grades import UNGRADED
from ..structures.predictions import Predictions
from ..structures.records import Split
from .baselines import baselines
from .bootstrap import Bootstrap, Draws, with_verdicts
from .matching import match
from .ordinal import number
from .overall_analysis import level_baselines
from .scores import resolve_threshold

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
    truth: Split,
    entries: Sequence[Entry],
    baseline: str,
    *,
    training: Split | None = None,
    threshold: float | None = None,
) -> dict[str, Any]:
    """Return the contents of `comparison.json`, as docs/comparing.md describes them.

    Args:
        baseline: the entry that the others are measured against. The size-only and constant
            graders regrade its boxes.
        training: the split to fit the size-only grader on.
        threshold: the least score of the boxes that count in the grade figures.
    """
    bootstrap = Bootstrap(truth)
    photo_grades = any(sample.stated_level != UNGRADED for sample in truth.samples)
    draws: dict[str, list[Draws]] = {entry.name: [] for entry in entries}
    described: dict[str, dict[str, None]] = {}
    for entry in entries:
        for path in entry.predictions.values():
            matches = match(truth, Predictions.load(path))
            threshold = resolve_threshold(matches, threshold)
            draws[entry.name].append(bootstrap.all_draws(matches, threshold))
            if entry.name == baseline:
                graders = level_baselines(matches.levels, bootstrap) if photo_grades else {}
                for name, (graded, how) in baselines(matches, training).items():
                    regraded = bootstrap.draws(graded, threshold=threshold)
                    graders[name] = (regraded, f"the boxes of {baseline}, regraded: {how}")
                for name, (theirs, description) in graders.items():
                    draws.setdefault(name, []).append(theirs)
                    described.setdefault(name, {})[description] = None

    runs = {
        row: {name: np.stack([run[name] for run in seeds]) for name in seeds[0]}
        for row, seeds in draws.items()
    }
    rows = []
    for entry in (*entries, *(Entry(name, {}) for name in described)):
        own = runs[entry.name]
        gaps = {name: values - runs[baseline][name] for name, values in own.items()}
        figures = {
            name: {
                **estimate,
                "deviation": number(own[name][:, 0].std(ddof=1)) if len(own[name]) > 1 else None,
                "by_seed": [number(value) for value in own[name][:, 0]],
            }
            for name, estimate in bootstrap.estimates(own).items()
        }
        rows.append(
            {
                "name": entry.name,
                "settings": entry.settings,
                "figures": figures,
                "difference": None
                if entry.name == baseline
                else with_verdicts(bootstrap.estimates(gaps)),
                "cost": {key: entry.cost.get(key) for key in COSTS},
            }
        )
    seeds = list(entries[0].predictions)
    return {
        "format_version": FORMAT_VERSION,
        "split": truth.name,
        "photos": len(truth.samples),
        "vehicles": bootstrap.vehicles,
        "whole_photo": matches.whole_photo,
        "photo_grades": photo_grades,
        "seeds": seeds,
        "baseline": baseline,
        "score_threshold": threshold,
        "rows": rows,
        "notes": [
            _interval_note(bootstrap, len(seeds)),
            f"MAE and far_error_share (errors of two grades or more) rest on the matched boxes "
            f"that score at least {threshold:g}, so read them with the recall.",
            *(f"{name} is {'; or '.join(ways)}." for name, ways in described.items()),
        ],
    }


def _interval_note(bootstrap: Bootstrap, seeds: int) -> str:
    if not bootstrap.resamples:
        return "The split holds one vehicle, so there are no intervals and no clear differences."
    if seeds == 1:
        return (
            "The 95% intervals resample vehicles. With one seed they leave out the luck of "
            "training, so a clear difference may not repeat."
        )
    return (
        "Figures are means over the seeds, with their standard deviation. The 95% intervals cover "
        "the choice of vehicles and the luck of training"
        + (", of which two seeds say little: a third narrows them a lot." if seeds == 2 else ".")
    )
