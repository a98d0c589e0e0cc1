"""The optimizer and the training iteration."""

import logging
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import SimpleTrainer
from detectron2.modeling import GeneralizedRCNN
from detectron2.utils import comm
from torch import nn

from ..modeling.devices import mixed_precision_type
from ..structures.errors import OrdinalRCNNError

logger = logging.getLogger(__name__)


def build_optimizer(cfg: CfgNode, model: GeneralizedRCNN) -> torch.optim.Optimizer:
    """Build SGD or AdamW. Biases, norms and ordinal thresholds get no weight decay."""
    solver = cfg.SOLVER
    pretrained = set(getattr(model.backbone, "bottom_up", model.backbone).parameters())
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            lr = solver.BASE_LR * (solver.BACKBONE_MULTIPLIER if parameter in pretrained else 1)
            decay = solver.WEIGHT_DECAY if parameter.ndim > 1 else 0.0
            groups.setdefault((lr, decay), []).append(parameter)
    param_groups = [
        {"params": params, "lr": lr, "weight_decay": decay}
        for (lr, decay), params in groups.items()
    ]
    if solver.OPTIMIZER == "ADAMW":
        return torch.optim.AdamW(param_groups, lr=solver.BASE_LR, betas=(0.9, 0.99), fused=True)
    if solver.OPTIMIZER == "SGD":
        return torch.optim.SGD(
            param_groups, solver.BASE_LR, solver.MOMENTUM, nesterov=solver.NESTEROV
        )
    raise OrdinalRCNNError(f"SOLVER.OPTIMIZER is {solver.OPTIMIZER!r}. Choose SGD or ADAMW.")


class SeededTrainer(SimpleTrainer):
    """A `SimpleTrainer` that reseeds from the iteration's number, so that a resume is exact.

    It also does mixed precision on CPU and GPU, and clips the whole model's gradient at once.

    Attributes:
        seconds: the time spent in iterations, those before a resume included.
    """

    def __init__(
        self,
        model: nn.Module,
        data_loader: Iterable,
        optimizer: torch.optim.Optimizer,
        cfg: CfgNode,
    ) -> None:
        super().__init__(model, (), optimizer)  # or it would make an iterator of its own
        self.data_loader = data_loader
        self.seconds = 0.0
        self._batches = iter(data_loader)
        self._seed = cfg.SEED
        self._base_lr = cfg.SOLVER.BASE_LR
        self._device = torch.device(cfg.MODEL.DEVICE)
        self._clip = cfg.SOLVER.CLIP_GRADIENTS
        self._dtype = mixed_precision_type(self._device) if cfg.SOLVER.AMP.ENABLED else None
        if cfg.SOLVER.AMP.ENABLED and self._dtype is None:
            logger.info("This processor has no fast bf16, so training runs in fp32.")
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=self._dtype == torch.float16)

    def run_step(self) -> None:
        start = time.perf_counter()
        batch = next(self._batches)
        data_time = time.perf_counter() - start

        seeds = np.random.SeedSequence([self._seed, self.iter, comm.get_rank()])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        try:
            with torch.autocast(self._device.type, self._dtype, enabled=self._dtype is not None):
                losses = self.model(batch)
            self.optimizer.zero_grad()
            self._scaler.scale(torch.stack(list(losses.values())).sum()).backward()
            self.write_metrics(losses, data_time)
        except (FloatingPointError, AssertionError) as error:
            # NaN boxes trip the assertions of the box losses first.
            if isinstance(error, AssertionError) and "bad box" not in str(error):
                raise
            raise OrdinalRCNNError(
                f"Training diverged at iteration {self.iter + 1}: the loss is not a number. Start "
                f"again with SOLVER.BASE_LR below {self._base_lr:g}, or SOLVER.AMP.ENABLED False."
            ) from None

        if self._clip.ENABLED:
            self._scaler.unscale_(self.optimizer)
            parameters = self.model.parameters()
            if self._clip.CLIP_TYPE == "value":
                nn.utils.clip_grad_value_(parameters, self._clip.CLIP_VALUE)
            else:
                nn.utils.clip_grad_norm_(parameters, self._clip.CLIP_VALUE, self._clip.NORM_TYPE)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.seconds += time.perf_counter() - start

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "scaler": self._scaler.state_dict(),
            "seconds": self.seconds,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.seconds = state_dict["seconds"]
        if state_dict["scaler"]:
            self._scaler.load_state_dict(state_dict["scaler"])
