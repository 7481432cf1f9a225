"""Ways for a job to end, and a process on its own. Its argument is an empty folder.

It forks its ranks, since torchrun would kill those that hang and so hide them.
"""

import os
import re
import signal
import sys
import warnings
from pathlib import Path

sys.modules["mpi4py"] = None  # importing it now fails

import gradsqueeze as gsq
import torch
import torch.distributed as dist
from gradsqueeze.torch import init_process_group, register
from torch.nn.parallel import DistributedDataParallel as DDP

RANKS = 3


def train(context):
    while True:
        context.allreduce("w", torch.ones(1 << 16))


def all_leave_with_a_request_pending(rank, context):
    context.iallreduce_many({"pending": torch.ones(1 << 20)})
    dist.destroy_process_group()


def the_store_ends_with_the_process_group(rank, context):
    """Or the next group at the same port or file would find this one's addresses."""
    dist.destroy_process_group()
    context.allreduce(None, torch.ones(1))
    assert not Path(scratch, "the_store_ends_with_the_process_group").exists()


def one_is_killed(rank, context):
    if rank == 2:
        context.iallreduce_many({"w": torch.ones(1 << 16)})
        os.kill(os.getpid(), signal.SIGKILL)
    train(context)


def one_raises(rank, context):
    if rank == 2:
        raise KeyError("only here")
    train(context)


def one_exits_while_the_others_wait_in_pytorch(rank, context):
    if rank == 2:
        sys.exit(3)
    dist.barrier()


def one_is_frozen_while_the_others_raise(rank, context):
    if rank == 2:
        os.kill(os.getpid(), signal.SIGSTOP)
    context.allreduce("w", torch.ones(1))


def alone(rank, context):
    module = torch.nn.Linear(100, 100)
    check_that_register_does_nothing(module)
    init_process_group()
    check_that_register_does_nothing(module)
    check_that_register_does_nothing(DDP(module))
    register(module, "dgc")


def check_that_register_does_nothing(model):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        hook = register(model, "onebit; bias: codec=none")
    assert ["does nothing" in str(warning.message) for warning in said] == [True]
    model.zero_grad()
    model(torch.arange(100.0)).sum().backward()
    assert (next(model.parameters()).grad == torch.arange(100.0)).all()
    hook.load_state_dict(hook.state_dict())
    assert hook.stats().calls == 0


def no_group_among_several(rank, context):
    os.environ["WORLD_SIZE"] = "2"
    register(torch.nn.Linear(1, 1))


LOST = "MPIError: rank . has left"
# The options, or None for a single process; then each rank's exit status and a part of its output.
CASES = {
    all_leave_with_a_request_pending: (
        "summary=on",
        [(0, " pending\n"), (0, ""), (0, "")],
    ),
    the_store_ends_with_the_process_group: ("", [(0, "")] * RANKS),
    one_is_killed: ("host=0", [(1, LOST), (1, LOST), (-9, "")]),
    one_raises: ("topology=flat", [(1, LOST), (1, LOST), (1, "KeyError")]),
    one_exits_while_the_others_wait_in_pytorch: (
        "",
        [(1, "Error"), (1, "Error"), (3, "")],
    ),
    one_is_frozen_while_the_others_raise: (
        "timeout=1",
        [(1, "Error"), (1, "Error"), (-9, "")],
    ),
    alone: (None, [(0, "It applies no momentum either")]),
    no_group_among_several: (
        None,
        [(1, "WORLD_SIZE is 2, but there is no process group")],
    ),
}


def become_rank(case, rank, folder):
    log = os.open(f"{folder}/{case.__name__}.{rank}", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    signal.alarm(90)
    options, context = CASES[case][0], None
    if options is not None:
        meeting = f"file://{folder}/{case.__name__}"
        dist.init_process_group("gloo", meeting, rank=rank, world_size=RANKS)
        context = gsq.Context(dist.group.WORLD, options)
    case(rank, context)
    sys.exit()


def check(case, processes, folder):
    for rank, (wanted, pattern) in enumerate(CASES[case][1]):
        if wanted == -9 and case is not one_is_killed:
            os.kill(processes[rank], signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(processes[rank], 0)[1])
        output = Path(folder, f"{case.__name__}.{rank}").read_text()
        report = f"{case.__name__}: rank {rank} ended with {status}:\n{output}"
        assert status == wanted and re.search(pattern, output), report
        assert pattern or not output, report
    print("ok", case.__name__, flush=True)


def start(case, folder):
    processes = []
    for rank in range(len(CASES[case][1])):
        processes.append(os.fork() or become_rank(case, rank, folder))
    return processes


scratch = sys.argv[1]
for case, processes in [(case, start(case, scratch)) for case in CASES]:
    check(case, processes, scratch)
