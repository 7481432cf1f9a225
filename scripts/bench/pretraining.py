"""The parts that pre-train a small GPT with AdamW, through torch_pretrain.py."""

from dataclasses import dataclass
from statistics import mean

import pytorch
from launch import SHARED_MEMORY, Json
from page import Request, table
from training import CODECS_BUT_AUTO

SCRIPT = "bench/torch_pretrain.py"
EXACT = "none"
CHANGE = "Against exact"


@dataclass(frozen=True)
class Setting:
    ranks: int = 4
    batch: int = 24  # passages on all ranks together
    steps: int = 720


LARGE_BATCH = Setting(batch=96, steps=240)


def runs(request: Request, options: str, setting: Setting) -> list[Json]:
    """One for each seed."""
    key = f"adamw-{setting.ranks}-{setting.batch}-{setting.steps}-{options}"
    # Every rank counts as a host, or exact sums would go through shared memory uncounted.
    arguments = [f"{options}, topology=flat"]
    arguments += ["--batch", str(setting.batch), "--steps", str(setting.steps)]
    result = pytorch.train(
        request, key, SHARED_MEMORY, SCRIPT, *arguments, ranks=setting.ranks
    )
    return list(result["runs"])


def loss_cells(losses: list[float], exact_losses: list[float]) -> list[str]:
    changes = [100 * (a / b - 1) for a, b in zip(losses, exact_losses, strict=True)]
    return [
        f"{mean(losses):.3f}",
        f"{min(losses):.3f} to {max(losses):.3f}",
        f"{mean(losses) / mean(exact_losses) - 1:+.2%}",
        f"{min(changes):+.2f} to {max(changes):+.2f}",
    ]


def cells(own: list[Json], exact: list[Json]) -> list[str]:
    losses, exact_losses = ([run["loss"] for run in each] for each in (own, exact))
    bits = mean(32 * run["sent_bytes"] / run["plain_bytes"] for run in own)
    return [*loss_cells(losses, exact_losses), f"{bits:.1f}"]


def comparison(
    request: Request, exact: Setting, rows: dict[str, tuple[str, Setting]]
) -> str:
    """Each row has a title, options and a setting, whose batches are those of `exact`."""
    baseline = runs(request, EXACT, exact)
    wanted = list(rows.items())[: 2 if request.quick else None]
    measured = (
        [title, *cells(runs(request, options, setting), baseline)]
        for title, (options, setting) in wanted
    )
    header = ["", "Loss", "Seeds", CHANGE, "Seed by seed", "Bits"]
    return f"{table(header, measured)}\n\nWith PyTorch {pytorch.torch_version()}."


def at_one_setting(request: Request, setting: Setting, contenders: list[str]) -> str:
    rows = {f"`{options}`": (options, setting) for options in [EXACT, *contenders]}
    return comparison(request, setting, rows)


def codecs(request: Request) -> str:
    """Held-out loss after pre-training with AdamW, for every codec: 4 ranks, 3 seeds."""
    return at_one_setting(request, Setting(), CODECS_BUT_AUTO)


def rank_counts(request: Request) -> str:
    """The same for rot1 and rot2 on 2, 4 and 16 ranks, at one global batch."""
    rows = {
        f"`{codec}`, {ranks} ranks": (codec, Setting(ranks=ranks))
        for codec in ["rot1", "rot2"]
        for ranks in [2, 4, 16]
    }
    return comparison(request, Setting(), rows)


def large_batch(request: Request) -> str:
    """The same with four times the batch, and with more bits on the way back."""
    return at_one_setting(request, LARGE_BATCH, ["rot1", "rot1, return_bits=2", "rot2"])
