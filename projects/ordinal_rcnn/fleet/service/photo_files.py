"""The stored photos, as `<day>/<inspection>/<number>`. No part of a path comes from a client."""

import hashlib
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from .schema import Inspection


@dataclass(frozen=True)
class Receipt:
    """A new inspection's id and time of arrival, which say where its photos go."""

    id: str = field(default_factory=lambda: uuid4().hex)
    received_at: datetime = field(default_factory=lambda: datetime.now(UTC))


class PhotoFiles:
    """A folder of photos. They are written before their inspection, and deleted before it too."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def path(self, owner: Inspection | Receipt, number: int) -> Path:
        """Return where an inspection's photo lies."""
        return self._folder_of(owner) / str(number)

    def keep(self, receipt: Receipt, number: int, content: bytes) -> str:
        """Put a photo on the disk for good, and return its SHA-256."""
        path = self.path(receipt, number)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if os.name == "posix":  # a new name is only as safe as the folders that lead to it
            for folder in path.parents[:3]:
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
        return hashlib.sha256(content).hexdigest()

    def delete(self, owner: Inspection | Receipt) -> None:
        """Delete an inspection's photos."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder_of(owner))

    def delete_days_before(self, moment: datetime) -> None:
        """Delete earlier days whole, with the photos of uploads that a crash cut short."""
        for folder in self.folder.glob("????-??-??"):
            if folder.name < _day(moment):
                with suppress(FileNotFoundError):
                    shutil.rmtree(folder)

    def _folder_of(self, owner: Inspection | Receipt) -> Path:
        return self.folder / _day(owner.received_at) / owner.id


def _day(moment: datetime) -> str:
    return moment.astimezone(UTC).date().isoformat()
