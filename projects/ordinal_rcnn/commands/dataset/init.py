"""`dataset init`: recognise an export, and write a spec for it."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import TypeAdapter

from ...datasets import Dataset, count_table
from ...datasets.draft import Draft, Scale, draft_spec
from ...datasets.spec import SPEC_NAME, Encoding, Format, parse_spec
from ...structures.annotations import Split
from ...structures.errors import OrdinalRCNNError, first_few, validating
from ...structures.outputs import require_new
from ...structures.storage import PathLike, write_text
from ..arguments import WORDS, Words, as_list, local_path


@dataclass(frozen=True)
class InitResult:
    """The spec that was written at `path`, and what was found in the export."""

    path: Path
    findings: tuple[str, ...]
    splits: tuple[Split, ...]
    """Empty for a draft, which does not load until the user has confirmed its grades."""

    def __str__(self) -> str:
        check = f"ordinal-rcnn dataset check {shlex.quote(str(self.path))}"
        if self.splits:
            next_step = f"Wrote {self.path}. Next: {check}"
        else:
            next_step = (
                f"Wrote the draft {self.path}. Only you know the order of the grades:\n"
                "  1. Open it, put `grades` lowest first, and delete the line `draft: true`.\n"
                f"  2. Run: {check}"
            )
        return "\n\n".join(["\n".join(self.findings), *map(count_table, self.splits), next_step])


def init(
    path: PathLike,
    /,
    *,
    output: PathLike | None = None,
    grades: Words = (),
    clean: Words = (),
    aliases: Annotated[Sequence[str] | Mapping[str, str], WORDS] = (),
    grade_from: str | None = None,
    format: Format | None = None,
    images: PathLike | None = None,
    encoding: str = "utf-8",
) -> InitResult:
    """Recognise an export of labels, and write a dataset spec for it.

    It finds the format, the splits, the photos and where the grades are, and prints what it chose
    and what it passed over. The order of the grades is never guessed: without `--grades` the spec
    is a draft, which no command accepts until you order them and delete its line `draft`.

    Args:
        path: An unpacked export's folder, its one label file, or Ultralytics' YAML.
        output: The spec to write, which must not exist; by default dataset.yaml in the export's
            folder. The dataset is named after it, or else after that folder.
        grades: The grades, lowest first.
        clean: Values that mean nothing to find. Words such as `clean` and `no dirt` are found
            without it.
        aliases: VALUE=GRADE for each value of another scale, as in `1=clean 2=light`.
        grade_from: The attribute or column that holds the grade, or a pattern of class names such
            as `'{grade}-{class}'`, or `none` for boxes with no grades.
        format: The labels to take, if the folder holds several formats.
        images: The photos' folder, if it is elsewhere.
        encoding: The label files' text encoding, such as cp949.
    """
    export = local_path("PATH", path)
    photos = local_path("--images", images) if images else None
    for given in (export, photos):
        if given and not given.exists():
            raise OrdinalRCNNError(f"{given} does not exist. Check the path.")
    folder = export if export.is_dir() else export.parent
    spec = local_path("--output", output) if output else folder / SPEC_NAME
    require_new(spec)
    encoding = checked_encoding(encoding)

    scale = Scale(as_list(grades), as_list(clean), parse_aliases(aliases))
    draft = draft_spec(
        export, spec, scale, grade_from=grade_from, format_=format, images=photos, encoding=encoding
    )
    try:
        splits = read_splits(draft, spec) if grades else ()
    except OrdinalRCNNError as error:
        raise OrdinalRCNNError(
            f"{error}\n{spec} was not written. Leave out --grades to get a draft to edit."
        ) from None
    write_text(spec, draft.text)
    return InitResult(spec, draft.findings, splits)


def parse_aliases(aliases: Sequence[str] | Mapping[str, str]) -> Mapping[str, str]:
    """Read `--aliases`."""
    if isinstance(aliases, Mapping):
        return aliases
    parsed = {}
    for text in as_list(aliases):
        value, _, grade = text.rpartition("=")
        if not (value and grade):
            raise OrdinalRCNNError(f"--aliases {text!r} is not VALUE=GRADE, as in 2=light.")
        parsed[value] = grade
    return parsed


def read_splits(draft: Draft, path: Path) -> tuple[Split, ...]:
    """Read the dataset as the spec describes it, so that only a spec that loads is written."""
    if unmapped := draft.scale.unmapped:
        guesses = (f"{value}={draft.scale.aliases[value]}" for value in unmapped[:12])
        raise OrdinalRCNNError(
            f"--grades lacks {first_few(list(map(repr, unmapped)), 12)}, which the labels have. "
            "Give every grade, with spaces between them, or say what grade each of these stands "
            f"for, or `clean`: --aliases {shlex.join(guesses)}"
        )
    dataset = Dataset(parse_spec(yaml.load(draft.text, Loader=yaml.BaseLoader), path), path)
    return tuple(map(dataset.split, dataset.split_names))


def checked_encoding(name: str) -> str:
    """Return the value of `--encoding`, checked as a spec's `encoding` is."""
    with validating("--encoding"):
        return TypeAdapter(Encoding).validate_python(name)
