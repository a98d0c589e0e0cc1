"""Outlines of vehicles from two published models: DETR finds them, and SAM traces each box."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ..modeling.devices import choose_device
from ..structures.errors import OrdinalRCNNError, import_extra, suggest

_LEAST_SCORE = 0.7
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Outliner:
    """Traces everything of some classes in a photo.

    Args:
        detector: a DETR, by its name on the Hugging Face Hub or by its folder.
        segmenter: a SAM, likewise.
        classes: those of the detector that are the subject.
        size: the longer side at which both models see a photo, a multiple of 16. SAM was trained
            at 1024; at 448 its attention windows fit exactly, and it does a sixth of the work.
    """

    def __init__(
        self, detector: str, segmenter: str, classes: list[str], size: int, device: str = "auto"
    ) -> None:
        library = import_extra("transformers", "outline")
        library.logging.set_verbosity_error()  # it lists weights that its own DETR leaves unused
        self.size, self.device = size, choose_device(device)
        self._detector = _load(library.DetrForObjectDetection, detector).to(self.device)
        ids = {name: number for number, name in self._detector.config.id2label.items()}
        for name in set(classes).difference(ids):
            raise OrdinalRCNNError(f"{detector} has no class {name!r}. {suggest(name, ids)}")
        self._classes = [ids[name] for name in classes]
        self._segmenter = _resized(_load(library.SamModel, segmenter), size).to(self.device)

    @torch.no_grad()
    def __call__(self, image: Image.Image) -> np.ndarray | None:
        """Return the subject's (H, W) probabilities in a photo that fits `size`, if it has one."""
        rgb = (np.array(image) / 255 - _MEAN) / _DEVIATION
        pixels = torch.from_numpy(rgb).float().permute(2, 0, 1)[None].to(self.device)
        found = self._detector(pixel_values=pixels)
        # A van's score is split between car and truck.
        kept = found.logits[0].softmax(1)[:, self._classes].sum(1) >= _LEAST_SCORE
        if not kept.any():
            return None
        centres, sides = (found.pred_boxes[0, kept] * pixels.new_tensor(image.size * 2)).split(2, 1)
        traced = self._segmenter(
            pixel_values=F.pad(pixels, (0, self.size - image.width, 0, self.size - image.height)),
            input_boxes=torch.cat([centres - sides / 2, centres + sides / 2], 1)[None],
            multimask_output=False,
        )
        logits = F.interpolate(traced.pred_masks[0], (self.size, self.size), mode="bilinear")
        return logits.amax((0, 1))[: image.height, : image.width].sigmoid().cpu().numpy()


def _load(kind: Any, name: str) -> Any:
    try:
        return kind.from_pretrained(name).eval()
    except (OSError, ValueError) as error:
        raise OrdinalRCNNError(
            f"Cannot load {name}: {str(error).splitlines()[0]} Download it on any machine, and "
            "give its folder instead."
        ) from None


def _resized(sam: Any, size: int) -> Any:
    """Return a SAM for another input size, with its learned positions stretched to fit."""
    config, weights = sam.config, sam.state_dict()
    cells = size // config.vision_config.patch_size
    config.vision_config.image_size = config.prompt_encoder_config.image_size = size
    config.prompt_encoder_config.image_embedding_size = cells
    resized = type(sam)(config).eval()

    def stretched(old: Tensor, new: Tensor) -> Tensor:
        if old.shape == new.shape:
            return old
        if old.ndim == 2:  # the relative positions along one axis
            return F.interpolate(old.T[None], len(new), mode="linear", align_corners=True)[0].T
        grid = F.interpolate(old.permute(0, 3, 1, 2), (cells, cells), mode="bicubic")
        return grid.permute(0, 2, 3, 1)

    own = resized.state_dict()
    resized.load_state_dict({key: stretched(weights[key], own[key]) for key in own})
    return resized
