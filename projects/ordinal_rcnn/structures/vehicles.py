"""The manifest, and which vehicle each photo shows. Every command uses the same rules.

A photo's vehicle is the first of these that gives one:

1. its row in the manifest;
2. the `vehicle` in its labels;
3. the vehicle that the manifest gives its neighbours, if they all have the same one. Neighbours
   are photos that rules 4 to 7 would put with it, from the closest folder outwards;
4. the first `--group` pattern that is found in its name;
5. the vehicle recorded for it earlier, as in a predictions file;
6. its top folder;
7. the stem before `.rf.`, which Roboflow's augmented copies of one photo share.

Otherwise the photo stands alone, and its own name serves as its vehicle. Vehicle names that differ
only in letter case, spacing or Unicode form are one vehicle.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .errors import OrdinalRCNNError
from .names import PhotoIndex, is_outside, photo_name
from .predictions import Predictions
from .storage import PathLike, as_path
from .tables import fold, read_table, tidy
from .wording import warnings_of


def name_key(name: str) -> str:
    """Return the key of a vehicle's or a rental's name, under which `Van 7` is `van7`."""
    plain = re.sub(r"[\u2010-\u2015\u2212]", "-", fold(name))  # phones and editors swap dashes
    return re.sub(r"[\s\u200b-\u200f\u2060\ufeff]", "", plain)


@dataclass(frozen=True, slots=True)
class ManifestRow:
    """One row of a manifest. Either `file_name` or `vehicle` may be empty, but not both."""

    file_name: str
    vehicle: str
    columns: Mapping[str, str]
    """The other columns, under their names in lower case."""

    @property
    def display_name(self) -> str:
        """The photo's name, or a placeholder for a vehicle that is listed without a photo."""
        return self.file_name or f"{self.vehicle} (no photo)"


class Manifest:
    """A table of photos: `file_name`, and optionally `vehicle` and any other columns.

    Attributes:
        rows: the rows that name a photo, in the table's order.
        photoless: the rows that name only a vehicle.
    """

    def __init__(self, path: Path, rows: Collection[ManifestRow]) -> None:
        self.path = path
        self.rows = tuple(row for row in rows if row.file_name)
        self.photoless = tuple(row for row in rows if not row.file_name)

    def match(self, names: Collection[str], root: PathLike | None = None) -> dict[str, ManifestRow]:
        """Return the row of each photo that has one. A row that fits two photos is refused."""
        known, rows = set(names), {}
        for row in self.rows:
            reference = row.file_name
            if reference.startswith("../") and reference not in known:
                reference = photo_name(os.path.normpath(self.path.absolute().parent / reference))
            rows[reference] = row
        pairs = PhotoIndex(names, root).match(rows, self.path)
        return {name: rows[reference] for reference, name in pairs.items()}


def read_manifest(path: PathLike, encoding: str = "utf-8-sig") -> Manifest:
    """Read a manifest. Values that differ only in letter case take their first spelling."""
    table = read_table(path, ["file_name"], encoding)
    name_column, vehicle_column = table.column("file_name") or "", table.column("vehicle") or ""
    naming = (vehicle_column, table.column("rental"))
    spellings: dict[tuple[str, str], str] = {}
    rows: dict[str, ManifestRow] = {}
    for line, cells in table.rows:
        name = photo_name(cells[name_column])
        values = {}
        for column in table.header:
            if column != name_column:
                key = name_key if column in naming else fold
                cell = cells[column]
                values[column] = spellings.setdefault((column, key(cell)), tidy(cell))
        vehicle = values.pop(vehicle_column, "")
        if not (name or vehicle):
            raise OrdinalRCNNError(f"{path}, line {line}: file_name is empty. Fill it in.")
        row = ManifestRow(name, vehicle, {fold(column): cell for column, cell in values.items()})
        earlier = rows.setdefault(row.display_name, row)
        if name and earlier != row:
            raise OrdinalRCNNError(
                f"{path}, line {line}: {name} is listed again with other values. Keep one row, "
                "or, for two photos of one name, put each one's folder before it."
            )
    return Manifest(as_path(path), rows.values())


def check_patterns(patterns: Sequence[str]) -> None:
    """Refuse a `--group` pattern that is not a regular expression."""
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise OrdinalRCNNError(
                f"--group {pattern} is not a regular expression: {error}. Correct it."
            ) from None


def vehicle_of(name: str, patterns: Sequence[str] = (), by_folder: bool = True) -> str:
    """Return the vehicle that a photo's name alone gives: rules 4, 6 and 7, or else the name."""
    if vehicle := _match_pattern(name, patterns):
        return vehicle
    folder, _, base = name.rpartition("/")
    if by_folder and "/" in name:
        return folder if is_outside(name) else name.partition("/")[0]
    stem, marker, _ = base.partition(".rf.")
    return stem if marker and stem else name


def _match_pattern(name: str, patterns: Sequence[str]) -> str:
    """Return the capture groups (or whole match) of the first pattern in the base name or path."""
    for pattern in patterns:
        if match := re.search(pattern, name.rpartition("/")[2]) or re.search(pattern, name):
            return "-".join(filter(None, match.groups())) or match[0]
    return ""


def _folders_above(name: str) -> list[str]:
    """Return `a/b` and `a` for the name `a/b/c`."""
    parts = name.split("/")
    return ["/".join(parts[:end]) for end in range(len(parts) - 1, 0, -1)]


@dataclass(frozen=True)
class VehicleAssignment:
    """The vehicles of some photos. The dictionaries are keyed by photo name."""

    vehicles: dict[str, str]
    columns: dict[str, dict[str, str]]
    """Each photo's own columns, with the manifest's over them."""
    rows: dict[str, ManifestRow]
    """The manifest's row of each photo that has one."""
    absent: list[ManifestRow]
    """The manifest's rows that match none of the photos, each with its `vehicle` filled in."""
    warnings: list[str]


def assign_vehicles(
    names: Collection[str],
    *,
    root: PathLike | None = None,
    manifest: Manifest | None = None,
    patterns: Sequence[str] = (),
    stated: Mapping[str, str | None] | None = None,
    recorded: Mapping[str, str | None] | None = None,
    columns: Mapping[str, Mapping[str, str]] | None = None,
    by_folder: bool = True,
) -> VehicleAssignment:
    """Give every photo its vehicle and columns, by the rules at the top of this module.

    Args:
        names: the photos' names, relative to `root`.
        stated: by photo, the vehicle in its labels (rule 2).
        recorded: by photo, the vehicle that was found earlier (rule 5).
        columns: by photo, the columns that it already has.
        by_folder: False to skip rule 6, where folders are not vehicles but, for example, grades.
    """
    check_patterns(patterns)
    rows, absent = {}, []
    if manifest:
        rows = manifest.match(names, root)
        matched = {row.file_name for row in rows.values()}
        absent = [row for row in manifest.rows if row.file_name not in matched]
        absent += manifest.photoless
    rules = _Rules(names, patterns, stated or {}, recorded or {}, by_folder)
    rules.add_manifest(rows, absent)

    vehicles = {name: rules.vehicle(name) for name in names}
    absent = [
        replace(row, vehicle=rules.spelling(row.vehicle or rules.vehicle(row.file_name)))
        for row in absent
    ]
    merged = {name: dict((columns or {}).get(name, {})) for name in names}
    for name, row in rows.items():
        merged[name].update(row.columns)
    result = VehicleAssignment(vehicles, merged, rows, absent, [])
    return replace(result, warnings=rules.warnings(result, manifest is not None))


def assign_prediction_vehicles(
    predictions: Predictions, manifest: Manifest | None = None, patterns: Sequence[str] = ()
) -> VehicleAssignment:
    """Give predicted photos their vehicles and columns. The keys are each photo's `file_name`."""
    names = {photo.file_name: photo_name(photo.file_name) for photo in predictions.images}
    found = assign_vehicles(
        list(names.values()),
        root=predictions.root,
        manifest=manifest,
        patterns=patterns,
        recorded={names[photo.file_name]: photo.group for photo in predictions.images},
        columns={names[photo.file_name]: photo.columns for photo in predictions.images},
    )
    return replace(
        found,
        vehicles={stored: found.vehicles[name] for stored, name in names.items()},
        columns={stored: found.columns[name] for stored, name in names.items()},
        rows={stored: found.rows[name] for stored, name in names.items() if name in found.rows},
    )


class _Rules:
    """The rules at the top of this module, for one set of photos."""

    def __init__(
        self,
        names: Iterable[str],
        patterns: Sequence[str],
        stated: Mapping[str, str | None],
        recorded: Mapping[str, str | None],
        by_folder: bool,
    ) -> None:
        self._patterns, self._stated, self._recorded = patterns, stated, recorded
        self._by_folder = by_folder
        self._outside_folders = {name.rpartition("/")[0] for name in names if is_outside(name)}
        self._listed: dict[str, str] = {}
        self._listed_near: dict[str, set[str]] = defaultdict(set)
        self._spellings: dict[str, str] = {}

    def add_manifest(self, rows: Mapping[str, ManifestRow], absent: Iterable[ManifestRow]) -> None:
        """Record the vehicles that the manifest gives to photos, present or absent."""
        self._listed = {name: row.vehicle for name, row in rows.items() if row.vehicle}
        self._spellings = {name_key(vehicle): vehicle for vehicle in self._listed.values()}
        missing = {row.file_name: row.vehicle for row in absent if row.file_name and row.vehicle}
        for name, vehicle in (*self._listed.items(), *missing.items()):
            for neighbourhood in self._neighbourhoods(name):
                self._listed_near[neighbourhood].add(vehicle)

    def vehicle(self, name: str) -> str:
        """Return a photo's vehicle."""
        if name in self._listed:
            return self._listed[name]
        vehicle = (
            tidy(self._stated.get(name) or "")
            or self._of_neighbours(name)
            or self._of_pattern_or_record(name)
            or self._of_path(name)
        )
        # Two photos that stand alone stay apart, even if their names differ only in letter case.
        return name if vehicle == name else self.spelling(vehicle)

    def spelling(self, vehicle: str) -> str:
        """Return the manifest's spelling of a vehicle, or else the first that was met."""
        return self._spellings.setdefault(name_key(vehicle), vehicle)

    def _of_neighbours(self, name: str) -> str:
        for neighbourhood in self._neighbourhoods(name):
            if vehicles := self._listed_near.get(neighbourhood):
                return next(iter(vehicles)) if len(vehicles) == 1 else ""
        return ""

    def _neighbourhoods(self, name: str) -> list[str]:
        """Return the keys that a photo shares with its neighbours, the closest first."""
        if vehicle := tidy(self._stated.get(name) or "") or self._of_pattern_or_record(name):
            return [name_key(vehicle)]
        if self._by_folder and "/" in name:
            return [name_key(folder) for folder in _folders_above(name)]
        return [name_key(vehicle_of(name, by_folder=False))]

    def _of_pattern_or_record(self, name: str) -> str:
        recorded = tidy(self._recorded.get(name) or "")
        # `predict` also records a mere top folder, which must not hide the closer folders.
        if recorded == tidy(vehicle_of(name, by_folder=self._by_folder)):
            recorded = ""
        return _match_pattern(name, self._patterns) or recorded

    def _of_path(self, name: str) -> str:
        # A photo outside the root has no top folder. The outermost that holds a photo serves.
        if self._by_folder and is_outside(name):
            for folder in reversed(_folders_above(name)):
                if folder and folder in self._outside_folders:
                    return folder
        return vehicle_of(name, by_folder=self._by_folder)

    def warnings(self, found: VehicleAssignment, has_manifest: bool) -> list[str]:
        """Warn of photos that the manifest or the patterns missed, and of doubtful top folders."""
        unlisted, blank, unmatched = [], [], []
        with_photos, with_subfolders = set(), set()
        for name, vehicle in found.vehicles.items():
            if name in self._listed or self._stated.get(name):
                continue
            if has_manifest and name not in found.rows:
                unlisted.append(name)
            elif self._listed:
                blank.append(name)
            if self._patterns and not _match_pattern(name, self._patterns):
                unmatched.append(name)
            if self._by_folder and "/" in name and not self._of_pattern_or_record(name):
                top, second, *deeper = name.split("/")
                is_rental = second == found.columns[name].get("rental")
                if not deeper:
                    with_photos.add(top)
                elif vehicle == top and not is_rental:
                    with_subfolders.add(top)
        fallback = "go by their group, folder or name"
        too_deep = (
            "Folders that hold only subfolders count as one vehicle each; if the vehicles lie "
            "deeper, give their parent folder, or a pattern such as --group '^[^/]+/([^/]+)/'"
        )
        return warnings_of(
            {
                f"Photos that the manifest does not list {fallback}": unlisted,
                f"Photos to which the manifest gives no `vehicle` {fallback}": blank,
                f"Photos that no pattern matches {fallback}": unmatched,
                too_deep: sorted(with_subfolders - with_photos),
            }
        )
