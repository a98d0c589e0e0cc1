"""The depot's outputs: `decisions.csv` and a page that lists the vehicles by urgency."""

import logging
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from PIL import Image, ImageDraw
from tqdm import tqdm

from ..core.errors import first_few
from ..core.photos import Photo, PhotoError, locate_photo
from ..core.predictions import Detection, Predictions
from ..core.storage import write_csv
from ..decisions.policy import Policy
from ..decisions.verdicts import VERDICTS, Decision, Vehicle
from .drawing import open_photo
from .page import image_uri, write_page

logger = logging.getLogger(__name__)

DEFAULT_MAX_PICTURES = 300

_PICTURE_SIDE = 320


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
        max_pictures: only so many vehicles of each verdict get a picture. All get a link.
    """
    root = predictions.root
    readable: dict[str, list[int]] = {verdict: [] for verdict in VERDICTS}
    for index, each in enumerate(decisions):
        if root and each.photo and each.photo.error is None:
            readable[each.verdict].append(index)
    chosen = [index for indices in readable.values() for index in indices[:max_pictures]]
    pictures = _pictures(decisions, chosen, root) if root else {}
    folder = path.resolve().parent
    sections: dict[str, list[dict[str, Any]]] = {verdict: [] for verdict in VERDICTS}
    for index, each in enumerate(decisions):
        photo = each.photo
        file = locate_photo(root, photo.file_name) if root and photo and not photo.error else None
        sections[each.verdict].append(
            {
                "priority": index + 1,
                "vehicle": each.vehicle.name,
                "details": _details(each.vehicle),
                "reason": each.reason,
                "photo": photo and photo.file_name,
                "link": file and _link(file, folder),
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
        picture_limit=max_pictures if len(chosen) < sum(map(len, readable.values())) else None,
    )


def _link(file: Path, folder: Path) -> str:
    return quote(Path(os.path.relpath(file, folder)).as_posix())


def _pictures(
    decisions: Sequence[Decision], indices: Sequence[int], root: Path
) -> dict[int, str | None]:
    """Return the pictures of some decisions, by index."""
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
        return image_uri(_framed(photo, decision.regions), quality=70)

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


def _framed(photo: Photo, regions: Sequence[Detection]) -> Image.Image:
    """Frame regions from outside, boldly enough for a speck to show in a small grey print."""
    draw = ImageDraw.Draw(photo.image)
    scale = np.tile(np.divide(photo.image.size, (photo.width, photo.height)), 2)
    for x, y, width, height in (region.bbox for region in regions):
        box = np.array([x, y, x + width, y + height]) * scale
        for margin, color, line in ((8, "black", 7), (6, "yellow", 3)):
            frame = (box + margin * np.array([-1, -1, 1, 1])).clip(0, np.tile(photo.image.size, 2))
            draw.rectangle(frame.tolist(), outline=color, width=line)
    return photo.image


def _details(vehicle: Vehicle) -> str:
    """Return the manifest's values that all the vehicle's rows share, such as its site."""
    first = vehicle.listed[0].columns if vehicle.listed else {}
    return " · ".join(
        f"{column}: {value}"
        for column, value in first.items()
        if value and all(row.columns[column] == value for row in vehicle.listed)
    )
