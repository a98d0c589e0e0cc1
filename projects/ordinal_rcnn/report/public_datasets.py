"""The catalogue as a table for the terminal, and as the report in datasets/README.md.

`python -m ordinal_rcnn.report.public_datasets > datasets/README.md` writes the report again.
"""

import textwrap
from collections.abc import Mapping, Sequence

from tabulate import tabulate

from ..datasets.catalogue.entries import Entry, entries

OnDisk = Mapping[str, Sequence[str]]
"""The splits of each built-in name that are on disk."""

TIERS = {
    1: "Boxes with grades: the same task",
    2: "Grades for whole photos: for validating ordinal methods",
    3: "Boxes with no true grades: for transfer",
}
_TESTED = {"real": "real files", "fixture": "fixture only", None: "no reader"}

_INTRODUCTION = """\
# Public datasets

<!-- Generated from projects/ordinal_rcnn/annotations/catalogue/. Edit facts.yaml, then run
python -m ordinal_rcnn.report.public_datasets > datasets/README.md -->

No publisher that we found grades dirt on a vehicle's body, so `car_dirt` adds model-labelled grades
to public photos. It and the datasets nearest to it follow, in three tiers. For your own photos, see
[docs/datasets.md](../docs/datasets.md) and the specs in [examples/](examples).

## Where to start for vehicle dirt

1. **`car_dirt`**, for measuring only. It has real dirt on cars and is labelled as a fleet's photos
   are: every photo has a grade, and a quarter have boxes. It is small, and a model gave its grades.
2. **`car_damage`.** It has small regions on car bodies, each graded by its publisher, and its
   licence allows commercial use. It is noisy, so expect low scores.
3. **`palm_ripeness`**, to check a set-up or compare methods. Its objects are large and its four
   grades plain, so a difference in grading is not hidden by missed boxes.
4. **`woodscape_soiling`**, for research only. Its publisher graded real dirt, though on a
   lens. **`cardd`** has more cars, for training the detector, but no grades.

None of them shows that a model works on your fleet. That takes your own labelled photos, divided
by vehicle.

## Using one

Unpack a dataset as `<name>/` in the folder that `DETECTRON2_DATASETS` names (`./datasets` by
default), and give its name wherever a spec is expected. Nothing is downloaded for you.
`car_dirt`, `car_damage` and `palm_ripeness`, which this project's figures use, are
[built from their downloads](../docs/benchmark-data.md).

Training validates on `val` and never touches `test` unasked. For a dataset with no `val`, make one
with `dataset split`.

```bash
ordinal-rcnn dataset list                # the catalogue, and what is on disk
ordinal-rcnn dataset list laboro_tomato  # one entry, with how to get it
ordinal-rcnn dataset check laboro_tomato
```

| Reader tested on | Meaning |
|---|---|
| real files | It has read the publisher's photos and labels, divided again as the entry says. |
| fixture only | It has read a small imitation of the documented layout, never the download. |
| no reader | There is no built-in name. The entry says what a conversion needs. |

Sizes, faults and terms are as publishers and other users report them, and the links have not been
tried. Read a dataset's own licence before you rely on it. Where we hold out "a fifth", a hash of
each name or person chooses it, so it is the same on every machine.
"""


def _details(entry: Entry) -> dict[str, str]:
    """Return the facts that are too long for a table, under their headings."""
    details = {
        "Link": entry.link,
        "Task": entry.task,
        "Download": entry.download,
        "Labels": entry.label_format,
        "Splits": entry.splits,
        "Preprocessing": entry.preprocessing,
        "Known faults": entry.faults,
        "Commercial use": entry.commercial,
    }
    return details | ({"Consent and skew": entry.concerns} if entry.concerns else {})


def _splits(entry: Entry, on_disk: OnDisk) -> str:
    return (", ".join(on_disk[entry.name]) or "no") if entry.name in on_disk else "-"


def overview(catalogue: Sequence[Entry], on_disk: OnDisk) -> str:
    """Return the catalogue as plain text: a table for each tier, and then the links."""
    blocks = []
    for tier, heading in TIERS.items():
        members = [entry for entry in catalogue if entry.tier == tier]
        rows = [
            [x.name, x.domain, x.size, x.grades, x.licence, _TESTED[x.tested], _splits(x, on_disk)]
            for x in members
        ]
        header = ["name", "domain", "size", "grades", "licence", "tested on", "on disk"]
        table = tabulate(rows, header, maxcolwidths=[None, 16, 16, 16, 15, None, 11])
        links = tabulate([[one.name, one.link] for one in members], ["name", "download from"])
        blocks.append(f"Tier {tier}. {heading}\n\n{table}\n\n{links}")
    return "\n\n".join(blocks)


def description(entry: Entry, on_disk: OnDisk) -> str:
    """Return one entry as plain text."""
    facts = {"Size": entry.size, "Grades": entry.grades, "Licence": entry.licence}
    facts |= _details(entry) | {
        "Tested on": _TESTED[entry.tested],
        "On disk": _splits(entry, on_disk),
    }
    lines = [_wrap(f"{heading + ':':18}{text}", " " * 18) for heading, text in facts.items()]
    return "\n".join([f"{entry.name}: {entry.title} (tier {entry.tier}, {entry.domain})", *lines])


def markdown() -> str:
    """Return the tiered report."""
    lines = [_INTRODUCTION]
    for tier, heading in TIERS.items():
        members = [entry for entry in entries() if entry.tier == tier]
        lines += [f"## Tier {tier}. {heading}", ""]
        lines.append(
            "| Dataset | Built-in name | Domain | Size | Grades | Licence | Reader tested on |"
        )
        lines.append("|---" * 7 + "|")
        for one in members:
            name = f"`{one.name}`" if one.tested else ""
            cells = [one.title, name, one.domain, one.size, one.grades, one.licence]
            lines.append(f"| {' | '.join(cells)} | {_TESTED[one.tested]} |")
        for one in members:
            lines += ["", f"### {one.title}", ""]
            lines += [_wrap(f"- **{key}:** {text}", "  ") for key, text in _details(one).items()]
        lines.append("")
    return "\n".join(lines)


def _wrap(text: str, indent: str) -> str:
    return textwrap.fill(
        text, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


if __name__ == "__main__":
    print(markdown(), end="")
