"""Where a model runs, and in which precision."""

import torch

from ..structures.errors import OrdinalRCNNError


def choose_device(device: str) -> str:
    """Resolve MODEL.DEVICE, which may be "auto"."""
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        kind = torch.device(device).type
    except RuntimeError:
        raise OrdinalRCNNError(f"There is no device {device!r}. Give auto, cpu or cuda.") from None
    if kind == "cuda" and not torch.cuda.is_available():
        raise OrdinalRCNNError(f"The device is {device!r}, but torch finds no GPU. Use 'auto'.")
    return device


def mixed_precision_type(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit type that the device computes faster than fp32, if it has one."""
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bf16 else torch.float16
    has_bf16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bf16 else None
