"""From predictions and a policy to one verdict for each vehicle."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from ..core.errors import OrdinalRCNNError, first_few
from ..core.names import Manifest, ManifestRow, photo_name, vehicle_of
from ..core.predictions import Detection, PhotoPrediction, Predictions
from ..core.tables import fold
from .policy import Policy

Verdict = Literal["act", "retake", "review", "ok"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
"""In the order in which they are tried, which is also the order of urgency."""


@dataclass
class Vehicle:
    """A vehicle and what was predicted for its photos."""

    name: str
    photos: list[PhotoPrediction] = field(default_factory=list)
    listed: list[ManifestRow] = field(default_factory=list)
    """The manifest's rows for it."""
    absent: list[str] = field(default_factory=list)
    """Photos that the manifest lists and the predictions lack."""


@dataclass(frozen=True)
class Decision:
    """A verdict, with the photo and the regions in it that show the reason."""

    vehicle: Vehicle
    verdict: Verdict
    reason: str
    photo: PhotoPrediction | None = None
    regions: tuple[Detection, ...] = ()
    """The worst first."""


class _Finding(NamedTuple):
    photo: PhotoPrediction
    region: Detection


def gather_vehicles(
    predictions: Predictions, manifest: Manifest | None = None, patterns: Sequence[str] = ()
) -> tuple[list[Vehicle], list[str]]:
    """Put every photo under one vehicle; also return warnings.

    A photo's vehicle comes from the first of these that names one: the manifest, the patterns,
    its `group`, its folder. Any other photo is a vehicle of its own. Names that differ only in
    letter case or spacing are one vehicle.
    """
    vehicles: dict[str, Vehicle] = {}

    def vehicle(name: str) -> Vehicle:
        return vehicles.setdefault(fold(name), Vehicle(name))

    rows = _manifest_rows(predictions, manifest) if manifest else {}
    seen = {row.file_name for row in rows.values()}
    for row in (*manifest.rows, *manifest.photoless) if manifest else ():
        vehicle(row.vehicle).listed.append(row)
        if row.file_name and row.file_name not in seen:
            vehicle(row.vehicle).absent.append(row.file_name)

    # A photo that the manifest forgot still counts against the vehicle whose folder it lies in.
    own_names = {photo.file_name: _own_vehicle(photo, patterns) for photo in predictions.images}
    neighbours = defaultdict(set)
    for file_name, row in rows.items():
        neighbours[own_names[file_name]].add(row.vehicle)
    for photo in predictions.images:
        name = own_names[photo.file_name]
        if photo.file_name in rows:
            name = rows[photo.file_name].vehicle
        elif len(neighbours[name]) == 1:
            (name,) = neighbours[name]
        vehicle(name).photos.append(photo)

    unlisted = [name for name in own_names if name not in rows]
    notes = {
        "Photos that the manifest does not list go by their group, folder or name": (
            unlisted if manifest else []
        ),
        "Photos that no pattern matches go by their group, folder or name": [
            name for name in unlisted if patterns and not _matches(name, patterns)
        ],
        "Photos with no vehicle folder, pattern or manifest row are each judged alone": [
            name for name in unlisted if own_names[name] == photo_name(name)
        ],
    }
    return list(vehicles.values()), _counted(notes)


def decide(vehicles: Sequence[Vehicle], policy: Policy) -> list[Decision]:
    """Give each vehicle its verdict, most urgent first."""
    return sorted((decide_vehicle(vehicle, policy) for vehicle in vehicles), key=_urgency)


def decide_vehicle(vehicle: Vehicle, policy: Policy) -> Decision:
    """Give a vehicle the first of the `VERDICTS` that applies."""
    faults = list(_photo_faults(vehicle, policy))
    if findings := _findings(vehicle, policy, at_top=False):
        photo, worst = findings[0]
        reason = f"{policy.grades[worst.grade]} {worst.class_name} {_details(findings)}"
        if faults:
            reason += f"; also {faults[0][1]}"
        return Decision(vehicle, "act", reason, photo, _regions_in(photo, findings))
    if faults:
        reason = "; ".join(text for _, text in faults[:3])
        if len(faults) > 3:
            reason += f"; and {len(faults) - 3} more"
        return Decision(vehicle, "retake", reason, faults[0][0])
    if findings := _findings(vehicle, policy, at_top=True):
        photo, worst = findings[0]
        reason = (
            f"{worst.class_name} looks {policy.grades[worst.grade]} but could be "
            f"{policy.grades[top_grade(worst)]} {_details(findings)}"
        )
        return Decision(vehicle, "review", reason, photo, _regions_in(photo, findings))
    return Decision(vehicle, "ok", f"nothing to act on in {_count(len(vehicle.photos), 'photo')}")


def top_grade(region: Detection) -> int:
    """Return the highest grade that a region may have: the top of its interval, if it has one."""
    return max(region.grade, *region.grade_interval or (0, 0))


def area_share(photo: PhotoPrediction, region: Detection) -> float | None:
    """Return a region's share of its photo, or None if the photo's size is not given."""
    if not photo.width or not photo.height:
        return None
    return region.bbox[2] * region.bbox[3] / (photo.width * photo.height)


def blind_spots(predictions: Predictions, policy: Policy) -> list[str]:
    """Say what the verdicts cannot take into account."""
    regions = [region for photo in predictions.images for region in photo.detections]
    bare = sum(region.grade_interval is None for region in regions)
    notes = []
    if bare == len(regions) and not (predictions.model and predictions.model.calibration):
        notes.append(
            "The model is not calibrated, so `review` is off and a doubtful grade can pass as "
            "`ok`. Run `ordinal-rcnn calibrate` and predict again."
        )
    elif bare:
        notes.append(f"`review` is off for the {_count(bare, 'region')} with no grade interval.")
    read = [photo for photo in predictions.images if photo.error is None]
    listed = {
        f"Photos with no `{limit.measure}` in the predictions cannot be found too {limit.fault}": [
            photo.file_name for photo in read if getattr(photo, limit.measure) is None
        ]
        for limit in policy.photo_limits
        if not limit.stated
    }
    listed["Classes that no rule covers never change a verdict"] = [
        name
        for name in predictions.classes
        if all(rule.class_name not in (None, name) for rule in policy.rules)
    ]
    return notes + _counted(listed)


def _findings(vehicle: Vehicle, policy: Policy, at_top: bool) -> list[_Finding]:
    def grade(region: Detection) -> int:
        return top_grade(region) if at_top else region.grade

    findings = [
        _Finding(photo, region)
        for photo in vehicle.photos
        for region in photo.detections
        if any(
            region.score >= rule.min_score
            and rule.covers(region.class_name, grade(region), area_share(photo, region))
            for rule in policy.rules
        )
    ]
    return sorted(findings, key=lambda each: (-grade(each.region), -each.region.score))


def _photo_faults(vehicle: Vehicle, policy: Policy) -> Iterator[tuple[PhotoPrediction | None, str]]:
    """Yield each reason why the photos cannot clear the vehicle, with its photo."""
    for photo in vehicle.photos:
        if fault := _photo_fault(photo, policy):
            yield photo, f"{photo.file_name} {fault}"
    for file_name in vehicle.absent:
        yield None, f"{file_name} is in the manifest but not among the predicted photos"
    count = len(vehicle.photos)
    if count and not all(row.file_name for row in vehicle.listed):
        yield None, "one of its rows in the manifest has no photo"
    elif count < policy.min_photos and not vehicle.absent:
        text = f"only {count} of the {policy.min_photos} photos needed" if count else "no photos"
        yield None, text


def _photo_fault(photo: PhotoPrediction, policy: Policy) -> str | None:
    if photo.error is not None:
        return f"is unreadable ({photo.error or 'no reason given'})"
    if "detections" not in photo.model_fields_set:
        return "has no result (its `detections` are missing)"
    for measure, least, fault, stated in policy.photo_limits:
        value = getattr(photo, measure)
        if value is not None and value < least:
            return f"is too {fault} ({measure} {value:g}, needs {least:g})"
        if value is None and stated:
            return f"may be too {fault} (its {measure} was not measured)"
    return None


def _details(findings: Sequence[_Finding]) -> str:
    photo, worst = findings[0]
    area, others = area_share(photo, worst), len(findings) - 1
    size = "" if area is None else f", {_percent(area)} of the photo"
    more = f" and {_count(others, 'more region')}" if others else ""
    return f"(score {worst.score:.2f}{size}){more}"


def _percent(share: float) -> str:
    return "under 1%" if share < 0.01 else f"{min(share, 1):.0%}"


def _regions_in(photo: PhotoPrediction, findings: Sequence[_Finding]) -> tuple[Detection, ...]:
    return tuple(finding.region for finding in findings if finding.photo is photo)


def _urgency(decision: Decision) -> tuple[int, int, float, str]:
    grade, score = 0, 0.0
    if decision.regions:
        worst = decision.regions[0]
        grade, score = worst.grade if decision.verdict == "act" else top_grade(worst), worst.score
    return VERDICTS.index(decision.verdict), -grade, -score, fold(decision.vehicle.name)


def _matches(file_name: str, patterns: Sequence[str]) -> bool:
    name = photo_name(file_name)
    texts = (name.rpartition("/")[2], name)
    return any(re.search(pattern, text) for pattern in patterns for text in texts)


def _own_vehicle(photo: PhotoPrediction, patterns: Sequence[str]) -> str:
    name = photo_name(photo.file_name)
    if _matches(name, patterns):
        return vehicle_of(name, patterns)
    return (photo.group or "").strip() or name.rpartition("/")[0] or vehicle_of(name)


def _manifest_rows(predictions: Predictions, manifest: Manifest) -> dict[str, ManifestRow]:
    """Return the manifest's row for each predicted photo that has one."""
    if nameless := [row.file_name for row in manifest.rows if not row.vehicle]:
        raise OrdinalRCNNError(
            f"{manifest.path} gives no vehicle for {first_few(nameless)}. "
            "Fill in the `vehicle` column on every row."
        )
    rows: dict[str, ManifestRow] = {}
    owners: dict[str, str] = {}
    for photo in predictions.images:
        if row := manifest.find((predictions.root or Path()) / photo.file_name):
            rows[photo.file_name] = row
            if owners.setdefault(row.file_name, photo.file_name) != photo.file_name:
                raise OrdinalRCNNError(
                    f"{manifest.path} lists {row.file_name}, which could be "
                    f"{owners[row.file_name]} or {photo.file_name}. List both, with their folders."
                )
    if predictions.images and not rows:
        raise OrdinalRCNNError(
            f"{manifest.path} lists none of the predicted photos, such as "
            f"{predictions.images[0].file_name}. Give the manifest of this run."
        )
    return rows


def _counted(listed: dict[str, list[str]]) -> list[str]:
    return [
        f"{what} ({len(items)}): {first_few(items)}." for what, items in listed.items() if items
    ]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" + "s" * (number != 1)
