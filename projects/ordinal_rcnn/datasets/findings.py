"""What `dataset check` can find, and its result as text and as JSON."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..structures.annotations import Region, Sample, Split
from ..structures.wording import counted
from .overview import count_table

FORMAT_VERSION = 1
CASES_SHOWN = 20
MIN_NOTICEABLE_ANGLE = 4
UNLABELLED = "unlabelled"
"""Stands in for the split of an unlabelled photo."""


class FindingKind(NamedTuple):
    """A kind of fault. An error makes training or evaluation wrong; the others are warnings."""

    title: str
    advice: str
    """It may end in a placeholder for a command, which `audit` fills in."""
    is_error: bool = False


_SPLIT_AGAIN = (
    "Scores will be too high. Split again, and from then on check and train on the dataset that "
    "this writes: `{split}`"
)

FINDING_KINDS = {
    "vehicle_leak": FindingKind(
        "Vehicles in more than one split",
        _SPLIT_AGAIN,
        is_error=True,
    ),
    "copy_leak": FindingKind(
        "Copies of one photo in two splits",
        _SPLIT_AGAIN,
        is_error=True,
    ),
    "unlabelled_leak": FindingKind(
        "Unlabelled photos that give away held-out ones",
        "Training may use them, and scores will be too high. Remove them, or from now on use the "
        "dataset without them that this writes: `{split_and_keep}`",
        is_error=True,
    ),
    "missing_photo": FindingKind(
        "Missing photos",
        "Check `images` in the spec, then restore each photo or remove its labels.",
        is_error=True,
    ),
    "broken_photo": FindingKind(
        "Broken photos", "Replace each photo, or remove it and any labels of it.", is_error=True
    ),
    "size_mismatch": FindingKind(
        "Photos that are not the size that their labels say",
        "The boxes will be misplaced. Restore each photo as it was labelled, or label it again.",
        is_error=True,
    ),
    "conflicting_grades": FindingKind(
        "Conflicting grades on duplicates", "Decide which label is right, and correct the other."
    ),
    "contradictory_grade": FindingKind(
        "Photos whose grade is not that of their worst box",
        "The photo's own grade is used, unless it is clean. Correct the one that is wrong.",
    ),
    "empty_box": FindingKind(
        "Empty boxes", "They are under a pixel across. Redraw or delete them."
    ),
    "outside_box": FindingKind(
        "Boxes that reach outside the photo",
        "If there are many, check the labels' units and the photos' rotation.",
    ),
    "doubled_box": FindingKind(
        "Doubled boxes", "A detector finds one of the two, and the other counts as missed."
    ),
    "default_grade": FindingKind(
        "Grades that look like the annotation tool's default",
        "Boxes that nobody graded may carry it. Look at a sample, and make the default blank.",
    ),
    "rare_cell": FindingKind(
        "Rare classes and grades",
        "Too few to learn from or to score. Label more, or merge a grade into its neighbour: take "
        "it out of `grades`, and add it to `aliases` as `RARE: NEIGHBOUR`.",
    ),
    "empty_split": FindingKind("Splits with no labelled photo", "Check `annotations` in the spec."),
    "copy_of_other_vehicle": FindingKind(
        "Copies within a split, under different vehicles",
        "They count twice, and intervals take them as independent. Remove one and its labels, or "
        "give both one `vehicle` in the spec's `manifest`.",
    ),
    "look_alike": FindingKind(
        "Look-alikes in two splits, which are not copies",
        "Their outlines match and their detail does not. If a pair shows one vehicle, give both "
        "one `vehicle` in the spec's `manifest`, and check again.",
    ),
}


class CasePhoto(NamedTuple):
    """A photo that is involved in a case, with the boxes in question.

    For the second of two duplicates, `angle` and `mirrored` are those of their `Match`.
    """

    split: str
    sample: Sample
    regions: tuple[Region, ...] = ()
    angle: float = 0.0
    mirrored: bool = False

    @property
    def is_transformed(self) -> bool:
        """Whether it must be rotated or mirrored to match the other photo."""
        return self.mirrored or abs(self.angle) > MIN_NOTICEABLE_ANGLE

    def __str__(self) -> str:
        return f"{self.split}: {self.sample.file_name}"


class Case(NamedTuple):
    """One occurrence of a fault. `kind` is a key of `FINDING_KINDS`."""

    kind: str
    detail: str
    photos: tuple[CasePhoto, ...] = ()

    def __str__(self) -> str:
        photos = " and ".join(map(str, self.photos))
        return f"{photos}: {self.detail}" if photos else self.detail


class Finding(NamedTuple):
    """All the cases of one kind."""

    name: str
    kind: FindingKind
    cases: list[Case]

    def __str__(self) -> str:
        severity = "ERROR" if self.kind.is_error else "Warning"
        lines = [f"{severity}: {self.kind.title} ({len(self.cases):,})"]
        lines += [f"  {case}" for case in self.cases[:CASES_SHOWN]]
        if len(self.cases) > CASES_SHOWN:
            lines.append(f"  and {len(self.cases) - CASES_SHOWN:,} more")
        advice, _, command = self.kind.advice.partition(": `")
        if command:
            lines += [f"  -> {advice}:", f"     {command.removesuffix('`')}"]
        else:
            lines.append(f"  -> {advice}")
        return "\n".join(lines)


@dataclass(frozen=True)
class Audit:
    """A dataset's splits, and a finding for each of `FINDING_KINDS`, with or without cases."""

    name: str
    splits: dict[str, Split]
    findings: list[Finding]
    num_photos: int
    """Includes the unlabelled ones."""
    num_unlabelled: int

    @property
    def errors(self) -> int:
        return sum(len(each.cases) for each in self.findings if each.kind.is_error)

    @property
    def warnings(self) -> int:
        return sum(len(each.cases) for each in self.findings if not each.kind.is_error)

    def summary(self) -> str:
        """Return the result in one line."""
        return (
            f"Checked {counted(self.num_photos, 'photo')}: {counted(self.errors, 'error')}, "
            f"{counted(self.warnings, 'warning')}."
        )

    def __str__(self) -> str:
        blocks = [count_table(split) for split in self.splits.values()]
        if self.num_unlabelled:
            blocks.append(f"{UNLABELLED}: {counted(self.num_unlabelled, 'photo')}")
        errors_last = sorted(self.findings, key=lambda each: each.kind.is_error)
        blocks += [str(finding) for finding in errors_last if finding.cases]
        return "\n\n".join([*blocks, self.summary()])

    def to_json(self) -> dict[str, Any]:
        """Return the contents of check.json."""
        cases = [
            {
                "kind": name,
                "level": "error" if kind.is_error else "warning",
                "detail": case.detail,
                "photos": [
                    {"split": x.split, "file_name": x.sample.file_name} for x in case.photos
                ],
            }
            for name, kind, cases in self.findings
            for case in cases
        ]
        totals = {"errors": self.errors, "warnings": self.warnings}
        return {"format_version": FORMAT_VERSION, "dataset": self.name, **totals, "cases": cases}
