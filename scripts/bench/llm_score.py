"""Loads a model through transformers, and prints as JSON its perplexity on a text."""

import argparse
import json
import math
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--windows", type=int, required=True)
    parser.add_argument("--length", type=int, required=True)
    arguments = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(arguments.model)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(arguments.text.read_text(encoding="utf-8"), verbose=False)
    rows = torch.tensor(tokens.input_ids).unfold(0, arguments.length, arguments.length)
    rows = rows[:: len(rows) // arguments.windows][: arguments.windows]
    with torch.no_grad():
        losses = [model(row[None], labels=row[None]).loss.item() for row in rows]
    perplexity = math.exp(sum(losses) / len(losses))
    print(json.dumps({"perplexity": perplexity, "losses": losses}))


if __name__ == "__main__":
    main()
