"""The grade head: shared layers under one ordinal method."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from ..structures.errors import OrdinalRCNNError
from ..structures.grades import UNGRADED
from .box_heads import num_grades
from .methods import OrdinalMethod, build_ordinal_method
from .methods.base import expected_loss

_RARE = 10
"""A (class, grade) pair weighs as if it had at least this many boxes, as it does in gAP."""


class GradeHead(nn.Module):
    """Turns a region's pooled map, class and size into a distribution over grades.

    Ungraded regions, weights and empty batches are handled here, for every method.

    Args:
        input_shape: the shape of one pooled map.
        method: the ordinal method, which takes `fc_dim` features.
        num_classes: C.
        num_fc: the number of hidden layers, at least 1.
        fc_dim: their width.
        use_box_size: give the head the logarithms of the box's width and height.
        loss_weight: a factor on the loss.
        weights: (C, K) weights of the regions in the loss; by default all weigh the same.
    """

    weights: Tensor

    @configurable
    def __init__(
        self,
        input_shape: ShapeSpec,
        *,
        method: OrdinalMethod,
        num_classes: int,
        num_fc: int = 2,
        fc_dim: int = 256,
        use_box_size: bool = True,
        loss_weight: float = 1.0,
        weights: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.map_fc = nn.Linear(
            input_shape.channels * input_shape.height * input_shape.width, fc_dim
        )
        self.class_embedding = nn.Embedding(num_classes, fc_dim)
        nn.init.normal_(self.class_embedding.weight, std=0.1)
        self.size_fc = nn.Linear(2, fc_dim, bias=False) if use_box_size else None
        self.layers = nn.Sequential(nn.LayerNorm(fc_dim), nn.ReLU())
        for _ in range(num_fc - 1):
            self.layers.extend([nn.Linear(fc_dim, fc_dim), nn.ReLU()])
        self.method = method
        self.loss_weight = loss_weight
        weights = torch.ones(num_classes, method.num_grades) if weights is None else weights
        self.register_buffer("weights", weights, persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        head, num_classes = cfg.MODEL.ORDINAL_HEAD, cfg.MODEL.ROI_HEADS.NUM_CLASSES
        if head.BALANCE and not head.GRADE_COUNTS:
            raise OrdinalRCNNError(
                f"MODEL.ORDINAL_HEAD.BALANCE is {head.BALANCE}, which needs the dataset's counts. "
                "Call register_dataset(spec, cfg) before building the model."
            )
        counts = torch.tensor(head.GRADE_COUNTS or [[0] * num_grades(cfg)] * num_classes).float()
        prior = (counts.sum(0) + 1) / (counts.sum(0) + 1).sum()
        return {
            "input_shape": input_shape,
            "method": build_ordinal_method(cfg, head.FC_DIM, input_shape.channels, prior),
            "num_classes": num_classes,
            "num_fc": head.NUM_FC,
            "fc_dim": head.FC_DIM,
            "use_box_size": head.USE_BOX_SIZE,
            "loss_weight": head.LOSS_WEIGHT,
            "weights": counts.clamp(min=_RARE) ** -head.BALANCE,
        }

    def forward(self, maps: Tensor, boxes: Tensor, classes: Tensor) -> Tensor:
        """Grade regions.

        Args:
            maps: (R, channels, 7, 7) pooled features.
            boxes: (R, 4) corners, in pixels of the network's input.
            classes: (R,) class indices.

        Returns:
            (R, K) probabilities.
        """
        with torch.autocast(maps.device.type, enabled=False):
            return self.method.probs(self._outputs(maps, boxes, classes))

    def loss(self, maps: Tensor, boxes: Tensor, classes: Tensor, grades: Tensor) -> Tensor:
        """Return the loss of foreground regions.

        Their `grades` are (R,) with -1 for ungraded, or (R, K) distributions with zeros for it.
        With no graded region the layers still run, on zero rows, and the loss is a zero that
        reaches every parameter: distributed training would otherwise wait for this process.
        """
        wrong = (grades < UNGRADED) | (grades >= self.method.num_grades)
        if wrong.any():
            raise OrdinalRCNNError(
                f"A box has grade {grades[wrong][0]}, but the model's grades are 0 to "
                f"{self.method.num_grades - 1}, and -1 for ungraded. Correct the annotation."
            )
        soft = grades.ndim == 2
        graded = grades.any(1) if soft else grades != UNGRADED
        classes, grades = classes[graded], grades[graded]
        weights = self.weights[classes] if soft else self.weights[classes, grades]
        with torch.autocast(maps.device.type, enabled=False):
            outputs = self._outputs(maps[graded], boxes[graded], classes)
            return self.loss_weight * expected_loss(self.method, outputs, grades, weights)

    def _outputs(self, maps: Tensor, boxes: Tensor, classes: Tensor) -> Any:
        maps = maps.float()
        x = self.map_fc(maps.flatten(1)) + self.class_embedding(classes)
        if self.size_fc is not None:
            x = x + self.size_fc(((boxes[:, 2:] - boxes[:, :2]).clamp(min=1) / 64).log())
        return self.method(self.layers(x), maps)
