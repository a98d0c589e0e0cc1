"""Training, checkpoints, evaluation during training, and export."""

import torch

from ..structures.cores import usable_cores

# torch does not read a container's CPU quota. Whatever runs a network in torch imports this first.
if torch.get_num_threads() > usable_cores():
    torch.set_num_threads(usable_cores())
