"""Vehicle outlines from two pretrained models: DETR detects them, and SAM segments each box."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ..modeling.devices import choose_device
from ..structures import masks
from ..structures.annotations import Sample
from ..structures.card import Preprocessing
from ..structures.errors import OrdinalRCNNError, first_few, import_extra, suggest
from ..structures.photo_prediction import MIN_SUBJECT_SHARE
from ..structures.photos import PhotoError, read_photo
from ..structures.storage import reason_of

_SCORE_THRESHOLD = 0.7
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MIN_PART_SHARE = 0.01  # of the mask's area; a smaller component is dropped
_MIN_OVERLAP = 0.5  # of the outline with its own box, and of each annotated box with the outline


class Outliner:
    """Segments all the objects of some classes in a photo, as one mask.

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
        self._detector = load_pretrained(library.DetrForObjectDetection, detector).to(self.device)
        ids = {name: number for number, name in self._detector.config.id2label.items()}
        for name in classes:
            if name not in ids:
                raise OrdinalRCNNError(f"{detector} has no class {name!r}. {suggest(name, ids)}")
        self._classes = [ids[name] for name in classes]
        self._segmenter = _resize_sam(load_pretrained(library.SamModel, segmenter), size).to(
            self.device
        )

    def annotate(self, sample: Sample) -> list[dict[str, Any]]:
        """Return a COCO annotation for each part of a photo's outline, if it is plausible.

        Raises:
            PhotoError: the photo cannot be read, or is not the size that its labels say.
        """
        size = sample.width, sample.height
        resized = Preprocessing(min_size=self.size, max_size=self.size).resized
        photo = read_photo(sample.path, resized)
        if (photo.width, photo.height) != size:  # the dataset would refuse such an outline
            raise PhotoError(sample.path, "it is not the size that its labels say")
        probs = self._segment(photo.image)
        if probs is None:
            return []
        whole, parts = masks.from_grid(probs, (0, 0, *size), size), []
        for polygon in masks.polygons(whole):
            mask = masks.union([[polygon]], size)
            if masks.area(mask) > _MIN_PART_SHARE * masks.area(whole):
                parts.append(
                    {
                        "category_id": 1,
                        "segmentation": [polygon],
                        "bbox": masks.box_around(mask),
                        "area": masks.area(mask),
                        "iscrowd": 0,
                        "attributes": {"source": "model-labelled"},
                    }
                )
        return parts if is_plausible(parts, sample) else []

    @torch.no_grad()
    def _segment(self, image: Image.Image) -> np.ndarray | None:
        """Return the subject's (H, W) probabilities, or None if nothing is detected."""
        rgb = (np.array(image) / 255 - _MEAN) / _STD
        pixels = torch.from_numpy(rgb).float().permute(2, 0, 1)[None].to(self.device)
        detected = self._detector(pixel_values=pixels)
        # A van's score is split between car and truck.
        kept = detected.logits[0].softmax(1)[:, self._classes].sum(1) >= _SCORE_THRESHOLD
        if not kept.any():
            return None
        boxes = detected.pred_boxes[0, kept] * pixels.new_tensor([*image.size, *image.size])
        centres, sides = boxes.split(2, 1)
        segmented = self._segmenter(
            pixel_values=F.pad(pixels, (0, self.size - image.width, 0, self.size - image.height)),
            input_boxes=torch.cat([centres - sides / 2, centres + sides / 2], 1)[None],
            multimask_output=False,
        )
        logits = F.interpolate(segmented.pred_masks[0], (self.size, self.size), mode="bilinear")
        return logits.amax((0, 1))[: image.height, : image.width].sigmoid().cpu().numpy()


def is_plausible(parts: Sequence[dict[str, Any]], sample: Sample) -> bool:
    """Tell whether COCO annotations can be the outline of the photo's main vehicle.

    In a close-up the detector often finds only a car in the background, or SAM returns fragments.
    Either would teach the model that dirty paint is background.
    """
    if not parts:
        return False
    size, photo_area = (sample.width, sample.height), sample.width * sample.height
    largest = max(parts, key=lambda part: part["area"])
    if largest["area"] < MIN_SUBJECT_SHARE * photo_area:
        return False
    if largest["area"] < _MIN_OVERLAP * largest["bbox"][2] * largest["bbox"][3]:
        return False
    whole = masks.union([part["segmentation"] for part in parts], size)
    for region in sample.regions:
        area_on_outline = masks.covered_share([region], size, whole) * masks.area(whole)
        if area_on_outline < _MIN_OVERLAP * masks.covered_share([region], size) * photo_area:
            return False
    return True


def load_pretrained(kind: Any, name: str) -> Any:
    """Load a `transformers` model. It would leave the weights that its files lack random."""
    wrong = f"{name} does not hold a {kind.__name__}"
    try:
        model, loading = kind.from_pretrained(name, output_loading_info=True)
    except OSError as error:
        raise OrdinalRCNNError(
            f"Cannot load {name}: {str(error).splitlines()[0]} Download it on any machine, and "
            "give its folder instead."
        ) from None
    except Exception as error:  # a file that does not fit raises many types
        raise OrdinalRCNNError(f"{wrong}: {reason_of(error):.200}. Give another model.") from None
    if missing := sorted(loading["missing_keys"]):
        raise OrdinalRCNNError(f"{wrong}: it lacks {first_few(missing, 3)}. Give another model.")
    return model.eval()


def _resize_sam(sam: Any, size: int) -> Any:
    """Return a SAM for another input size, with its position embeddings interpolated."""
    config, weights = sam.config, sam.state_dict()
    cells = size // config.vision_config.patch_size
    config.vision_config.image_size = config.prompt_encoder_config.image_size = size
    config.prompt_encoder_config.image_embedding_size = cells
    resized = type(sam)(config).eval()

    def interpolate(old: Tensor, new: Tensor) -> Tensor:
        if old.shape == new.shape:
            return old
        if old.ndim == 2:  # the relative positions along one axis
            return F.interpolate(old.T[None], len(new), mode="linear", align_corners=True)[0].T
        grid = F.interpolate(old.permute(0, 3, 1, 2), (cells, cells), mode="bicubic")
        return grid.permute(0, 2, 3, 1)

    own = resized.state_dict()
    resized.load_state_dict({key: interpolate(weights[key], own[key]) for key in own})
    return resized
