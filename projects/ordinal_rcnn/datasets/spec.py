"""The dataset spec: one YAML file that says where the labels are and what they mean."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from ..structures.errors import suggest, validating
from ..structures.grades import CLEAN_NAME
from ..structures.storage import PathLike, read_yaml
from ..structures.tables import fold, tidy

FORMAT_VERSION = 1
SPEC_NAME = "dataset.yaml"
DEFAULT_ENCODING = "utf-8-sig"

Format = Literal["coco", "yolo", "voc", "cvat", "label_studio", "labelme", "csv", "folders"]
Column = Literal[
    "file_name", "class", "xmin", "ymin", "xmax", "ymax", "width", "height", "xcenter", "ycenter"
]


def value_key(value: object) -> str:
    """Return the key under which a grade is matched: `Heavy ` is `heavy`, and `2.0` is `2`."""
    text = fold(str(value))
    number = re.fullmatch(r"0*(\d+)(?:[.,]0*)?", text)
    return number[1] if number else text


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _check_pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return text


def _check_encoding(name: str) -> str:
    try:
        " ".encode(name)
    except LookupError:
        raise ValueError("not a known text encoding; try cp949, cp1252 or utf-16") from None
    return DEFAULT_ENCODING if fold(name) in ("utf-8", "utf8") else name


def _as_path(value: Any) -> Any:
    return Path(value.strip().replace("\\", "/")).expanduser() if isinstance(value, str) else value


def without_nulls(entries: dict[str, Any]) -> dict[str, Any]:
    """Drop the keys that YAML leaves empty. `read_yaml` gives their values as text."""
    return {key: value for key, value in entries.items() if value not in ("", "null", "~")}


Name = Annotated[str, AfterValidator(tidy), Field(min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_as_list)]
Patterns = Annotated[
    tuple[Annotated[str, AfterValidator(_check_pattern)], ...], BeforeValidator(_as_list)
]
Encoding = Annotated[str, AfterValidator(_check_encoding)]
SpecPath = Annotated[Path, BeforeValidator(_as_path)]
SpecFormat = Annotated[Format, BeforeValidator(lambda v: fold(v) if isinstance(v, str) else v)]
Identifier = Annotated[Name, Field(pattern=r"^\w[\w. -]*$")]


class _Section(BaseModel):
    """A mapping in the spec. An unknown key is refused, with the nearest known one."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, entries: Any) -> Any:
        if isinstance(entries, cls):
            return entries
        if not isinstance(entries, dict):
            raise ValueError(f"expected keys such as {', '.join(list(cls.model_fields)[:4])}")
        for key in entries:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(key, cls.model_fields)}")
        return without_nulls(entries)


class GradeFrom(_Section):
    """Where a box's grade is. With neither key (`grade_from: none`) every box is ungraded."""

    attribute: Name | None = None
    class_name: Name | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.attribute and self.class_name:
            raise ValueError("give either attribute or class_name, not both")
        template = self.class_name or "{grade}"
        if template.count("{grade}") != 1 or template.count("{class}") > 1:
            raise ValueError('class_name must hold {grade} once, as in "{grade}-{class}"')
        return self


SpecGradeFrom = Annotated[GradeFrom, BeforeValidator(lambda v: {} if v == "none" else v)]


class SourceSpec(_Section):
    """One export in a split. Those of its keys that the spec has too replace the spec's."""

    annotations: SpecPath | None = None
    images: SpecPath | None = None
    format: SpecFormat | None = None
    grade_from: SpecGradeFrom | None = None
    encoding: Encoding | None = None
    columns: dict[Column, Name] | None = None
    subset: Name | None = None
    only: SpecPath | None = None
    names: SpecPath | None = None
    background: bool | None = None


Sources = Annotated[tuple[SourceSpec, ...], BeforeValidator(_as_list), Field(min_length=1)]


class SubjectSpec(SourceSpec):
    """An export that outlines the vehicle. With `classes`, its other shapes are passed over."""

    annotations: SpecPath
    classes: Names = ()


class ManifestSpec(_Section):
    """A manifest's file, and its encoding."""

    path: SpecPath
    encoding: Encoding = DEFAULT_ENCODING


@dataclass(frozen=True)
class Source:
    """What a reader needs to know of one export, with defaults filled in and absolute paths."""

    format: str
    annotations: Path
    images: Path
    root: Path
    grade_from: GradeFrom = field(default_factory=GradeFrom)
    encoding: str = DEFAULT_ENCODING
    columns: dict[str, str] = field(default_factory=dict)
    subset: str | None = None
    only: Path | None = None
    names: Path | None = None
    background: bool | None = None


class Spec(_Section):
    """A dataset's spec. The manual's page on datasets describes each key."""

    name: Identifier
    format: SpecFormat
    grades: Names
    splits: Annotated[dict[Identifier, Sources], Field(min_length=1)]
    format_version: int = FORMAT_VERSION
    root: SpecPath = Path()
    classes: Names = ()
    ignore_classes: Names = ()
    class_from: Name | None = None
    grade_from: SpecGradeFrom | None = None
    photo_grade_from: Name | None = None
    clean: Names = ()
    aliases: dict[Name, Name] = {}
    ungraded: Names = ()
    unlabelled: Annotated[tuple[SpecPath, ...], BeforeValidator(_as_list)] = ()
    unlabelled_except: SpecPath | None = None
    model_labelled: SpecPath | None = None
    subject: Annotated[tuple[SubjectSpec, ...], BeforeValidator(_as_list)] = ()
    group: Patterns = ()
    vehicle_folders: bool | None = None
    manifest: SpecPath | None = None
    inherited_manifests: Annotated[tuple[ManifestSpec, ...], BeforeValidator(_as_list)] = ()
    columns: dict[Column, Name] = {}
    encoding: Encoding = DEFAULT_ENCODING

    @model_validator(mode="before")
    @classmethod
    def _refuse_draft(cls, entries: Any) -> Any:
        if isinstance(entries, dict) and "draft" in entries:
            raise ValueError(
                "the order of the grades is not confirmed. Put `grades` lowest first, and then "
                "delete the line `draft`."
            )
        return entries

    @field_validator("format_version")
    @classmethod
    def _check_version(cls, version: int) -> int:
        if version > FORMAT_VERSION:
            raise ValueError("written for a newer Ordinal R-CNN; upgrade it")
        return version

    @field_validator("grades")
    @classmethod
    def _check_grades(cls, grades: tuple[str, ...]) -> tuple[str, ...]:
        if len(grades) < 2:
            raise ValueError("list two or more, lowest first, as in [light, moderate, heavy]")
        return grades

    @model_validator(mode="after")
    def _check(self) -> Self:
        values = [*self.grades, *self.clean, *self.aliases, *self.ungraded]
        _refuse_repeats(values, value_key, "grades, clean, aliases and ungraded")
        _refuse_repeats([*self.classes, *self.ignore_classes], fold, "classes and ignore_classes")
        if self.clean and CLEAN_NAME in map(value_key, self.grades):
            raise ValueError(f"{CLEAN_NAME!r} names the level below the grades; move it to `clean`")
        levels = list(dict.fromkeys([*self.grades, *self.clean, CLEAN_NAME]))
        for alias, grade in self.aliases.items():
            if value_key(grade) not in map(value_key, levels):
                raise ValueError(
                    f"the alias {alias!r} stands for {grade!r}, which is not a grade. "
                    + suggest(grade, levels)
                )
        for split, sources in self.splits.items():
            for source in sources:
                is_folders = (source.format or self.format) == "folders"
                if source.annotations is None and not (is_folders and source.images):
                    raise ValueError(f"the split {split!r} needs annotations: its labels' path")
        return self

    def sources(self, split: str) -> list[Source]:
        """Return a split's sources, ready for their readers."""
        return [self.resolve(source) for source in self.splits[split]]

    def manifests(self, inherited: bool = True) -> list[ManifestSpec]:
        """Return the `inherited_manifests` and then the spec's own, with absolute paths."""
        entries = list(self.inherited_manifests) if inherited else []
        if self.manifest:
            entries.append(ManifestSpec(path=self.manifest, encoding=self.encoding))
        return [entry.model_copy(update={"path": self.root / entry.path}) for entry in entries]

    def resolve(self, source: SourceSpec) -> Source:
        """Fill in a source's defaults, and make its paths absolute."""
        format_ = source.format or self.format
        annotations = (self.root / (source.annotations or source.images or "")).resolve()
        grade_from = source.grade_from or self.grade_from or GradeFrom(attribute="grade")
        if format_ == "folders" and grade_from.attribute:  # a folder has only its name
            grade_from = GradeFrom(class_name="{grade}")
        return Source(
            format=format_,
            annotations=annotations,
            images=self._absolute(source.images) or _default_images(annotations, format_),
            root=self.root,
            grade_from=grade_from,
            encoding=source.encoding or self.encoding,
            columns=dict((source.columns or self.columns).items()),
            subset=source.subset,
            only=self._absolute(source.only),
            names=self._absolute(source.names),
            background=source.background,
        )

    def _absolute(self, path: Path | None) -> Path | None:
        return (self.root / path).resolve() if path else None


def _refuse_repeats(names: list[str], key: Callable[[str], str], where: str) -> None:
    seen = set()
    for name in names:
        if key(name) in seen:
            raise ValueError(f"{name!r} stands twice in {where}; keep one")
        seen.add(key(name))


def _default_images(annotations: Path, format_: str) -> Path:
    if format_ == "yolo":
        images = swap_last_folder(annotations, "labels", "images")
        if images and (annotations.name == "labels" or images.is_dir()):
            return images
    return annotations if annotations.is_dir() else annotations.parent


def swap_last_folder(path: Path, old: str, new: str) -> Path | None:
    """Rename a path's last folder `old`, as Ultralytics does to get from `images` to `labels`."""
    for folder in (path, *path.parents):
        if folder.name == old:
            return folder.with_name(new) / path.relative_to(folder)
    return None


def read_spec(path: PathLike) -> Spec:
    """Read a spec file. In the result, `root` is absolute."""
    return parse_spec(read_yaml(path), path)


def parse_spec(entries: Any, path: PathLike) -> Spec:
    """Return the spec that the file `path` holds, or would hold."""
    with validating(path):
        spec = Spec.model_validate(entries)
    return spec.model_copy(update={"root": (Path(path).parent / spec.root).resolve()})
