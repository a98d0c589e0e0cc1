"""Which vehicle a photo shows: the same in every command."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from .errors import OrdinalRCNNError
from .manifest import Manifest, ManifestRow
from .names import is_outside
from .storage import PathLike
from .tables import fold, tidy
from .wording import warnings_of


def check_patterns(patterns: Sequence[str]) -> None:
    """Refuse a `--group` pattern that is not a regular expression."""
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise OrdinalRCNNError(
                f"--group {pattern} is not a regular expression: {error}. Correct it."
            ) from None


def vehicle_of(key: str, patterns: Sequence[str] = (), by_folder: bool = True) -> str:
    """Return the vehicle that a photo's key gives by itself.

    The first pattern found in the base name, or else in the whole key, gives its capture groups
    (or all that it matched). Failing that it is the top folder, then the stem before `.rf.` that
    Roboflow's copies of one photo share. Any other photo stands alone under its own key.
    """
    if vehicle := _by_pattern(key, patterns):
        return vehicle
    if by_folder and "/" in key:
        return key.rpartition("/")[0] if is_outside(key) else key.partition("/")[0]
    stem, roboflow, _ = key.rpartition("/")[2].partition(".rf.")
    return stem if roboflow and stem else key


def _folders(key: str) -> list[str]:
    """Return `a/b` and `a` for the key `a/b/c`."""
    parts = key.split("/")
    return ["/".join(parts[:end]) for end in range(len(parts) - 1, 0, -1)]


def _by_pattern(key: str, patterns: Sequence[str]) -> str:
    for pattern in patterns:
        if match := re.search(pattern, key.rpartition("/")[2]) or re.search(pattern, key):
            return "-".join(filter(None, match.groups())) or match[0]
    return ""


@dataclass
class PhotoVehicles:
    """The vehicles of some photos. Each dictionary goes by the photos' keys."""

    vehicles: dict[str, str] = field(default_factory=dict)
    """Every photo's vehicle; that of a photo that stands alone is its own key."""
    rows: dict[str, ManifestRow] = field(default_factory=dict)
    absent: list[ManifestRow] = field(default_factory=list)
    """The manifest's rows that name none of the photos. Each has its `vehicle` filled in."""
    notes: list[str] = field(default_factory=list)

    @cached_property
    def columns(self) -> dict[str, dict[str, str]]:
        """Every photo's other columns in the manifest."""
        rows = self.rows
        return {key: dict(rows[key].columns) if key in rows else {} for key in self.vehicles}


def assign_vehicles(
    keys: Iterable[str],
    *,
    root: PathLike | None = None,
    manifest: Manifest | None = None,
    patterns: Sequence[str] = (),
    stated: Mapping[str, str | None] | None = None,
    recorded: Mapping[str, str | None] | None = None,
    by_folder: bool = True,
    nested: Container[str] = (),
) -> PhotoVehicles:
    """Give every photo its vehicle.

    It comes from the first of these that names one: the manifest, `stated`, a pattern, `recorded`
    and the rest of `vehicle_of`. A photo that the manifest forgot joins the vehicle of the listed
    photos that it would otherwise go with. Names that differ only in letter case or spacing are
    one vehicle.

    Args:
        root: the folder that the keys are relative to.
        stated: the vehicles that labels give.
        recorded: the vehicles that a predictions file holds.
        by_folder: False where folders are not vehicles but, for example, grades.
        nested: the photos whose subfolder is known not to be a vehicle, which need no warning.
    """
    check_patterns(patterns)
    keys, stated, recorded = list(keys), stated or {}, recorded or {}
    result = PhotoVehicles(rows=manifest.match(keys, root) if manifest else {})
    listed = {key: row.vehicle for key, row in result.rows.items() if row.vehicle}
    used = {row.file_name for row in result.rows.values()}
    rows = (*manifest.rows, *manifest.photoless) if manifest else ()
    absent = [row for row in rows if row.file_name not in used]

    def named(key: str) -> str:
        kept = tidy(recorded.get(key) or "")
        kept = "" if kept == tidy(vehicle_of(key, (), by_folder)) else kept
        return tidy(stated.get(key) or "") or _by_pattern(key, patterns) or kept

    def circles(key: str) -> list[str]:
        """The names under which a photo meets others, the closest first."""
        if name := named(key):
            return [fold(name)]
        folders = _folders(key) if by_folder else []
        return [fold(name) for name in folders or [vehicle_of(key, (), False)]]

    neighbours = defaultdict(set)
    for key, vehicle in (*listed.items(), *((row.file_name, row.vehicle) for row in absent)):
        for circle in circles(key) if key and vehicle else ():
            neighbours[circle].add(vehicle)
    spellings = {fold(vehicle): vehicle for vehicle in listed.values()}

    # Keys that leave the root have no top folder; the outermost that holds a photo stands in.
    holders = {key.rpartition("/")[0] for key in keys if by_folder and is_outside(key)}

    def own(key: str) -> str:
        outer = [each for each in _folders(key) if each in holders] if holders else []
        return named(key) or (outer[-1] if outer else vehicle_of(key, (), by_folder))

    def unlisted(key: str) -> str:
        near = next((neighbours[each] for each in circles(key) if each in neighbours), set())
        name = next(iter(near)) if len(near) == 1 and not stated.get(key) else own(key)
        return key if name == key else spellings.setdefault(fold(name), name)

    result.vehicles = {key: listed.get(key) or unlisted(key) for key in keys}
    for row in absent:
        name = row.vehicle or unlisted(row.file_name)
        name = spellings.setdefault(fold(name), name)
        result.absent.append(ManifestRow(row.file_name, name, row.columns))

    left = [key for key in keys if key not in listed and not stated.get(key)]
    in_folders = [key for key in left if by_folder and "/" in key and not named(key)]
    shallow = {key.partition("/")[0] for key in in_folders if key.count("/") == 1}
    doubtful = [key for key in in_folders if key not in nested]
    deep = {vehicle for key in doubtful if (vehicle := result.vehicles[key]) == key.split("/")[0]}
    notes = {
        "Photos that the manifest does not list go by their group, folder or name": [
            key for key in left if manifest and key not in result.rows
        ],
        "Photos to which the manifest gives no `vehicle` go by their group, folder or name": [
            key for key in left if key in result.rows and listed
        ],
        "Photos that no pattern matches go by their group, folder or name": [
            key for key in left if patterns and not _by_pattern(key, patterns)
        ],
        "Folders that hold only subfolders count as one vehicle each; if the vehicles lie deeper, "
        "give their parent folder, or a pattern such as --group '^[^/]+/([^/]+)/'": sorted(
            deep - shallow
        ),
    }
    result.notes = warnings_of(notes)
    return result
