"""Starting the processes of a run."""

import os
from collections.abc import Callable
from typing import Any

import torch
from detectron2 import engine
from detectron2.utils import comm
from torch import distributed

from ..structures.errors import OrdinalRCNNError


def launch(
    function: Callable[..., None],
    argument: Any,
    *,
    device: str,
    num_gpus: int,
    num_machines: int,
    machine_rank: int,
    dist_url: str,
) -> None:
    """Call `function(argument)` in each process of the run.

    Under `torchrun` the processes exist already, and join over NCCL on GPUs or gloo on CPUs.
    Otherwise Detectron2 starts one for each GPU.
    """
    on_gpus = device.startswith("cuda")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        if on_gpus:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        distributed.init_process_group("nccl" if on_gpus else "gloo")
        machine_size = int(os.environ["LOCAL_WORLD_SIZE"])
        comm._LOCAL_PROCESS_GROUP, _ = distributed.new_subgroups(machine_size)
        try:
            function(argument)
        finally:
            distributed.destroy_process_group()
        return
    found = torch.cuda.device_count() if on_gpus else 0
    if num_gpus * num_machines > 1 and num_gpus > found:
        raise OrdinalRCNNError(
            f"--num-gpus is {num_gpus}, but this machine offers {found}. For several CPU "
            "processes use `torchrun --nproc-per-node 2 -m ordinal_rcnn train ...`."
        )
    engine.launch(function, num_gpus, num_machines, machine_rank, dist_url, args=(argument,))
