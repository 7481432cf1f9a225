"""One rank of a timed run of examples/pytorch/gpt.py. Rank 0 prints the result as JSON.

With --target, a run that has not reached that held-out loss at the end of its schedule goes on at
its last learning rate until it has. Times leave out the evaluations.
"""

import argparse
import gzip
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import debugging_hooks, default_hooks
from transformers import PrinterCallback, Trainer, TrainerCallback

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples/pytorch"))
from gpt import make_trainer

TEXT = "/usr/share/dictd/gcide.dict.dz"  # Debian's dict-gcide
HOOKS = {"noop": debugging_hooks.noop_hook, "fp16": default_hooks.fp16_compress_hook}


class Clock(TrainerCallback):
    def __init__(self, trainer: Trainer, flags: argparse.Namespace) -> None:
        self._trainer, self._flags = trainer, flags
        self._since = self._seconds = 0.0
        self.looks: list[dict[str, float]] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        if self._flags.hook:
            self._trainer.model_wrapped.register_comm_hook(
                None, HOOKS[self._flags.hook]
            )
        dist.barrier()
        self._since = time.perf_counter()

    def on_step_end(self, _args: Any, state: Any, control: Any, **_: Any) -> None:
        steps, extra = self._flags.steps, state.global_step - self._flags.steps
        if extra < 0 or extra % max(steps // 30, 1):
            return
        self._seconds += time.perf_counter() - self._since
        loss = self._trainer.evaluate()["eval_loss"]
        self.looks.append(
            {"steps": state.global_step, "seconds": self._seconds, "loss": loss}
        )
        control.should_training_stop = loss <= self._flags.target
        self._since = time.perf_counter()


def allow_more_steps(trainer: Trainer, steps: int) -> None:
    """The schedule stays that of `steps`, and then keeps its last rate."""
    create = trainer.create_scheduler

    def create_scheduler(num_training_steps: int, optimizer: Any = None) -> Any:
        scheduler = create(steps, optimizer)
        scheduler.lr_lambdas = [
            lambda step, rate=rate: rate(min(step, steps))
            for rate in scheduler.lr_lambdas
        ]
        return scheduler

    trainer.create_scheduler = create_scheduler
    trainer.args.max_steps = steps + steps // 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--target", type=float, default=float("inf"))
    parser.add_argument("--hook", choices=HOOKS, help="one of PyTorch's")
    flags = parser.parse_args()
    with gzip.open(TEXT) as file:
        text = file.read(12_000_000)[100_000:]  # without its licence
    with tempfile.TemporaryDirectory() as folder:
        trainer = make_trainer(text, flags.steps, folder)
        allow_more_steps(trainer, flags.steps)
        clock = Clock(trainer, flags)
        trainer.remove_callback(
            PrinterCallback
        )  # its lines would be taken for the result
        trainer.add_callback(clock)
        trainer.train()
    if dist.get_rank() == 0:
        print(json.dumps({"looks": clock.looks}), flush=True)
    trainer.accelerator.end_training()


if __name__ == "__main__":
    main()
