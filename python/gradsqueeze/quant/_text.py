"""Turns a text file into windows of tokens, for calibration and for measuring perplexity."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._errors import FileError, FormatError

SHORTEST_WINDOW = 8
HELD_OUT_SHARE = 16  # one more window for every so many that calibrate
CHARACTERS_A_TOKEN = 8  # generous, so that an excerpt fills its window


class Windows(NamedTuple):
    calibration: torch.Tensor  # windows x tokens
    held_out: torch.Tensor


def read(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise FormatError(
            f"{path} is not plain text in UTF-8: byte {error.start} is invalid"
        ) from None
    if "\0" in text:
        raise FormatError(f"{path} is not plain text in UTF-8: it holds NUL bytes")
    return text


def _evenly(count: int, among: int) -> list[int]:
    return [i * among // count for i in range(count)]


def _tokens(text: str, tokenizer: Any, windows: int, length: int) -> list[int]:
    """Of a long text only excerpts, since tokenising takes a hundred times its size in memory."""
    longest = length * CHARACTERS_A_TOKEN
    excerpts = [text]
    if len(text) > windows * longest:
        excerpts = [text[at : at + longest] for at in _evenly(windows, len(text))]
    return [
        token
        for excerpt in excerpts
        for token in tokenizer(
            excerpt, add_special_tokens=False, verbose=False
        ).input_ids
    ]


def _opening(tokenizer: Any) -> list[int]:
    """The token that starts every sequence, if the model is used with one."""
    first = tokenizer("a").input_ids[:1]
    return first if first == [tokenizer.bos_token_id] else []


def cut(text: str, path: Path, tokenizer: Any, samples: int, length: int) -> Windows:
    """Windows from all over the text that share no token. A short text gives fewer or shorter ones."""
    wanted = samples + max(samples // HELD_OUT_SHARE, 1)
    tokens = _tokens(text, tokenizer, wanted, length)
    if len(tokens) < 2 * SHORTEST_WINDOW:
        raise FormatError(
            f"{path} has {len(tokens)} tokens, which is too few to calibrate on"
        )
    opening = _opening(tokenizer)
    step = min(length - len(opening), len(tokens) // 2)
    count = min(wanted, len(tokens) // step)
    starts = [i * step for i in _evenly(count, len(tokens) // step)]
    windows = torch.tensor([opening + tokens[at : at + step] for at in starts])
    held = torch.zeros(count, dtype=torch.bool)
    spare = max(count // (HELD_OUT_SHARE + 1), 1)
    held[[count - 1 - i for i in _evenly(spare, count)]] = True
    return Windows(windows[~held], windows[held])
