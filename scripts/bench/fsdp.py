"""The parts that run FSDP2 under torchrun."""

from launch import TOP, UNLIMITED, Json, capture, keep
from page import Request, table
from pretraining import loss_cells
from pytorch import ENVIRONMENT, PYTHON, require, with_version
from torchrun import WITHOUT_MPI, printed_json, torchrun

HOSTS = 2
COMPRESSED = "rot4, allgather=int8"
# Each rank counts as a host.
CONTENDERS = {
    "Exact: DDP without the hook": "ddp",
    "DDP, `rot2`": "ddp:rot2, topology=flat",
    "FSDP2, `rot4`": "fsdp:rot4, topology=flat",
    "FSDP2, `rot4, allgather=int8`": "fsdp:rot4, allgather=int8, topology=flat",
}


def traffic_rows(ranks_per_host: int) -> list[list[str]]:
    script = str(TOP / "scripts/bench/torch_fsdp_traffic.py")
    done = torchrun(UNLIMITED, HOSTS, script, COMPRESSED, ranks_per_host=ranks_per_host)
    run = printed_json(done)
    least = 4 * run["elements"] * (HOSTS - 1) / HOSTS
    calls = {"scatter": "Reduce-scatter, `rot4`", "gather": "All-gather, `int8`"}
    return [
        [
            title,
            str(ranks_per_host),
            *(
                f"{n / 1e6:.2f} MB"
                for n in (run["plain"][call], least, run[COMPRESSED][call])
            ),
            f"**1/{least / run[COMPRESSED][call]:.1f}**",
        ]
        for call, title in calls.items()
    ]


def traffic(request: Request) -> str:
    """The bytes that a host sends in FSDP2's reduce-scatter and all-gather."""
    rows = [row for n in ((1,) if request.quick else (1, 2)) for row in traffic_rows(n)]
    header = ["", "Ranks a host", "Plain, on Gloo", "F32 at best", "With the hook"]
    return with_version(table([*header, "Of F32 at best"], rows))


def losses(request: Request, contender: str) -> list[float]:
    def train(*flags: str) -> Json:
        require("torch")
        launcher = [
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--nproc_per_node",
            "2",
        ]
        script = str(TOP / "scripts/bench/torch_fsdp_pretrain.py")
        python = ["env", *ENVIRONMENT, WITHOUT_MPI, PYTHON]
        return printed_json(capture(*python, *launcher, script, contender, *flags))

    if request.quick:
        return list(train("--steps", "4", "--seeds", "0")["losses"])
    return list(keep(f"adamw-torchrun-{contender}", train)["losses"])


def loss(request: Request) -> str:
    """Held-out loss after pre-training with AdamW through DDP and FSDP2: 2 ranks, 3 seeds."""
    runs = {title: losses(request, each) for title, each in CONTENDERS.items()}
    exact = next(iter(runs.values()))
    rows = ([title, *loss_cells(own, exact)] for title, own in runs.items())
    return with_version(
        table(["", "Loss", "Seeds", "Against exact", "Seed by seed"], rows)
    )
