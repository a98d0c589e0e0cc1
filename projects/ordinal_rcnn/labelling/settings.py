"""`label.json`: what an output folder was made from, so that a later run needs only `--output`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from ..datasets import Dataset, load_dataset
from ..datasets.coco_writer import relative_path
from ..datasets.grade_words import check_grade_order, lowest_dirty_grade
from ..datasets.spec import SPEC_NAME, parse_spec, value_key
from ..structures.errors import OrdinalRCNNError, validating
from ..structures.grades import CLEAN_NAME
from ..structures.outputs import require_new
from ..structures.storage import read_json, write_json
from .grades import Scale
from .words import DEFAULT_ENCODER, Sentences

SETTINGS = "label.json"


class Settings(BaseModel):
    """The flags of `label` that hold from run to run. Paths are relative to the output folder."""

    format_version: Literal[1] = 1
    input: str
    grades: list[str]
    describe: list[tuple[str, str]] = []
    aliases: dict[str, str] = {}
    group: list[str] = []
    manifest: str | None = None
    encoder: str = DEFAULT_ENCODER
    datasets: list[str] = []

    @classmethod
    def update(cls, output: Path, given: Mapping[str, Any], datasets: Sequence[Path]) -> Self:
        """Return the folder's settings, with the flags that were given in their place."""
        path, entries = output / SETTINGS, {}
        if path.exists():
            with validating(path):
                entries = cls.model_validate(read_json(path)).model_dump()
        else:
            require_new(output)
        for key, value in given.items():
            if value:
                is_path = isinstance(value, Path)
                entries[key] = _relative(value, output) if is_path else value
        if missing := [f"--{key}" for key in ("input", "grades") if key not in entries]:
            raise OrdinalRCNNError(f"{output} holds no earlier run. Give {' and '.join(missing)}.")
        specs = [*entries.get("datasets", ()), *(_relative(each, output) for each in datasets)]
        others = [name for name in dict.fromkeys(specs) if name != SPEC_NAME]  # not its own output
        return cls.model_validate(entries | {"datasets": others})

    def save(self, output: Path) -> None:
        """Write the file."""
        write_json(output / SETTINGS, self.model_dump())

    def as_dataset(self, output: Path) -> Dataset:
        """Return the folder of photos as a dataset with no labels yet, which knows the vehicles."""
        root, grades, clean = (output.resolve() / self.input).resolve(), self.grades, [CLEAN_NAME]
        if not root.is_dir():
            raise OrdinalRCNNError(f"--input is {root}, which is no folder. Check the path.")
        if output.resolve().is_relative_to(root):
            raise OrdinalRCNNError(
                f"--output {output} is inside {root}, where its previews would count as photos. "
                "Give a folder outside it."
            )
        if len(grades) < 2:
            raise OrdinalRCNNError(
                f"--grades is only {grades[0]!r}. Give two or more, with spaces between them. For "
                "photos that are just clean or dirty, name both, as in --grades clean dirty."
            )
        check_grade_order(grades, "--grades", "Give the grades lowest first.")
        if lowest_dirty_grade(grades):  # a scale keeps two grades, even if one means clean
            grades, clean = (grades[1:], grades[:1]) if len(grades) > 2 else (grades, [])
        entries = self.model_dump(include={"aliases", "group", "manifest"})
        entries |= {"name": "labelled", "format": "coco", "grades": grades, "clean": clean}
        # A spec is only valid with a split, which is then taken away.
        entries |= {"unlabelled": str(root), "splits": {"train": {"annotations": "."}}}
        spec = parse_spec(entries, output / SETTINGS).model_copy(update={"splits": {}})
        return Dataset(spec, output / SPEC_NAME)

    def load_datasets(self, output: Path, grades: Sequence[str]) -> list[Dataset]:
        """Return the datasets that were ever given as `--labels`, as they are now."""
        datasets = []
        for name in self.datasets:
            path = (output.resolve() / name).resolve()
            if not path.exists():
                raise OrdinalRCNNError(
                    f"The dataset {path}, which gave labels earlier, is gone. Put it back, or "
                    f"correct `datasets` in {output / SETTINGS}."
                )
            datasets.append(dataset := load_dataset(path))
            if list(map(value_key, dataset.grades)) != list(map(value_key, grades)):
                raise OrdinalRCNNError(
                    f"{path} has the grades {', '.join(dataset.grades)}, and not "
                    f"{', '.join(grades)}. Give labels on the same scale."
                )
        return datasets

    def sentences(self, scale: Scale) -> Sentences:
        """Return the sentences of `--describe` by level; none if the built-in ones apply."""
        sentences: dict[int, list[str]] = {}
        for name, text in self.describe:
            level = scale.levels.get(scale.name(name, "--describe"))
            if level is None or not text.strip():
                raise OrdinalRCNNError(f"--describe {name}={text} is not GRADE=SENTENCE.")
            sentences.setdefault(level, []).append(text)
        if len(sentences) == 1:
            raise OrdinalRCNNError("--describe has one grade. Describe the lowest and the highest.")
        return sentences


def _relative(path: Path, output: Path) -> str:
    return relative_path(path.resolve(), output.resolve())
