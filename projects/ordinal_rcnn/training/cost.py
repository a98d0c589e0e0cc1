"""What a checkpoint costs to hold and to run."""

from collections.abc import Sequence

from torch.utils.flop_counter import FlopCounterMode

from ..inference.predictor import PhotoLike, Predictor
from .torch_backend import TorchBackend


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
