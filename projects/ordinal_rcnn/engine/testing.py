"""Running a model over validation datasets, in one process or several."""

from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from torch import distributed, nn

from ..core.card import ModelCard
from ..core.grades import decode
from ..inference import detect_in_tiles
from .torch_backend import TorchBackend


def share_buffers(model: nn.Module) -> None:
    """Give every process the main one's batch statistics, which are the ones that are saved."""
    if distributed.is_initialized():
        for buffer in model.buffers():
            distributed.broadcast(buffer, src=0)


class TiledModel(nn.Module):
    """Has a Detectron2 model's inputs and outputs, and runs it on tiles as `predict` does."""

    def __init__(self, model: nn.Module, card: ModelCard, score_threshold: float) -> None:
        super().__init__()
        self.model, self.card, self.score_threshold = model, card, score_threshold
        self.train(model.training)

    def forward(self, inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        return [{"instances": self._detect(record)} for record in inputs]

    def _detect(self, record: dict[str, Any]) -> Instances:
        image = record["image"].flip(0) if self.model.input_format == "BGR" else record["image"]
        backend = TorchBackend(self.model, self.card)
        raw = detect_in_tiles(
            image.permute(1, 2, 0).numpy(),
            lambda tile: backend.detect(tile, self.score_threshold),
            self.card.preprocessing,
        ).detections.rescaled((image.shape[2], image.shape[1]), (record["width"], record["height"]))
        probs = torch.as_tensor(raw.grade_probs)
        return Instances(
            (record["height"], record["width"]),
            pred_boxes=Boxes(torch.as_tensor(raw.boxes)),
            scores=torch.as_tensor(raw.scores),
            pred_classes=torch.as_tensor(raw.classes),
            pred_grades=decode(probs, self.card.decoder),
            pred_grade_probs=probs,
        )
