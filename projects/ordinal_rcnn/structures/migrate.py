"""Turns what an earlier release stored into today's form, as it is loaded.

No other module knows of earlier formats, and only today's is written. Each function takes a
file's contents as plain dictionaries, and leaves what is malformed for validation to refuse.
The service's tables are migrated by Alembic, from `fleet/service/migrations`.
"""

from typing import Any

import yaml

from .errors import OrdinalRCNNError

FORMAT_VERSION = 3
"""Of model cards and predictions files."""

# Formats 1 and 2 told these cases from the others by their wording alone.
_EMPTY_FOLDER_REASON = "it is an empty folder"
_MISSING_PHOTO_ERRORS = (
    "No such file or directory",
    "its row in the manifest has no file_name",
    "it is in the manifest but not among the predicted photos",
)


def upgrade_card(card: dict[str, Any], source: object) -> dict[str, Any]:
    """Return a model card in today's form."""
    if not _is_old(card, source):
        return card
    card = card | {"format_version": FORMAT_VERSION}
    if "ungraded_classes" not in card and not card.get("whole_photo"):
        # Format 1 lacks this key, but its config counts the graded boxes of each class.
        head = yaml.safe_load(card["config"])["MODEL"]["ORDINAL_HEAD"]
        counts = zip(card["classes"], head["GRADE_COUNTS"], strict=False)
        card["ungraded_classes"] = [name for name, row in counts if not any(row)]
    return card


def upgrade_predictions(predictions: dict[str, Any], source: object) -> dict[str, Any]:
    """Bring the contents of a predictions file to today's form, in place, and return them."""
    if _is_old(predictions, source):
        for skipped in _records(predictions, "passed_over"):
            if skipped.get("reason") == _EMPTY_FOLDER_REASON:
                skipped["code"] = "empty_folder"
        for photo in _records(predictions, "images"):
            photo.update(upgrade_photo(photo))
        predictions["format_version"] = FORMAT_VERSION
    return predictions


def upgrade_photo(photo: dict[str, Any]) -> dict[str, Any]:
    """Return a photo's prediction in today's form. The service stores these with no version."""
    if photo.get("error") in _MISSING_PHOTO_ERRORS:
        return photo | {"error_code": "missing"}
    return photo


def _is_old(stored: dict[str, Any], source: object) -> bool:
    """Tell whether a file is from an earlier release, and refuse one from a later release."""
    version = stored.get("format_version", 1)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise OrdinalRCNNError(
            f"{source} has format_version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade Ordinal R-CNN."
        )
    return isinstance(version, int) and version < FORMAT_VERSION


def _records(stored: dict[str, Any], key: str) -> list[dict[str, Any]]:
    records = stored.get(key)
    return [each for each in records if isinstance(each, dict)] if isinstance(records, list) else []
