"""`compare`: train methods by seeds on one schedule, and say which differences are clear."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..evaluation.comparison import compare_entries
from ..structures.errors import OrdinalRCNNError, needs_detectron2
from ..structures.predictions import DEFAULT_SCORE_THRESHOLD
from ..structures.storage import PathLike, guard_output, locked, write_json

logger = logging.getLogger(__name__)

HEAD_STEPS = 400


@dataclass(frozen=True)
class Comparison:
    """The `contents` of comparison.json, and the `files` that were written."""

    contents: dict[str, Any]
    files: tuple[Path, Path]


def compare(
    config_file: PathLike,
    output: PathLike,
    *,
    dataset: PathLike | None = None,
    methods: Sequence[str] = (),
    seeds: int = 3,
    sweeps: Mapping[str, Sequence[str]] | None = None,
    baseline: str | None = None,
    score_threshold: float | None = None,
    quick: bool = False,
    weights: Path | None = None,
    head_steps: int | None = None,
    overrides: Sequence[str] = (),
    command: str | None = None,
) -> Comparison:
    """Finish every run and compare them. docs/comparing.md describes the options.

    Args:
        command: the command line that repeats this comparison, for its page.
    """
    for flag, count in (("--seeds", seeds), ("--head-steps", head_steps)):
        if count is not None and count < 1:
            raise OrdinalRCNNError(f"{flag} is {count}. It is a count: give 1 or more.")
    if not quick and (weights or head_steps):
        raise OrdinalRCNNError("--weights and --head-steps belong to the quick mode. Add --quick.")
    if score_threshold is not None and not DEFAULT_SCORE_THRESHOLD <= score_threshold <= 1:
        raise OrdinalRCNNError(
            f"--score-threshold is {score_threshold}. Give {DEFAULT_SCORE_THRESHOLD} to 1."
        )
    output = Path(output)
    files = (output / "comparison.json", output / "comparison.html")
    guard_output(files[0], signature='"seeds": ')
    guard_output(files[1], signature="<title>Comparison on ")

    with needs_detectron2("`compare`"):
        from ..training.compare.arms import Planner, choose_baseline
        from ..training.compare.full_runs import run_full
        from ..training.compare.quick_runs import check_quick, run_quick
        from ..training.dataset_dicts import catalog_split
    from ..report.comparison_page import write_comparison  # matplotlib is slow to import

    planner = Planner(config_file, dataset, overrides)
    base, arms = planner.base, planner.arms(methods, sweeps or {})
    baseline = choose_baseline(arms, baseline)
    training = catalog_split(base.DATASETS.TRAIN[0])
    if quick and not weights and not training.has_boxes:
        logger.warning("With no box there is no detector to share, so every run trains in full.")
        quick = False
    if quick:
        check_quick(base, arms, overrides, weights)
    numbers = range(base.SEED, base.SEED + seeds)
    with locked(output):
        if quick:
            steps = head_steps or HEAD_STEPS
            entries, shared = run_quick(base, arms, numbers, output, weights=weights, steps=steps)
        else:
            entries, shared = run_full(arms, numbers, output), None
        contents = compare_entries(
            catalog_split(base.DATASETS.TEST[0]),
            entries,
            baseline,
            training=training,
            threshold=score_threshold,
        )
        contents |= {"shared_detector": shared, "command": command}
        write_json(files[0], contents)
        write_comparison(files[1], contents)
    return Comparison(contents, files)
