"""The model card: all that prediction needs to know, stored inside the model's own file."""

from typing import Any, Self

from pydantic import BaseModel, Field, TypeAdapter, model_validator

from .calibration import Calibration, OutlierModel
from .errors import validating
from .grades import Decoder
from .migrate import FORMAT_VERSION, upgrade_card

CARD_KEY = "ordinal_rcnn"
"""The card's key in a checkpoint and in ONNX metadata. Its value is the card as JSON text."""


class Preprocessing(BaseModel, frozen=True):
    """How a photo becomes the network's input: upright RGB, resized with its shape kept."""

    min_size: int = Field(ge=0)
    """The shorter side in pixels; 0 keeps the photo's own size."""
    max_size: int = Field(gt=0)
    """The maximum of the longer side."""
    tile_size: int = Field(default=0, ge=0)
    """The side of the square tiles that the resized photo is cut into; 0 is no tiling."""
    tile_overlap: float = Field(default=0.2, ge=0, lt=1)
    multiple: int = Field(default=1, ge=1)
    """Each side is then stretched to the nearest multiple of this, so that nothing is padded."""

    def resized(self, width: int, height: int) -> tuple[int, int]:
        """Return the width and height that a photo is resized to."""
        scale = self.min_size / min(width, height) if self.min_size else 1.0
        scale = min(scale, self.max_size / max(width, height))
        columns, rows = (max(1, int(x * scale / self.multiple + 0.5)) for x in (width, height))
        return columns * self.multiple, rows * self.multiple


class ModelCard(BaseModel):
    """A model's classes, grades, preprocessing, config and calibration."""

    format_version: int = FORMAT_VERSION
    classes: list[str]
    grades: list[str]
    method: str
    decoder: Decoder
    preprocessing: Preprocessing
    whole_photo: bool = False
    """The model's only boxes are the whole photo, one for each class."""
    grades_photos: bool = False
    """The network has a photo head. Otherwise a photo's level is derived from its boxes."""
    ungraded_classes: list[str] = []
    """Classes that had no graded box in training. Their detections carry no grade."""
    outlines_subject: bool = False
    """The network gives the vehicle's outline."""
    config: str
    """The full Detectron2 config as YAML, with everything derived from the data filled in."""
    calibration: Calibration | None = None
    familiar: OutlierModel | None = Field(default=None, repr=False)
    """The outlier model, which gives each photo its `unfamiliar` score."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if unknown := set(self.ungraded_classes) - set(self.classes):
            raise ValueError(f"ungraded_classes names {min(unknown)!r}, which is not a class")
        return self

    @classmethod
    def parse(cls, text: str, source: object) -> Self:
        """Read the card that was stored in the file `source`."""
        with validating(f"The model card in {source}"):
            stored = TypeAdapter(dict[str, Any]).validate_json(text)
            return cls.model_validate(upgrade_card(stored, source))
