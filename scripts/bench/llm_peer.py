"""Quantises a language model with llmcompressor, on the windows that gradsqueeze calibrates on."""

import argparse
import math
from pathlib import Path

import torch
from datasets import Dataset
from gradsqueeze.quant import _text
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.quantization import QuantizationModifier
from transformers import AutoModelForCausalLM, AutoTokenizer


def config_groups(model: torch.nn.Module, bits: int, group: int) -> dict[str, object]:
    """llmcompressor refuses a width that the group does not divide, so give it our groups."""
    targets: dict[int, list[str]] = {}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and name != "lm_head":
            targets.setdefault(math.gcd(group, layer.in_features), []).append(name)
    weights = {"num_bits": bits, "type": "int", "symmetric": True, "strategy": "group"}
    return {
        f"group_{size}": {"targets": names, "weights": weights | {"group_size": size}}
        for size, names in targets.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("out")
    parser.add_argument("--calibrate", type=Path, help="without it, rounds to nearest")
    for number in "--bits", "--group", "--samples", "--length":
        parser.add_argument(number, type=int)
    arguments = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype="auto")
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    groups = config_groups(model, arguments.bits, arguments.group)
    if arguments.calibrate:
        text = _text.read(arguments.calibrate)
        windows = _text.cut(
            text, arguments.calibrate, tokenizer, arguments.samples, arguments.length
        ).calibration
        columns = {"input_ids": windows, "attention_mask": torch.ones_like(windows)}
        oneshot(
            model=model,
            recipe=GPTQModifier(config_groups=groups),
            dataset=Dataset.from_dict({k: v.tolist() for k, v in columns.items()}),
            num_calibration_samples=len(windows),
            max_seq_length=arguments.length,
        )
    else:
        oneshot(model=model, recipe=QuantizationModifier(config_groups=groups))
    model.save_pretrained(arguments.out, save_compressed=True)
    tokenizer.save_pretrained(arguments.out)


if __name__ == "__main__":
    main()
