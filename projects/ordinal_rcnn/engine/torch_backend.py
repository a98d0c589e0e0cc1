"""The Predictor's backend for a Detectron2 model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Boxes, Instances

from ..core.card import ModelCard
from ..core.detections import Detections, Findings
from ..core.storage import PathLike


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
        return Findings(to_raw(find_regions(self.model, torch.tensor(rgb), score_threshold)))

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


def find_regions(
    model: GeneralizedRCNN, rgb: torch.Tensor, score_threshold: float | torch.Tensor
) -> Instances:
    """Run a model on one (H, W, 3) uint8 RGB image. Export traces this same function."""
    with _keeping_scores_above(model, score_threshold):
        (found,) = model.inference(_inputs(model, rgb), do_postprocess=False)
    return found


def to_raw(instances: Instances) -> Detections:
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


@contextmanager
def _keeping_scores_above(
    model: GeneralizedRCNN, threshold: float | torch.Tensor
) -> Iterator[None]:
    # A cascade has a predictor for each stage.
    predictors = [part for part in model.roi_heads.modules() if hasattr(part, "test_score_thresh")]
    before = [predictor.test_score_thresh for predictor in predictors]
    for predictor in predictors:
        predictor.test_score_thresh = threshold
    try:
        yield
    finally:
        for predictor, value in zip(predictors, before, strict=True):
            predictor.test_score_thresh = value
