"""Which photo a name means, and which vehicle a photo shows: the same in every command."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from .errors import OrdinalRCNNError, first_few
from .storage import PathLike, as_path
from .tables import fold, read_table, tidy

_START = re.compile(r"\w{2,}:///?|[A-Za-z]:/|/|")
_NOT_UTF8 = re.compile("[\udc80-\udcff]+")


def photo_name(text: PathLike) -> str:
    """Return a photo's key: its path in NFC, with forward slashes and no `./`.

    Bytes that are not UTF-8 are spelled as in a URL, `%C2%F7.jpg`, so that any file can hold them.
    """
    text = _NOT_UTF8.sub(lambda run: quote(run[0], errors="surrogateescape"), str(text))
    text = unicodedata.normalize("NFC", text).strip().replace("\\", "/")
    start = _start(text)
    return start + "/".join(part for part in text[len(start) :].split("/") if part not in ("", "."))


def is_outside(name: str) -> bool:
    """Tell whether a key leaves the folder that it is relative to."""
    return bool(_start(name)) or name.startswith("../")


def _start(name: str) -> str:
    """Return the `/`, drive or URL scheme that an absolute name starts with."""
    return _START.findall(name[:32])[0]


def path_endings(name: str) -> list[str]:
    """Return `a/b/c`, `b/c` and `c` for the path `a/b/c`."""
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class PhotoIndex:
    """Finds the photo that a label, a manifest's row or a prediction names.

    The closest fit wins: the key itself; the key but for letter case or its extension; a key with
    more folders in front; a key with fewer. Folders that disagree never match.

    Args:
        keys: the photos' keys, from `photo_name`.
        root: the folder that they are relative to. Give it for names written for these photos,
            where `van8/a.jpg` cannot be the `a.jpg` in `van7`. Leave it out for names written on
            another machine, whose folders mean nothing here.
    """

    def __init__(self, keys: Iterable[str], root: PathLike | None = None) -> None:
        self._keys = dict.fromkeys(keys)
        place = "" if root is None else photo_name(as_path(root).absolute()).casefold()
        self._roots = [f"{ending.rstrip('/')}/" for ending in path_endings(place) if ending]

    def find(self, name: str, source: object) -> str | None:
        """Return the key of the photo that a name in the file `source` means, if it is here."""
        fits = self._fits(photo_name(name))[1]
        if len(fits) > 1:
            raise _fits_two(source, name, fits)
        return fits[0] if fits else None

    def match(self, names: Iterable[str], source: object) -> dict[str, str]:
        """Pair names with keys, one to one. A name that finds no photo of its own is left out.

        Of `may/a.jpg` and `a.jpg`, the first chooses first. Keys with fewer folders than a name
        count only if no name fits more closely, as when the photos have moved.
        """
        ranked = sorted((*self._fits(photo_name(name)), name) for name in dict.fromkeys(names))
        ranked = [each for each in ranked if each[1]]
        ranked = [each for each in ranked if each[0][0] < _SHORTER] or ranked
        owners: dict[str, tuple[tuple[int, int], str]] = {}
        for rank, fits, name in ranked:
            free = [key for key in fits if key not in owners or owners[key][0] == rank]
            if len(free) > 1:
                raise _fits_two(source, name, free)
            if free and (other := owners.setdefault(free[0], (rank, name))[1]) != name:
                raise OrdinalRCNNError(
                    f"{source}: the photo {free[0]} could be {other!r} or {name!r}. Name each "
                    "photo once, by its path below the photos' folder."
                )
        return {name: key for key, (_, name) in owners.items()}

    def _fits(self, name: str) -> tuple[tuple[int, int], list[str]]:
        """Return the keys that fit best, and their rank: the kind of fit, then its length."""
        depth = -name.count("/")
        if name in self._keys:
            return (_SAME, depth), [name]
        folded = name.casefold()
        for root in ("", *self._roots):
            if folded.startswith(root) and (fits := self._by_path.get(folded[len(root) :])):
                exact = [key for key in fits if name.endswith(key)]
                return (_ALIKE, depth), exact or fits
        if fits := self._by_ending.get(folded):
            return (_LONGER, depth), fits
        for ending in path_endings(folded)[1:]:
            if (fits := self._by_path.get(ending)) and (
                "/" in ending or not self._roots or folded.endswith(f"/{self._roots[-1]}{ending}")
            ):
                return (_SHORTER, -ending.count("/")), fits
        return (_SHORTER, 0), []

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for key in self._keys:
            folded = key.casefold()
            for spelling in {folded, re.sub(r"(?<=[^/])\.[^./]+$", "", folded)}:
                index[spelling].append(key)
        return index

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = defaultdict(list)
        for path, keys in self._by_path.items():
            for ending in path_endings(path)[1:]:
                index[ending] += keys
        return index


_SAME, _ALIKE, _LONGER, _SHORTER = range(4)


def _fits_two(source: object, name: str, keys: Sequence[str]) -> OrdinalRCNNError:
    return OrdinalRCNNError(
        f"{source}: {name!r} could be any of {first_few(keys)}. Put its folder and extension in "
        "the name, or give only the folder of the photos that it describes."
    )


@dataclass(frozen=True, slots=True)
class ManifestRow:
    """One photo of a manifest. `vehicle` is empty where the table gives none."""

    file_name: str
    vehicle: str
    columns: Mapping[str, str]
    """The other columns, under their names in lower case."""


class Manifest:
    """A table of photos: `file_name`, and optionally `vehicle` and any other columns."""

    def __init__(self, path: Path, rows: Iterable[ManifestRow]) -> None:
        self.path, rows = path, tuple(rows)
        self.rows = tuple(row for row in rows if row.file_name)
        self.photoless = tuple(row for row in rows if not row.file_name)
        """Rows that name a vehicle of which there is no photo."""

    def match(self, keys: Iterable[str], root: PathLike | None = None) -> dict[str, ManifestRow]:
        """Return the row of each photo that has one. A row that fits two photos is refused."""
        keys = dict.fromkeys(keys)
        rows = {}
        for row in self.rows:
            name = row.file_name
            if name.startswith("../") and name not in keys:
                name = photo_name(os.path.normpath(self.path.absolute().parent / name))
            rows[name] = row
        pairs = PhotoIndex(keys, root).match(rows, self.path)
        return {key: rows[name] for name, key in pairs.items()}


def read_manifest(path: PathLike, encoding: str = "utf-8-sig") -> Manifest:
    """Read a manifest. Values that differ only in letter case take their first spelling."""
    table = read_table(path, ["file_name"], encoding)
    name_column, vehicle_column = table.column("file_name") or "", table.column("vehicle") or ""
    spellings: dict[tuple[str, str], str] = {}
    rows: dict[tuple[str, str], ManifestRow] = {}
    for line, cells in table.rows:
        name = photo_name(cells[name_column])
        values = {
            column: spellings.setdefault((column, fold(cells[column])), tidy(cells[column]))
            for column in table.header
            if column != name_column
        }
        vehicle = values.pop(vehicle_column, "")
        if not (name or vehicle):
            raise OrdinalRCNNError(f"{path}, line {line}: file_name is empty. Fill it in.")
        row = ManifestRow(name, vehicle, {fold(column): cell for column, cell in values.items()})
        if rows.setdefault((name, "" if name else vehicle), row) != row and name:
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
class Assignment:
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
) -> Assignment:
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
    """
    check_patterns(patterns)
    keys, stated, recorded = list(keys), stated or {}, recorded or {}
    result = Assignment(rows=manifest.match(keys, root) if manifest else {})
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
    deep = {vehicle for key in in_folders if (vehicle := result.vehicles[key]) == key.split("/")[0]}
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
    result.notes = [
        f"{what} ({len(items)}): {first_few(items)}." for what, items in notes.items() if items
    ]
    return result
