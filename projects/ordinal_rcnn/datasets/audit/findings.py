"""The kinds of fault, and an audit's result as text and as JSON."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ...structures.records import Region, Sample, Split
from ...structures.wording import counted
from ..overview import count_table

FORMAT_VERSION = 1
CASES_SHOWN = 20
NOTICEABLE_DEGREES = 4
UNLABELLED = "unlabelled"
"""Stands for the split of a photo that is in none."""


class Kind(NamedTuple):
    """A kind of fault. An error makes training or scoring wrong; the rest are warnings."""

    title: str
    advice: str
    """It may end in a command, which `audit` fills in for the dataset."""
    is_error: bool = False


KINDS = {
    "vehicle_leak": Kind(
        "Vehicles in more than one split",
        "Scores will be too high. Split again: `{split}`",
        is_error=True,
    ),
    "copy_leak": Kind(
        "Copies of one photo in two splits",
        "Scores will be too high. Split again: `{split}`",
        is_error=True,
    ),
    "unlabelled_leak": Kind(
        "Unlabelled photos that give away held-out ones",
        "Training may use them, and scores will be too high. Remove them, or write a dataset that "
        "leaves them out: `{split_and_keep}`",
        is_error=True,
    ),
    "missing_photo": Kind(
        "Missing photos",
        "Check `images` in the spec, then restore each photo or remove its labels.",
        is_error=True,
    ),
    "broken_photo": Kind(
        "Broken photos", "Replace each photo or remove its labels.", is_error=True
    ),
    "size_mismatch": Kind(
        "Photos that are not the size that their labels say",
        "The boxes will be misplaced. Restore each photo as it was labelled, or label it again.",
        is_error=True,
    ),
    "conflicting_grades": Kind(
        "Conflicting grades on duplicates", "Decide which label is right, and correct the other."
    ),
    "contradictory_grade": Kind(
        "Photos whose grade is not that of their worst box",
        "The photo's own grade is used, unless it is clean. Correct the one that is wrong.",
    ),
    "empty_box": Kind("Empty boxes", "They are under a pixel across. Redraw or delete them."),
    "outside_box": Kind(
        "Boxes that reach outside the photo",
        "If there are many, check the labels' units and the photos' rotation.",
    ),
    "doubled_box": Kind(
        "Doubled boxes", "A detector finds one of the two, and the other counts as missed."
    ),
    "default_grade": Kind(
        "Grades that look like the annotation tool's default",
        "Boxes that nobody graded may carry it. Look at a sample, and make the default blank.",
    ),
    "rare_cell": Kind(
        "Rare classes and grades",
        "Too few to learn from or to score. Label more, or merge grades with `aliases`.",
    ),
    "empty_split": Kind("Splits with no labelled photo", "Check `annotations` in the spec."),
    "copy_of_other_vehicle": Kind(
        "Copies within a split, under different vehicles",
        "They count twice, and intervals take them as independent. Keep one, or name one vehicle.",
    ),
    "look_alike": Kind(
        "Look-alikes in two splits, which are not copies",
        "Their outlines match and their detail does not. If a pair shows one vehicle, say so in "
        "the manifest.",
    ),
}


class Shot(NamedTuple):
    """A photo in a case, and the boxes that the case is about."""

    split: str
    sample: Sample
    regions: tuple[Region, ...] = ()
    angle: float = 0.0
    """Degrees by which it is turned clockwise from its twin, after any mirroring."""
    mirrored: bool = False

    @property
    def is_turned(self) -> bool:
        """Whether it has to be turned or mirrored to match its twin."""
        return self.mirrored or abs(self.angle) > NOTICEABLE_DEGREES

    def __str__(self) -> str:
        return f"{self.split}: {self.sample.file_name}"


class Case(NamedTuple):
    """One instance of a fault."""

    kind: str
    detail: str
    shots: tuple[Shot, ...] = ()

    def __str__(self) -> str:
        photos = " and ".join(map(str, self.shots))
        return f"{photos}: {self.detail}" if photos else self.detail


class Finding(NamedTuple):
    """Every case of one kind."""

    name: str
    kind: Kind
    cases: list[Case]


@dataclass(frozen=True)
class Audit:
    """A dataset's splits, and a finding for each of `KINDS`, whether or not it has cases."""

    name: str
    splits: dict[str, Split]
    findings: list[Finding]
    photos: int
    """How many were checked, the unlabelled ones included."""
    unlabelled: int = 0

    @property
    def errors(self) -> int:
        return sum(len(each.cases) for each in self.findings if each.kind.is_error)

    @property
    def warnings(self) -> int:
        return sum(len(each.cases) for each in self.findings if not each.kind.is_error)

    def verdict(self) -> str:
        """Return the result in one line."""
        counts = {"photo": self.photos, "error": self.errors, "warning": self.warnings}
        words = [counted(count, noun) for noun, count in counts.items()]
        return "Checked {}: {}, {}.".format(*words)

    def to_text(self) -> str:
        """Return each split's counts, then the first cases of each kind, errors last."""
        blocks = [count_table(split) for split in self.splits.values()]
        blocks += [f"{UNLABELLED}: {counted(self.unlabelled, 'photo')}"] if self.unlabelled else []
        for _, kind, cases in sorted(self.findings, key=lambda each: each.kind.is_error):
            if not cases:
                continue
            lines = [f"{'ERROR' if kind.is_error else 'Warning'}: {kind.title} ({len(cases):,})"]
            lines += [f"  {case}" for case in cases[:CASES_SHOWN]]
            if len(cases) > CASES_SHOWN:
                lines.append(f"  and {len(cases) - CASES_SHOWN:,} more")
            advice, _, command = kind.advice.partition(": `")
            lines += [f"  -> {advice}:", f"     {command[:-1]}"] if command else [f"  -> {advice}"]
            blocks.append("\n".join(lines))
        return "\n\n".join([*blocks, self.verdict()])

    def to_json(self) -> dict[str, Any]:
        """Return every case, for scripts."""
        cases = [
            {
                "kind": name,
                "level": "error" if kind.is_error else "warning",
                "detail": case.detail,
                "photos": [{"split": s.split, "file_name": s.sample.file_name} for s in case.shots],
            }
            for name, kind, cases in self.findings
            for case in cases
        ]
        totals = {"errors": self.errors, "warnings": self.warnings}
        return {"format_version": FORMAT_VERSION, "dataset": self.name, **totals, "cases": cases}
