"""Checks on pairs of photos: leaks between splits, and copies whose labels disagree."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ...structures.grades import CLEAN, UNGRADED, level_names
from ...structures.records import Box, Region, Sample, Split
from ...structures.tables import fold
from ..copies import Fingerprint, Match, find_matches
from .findings import NOTICEABLE_DEGREES, Case, Shot
from .labels import describe, grades_differ, overlaps

_SAME_REGION_IOU = 0.5


def check_vehicles(shots: Sequence[Shot]) -> Iterator[Case]:
    """Find vehicles with photos in several splits."""
    places: dict[str, dict[str, list[Shot]]] = {}
    for shot in shots:
        if vehicle := shot.sample.vehicle:
            places.setdefault(fold(vehicle), {}).setdefault(shot.split, []).append(shot)
    for splits in places.values():
        if len(splits) > 1:
            counts = ", ".join(f"{len(photos)} in {name}" for name, photos in splits.items())
            examples = tuple(photos[0] for photos in splits.values())
            vehicle = examples[0].sample.group
            yield Case("vehicle_leak", f"photos of the vehicle {vehicle!r}: {counts}", examples)


def check_copies(
    shots: Sequence[Shot], prints: Sequence[Fingerprint], names: Split
) -> Iterator[Case]:
    """Find copies and look-alikes, the closest first. `names` gives the classes and grades."""
    matches = find_matches(prints, [shot.split for shot in shots])
    told = set()
    for match in sorted(matches, key=lambda match: -round(match.agreement, 2)):
        pair = first, second = shots[match.first], _turned(shots[match.second], match)
        vehicles = [shot.sample.vehicle for shot in pair]
        one_vehicle = vehicles[0] is not None and vehicles[0] == vehicles[1]
        if match.is_copy:
            yield from _conflicts(first, second, match, names)

        if match.is_copy and first.split != second.split:
            yield Case("copy_leak", _relation(match), pair)
        elif not one_vehicle and (match.is_copy or first.split != second.split):
            # Augmented copies would repeat one case many times over.
            kind = "copy_of_other_vehicle" if match.is_copy else "look_alike"
            key = kind, frozenset((shot.split, shot.sample.group) for shot in pair)
            if key not in told:
                told.add(key)
                yield Case(kind, _relation(match), pair)


def check_unlabelled(
    labelled: Sequence[tuple[Shot, Fingerprint]], unlabelled: Sequence[tuple[Shot, Fingerprint]]
) -> Iterator[Case]:
    """Find the unlabelled photos that copy a held-out photo or show its vehicle; each is a case's
    last shot. Where some split's name starts with `train`, all the others are held out.
    """
    held = [each for each in labelled if not each[0].split.startswith("train")]
    if not unlabelled or len(held) in (0, len(labelled)):
        return
    shots, prints = zip(*held, *unlabelled, strict=True)
    found = find_matches(prints, [index < len(held) for index in range(len(shots))])
    copies, twins = DisjointSet(range(len(shots))), {}
    for match in (match for match in found if match.is_copy):
        copies.merge(match.first, match.second)
        if match.first < len(held):
            twins[match.second] = match
    originals = {copies[index]: shot for index, (shot, _) in enumerate(held)}
    vehicles = {fold(shot.sample.group): shot for shot, _ in held if shot.sample.vehicle}
    for index, (shot, _) in enumerate(unlabelled, len(held)):
        if twin := twins.get(index):
            yield Case("unlabelled_leak", _relation(twin), (shots[twin.first], _turned(shot, twin)))
        elif original := originals.get(copies[index]):
            yield Case("unlabelled_leak", "a copy of its copy", (original, shot))
        elif other := vehicles.get(fold(shot.sample.vehicle or "")):
            yield Case(
                "unlabelled_leak", f"photos of the vehicle {other.sample.group!r}", (other, shot)
            )


def _turned(second: Shot, match: Match) -> Shot:
    return second._replace(angle=match.angle, mirrored=match.mirrored)


def _relation(match: Match) -> str:
    words = ["mirrored"] if match.mirrored else []
    if abs(match.angle) > NOTICEABLE_DEGREES:
        words.append(f"turned about {abs(match.angle):.0f} degrees")
    return ", ".join([*words, f"agreement {match.agreement:.2f}"])


def _conflicts(first: Shot, second: Shot, match: Match, names: Split) -> Iterator[Case]:
    ours, theirs = ([r for r in shot.sample.regions if not r.crowd] for shot in (first, second))
    levels = [shot.sample.level for shot in (first, second)]
    both_have_boxes = first.sample.regions and second.sample.regions
    both_stated = min(first.sample.stated_level, second.sample.stated_level) > UNGRADED
    is_comparable = CLEAN in levels or (
        UNGRADED not in levels and (both_stated or not both_have_boxes)
    )
    if levels[0] != levels[1] and is_comparable:
        words = [*level_names(names.grades), "not"]
        detail = "one is labelled {} and the other is {}".format(
            *(words[n] for n in sorted(levels, key=bool))
        )
        shots = first._replace(regions=tuple(ours)), second._replace(regions=tuple(theirs))
        yield Case("conflicting_grades", detail, shots)
        return
    moved = [_moved(region, first.sample, second.sample, match) for region in ours]
    for region, row in zip(ours, overlaps(moved, [r.bbox for r in theirs]), strict=True):
        twins = [
            other
            for other, overlap in zip(theirs, row, strict=True)
            if overlap >= _SAME_REGION_IOU and other.class_id == region.class_id
        ]
        if twins and all(grades_differ(region, twin) for twin in twins):
            detail = f"{describe(region, names)} against {describe(twins[0], names)}"
            shots = first._replace(regions=(region,)), second._replace(regions=(twins[0],))
            yield Case("conflicting_grades", detail, shots)


def _moved(region: Region, source: Sample, target: Sample, match: Match) -> Box:
    """Return where a box of one photo lies in its copy."""
    x, y, width, height = region.bbox
    corners = np.array([(x, y), (x + width, y), (x, y + height), (x + width, y + height)])
    corners = match.move(corners / (source.width, source.height)).clip(0, 1)
    corners *= (target.width, target.height)
    (left, top), (right, bottom) = corners.min(axis=0), corners.max(axis=0)
    return left, top, right - left, bottom - top
