"""The functions that scripts call. Each imports what it needs when it is called."""

from collections.abc import Sequence
from typing import Any

from .core.predictions import Predictions
from .core.storage import PathLike
from .workflows.models import load_predictor

__all__ = ["evaluate", "load_predictor"]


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
    from .workflows.evaluate import evaluate_predictions

    return evaluate_predictions(dataset, split, predictions, output=output, **options)
