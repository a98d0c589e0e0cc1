"""The guard of a command that fills a folder of its own."""

from pathlib import Path

from ...structures.errors import OrdinalRCNNError
from ...structures.storage import LOCK_NAME


def require_new_folder(output: Path) -> None:
    """Refuse a path at which there is anything but an empty folder."""
    if output.exists() and (output.is_file() or set(output.iterdir()) - {output / LOCK_NAME}):
        raise OrdinalRCNNError(f"{output} holds other files. Give a new or empty folder.")
