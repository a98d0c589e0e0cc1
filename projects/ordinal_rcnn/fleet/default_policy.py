"""The policy that applies when none is given, and its copy on disk for users to edit."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from ..datasets.grade_words import check_grade_order, lowest_dirty_grade
from ..structures.predictions import Predictions
from ..structures.storage import PathLike, as_path, reaching, read_text, write_text
from .rules import grades_photos, grades_regions

POLICY_NAME = "policy.yaml"

_MIN_SCORE = 0.5
_INTRODUCTION = """\
# Edit this file to change the verdicts. Later runs into this folder then use it, and never replace
# it. Elsewhere, give it as --policy. docs/decisions.md describes every key.
"""


def action_grade(grades: Sequence[str]) -> int:
    """Return the grade from which the default acts: the middle dirty one, or the lower of two."""
    return (lowest_dirty_grade(grades) + len(grades) - 1) // 2


def default_policy(header: Predictions) -> dict[str, Any]:
    """Return the contents of a model's default policy."""
    check_grade_order(header.grades, "The model", "Train it again with the grades lowest first.")
    rules: list[dict[str, Any]] = []
    if grades_photos(header) or grades_regions(header) or not header.classes:
        grade = header.grades[action_grade(header.grades)]
        rules.append({"overall_at_least": grade, "min_score": _MIN_SCORE})
    if not grades_photos(header):
        # A photo's grade then comes from its graded boxes, and knows nothing of these classes.
        rules += [{"class": name, "min_score": _MIN_SCORE} for name in header.ungraded_classes]
    return {"min_photos": 1, "rules": rules}


def save_default_policy(folder: PathLike, header: Predictions) -> Path:
    """Write the default policy into a folder, unless an edited one is there. Return its path."""
    path = as_path(folder) / POLICY_NAME
    if edited_policy(folder) is None:
        keys = yaml.safe_dump(default_policy(header), allow_unicode=True, sort_keys=False)
        body = _INTRODUCTION + keys
        with reaching(path, "write"):
            write_text(path, f"{_first_line(body)}\n{body}")
    return path


def edited_policy(folder: PathLike) -> Path | None:
    """Return the path of a folder's policy, if it has one that a user wrote or changed."""
    path = as_path(folder) / POLICY_NAME
    with reaching(path):
        if not path.exists():
            return None
    first_line, _, body = read_text(path).partition("\n")
    return None if first_line == _first_line(body) else path


def _first_line(body: str) -> str:
    """Return a comment whose checksum tells an untouched default, of any model, from an edit."""
    checksum = hashlib.sha256(body.encode()).hexdigest()[:8]
    return f"# Ordinal R-CNN's default policy ({checksum})."
