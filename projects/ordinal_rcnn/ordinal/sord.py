"""SORD: Diaz and Marathe, "Soft labels for ordinal regression", CVPR 2019."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from ..structures.errors import OrdinalRCNNError, suggest
from .base import select_graded
from .baselines import SoftmaxHead

_DISTANCES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "absolute": lambda a, b: (a - b).abs(),
    "squared": lambda a, b: (a - b).square(),
    "squared_log": lambda a, b: (a / b).log().square(),
}


class SORDLoss(nn.Module):
    """The mean cross-entropy against soft labels that decay with the distance from the grade.

    It maps (N, K) logits and (N,) grades to a scalar. Samples of grade -1 are ignored; if none is
    left, the loss is a differentiable 0. Predict with the logits' argmax: the softmax of even a
    perfect model is underconfident, since it matches the soft labels.

    Args:
        distance: "absolute", "squared" or "squared_log", between the values of two grades.
        sharpness: a factor on the distance. The larger it is, the nearer a label is to one-hot.
        grade_values: K increasing numbers; by default 1 to K.
    """

    def __init__(
        self,
        *,
        distance: str = "absolute",
        sharpness: float = 1.0,
        grade_values: Sequence[float] = (),
    ) -> None:
        super().__init__()
        if distance not in _DISTANCES:
            raise OrdinalRCNNError(f"distance is {distance!r}. {suggest(distance, _DISTANCES)}")
        if not 0 < sharpness < math.inf:
            raise OrdinalRCNNError(f"sharpness is {sharpness}. Make it a number above 0.")
        self.distance = distance
        self.sharpness = sharpness
        self.grade_values = list(grade_values)

    def soft_labels(self, num_grades: int) -> Tensor:
        """Return the (K, K) float64 table whose row y is the soft label of grade y."""
        values = self.grade_values or list(range(1, num_grades + 1))
        takes_log = self.distance == "squared_log"
        lower_bound = 0 if takes_log else -math.inf
        if (
            len(values) != num_grades
            or not all(isinstance(value, Real) for value in values)
            or not all(low < high for low, high in pairwise([lower_bound, *values, math.inf]))
        ):
            numbers = "numbers above 0" if takes_log else "numbers"
            raise OrdinalRCNNError(
                f"grade_values is {values}. Give {num_grades} rising {numbers}, one for each grade."
            )
        scale = torch.tensor(values, dtype=torch.float64)
        return (-self.sharpness * _DISTANCES[self.distance](scale[:, None], scale)).softmax(1)

    def forward(self, logits: Tensor, grades: Tensor) -> Tensor:
        num_grades = logits.shape[-1]
        logits, grades = select_graded(logits, grades, num_grades)
        targets = self.soft_labels(num_grades).to(logits)[grades]
        return _cross_entropy(logits, targets).sum() / max(len(grades), 1)


class SORDHead(SoftmaxHead):
    """K logits trained on the soft labels of `SORDLoss(grade_values=grade_values)`."""

    targets: Tensor

    def __init__(self, *, grade_values: Sequence[float] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        targets = SORDLoss(grade_values=grade_values).soft_labels(self.num_grades)
        self.register_buffer("targets", targets.float(), persistent=False)

    def loss(self, outputs: Tensor, grades: Tensor) -> Tensor:
        return _cross_entropy(outputs, self.targets[grades])


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return -(targets * logits.log_softmax(1)).sum(1)
