"""What a person has graded, as `grades.csv` keeps it.

A grade belongs to a photo's contents. It follows a photo that is renamed, never passes to another
photo that takes its name, and stays in the file while its photo is away.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..datasets.readers.files import NAME_COLUMNS
from ..datasets.spec import Spec, value_key
from ..structures.errors import OrdinalRCNNError, suggest
from ..structures.grades import CLEAN, CLEAN_NAME
from ..structures.names import PhotoIndex, photo_name
from ..structures.storage import write_csv
from ..structures.tables import read_table, tidy

SKIP, TAKEN_BACK = "skip", "ungraded"
"""In place of a grade: set the photo aside, and forget its grade. A blank says nothing."""


class Grade(NamedTuple):
    """One row of `grades.csv`."""

    file_name: str
    grade: str
    vehicle: str = ""
    sha256: str = ""


class Scale:
    """The names that a person can give a photo.

    Attributes:
        levels: each name's level, lowest first.
    """

    def __init__(self, spec: Spec) -> None:
        self.levels = {CLEAN_NAME: CLEAN} if spec.clean else {}
        self.levels |= {name: level for level, name in enumerate(spec.grades, 1)}
        self._names = {value_key(name): name for name in (SKIP, TAKEN_BACK)}
        if taken := [name for name in self.levels if value_key(name) in self._names]:
            raise OrdinalRCNNError(f"`label` reserves the word {taken[0]!r}. Rename that grade.")
        self._names |= dict.fromkeys(map(value_key, spec.clean), CLEAN_NAME)
        self._names |= {value_key(name): name for name in self.levels}
        for alias, name in spec.aliases.items():
            self._names[value_key(alias)] = self.name(name, "--aliases")

    def name(self, value: str, source: object) -> str:
        """Return the scale's own spelling of a level, or of `SKIP` or `TAKEN_BACK`."""
        if value_key(value) not in self._names:
            raise OrdinalRCNNError(
                f"{source}: {value!r:.60} is not a grade. {suggest(value, [*self.levels, SKIP])}"
            )
        return self._names[value_key(value)]


class Grades:
    """The grades of one folder of photos.

    Args:
        hashes: the SHA-256 of each photo that is in the folder now, by its name.
    """

    def __init__(self, scale: Scale, root: Path, hashes: Mapping[str, str]) -> None:
        self.scale, self._hashes, self._index = scale, hashes, PhotoIndex(hashes, root)
        self._by_hash = {sha256: name for name, sha256 in reversed(list(hashes.items()))}
        self._rows: dict[tuple[str, str], Grade] = {}

    def of(self, file_name: str, sha256: str) -> Grade:
        """Return a photo's row. Its grade is blank if it has none."""
        return self._rows.get((file_name, sha256), Grade(file_name, "", "", sha256))

    @property
    def absent(self) -> list[Grade]:
        """The grades whose photos are gone, or have changed."""
        return [row for row in self._rows.values() if not self._is_present(row)]

    def read(self, path: Path) -> None:
        """Add the grades of a table, in place of any earlier ones for its photos."""
        table = read_table(path, [NAME_COLUMNS, "grade"])
        columns = [table.column(*NAME_COLUMNS), *map(table.column, Grade._fields[1:])]
        rows: dict[tuple[str, str], Grade] = {}
        for line, cells in table.rows:
            row = Grade(*(cells[column] if column else "" for column in columns))
            if not row.grade:
                continue
            row = self._resolve(row, f"{path}, line {line}")
            if rows.setdefault((row.file_name, row.sha256), row).grade != row.grade:
                raise OrdinalRCNNError(
                    f"{path}, line {line}: {row.file_name} is listed again with another grade. "
                    "Keep one row."
                )
        self._apply(rows.values())

    def add(self, rows: Sequence[Grade], source: object) -> None:
        """Add some grades: all of them or, if one is refused, none."""
        self._apply([self._resolve(row, source) for row in rows])

    def save(self, path: Path) -> None:
        """Write all the grades, the absent photos' too."""
        write_csv(path, Grade._fields, self._rows.values())

    def _apply(self, rows: Iterable[Grade]) -> None:
        for row in rows:
            key = row.file_name, row.sha256
            earlier = self._rows.pop(key, row)
            if row.grade != TAKEN_BACK:
                self._rows[key] = row._replace(vehicle=row.vehicle or earlier.vehicle)

    def _resolve(self, row: Grade, source: object) -> Grade:
        """Return a row with its photo's present name and hash, and the scale's own spelling."""
        row = row._replace(grade=self.scale.name(row.grade, source), vehicle=tidy(row.vehicle))
        if row.sha256:
            row = row._replace(file_name=photo_name(row.file_name), sha256=row.sha256.lower())
            if self._is_present(row):
                return row
            return row._replace(file_name=self._by_hash.get(row.sha256, row.file_name))
        if not (name := self._index.find(row.file_name, source)):
            raise OrdinalRCNNError(
                f"{source}: --input has no readable photo {row.file_name!r}. Correct that row."
            )
        return row._replace(file_name=name, sha256=self._hashes[name])

    def _is_present(self, row: Grade) -> bool:
        return self._hashes.get(row.file_name) == row.sha256
