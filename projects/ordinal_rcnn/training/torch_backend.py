"""The Predictor's backend for a Detectron2 model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from ..inference.predictor import PhotoLike, Predictor
from ..modeling.backbone import encode_image
from ..modeling.meta_arch import OrdinalRCNN
from ..structures.card import ModelCard
from ..structures.detections import NetworkOutput, RawDetections
from ..structures.storage import PathLike


class TorchBackend:
    """A `GeneralizedRCNN` in eval mode, and the file that it came from, if any.

    It is not thread-safe; the `Predictor` calls it from one thread at a time.
    """

    def __init__(
        self, model: GeneralizedRCNN, card: ModelCard, path: PathLike | None = None
    ) -> None:
        self.model = model
        self.card = card
        self.path = Path(path) if path else None

    @torch.no_grad()
    def detect(self, rgb: np.ndarray, score_threshold: float) -> NetworkOutput:
        """Find the regions of an (H, W, 3) uint8 image that score above the threshold."""
        outputs = run_network(self.model, torch.tensor(rgb), score_threshold)
        found = to_arrays(outputs.pop("instances"))
        arrays = {name: x.float().cpu().numpy() for name, x in outputs.items()}
        return NetworkOutput(found._replace(masks=arrays.pop("masks", None)), **arrays)

    @torch.no_grad()
    def grade(self, rgb: np.ndarray, boxes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return the (R, K) grade probabilities of (R, 4) boxes of the (R,) classes."""
        given = Instances(
            rgb.shape[:2],
            pred_boxes=Boxes(torch.tensor(boxes, dtype=torch.float32)),
            pred_classes=torch.tensor(classes, dtype=torch.int64),
        )
        inputs = [{"image": _to_input(self.model, torch.tensor(rgb))}]
        (graded,) = self.model.inference(inputs, [given], do_postprocess=False)
        return graded.pred_grade_probs.float().cpu().numpy()


def run_network(
    model: GeneralizedRCNN, rgb: Tensor, score_threshold: float | Tensor
) -> dict[str, Any]:
    """Run a model on one (H, W, 3) uint8 RGB image. Export traces this same function.

    Returns:
        The `instances`, any `masks`, and the other fields of `NetworkOutput` that the model gives.
    """
    image = _to_input(model, rgb)
    with _score_threshold(model, score_threshold):
        if isinstance(model, OrdinalRCNN):
            outputs = model.predict(image)
        else:  # `inference` returns no embedding, so the backbone runs a second time
            (found,) = model.inference([{"image": image}], do_postprocess=False)
            outputs = {"instances": found, "embedding": encode_image(model, image).embeddings[0]}
    if outputs["instances"].has("pred_masks"):
        outputs["masks"] = outputs["instances"].pred_masks[:, 0]
    return outputs


def to_arrays(instances: Instances) -> RawDetections:
    """Return graded instances as arrays."""
    return RawDetections(
        instances.pred_boxes.tensor.float().cpu().numpy(),
        instances.scores.float().cpu().numpy(),
        instances.pred_classes.cpu().numpy(),
        instances.pred_grade_probs.float().cpu().numpy(),
    )


def network_cost(predictor: Predictor, photos: Sequence[PhotoLike]) -> dict[str, float]:
    """Return a checkpoint's `parameters`, and its mean `flops` for one of `photos`.

    The heads' work depends on what a photo holds, so give a few real ones. A multiply-add is two
    FLOPs, and only convolutions, matrix products and attention are counted.
    """
    assert isinstance(predictor.backend, TorchBackend)
    with FlopCounterMode(display=False) as counter:
        for photo in photos:
            predictor(photo)
    return {
        "parameters": sum(weights.numel() for weights in predictor.backend.model.parameters()),
        "flops": counter.get_total_flops() / len(photos),
    }


def _to_input(model: GeneralizedRCNN, rgb: Tensor) -> Tensor:
    image = rgb.permute(2, 0, 1)
    return (image[[2, 1, 0]] if model.input_format == "BGR" else image).float()


@contextmanager
def _score_threshold(model: GeneralizedRCNN, threshold: float | Tensor) -> Iterator[None]:
    """Set the threshold for one call. Detectron2 keeps it in an attribute of its predictors."""
    before = {x: x.test_score_thresh for x in model.modules() if "test_score_thresh" in vars(x)}
    try:
        for module in before:
            module.test_score_thresh = threshold
        yield
    finally:
        for module, own in before.items():
            module.test_score_thresh = own
