"""Which files in a run's folder hold its predictions, and whether the run finished."""

from pathlib import Path

from .errors import OrdinalRCNNError
from .storage import forget_listings, reaching, read_json

FILE_NAME = "predictions.json"
FILE_SIGNATURE = r'^\{"format_version":\d+,"classes":'
"""Marks a predictions file that this product wrote."""
UNFINISHED_SUFFIX = ".unfinished"
"""Ends the name of a note that lies beside a predictions file from a run's start to its end."""


def unfinished_note(path: Path) -> Path:
    """Return the note whose presence says that a run is to replace the predictions at `path`."""
    return path.with_name(path.name + UNFINISHED_SUFFIX)


def refuse_unfinished(path: Path) -> None:
    """Refuse a predictions file that a later run was to replace."""
    with reaching(path):
        unfinished = (note := unfinished_note(path)).exists()
    if unfinished:
        raise OrdinalRCNNError(
            f"The last `predict` into {path.parent} did not finish, or is still running, so a "
            f"{path.name} there is from an earlier run. Run it again with --resume; or, to use "
            f"the earlier results, delete {note}."
        )


def prediction_files(path: Path) -> list[Path]:
    """Return the file that a path stands for, or the parts of a split run below it."""
    with reaching(path):
        forget_listings(path)
        if not path.is_dir():
            return [path]
        own = path / FILE_NAME
        refuse_unfinished(own)
        begun = [each.with_suffix("") for each in path.glob(f"*/{FILE_NAME}{UNFINISHED_SUFFIX}")]
        inner = sorted({*path.glob(f"*/{FILE_NAME}"), *begun})
        if not own.exists():
            return inner or [own]
    for file in inner:
        content = read_json(unfinished_note(file) if file in begun else file)
        if isinstance(content, dict) and content.get("shard"):
            raise OrdinalRCNNError(
                f"{path} holds both a {FILE_NAME} and parts of a split run, such as {file}. "
                "Name that file or the parts' folders, or move the older run away."
            )
    return [own]
