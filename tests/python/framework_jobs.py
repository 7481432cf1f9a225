"""Ordinary training jobs, which know nothing of gradsqueeze.

Each takes 4 steps of 2 batches in bfloat16, saves a checkpoint in `output` after 2, and may resume
from that in `earlier`. It returns the model, and what keeps its wrapper alive. SGD keeps the change
of the weights proportional to the gradients.
"""

import torch
from enable_cases import loss_of, network
from torch.utils.data import DataLoader


def rows():
    return torch.randn(64, 64, generator=torch.Generator().manual_seed(1))


def gpt():
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    sizes = {
        "vocab_size": 64,
        "n_positions": 16,
        "n_embd": 64,
        "n_layer": 1,
        "n_head": 2,
    }
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def with_trainer(output, earlier, backend="eager"):
    from transformers import Trainer, TrainingArguments

    tokens = torch.randint(64, (64, 16), generator=torch.Generator().manual_seed(1))
    arguments = TrainingArguments(
        output,
        use_cpu=True,
        bf16=True,
        torch_compile_backend=backend,
        optim="sgd",
        learning_rate=0.1,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        max_steps=4,
        save_steps=2,
        disable_tqdm=True,
    )
    data = [{"input_ids": row, "labels": row} for row in tokens]
    trainer = Trainer(gpt(), arguments, train_dataset=data)
    trainer.train(earlier and str(earlier / "checkpoint-2"))
    return trainer.model, trainer


def with_accelerate(output, earlier, prepared=lambda accelerator, model: None):
    from accelerate import Accelerator

    accelerator = Accelerator(
        cpu=True,
        mixed_precision="bf16",
        gradient_accumulation_steps=2,
        dynamo_backend="eager",
    )
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    model, optimizer, loader = accelerator.prepare(
        model, optimizer, DataLoader(rows(), 4)
    )
    prepared(accelerator, model)
    if earlier:
        accelerator.load_state(earlier)
        loader = accelerator.skip_first_batches(loader, 4)
    for index, inputs in enumerate(loader):
        with accelerator.accumulate(model):
            accelerator.backward(loss_of(model, inputs))
            optimizer.step()
            optimizer.zero_grad()
        if index == 3 and not earlier:
            accelerator.save_state(output)
    return model, accelerator


def with_lightning(output, earlier, workers=0):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = torch.compile(network(), backend="eager")

        def training_step(self, inputs):
            return loss_of(self.network, inputs)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)

        def on_train_end(self):
            self.trainer.wrapper = self.trainer.strategy.model

    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        precision="bf16-mixed",
        accumulate_grad_batches=2,
        max_epochs=2,
        callbacks=[
            lightning.pytorch.callbacks.ModelCheckpoint(
                output, "{epoch}", save_top_k=-1
            )
        ],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    module, loader = Module(), DataLoader(rows()[:32], 4, num_workers=workers)
    trainer.fit(module, loader, ckpt_path=earlier and earlier / "epoch=0.ckpt")
    return module, trainer
