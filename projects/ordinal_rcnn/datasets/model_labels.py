"""A spec's `model_labelled` file: soft labels for photos that no person has graded.

They are in no split, so whatever scores, calibrates, checks or exports a split never meets them.
They were fitted on a person's grades, and carry those into any model that learns from them. So the
file also holds, for each fold of the grades, the labels that were fitted without that fold.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from ..structures.annotations import Sample
from ..structures.errors import OrdinalRCNNError, validating
from ..structures.grades import level_names
from ..structures.photos import locate_photo
from ..structures.storage import read_json
from .spec import Spec

Probs = list[Annotated[float, Field(ge=0, le=1)]]


class ModelLabel(BaseModel):
    """One photo's probabilities of the K + 1 levels. Its name is relative to the spec's root."""

    file_name: str
    width: int = Field(gt=0)
    height: int = Field(gt=0)
    vehicle: str | None = None
    probs: Probs
    fold_probs: list[Probs | None]
    """Fitted without each fold's grades; None if the photo's vehicle is in that fold."""


class ModelLabelsFile(BaseModel):
    """The file's contents."""

    format_version: Literal[1] = 1
    source: Literal["model-labelled"] = "model-labelled"
    levels: list[str]
    fitted_on: dict[str, Annotated[int, Field(ge=0)]]
    """The photos whose grades the labels were fitted on, each with its fold."""
    photos: list[ModelLabel]

    @model_validator(mode="after")
    def _check(self) -> Self:
        folds = max(self.fitted_on.values(), default=-1) + 1
        for photo in self.photos:
            lengths = {len(x) for x in (photo.probs, *photo.fold_probs) if x is not None}
            if lengths != {len(self.levels)} or len(photo.fold_probs) != folds:
                raise ValueError(f"{photo.file_name} lacks a level or a fold. Run `label` again")
        return self


@dataclass(frozen=True)
class ModelLabels:
    """The file, with its photos located.

    Attributes:
        samples: have no level, so that none can pass for a person's.
        labels: one for each sample.
        folds: `fitted_on`, by each photo's resolved path.
    """

    path: Path
    samples: list[Sample]
    labels: list[ModelLabel]
    folds: dict[Path, int]

    def fitted_on(self, samples: Iterable[Sample]) -> list[Sample]:
        """Return those of some photos whose grades the labels were fitted on."""
        return [sample for sample in samples if sample.path.resolve() in self.folds]


def read_model_labels(spec: Spec) -> ModelLabels | None:
    """Read a spec's `model_labelled` file, if it names one."""
    if not spec.model_labelled:
        return None
    path = spec.root / spec.model_labelled
    with validating(path):
        file = ModelLabelsFile.model_validate(read_json(path))
    if file.levels != level_names(spec.grades):
        raise OrdinalRCNNError(
            f"{path} is for the levels {', '.join(file.levels)}, which are not the spec's. Run "
            "`label` again, or delete `model_labelled` from the spec."
        )

    def locate(name: str) -> Path:
        return locate_photo(spec.root, name).resolve()

    samples = [
        Sample(
            locate(x.file_name),
            x.file_name,
            x.width,
            x.height,
            x.vehicle or x.file_name,
            boxed=False,
        )
        for x in file.photos
    ]
    folds = {locate(name): fold for name, fold in file.fitted_on.items()}
    return ModelLabels(path, samples, file.photos, folds)
