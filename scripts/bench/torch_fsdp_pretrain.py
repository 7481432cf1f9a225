"""One rank of runs under torchrun that pre-train the GPT of torch_pretrain.py with DDP or FSDP2.

A contender is ddp or fsdp, and then a colon and gradsqueeze's options unless it is to run without.
Rank 0 prints a JSON object for each, with the held-out loss of each seed.
"""

import argparse
import json
import sys

import gradsqueeze.torch
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch_byte_gpt import (
    HELD_OUT_BATCH,
    HELD_OUT_BATCHES,
    HELD_OUT_SEED,
    Model,
    adamw,
    learning_rate,
    own_passages,
    read_text,
)
from torch_contenders import start, total

BATCH = 24  # passages, on all ranks


def wrap(model: Model, kind: str) -> nn.Module:
    if kind == "ddp":
        return DistributedDataParallel(model)
    from torch.distributed.fsdp import fully_shard

    for module in *model.layers, model:
        fully_shard(module)
    return model


def held_out_loss(trained: Model, text: torch.Tensor) -> float:
    """With the weights that a checkpoint would hold, and so with none rounded by an all-gather."""
    model, ranks = Model(), dist.get_world_size()
    weights = trained.state_dict().items()
    model.load_state_dict(
        {k: getattr(w, "full_tensor", w.detach)() for k, w in weights}
    )
    batches = own_passages(text, HELD_OUT_BATCH, HELD_OUT_SEED, dist.get_rank(), ranks)
    with torch.no_grad():
        own = sum(model(next(batches)).item() for _ in range(HELD_OUT_BATCHES))
    return total(own) / (HELD_OUT_BATCHES * ranks)


def train(text: torch.Tensor, contender: str, seed: int, steps: int) -> float:
    held_out = len(text) // 20
    kind, _, options = contender.partition(":")
    torch.manual_seed(seed)
    module = Model()
    model = wrap(module, kind)
    hook = gradsqueeze.torch.register(model, options) if options else None
    optimizer = adamw(model)
    place = dist.get_rank(), dist.get_world_size()
    batches = own_passages(text[held_out:], BATCH, 1000 * seed, *place)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = learning_rate(step, steps)
        optimizer.zero_grad()
        model(next(batches)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    loss = held_out_loss(module, text[:held_out])
    if dist.get_rank() == 0:
        print(
            f"{contender}, seed {seed}: {loss}", hook and hook.stats(), file=sys.stderr
        )
    if hook:
        hook.context.close()
    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contenders", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=720)
    flags = parser.parse_args()
    start()
    if BATCH % dist.get_world_size() or HELD_OUT_BATCH % dist.get_world_size():
        parser.error(f"the ranks must divide both {BATCH} and {HELD_OUT_BATCH}")
    text = read_text()
    for contender in flags.contenders:
        losses = [train(text, contender, seed, flags.steps) for seed in flags.seeds]
        if dist.get_rank() == 0:
            print(json.dumps({"contender": contender, "losses": losses}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
