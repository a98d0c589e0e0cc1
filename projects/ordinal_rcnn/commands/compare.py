"""`compare`: train several methods or settings, and say which differences are significant."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, Token

from ..datasets import load_dataset
from ..evaluation.comparison import compare_entries
from ..report.comparison import comparison_parts, format_comparison, write_comparison
from ..structures.display import Displayable
from ..structures.errors import OrdinalRCNNError, needs_detectron2
from ..structures.outputs import guard_outputs
from ..structures.predictions import DEFAULT_SCORE_THRESHOLD
from ..structures.storage import PathLike, locked, write_json
from .arguments import (
    WORDS,
    Integer,
    Overrides,
    Words,
    as_list,
    check_range,
    local_path,
    take_overrides,
)

_SWEEP_USAGE = (
    "Give --sweep {} once, followed by its values, as in "
    "`--sweep MODEL.ORDINAL_HEAD.LOSS_WEIGHT 0.5 1 2`."
)


def _parse_sweep(_: type, tokens: Sequence[Token]) -> dict[str, list[str]]:
    sweep: dict[str, list[str]] = {}
    for token in tokens:
        if token.index == 0:  # the first word after each --sweep
            if token.value in sweep:
                raise OrdinalRCNNError(_SWEEP_USAGE.format(token.value))
            values = sweep[token.value] = []
        else:
            values.append(token.value)
    return sweep


Sweep = Annotated[Mapping[str, Sequence[Any]] | None, WORDS, Parameter(converter=_parse_sweep)]


@dataclass
class CompareResult(Displayable):
    """A finished comparison in the folder `output`, with the contents of its comparison.json."""

    output: Path
    comparison: dict[str, Any] = field(repr=False)

    def _parts(self) -> list[object]:
        return comparison_parts(self.comparison)

    def __str__(self) -> str:
        return (
            f"\n{format_comparison(self.comparison)}\n\n"
            f"Wrote {self.output / 'comparison.json'} and {self.output / 'comparison.html'}"
        )


def compare(
    opts: Overrides = (),
    *,
    config_file: PathLike,
    output: PathLike,
    dataset: PathLike | None = None,
    methods: Words = (),
    seeds: Integer = 3,
    sweep: Sweep = None,
    baseline: str | None = None,
    score_threshold: float | None = None,
) -> CompareResult:
    """Train several methods or settings, and say which differences are clear.

    Every row is trained on one schedule, once for each seed, and scored on `val`. Repeating the
    command trains only what is missing. KEY VALUE pairs after the flags apply to all rows.

    Args:
        config_file: A YAML file, or a shipped config's name.
        output: The folder for the runs, comparison.json and comparison.html.
        dataset: A spec file or a built-in name.
        methods: Any of corn, coral, sord, clm, ornn, ord2seq, emd, softmax, regression, a method
            of your own, or flat, which has a class for each class and grade. By default the
            config's.
        seeds: The number of seeds, counted from SEED.
        sweep: A config key and its values, each of which gets a row. Repeat it for a grid. In
            Python, a dictionary from keys to values.
        baseline: The row that the others are measured against. By default flat_pooled, or else
            softmax, or else the first.
        score_threshold: The minimum score of the boxes that count in MAE and recall; by default
            0.5.
    """
    output = local_path("--output", output)
    check_range("--seeds", seeds, 1)
    check_range("--score-threshold", score_threshold, DEFAULT_SCORE_THRESHOLD, 1)
    methods, swept, overrides = _separate_overrides(methods, sweep or {}, opts)
    if "OUTPUT_DIR" in overrides[::2]:
        raise OrdinalRCNNError("Leave out OUTPUT_DIR: each run gets a folder under --output.")
    json_path, html_path = output / "comparison.json", output / "comparison.html"
    guard_outputs(json_path, html_path)
    flags = {
        "--config-file": config_file,
        "--dataset": dataset,
        "--methods": methods,
        "--seeds": seeds,
        "--output": output,
        "--baseline": baseline,
        "--score-threshold": score_threshold,
    }
    with needs_detectron2("`compare`"):
        from ..training.compare import choose_baseline, plan_variants, run_variants
        from ..training.dataset_dicts import catalog_split
        from .run_leaks import refuse_leaks

    cfg, variants = plan_variants(config_file, dataset, overrides, methods, swept)
    baseline = choose_baseline(variants, baseline)
    refuse_leaks(cfg, load_dataset(dataset) if dataset else None, output)
    first_seed = max(cfg.SEED, 0)  # a random seed would never find its earlier runs
    with locked(output):
        entries = run_variants(variants, range(first_seed, first_seed + seeds), output)
        comparison = compare_entries(
            catalog_split(cfg.DATASETS.TEST[0]),
            entries,
            baseline,
            training=catalog_split(cfg.DATASETS.TRAIN[0]),
            threshold=score_threshold,
        )
        comparison["command"] = _command_line(flags, swept, overrides)
        write_json(json_path, comparison)
        write_comparison(html_path, comparison)
    return CompareResult(output, comparison)


def _separate_overrides(
    methods: Sequence[str], sweep: Mapping[str, Sequence[Any]], opts: Sequence[Any]
) -> tuple[list[str], dict[str, list[str]], list[str]]:
    """Return the methods, the sweep and the overrides, all as words.

    On the command line, `--methods` and `--sweep` also consume the KEY VALUE pairs that follow.
    """
    overrides = [str(word) for word in as_list(opts)]
    methods = take_overrides(methods, overrides)
    swept = {key: take_overrides(values, overrides) for key, values in sweep.items()}
    for key, values in swept.items():
        if not values:
            raise OrdinalRCNNError(_SWEEP_USAGE.format(key))
    return methods, swept, overrides


def _command_line(flags: dict[str, Any], sweep: dict[str, list[str]], overrides: list[str]) -> str:
    """Return the command that repeats a comparison."""
    words = ["ordinal-rcnn", "compare"]
    for key, values in sweep.items():
        words += ["--sweep", key, *values]
    for flag, value in flags.items():
        if value:
            words += [flag, *value] if isinstance(value, list) else [flag, str(value)]
    return shlex.join([*words, *overrides])
