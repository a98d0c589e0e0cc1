"""`dataset list`: the catalogue of public datasets."""

import textwrap

from tabulate import tabulate

from ...datasets.builtin import BUILT_IN, CATALOGUE, datasets_folder
from ...structures.errors import OrdinalRCNNError, suggest

_TIERS = {
    "1": "Boxes with grades: the same task",
    "2": "Grades for whole photos: for validating ordinal methods",
    "3": "Boxes with no true grades: for transfer",
}
_COLUMNS = ("name", "domain", "size", "grades", "licence", "tested_on", "on_disk")
_HEADINGS = {
    "size": "Size",
    "grades": "Grades",
    "licence": "Licence",
    "link": "Link",
    "task": "Task",
    "download": "Download",
    "label_format": "Labels",
    "splits": "Splits",
    "preprocessing": "Preprocessing",
    "faults": "Known faults",
    "commercial": "Commercial use",
    "concerns": "Consent and skew",
    "tested_on": "Tested on",
    "on_disk": "On disk",
}


def list_datasets(name: str | None = None, /) -> str:
    """List the public datasets, and which of them are on disk.

    Args:
        name: Describe this one in full, with how to download it, its faults and its terms.
    """
    if name is None:
        text = _overview([_facts(each) for each in CATALOGUE])
    elif name in CATALOGUE:
        text = _describe(_facts(name))
    else:
        raise OrdinalRCNNError(f"The catalogue has no {name!r}. {suggest(name, CATALOGUE)}")
    return f"{text}\nDatasets are looked for in {datasets_folder()} (DETECTRON2_DATASETS)."


def _facts(name: str) -> dict[str, str]:
    """Return a dataset's entry, with its name and the splits that are on disk."""
    if name not in BUILT_IN:
        return CATALOGUE[name] | {"name": name, "tested_on": "no reader", "on_disk": "-"}
    spec = BUILT_IN[name].find()
    return CATALOGUE[name] | {"name": name, "on_disk": ", ".join(spec.splits) if spec else "no"}


def _overview(entries: list[dict[str, str]]) -> str:
    blocks = []
    for tier, heading in _TIERS.items():
        members = [entry for entry in entries if entry["tier"] == tier]
        rows = [[entry[key] for key in _COLUMNS] for entry in members]
        header = [key.replace("_", " ") for key in _COLUMNS]
        table = tabulate(rows, header, maxcolwidths=[None, 16, 16, 16, 15, None, 11])
        links = tabulate([[x["name"], x["link"]] for x in members], ["name", "download from"])
        blocks += [f"Tier {tier}. {heading}", table, links]
    hint = "`ordinal-rcnn dataset list NAME` gives the steps to download one, and its faults."
    return "\n\n".join([*blocks, hint])


def _describe(entry: dict[str, str]) -> str:
    wrapper = textwrap.TextWrapper(
        100, subsequent_indent=" " * 18, break_long_words=False, break_on_hyphens=False
    )
    lines = ["{name}: {title} (tier {tier}, {domain})".format_map(entry)]
    for key, heading in _HEADINGS.items():
        if key in entry:
            lines.append(wrapper.fill(f"{heading + ':':18}{entry[key]}"))
    return "\n".join(lines)
