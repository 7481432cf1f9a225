"""Pre-trains a small GPT on the bytes of a text, with Hugging Face's Trainer and AdamW.

    torchrun --nproc-per-node 2 gpt.py TEXT                           # exact
    torchrun --nproc-per-node 2 -m gradsqueeze -o rot2 gpt.py TEXT    # compressed

This is an ordinary script, which knows nothing of gradsqueeze. Nothing is downloaded.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from torch.utils.data import Dataset
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

CONTEXT, WIDTH, DEPTH, HEADS = 64, 256, 4, 4
BATCH = 1  # passages for each rank
HELD_OUT = 128  # passages


class Passages(Dataset):
    """A text, cut into rows that share no byte."""

    def __init__(self, rows: torch.Tensor) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        row = self._rows[index].long()
        return {"input_ids": row, "labels": row}


def split(text: bytes) -> tuple[Passages, Passages]:
    """Passages to train on, and others that are held out."""
    letters = torch.frombuffer(bytearray(b" ".join(text.split())), dtype=torch.uint8)
    rows = letters.unfold(0, CONTEXT, CONTEXT)
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
    return Passages(rows[HELD_OUT:]), Passages(rows[:HELD_OUT])


def make_model() -> GPT2LMHeadModel:
    config = GPT2Config(
        vocab_size=256,
        n_positions=CONTEXT,
        n_embd=WIDTH,
        n_layer=DEPTH,
        n_head=HEADS,
        activation_function="gelu",
        use_cache=False,
        **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0),
        **dict.fromkeys(("bos_token_id", "eos_token_id"), 0),
    )
    return GPT2LMHeadModel(config)


def make_trainer(text: bytes, steps: int, folder: str, seed: int = 0) -> Trainer:
    arguments = TrainingArguments(
        folder,
        use_cpu=not torch.cuda.is_available(),
        seed=seed,
        max_steps=steps,
        per_device_train_batch_size=BATCH,
        learning_rate=1e-3,
        adam_beta2=0.95,
        weight_decay=0.1,
        warmup_steps=steps // 10,
        lr_scheduler_type="cosine_with_min_lr",
        lr_scheduler_kwargs={"min_lr_rate": 0.1},
        ddp_find_unused_parameters=False,
        logging_steps=50,
        save_strategy="no",
        disable_tqdm=True,
    )
    training, held_out = split(text)
    return Trainer(
        args=arguments,
        model_init=make_model,
        train_dataset=training,
        eval_dataset=held_out,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Pre-trains a small GPT.")
    parser.add_argument("text", type=Path, help="a file of at least 16 kB")
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    text = arguments.text.read_bytes()
    if len(b" ".join(text.split())) < 16000:
        parser.error(f"{arguments.text} has under 16 kB of text")
    with tempfile.TemporaryDirectory() as folder:
        trainer = make_trainer(text, arguments.steps, folder)
        seconds = trainer.train().metrics["train_runtime"]
        loss = trainer.evaluate()["eval_loss"]
    if trainer.is_world_process_zero():
        print(f"held-out loss {loss:.4f} after {seconds:.2f} s")
    trainer.accelerator.end_training()


if __name__ == "__main__":
    main()
