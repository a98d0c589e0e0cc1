"""The functions that scripts call. Each imports what it needs when it is called."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .commands.models import load_predictor
from .structures.predictions import Predictions
from .structures.storage import PathLike

if TYPE_CHECKING:
    from .commands.decide import Decided

__all__ = ["decide", "evaluate", "load_predictor"]


def evaluate(
    dataset: PathLike,
    split: str,
    predictions: Predictions | PathLike | Sequence[PathLike],
    *,
    output: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score predictions against a split, and return the figures of `scores.json`.

    Args:
        dataset: a spec file or a built-in name.
        split: the split's name, such as "val".
        predictions: predictions, their file, the files of their parts, or COCO results.
        output: a folder for `scores.json` and `report.html`; by default nothing is written.
        options: the `evaluate` command's other flags, such as `against`, `score_threshold` and
            `resamples`. In place of `--weights`, give `predictor=load_predictor(...)`.
    """
    from .commands.evaluate import evaluate

    return evaluate(dataset, split, predictions, output=output, **options).scores


def decide(
    predictions: Predictions | PathLike | Sequence[PathLike],
    policy: PathLike | Mapping[str, Any],
    *,
    output: PathLike | None = None,
    **options: Any,
) -> "Decided":
    """Give each vehicle its verdict.

    Args:
        predictions: predictions, their file or folder, or the files of their parts.
        policy: a policy's YAML file, or its contents as a dictionary.
        output: a folder for `decisions.csv` and `decisions.html`; by default nothing is written.
        options: the `decide` command's other flags, such as `manifest` and `group`.

    Example:
        >>> decide("today", "policy.yaml").verdicts["van7"]
        'act'
    """
    from .commands.decide import decide

    return decide(predictions, policy, output=output, **options)
