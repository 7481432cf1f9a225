"""The part that trains a GPT through Hugging Face's Trainer, with torch_trainer.py."""

from launch import GIGABIT, TOP, Json, keep
from page import Request, table
from pytorch import label, require, with_version
from torchrun import printed_json, torchrun

SCRIPT = str(TOP / "scripts/bench/torch_trainer.py")
STEPS = 240


def train(request: Request, contender: str, *flags: str) -> list[Json]:
    """The steps, seconds and held-out loss at each look, of which the first ends the schedule."""
    steps = 6 if request.quick else STEPS
    words = [SCRIPT, "--steps", str(steps), *flags]
    if contender.startswith("gsq:"):
        words = ["-m", "gradsqueeze", "-o", contender.removeprefix("gsq:"), *words]
    elif contender != "ddp":
        words += ["--hook", contender]

    def measure() -> Json:
        return printed_json(torchrun(GIGABIT, 2, *words))

    run = measure() if request.quick else keep(f"trainer-{contender}", measure)
    return list(run["looks"])


def step_ms(look: Json) -> str:
    return f"{1e3 * look['seconds'] / look['steps']:.0f} ms"


def row(looks: list[Json], exact: Json, alone: Json) -> list[str]:
    first, last = looks[0], looks[-1]
    cells = [step_ms(last), f"{first['loss']:.4f}"]
    if last["loss"] > exact["loss"]:
        return [*cells, f"over {last['steps']}", "not reached", "", ""]
    return [
        *cells,
        str(last["steps"]),
        f"{last['seconds']:.1f} s",
        f"**{exact['seconds'] / last['seconds']:.2f}x**",
        f"{alone['seconds'] / last['seconds']:.0%}",
    ]


def trainer(request: Request) -> str:
    """A GPT's time to the exact run's final loss, through Trainer under torchrun at 1 Gbit/s."""
    require("torch", "transformers", "accelerate")
    [exact], [alone] = train(request, "ddp"), train(request, "noop")
    runs = {"ddp": [exact]} | {
        name: train(request, name, "--target", repr(exact["loss"]))
        for name in (
            ["gsq:rot2"] if request.quick else ["fp16", "gsq:rot2", "gsq:rot1"]
        )
    }
    rows = [[label(name), *row(looks, exact, alone)] for name, looks in runs.items()]
    sooner = f"{exact['seconds'] / alone['seconds']:.2f}x"
    seconds = f"{alone['seconds']:.1f} s"
    rows.append(
        ["no network", step_ms(alone), "", str(alone["steps"]), seconds, sooner, "100%"]
    )
    header = ["", "A step", f"Loss at step {exact['steps']}", "Steps to the exact loss"]
    header += ["Time", "Speed-up", "Of the speed with no network"]
    return with_version(table(header, rows))
