"""report=only: measures a job's first steps, and says whether compression would shorten them.

PyTorch keeps doing the sums, so the results cannot change. ddp.py and fsdp.py time its steps,
trial.py runs each codec on a copy of the gradients between two steps, estimate.py puts the two
together, and advice.py picks the options. reporter.py drives them.
"""

from .ddp import ReplicatedJob
from .fsdp import ShardedJob
from .reporter import Reporter
from .result import CodecReport, Report

__all__ = ["CodecReport", "ReplicatedJob", "Report", "Reporter", "ShardedJob"]
