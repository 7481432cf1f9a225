"""Jobs that need a launch of their own. The arguments are the job's name and a folder."""

import sys
from pathlib import Path

import framework_jobs as jobs
import torch.distributed as dist
from enable_cases import DDP, batch, flat, is_same_everywhere, network, package

name, folder = sys.argv[1], Path(sys.argv[2])
if name == "lightning":  # which runs this script again for rank 1
    model, trainer = jobs.with_lightning(folder, None, workers=1)
else:  # under mpirun, with no MASTER_ADDR
    package().init_process_group()
    package().enable("int8")
    model, trainer = jobs.with_trainer(folder, None, backend=None)
[hook] = package().hooks()
stats = hook.context.stats()
assert is_same_everywhere(flat(model.parameters()))
assert 0 < 3 * stats.sent_bytes < stats.plain_bytes

# A model on a part of the job's ranks is registered with its own group.
part = DDP(network(), process_group=dist.new_subgroups(1)[0])
part(batch(0)).sum().backward()
assert package().hooks()[-1].context.size == 1
print(f"compressed on rank {dist.get_rank()}\n", end="", flush=True)
