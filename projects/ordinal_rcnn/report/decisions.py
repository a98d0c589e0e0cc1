"""The depot's outputs: `decisions.csv` and a page that lists the vehicles by urgency."""

import logging
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tqdm import tqdm

from ..core.errors import first_few
from ..core.files import write_csv
from ..core.photos import PhotoError, locate_photo
from ..core.policy import Policy
from ..core.predictions import Predictions
from ..decisions import VERDICTS, Decision, Vehicle
from ..drawing import Mark, draw_marks, open_photo
from .page import image_uri, write_page

logger = logging.getLogger(__name__)

DEFAULT_MAX_PICTURES = 500

_PICTURE_SIDE = 400


def write_table(
    path: Path, decisions: Sequence[Decision], truths: Mapping[str, str] | None = None
) -> None:
    """Write `decisions.csv`. `truths` adds a column with what the labels say of each vehicle."""
    rows = (
        [
            each.vehicle.name,
            each.verdict,
            priority,
            each.reason,
            each.photo.file_name if each.photo else "",
            *([truths[each.vehicle.name]] if truths else []),
        ]
        for priority, each in enumerate(decisions, 1)
    )
    header = ["vehicle", "verdict", "priority", "reason", "photo", *(["truth"] if truths else [])]
    write_csv(path, header, rows)


def write_depot_page(
    path: Path,
    decisions: Sequence[Decision],
    predictions: Predictions,
    policy: Policy,
    *,
    notes: Sequence[str] = (),
    check: Mapping[str, Any] | None = None,
    max_pictures: int = DEFAULT_MAX_PICTURES,
) -> None:
    """Write the page.

    Args:
        notes: warnings to show above the list.
        check: the comparison with the truth, as in `decision_scores.json`.
        max_pictures: only so many of the most urgent vehicles get a picture. All get a link.
    """
    root = predictions.root
    pictures = _pictures(decisions, root, len(policy.grades), max_pictures) if root else {}
    folder = root and Path(os.path.relpath(root, path.resolve().parent)).as_posix()
    sections: dict[str, list[dict[str, Any]]] = {verdict: [] for verdict in VERDICTS}
    for index, each in enumerate(decisions):
        photo = each.photo and each.photo.file_name
        sections[each.verdict].append(
            {
                "priority": index + 1,
                "vehicle": each.vehicle.name,
                "details": _details(each.vehicle),
                "reason": each.reason,
                "photo": photo,
                "link": quote(f"./{folder}/{photo}") if folder and photo else None,
                "picture": pictures.get(index),
            }
        )
    write_page(
        path,
        "decisions.html",
        sections=sections,
        vehicles=len(decisions),
        photos=len(predictions.images),
        written=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        model=predictions.model and predictions.model.file,
        policy=policy,
        notes=notes,
        check=check,
        picture_limit=max_pictures if root and len(_shown(decisions)) > max_pictures else None,
    )


def _shown(decisions: Sequence[Decision]) -> list[int]:
    return [at for at, each in enumerate(decisions) if each.photo and each.photo.error is None]


def _pictures(
    decisions: Sequence[Decision], root: Path, grade_count: int, limit: int
) -> dict[int, str | None]:
    """Return the pictures of the most urgent decisions, by index."""
    lost = []

    def picture(index: int) -> str | None:
        decision = decisions[index]
        assert decision.photo is not None
        file = locate_photo(root, decision.photo.file_name)
        try:
            photo = open_photo(file, _PICTURE_SIDE, _PICTURE_SIDE)
        except PhotoError:
            lost.append(decision.photo.file_name)
            return None
        marks = [Mark(region.bbox, region.grade) for region in reversed(decision.regions)]
        return image_uri(draw_marks(photo, marks, grade_count), quality=70)

    indices = _shown(decisions)[:limit]
    with ThreadPoolExecutor() as pool:
        drawn = tqdm(pool.map(picture, indices), total=len(indices), leave=False, disable=None)
        pictures = dict(zip(indices, drawn, strict=True))
    if lost:
        logger.warning(
            "The page has no picture of photos that cannot be read under %s (%d): %s. "
            "If they have moved, pass --images.",
            root,
            len(lost),
            first_few(sorted(lost)),
        )
    return pictures


def _details(vehicle: Vehicle) -> str:
    """Return the manifest's values that all the vehicle's rows share, such as its site."""
    first = vehicle.listed[0].columns if vehicle.listed else {}
    return " · ".join(
        f"{column}: {value}"
        for column, value in first.items()
        if value and all(row.columns[column] == value for row in vehicle.listed)
    )
