"""The files of a run's folder, and moving a run aside so that another can take its place."""

import logging
import shutil
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path

from ..structures.outputs import guard_outputs
from ..structures.storage import LOCK_NAME, atomic_path, reaching, read_text

logger = logging.getLogger(__name__)

FINAL_MODEL, BEST_MODEL, EXPORTED_MODEL = "model_final.pth", "model_best.pth", "model.onnx"
REPORT = "report.html"
SPEC_FOLDER = "dataset_spec"
"""Holds the spec that `train` drafted, and the split that it made."""

_PERIODIC_MODELS = "model_" + 7 * "[0-9]" + ".pth"
_MODELS = (FINAL_MODEL, BEST_MODEL, "model_previous.pth", _PERIODIC_MODELS)
# In the order of moving: without `last_checkpoint`, a run that is half moved cannot be resumed.
_RUN_FILES = (
    *("last_checkpoint", *_MODELS, EXPORTED_MODEL, REPORT, "inference", "events.out.tfevents.*"),
    *("log.txt", "metrics.json", "tracking.json", "config.yaml", "run.json"),
)


def guard_folder(folder: Path) -> None:
    """Refuse a folder in which a run would replace a file of the user's own."""
    guard_outputs(*(folder / name for name in ("config.yaml", "run.json", EXPORTED_MODEL, REPORT)))


def move_aside(folder: Path) -> None:
    """Move the run in `folder`, if it has a model, to the first free sibling: `NAME.1`, `NAME.2`...

    Only the files that a run writes are moved. The spec and the split are copied, since the next
    run goes on using them.
    """
    if not _matching(folder, (*_MODELS, EXPORTED_MODEL)):
        return
    aside = _sibling(folder, len(_earlier_runs(folder)) + 1)
    with reaching(aside, "move the earlier run to", "Choose another --output"):
        aside.mkdir()
        (aside / LOCK_NAME).touch()  # marks the folder as an output, and not as labels
        if (folder / SPEC_FOLDER).is_dir():
            shutil.copytree(folder / SPEC_FOLDER, aside / SPEC_FOLDER)
        for path in _matching(folder, _RUN_FILES):
            shutil.move(path, aside / path.name)
    logger.warning("The earlier run in %s is now in %s.", folder, aside)


def last_checkpoint(folder: Path) -> Path | None:
    """Return the checkpoint that a run in this folder would resume from, if it has one."""
    pointer = folder / "last_checkpoint"
    return folder / read_text(pointer).strip() if pointer.is_file() else None


def find_moved(path: str, folder: Path) -> str:
    """Return a file's path or, if it was moved aside with a run of `folder`, its latest place."""
    file = Path(path)
    if file.exists() or file.parent.resolve() != folder.resolve():
        return path
    places = [aside / file.name for aside in _earlier_runs(folder)]
    return next((str(place) for place in reversed(places) if place.exists()), path)


def remove_periodic_checkpoints(folder: Path) -> None:
    """Delete the checkpoints that serve only to resume a run, and any that a kill cut short."""
    for path in _matching(folder, (_PERIODIC_MODELS, ".model*.tmp")):
        path.unlink()


def link_best_to_final(folder: Path) -> None:
    """Make the best model a hard link to the final one, where the file system has such links."""
    if not (folder / BEST_MODEL).samefile(folder / FINAL_MODEL):
        with suppress(OSError), atomic_path(folder / BEST_MODEL) as temporary:
            temporary.hardlink_to(folder / FINAL_MODEL)


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def _sibling(folder: Path, number: int) -> Path:
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}.{number}")


def _earlier_runs(folder: Path) -> list[Path]:
    return list(takewhile(Path.exists, (_sibling(folder, number) for number in count(1))))
