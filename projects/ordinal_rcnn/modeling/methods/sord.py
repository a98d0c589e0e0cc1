"""SORD: Diaz and Marathe, "Soft labels for ordinal regression", CVPR 2019."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ...structures.errors import OrdinalRCNNError, suggest
from .registry import register_ordinal_method
from .softmax import Softmax

_KEY = "MODEL.ORDINAL_HEAD.SORD"

_DISTANCES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "absolute": lambda a, b: (a - b).abs(),
    "squared": lambda a, b: (a - b).square(),
    "squared_log": lambda a, b: (a / b).log().square(),
}


@register_ordinal_method("sord")
class SORD(Softmax):
    """K free logits, trained on soft labels that fade with the distance from the true grade.

    Args:
        distance: "absolute", "squared" or "squared_log", between the values of two grades.
        sharpness: a factor on the distance. The larger it is, the nearer a label is to one-hot.
        grade_values: K rising numbers; by default 1 to K.
    """

    targets: Tensor

    def __init__(
        self,
        *,
        distance: str = "absolute",
        sharpness: float = 1.0,
        grade_values: Sequence[float] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if distance not in _DISTANCES:
            raise OrdinalRCNNError(
                f"{_KEY}.DISTANCE is {distance!r}. {suggest(distance, _DISTANCES)}"
            )
        if not 0 < sharpness < math.inf:
            raise OrdinalRCNNError(f"{_KEY}.SHARPNESS is {sharpness}. Make it a number above 0.")
        values = list(grade_values or range(1, self.num_grades + 1))
        floor = 0 if distance == "squared_log" else -math.inf
        if (
            len(values) != self.num_grades
            or not all(isinstance(value, int | float) for value in values)
            or not all(low < high for low, high in pairwise([floor, *values, math.inf]))
        ):
            raise OrdinalRCNNError(
                f"{_KEY}.GRADE_VALUES is {values}. Give {self.num_grades} rising numbers"
                f"{' above 0' if floor == 0 else ''}, one for each grade."
            )
        scale = torch.tensor(values, dtype=torch.float64)
        targets = (-sharpness * _DISTANCES[distance](scale[:, None], scale)).softmax(1)
        self.register_buffer("targets", targets.float(), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        keys = cfg.MODEL.ORDINAL_HEAD.SORD
        return {
            "distance": keys.DISTANCE,
            "sharpness": keys.SHARPNESS,
            "grade_values": keys.GRADE_VALUES,
        }

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        return -(self.targets[grades] * outputs.log_softmax(1)).sum(1)
