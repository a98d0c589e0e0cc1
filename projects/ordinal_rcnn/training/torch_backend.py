"""The Predictor's backend for a Detectron2 model."""

from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Boxes, Instances

from ..modeling.meta_arch import OrdinalRCNN
from ..modeling.tap import tapped
from ..structures.card import ModelCard
from ..structures.detections import Detections, Findings
from ..structures.storage import PathLike


class TorchBackend:
    """A `GeneralizedRCNN` in eval mode, and the file that it came from, if any."""

    def __init__(
        self, model: GeneralizedRCNN, card: ModelCard, path: PathLike | None = None
    ) -> None:
        self.model = model
        self.card = card
        self.path = Path(path) if path else None

    @torch.no_grad()
    def detect(self, rgb: np.ndarray, score_threshold: float) -> Findings:
        """Find the regions of an (H, W, 3) uint8 image that score above the threshold."""
        outputs = run_network(self.model, torch.tensor(rgb), score_threshold)
        found = to_arrays(outputs.pop("instances"))
        arrays = {name: x.float().cpu().numpy() for name, x in outputs.items()}
        return Findings(found._replace(masks=arrays.pop("masks", None)), **arrays)

    @torch.no_grad()
    def grade(self, rgb: np.ndarray, boxes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return the (R, K) grade probabilities of (R, 4) boxes of the (R,) classes."""
        given = Instances(
            rgb.shape[:2],
            pred_boxes=Boxes(torch.tensor(boxes, dtype=torch.float32)),
            pred_classes=torch.tensor(classes, dtype=torch.int64),
        )
        inputs = _inputs(self.model, torch.tensor(rgb))
        (graded,) = self.model.inference(inputs, [given], do_postprocess=False)
        return graded.pred_grade_probs.float().cpu().numpy()


def run_network(
    model: GeneralizedRCNN, rgb: torch.Tensor, score_threshold: float | torch.Tensor
) -> dict[str, Any]:
    """Run a model on one (H, W, 3) uint8 RGB image. Export traces this same function.

    Returns:
        The `instances`, any `masks`, and what the model gives of the other fields of `Findings`.
    """
    model, seen = tapped(_with_threshold(model, score_threshold))
    if isinstance(model, OrdinalRCNN):
        outputs = model.findings(_inputs(model, rgb))[0]
    else:
        outputs = {"instances": model.inference(_inputs(model, rgb), do_postprocess=False)[0]}
    if (found := outputs["instances"]).has("pred_masks"):
        outputs["masks"] = found.pred_masks[:, 0]
    return outputs | ({"embedding": seen[0].embedding} if seen else {})


def to_arrays(instances: Instances) -> Detections:
    """Return graded instances as arrays."""
    return Detections(
        instances.pred_boxes.tensor.float().cpu().numpy(),
        instances.scores.float().cpu().numpy(),
        instances.pred_classes.cpu().numpy(),
        instances.pred_grade_probs.float().cpu().numpy(),
    )


def _inputs(model: GeneralizedRCNN, rgb: torch.Tensor) -> list[dict[str, torch.Tensor]]:
    image = rgb.permute(2, 0, 1)
    return [{"image": (image[[2, 1, 0]] if model.input_format == "BGR" else image).float()}]


def _with_threshold(module: Any, threshold: float | torch.Tensor) -> Any:
    """Return a twin that shares a model's weights, and keeps the scores above another threshold."""
    twin = copy(module)
    if hasattr(twin, "test_score_thresh"):
        twin.test_score_thresh = threshold
    twin._modules = {
        name: part if part is None or name == "backbone" else _with_threshold(part, threshold)
        for name, part in module._modules.items()
    }
    return twin
