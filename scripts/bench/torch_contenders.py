"""What the PyTorch benchmarks share: starting a rank, and each way to average gradients."""

from typing import Any

import gradsqueeze.torch
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import (
    debugging_hooks,
    default_hooks,
    powerSGD_hook,
)
from torch.nn.parallel import DistributedDataParallel

ONE_BUCKET_MB = 1024


def start() -> None:
    torch.set_num_threads(1)
    gradsqueeze.torch.init_process_group()


def wrap(
    module: torch.nn.Module, contender: str, **settings: Any
) -> DistributedDataParallel:
    """A contender is ddp, PyTorch's noop, fp32, fp16 or powersgdRANK hook, or gsq:OPTIONS.

    gsq-group:OPTIONS uses the process group even under mpirun.
    """
    if contender.startswith("powersgd"):
        # With several buckets, this hook's chained collectives can interleave on Gloo.
        settings["bucket_cap_mb"] = ONE_BUCKET_MB
    model = DistributedDataParallel(module, **settings)
    if contender.startswith("gsq:"):
        gradsqueeze.torch.register(model, contender.removeprefix("gsq:"))
    elif contender.startswith("gsq-group:"):
        options = contender.removeprefix("gsq-group:")
        gradsqueeze.torch.register(model, options, comm=model.process_group)
    elif contender.startswith("powersgd"):
        rank = int(contender.removeprefix("powersgd"))
        state = powerSGD_hook.PowerSGDState(
            None, matrix_approximation_rank=rank, start_powerSGD_iter=2
        )
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    elif contender != "ddp":
        hooks = {
            "noop": debugging_hooks.noop_hook,
            "fp32": default_hooks.allreduce_hook,
            "fp16": default_hooks.fp16_compress_hook,
        }
        model.register_comm_hook(None, hooks[contender])
    return model


def total(number: float) -> float:
    """The sum over the ranks."""
    tensor = torch.tensor(number, dtype=torch.float64)
    dist.all_reduce(tensor)
    return float(tensor)


def finish(report: str) -> None:
    if dist.get_rank() == 0:
        print(report, flush=True)
    dist.destroy_process_group()
