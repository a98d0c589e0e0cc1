"""The grade head: shared layers under one ordinal method."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Instances
from torch import Tensor, nn

from ..ordinal.base import expected_loss
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import UNGRADED
from .box_heads import num_grades
from .methods import OrdinalMethod, build_ordinal_method


class GradeHead(nn.Module):
    """Turns a region's pooled map, class and size into a distribution over grades.

    Ungraded regions and empty batches are handled here, for every method.

    Args:
        input_shape: the shape of one pooled map.
        method: the ordinal method, which takes `fc_dim` features.
        num_classes: C.
        num_fc: the number of hidden layers, at least 1.
        fc_dim: their width.
        loss_weight: a factor on the loss.
    """

    @configurable
    def __init__(
        self,
        input_shape: ShapeSpec,
        *,
        method: OrdinalMethod,
        num_classes: int,
        num_fc: int = 2,
        fc_dim: int = 256,
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.map_fc = nn.Linear(
            input_shape.channels * input_shape.height * input_shape.width, fc_dim
        )
        self.class_embedding = nn.Embedding(num_classes, fc_dim)
        nn.init.normal_(self.class_embedding.weight, std=0.1)
        self.size_fc = nn.Linear(2, fc_dim, bias=False)
        self.layers = nn.Sequential(nn.LayerNorm(fc_dim), nn.ReLU())
        for _ in range(num_fc - 1):
            self.layers.extend([nn.Linear(fc_dim, fc_dim), nn.ReLU()])
        self.method = method
        self.loss_weight = loss_weight

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        head, num_classes = cfg.MODEL.ORDINAL_HEAD, cfg.MODEL.ROI_HEADS.NUM_CLASSES
        counts = torch.tensor(head.GRADE_COUNTS or [[0] * num_grades(cfg)] * num_classes).float()
        prior = (counts.sum(0) + 1) / (counts.sum(0) + 1).sum()
        return {
            "input_shape": input_shape,
            "method": build_ordinal_method(cfg, head.FC_DIM, input_shape.channels, prior),
            "num_classes": num_classes,
            "num_fc": head.NUM_FC,
            "fc_dim": head.FC_DIM,
            "loss_weight": head.LOSS_WEIGHT,
        }

    def forward(self, maps: Tensor, boxes: Tensor, classes: Tensor) -> Tensor:
        """Grade regions.

        Args:
            maps: (R, *input_shape) pooled features.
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
        graded = grades.any(1) if grades.ndim == 2 else grades != UNGRADED
        with torch.autocast(maps.device.type, enabled=False):
            outputs = self._outputs(maps[graded], boxes[graded], classes[graded])
            return self.loss_weight * expected_loss(self.method, outputs, grades[graded])

    def _outputs(self, maps: Tensor, boxes: Tensor, classes: Tensor) -> Any:
        maps = maps.float()
        log_sides = ((boxes[:, 2:] - boxes[:, :2]).clamp(min=1) / 64).log()
        x = self.map_fc(maps.flatten(1)) + self.class_embedding(classes) + self.size_fc(log_sides)
        return self.method(self.layers(x), maps)


def grade_distributions(instances: Instances, num_grades: int) -> Tensor:
    """Return the (R, K) targets of ground-truth boxes: soft, one-hot, or zeros if ungraded."""
    if instances.has("gt_grade_probs"):
        return instances.gt_grade_probs
    grades = gt_grades(instances)
    return (grades[:, None] == torch.arange(num_grades, device=grades.device)).float()


def gt_grades(instances: Instances) -> Tensor:
    """Return `gt_grades`. The proposals of a photo without boxes lack that field."""
    return instances.gt_grades if len(instances) else instances.gt_classes.new_zeros(0)
