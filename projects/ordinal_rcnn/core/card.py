"""The model card: all that prediction needs to know, stored inside the model's own file."""

from typing import Self

from pydantic import BaseModel, Field

from .calibration import Calibration
from .errors import OrdinalRCNNError, validating
from .grades import Decoder

CARD_KEY = "ordinal_rcnn"
"""The card's key in a checkpoint and in ONNX metadata. Its value is the card as JSON text."""

FORMAT_VERSION = 1


class Preprocessing(BaseModel, frozen=True):
    """How a photo becomes the network's input: upright RGB, resized with its shape kept."""

    min_size: int = Field(ge=0)
    """The shorter side in pixels; 0 keeps the photo's own size."""
    max_size: int = Field(gt=0)
    """The most that the longer side may be."""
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


class _Version(BaseModel):
    format_version: int


class ModelCard(BaseModel):
    """A model's description of itself."""

    format_version: int = FORMAT_VERSION
    classes: list[str]
    grades: list[str]
    method: str
    decoder: Decoder
    preprocessing: Preprocessing
    whole_photo: bool = False
    """The model grades whole photos: its only boxes are the whole photo, one for each class."""
    config: str
    """The full Detectron2 config as YAML, with everything derived from the data filled in."""
    calibration: Calibration | None = None

    @classmethod
    def parse(cls, text: str, source: object) -> Self:
        """Read the card that was stored in the file `source`."""
        with validating(f"The model card in {source}"):
            version = _Version.model_validate_json(text).format_version
            if version > FORMAT_VERSION:
                raise OrdinalRCNNError(
                    f"{source} has model format {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade Ordinal R-CNN."
                )
            return cls.model_validate_json(text)
