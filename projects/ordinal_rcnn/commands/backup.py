"""`depot backup`: a sound copy of the service's store."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..structures.errors import OrdinalRCNNError, import_extra
from ..structures.outputs import require_new
from ..structures.storage import LOCK_NAME, PathLike, locked, reaching
from ..structures.wording import counted
from .arguments import local_path
from .serve import Database


@dataclass
class BackupResult:
    """A backup's folder, and what it holds."""

    folder: Path
    inspections: int
    photos: int

    def __str__(self) -> str:
        return (
            f"Copied {counted(self.inspections, 'inspection')} and {counted(self.photos, 'photo')} "
            f"to {self.folder}. To restore them, give that folder to `serve` as --data, with no "
            "--database."
        )


def backup(*, data: PathLike, output: PathLike, database: Database = None) -> BackupResult:
    """Copy the service's store, which may be running, to a folder that `serve --data` opens.

    The copy keeps its records in SQLite, also if the store has them in PostgreSQL.

    Args:
        data: The service's `--data` folder.
        output: A new or empty folder. It gets the whole copy or nothing.
    """
    copy_store = import_extra("ordinal_rcnn.fleet.service.backup", "serve").copy_store
    url = os.environ.get("ORDINAL_RCNN_DATABASE") if database is None else database
    source, folder = local_path("--data", data), local_path("--output", output)
    target = folder.resolve()
    if target.is_relative_to(source.resolve()):
        raise OrdinalRCNNError(f"--output {folder} lies in --data. Give a folder outside it.")
    require_new(folder)
    if os.path.ismount(target):  # a finished copy could not be renamed to it
        raise OrdinalRCNNError(f"--output {folder} is a whole drive. Give a new folder on it.")

    partial = target.with_name(f".{target.name}.partial")
    with locked(partial), reaching(source, "copy", "Check the permissions and the free space"):
        copy = partial / "store"
        try:
            shutil.rmtree(copy, ignore_errors=True)  # what a killed backup left
            copy.mkdir(mode=0o700)
            inspections, photos = copy_store(source, url, copy)
            (target / LOCK_NAME).unlink(missing_ok=True)
            copy.replace(target)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return BackupResult(folder, inspections, photos)
