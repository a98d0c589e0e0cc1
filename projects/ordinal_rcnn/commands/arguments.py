"""Argument types that several commands share, and the checks of their values."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, Token

from ..structures.errors import OrdinalRCNNError
from ..structures.predictions import Predictions
from ..structures.storage import PathLike, as_path, is_path

_CONFIG_KEY = re.compile(r"[A-Z][A-Z0-9_]*(\.[A-Z0-9_]+)+|SEED|OUTPUT_DIR|TRACKER")


def _last_word(_: type, tokens: Sequence[Token]) -> str:
    return tokens[-1].value


def _words(_: type, tokens: Sequence[Token]) -> list[str]:
    return [token.value for token in tokens]


def _integer(_: type, tokens: Sequence[Token]) -> int:
    return int(tokens[-1].value)  # cyclopts would round 0.8 to 1


ONE_WORD = Parameter(converter=_last_word, n_tokens=1, accepts_keys=False)
"""For a flag that takes one word, whatever else its argument may be in Python."""
WORDS = Parameter(
    converter=_words, n_tokens=-1, consume_multiple=1, accepts_keys=False, show_default=False
)
"""For a flag that takes one or more words."""
REQUIRED = Parameter(required=True)
"""For an argument that is optional only in Python, such as an `output` that may be left out."""

Integer = Annotated[int, Parameter(converter=_integer)]
Paths = Annotated[PathLike | Sequence[PathLike], WORDS]
Words = Annotated[Sequence[str], WORDS]
PredictionsLike = Annotated[Predictions | PathLike | Sequence[PathLike], WORDS]

Group = Annotated[
    str | Sequence[str],
    Parameter(
        converter=_words,
        n_tokens=1,
        show_default=False,
        help="A regular expression that finds the vehicle in a photo's name, such as "
        "`^(van[0-9]+)_`. May be repeated.",
    ),
]
Redact = Annotated[
    Sequence[str] | None,
    Parameter(
        consume_multiple=True,
        help="Blur the pictures outside their boxes. Classes named after it are blanked too.",
    ),
]
Device = Annotated[str, Parameter(help="Where a checkpoint runs: auto, cpu, cuda or cuda:N.")]
Overrides = Annotated[
    Sequence[Any], Parameter(converter=_words, show_default=False, help="KEY VALUE config pairs.")
]


def as_list(value: Any) -> list[Any]:
    """Return an argument that may be one name or path, several, or None, as a list."""
    if value is None:
        return []
    return [value] if is_path(value) else list(value)


def take_overrides(values: Any, overrides: list[Any]) -> list[str]:
    """Return a flag's words, and move any KEY VALUE pairs that it consumed to `overrides`."""
    words = [str(value) for value in as_list(values)]
    for position, word in enumerate(words):
        if _CONFIG_KEY.fullmatch(word):
            overrides.extend(words[position:])
            return words[:position]
    return words


def local_path(flag: str, path: PathLike) -> Path:
    """Return the path of a flag that takes no URL. `Path` would make `s3://a` a folder `s3:`."""
    if re.match(r"\w\w+://", str(path)):
        raise OrdinalRCNNError(f"{flag} {path} is a URL. Give a path on this machine.")
    return Path(path)


def check_range(flag: str, value: float | None, low: float, high: float | None = None) -> None:
    """Refuse a number outside `low` to `high`, inclusive. None passes."""
    if value is None or (low <= value and (high is None or value <= high)):
        return
    wanted = f"{low:g} or more" if high is None else f"{low:g} to {high:g}"
    raise OrdinalRCNNError(f"{flag} is {value:g}. Give {wanted}.")


def check_split(dataset: PathLike | None, split: str | None) -> None:
    """Refuse `--dataset` without `--split`, and the reverse."""
    if bool(dataset) != bool(split):
        raise OrdinalRCNNError("--dataset and --split go together. Give both or neither.")


def open_predictions(predictions: PredictionsLike, images: PathLike | None = None) -> Predictions:
    """Return the predictions of a whole run, whose photos may have moved to the folder `images`."""
    if not isinstance(predictions, Predictions):
        predictions = Predictions.load(*as_list(predictions))
    if predictions.shard:
        raise OrdinalRCNNError(
            f"These predictions are part {predictions.shard.index}/{predictions.shard.count} of a "
            "run. Give the files of all its parts."
        )
    if images is None:
        return predictions
    if not as_path(images).is_dir():
        raise OrdinalRCNNError(f"--images is {images}, which is no folder. Check the path.")
    return predictions.model_copy(update={"root": as_path(images).resolve()})


def paths_of(predictions: PredictionsLike | None) -> list[PathLike]:
    """Return the paths in a `--predictions` argument: none if they were given in memory."""
    return [] if isinstance(predictions, Predictions) else as_list(predictions)
