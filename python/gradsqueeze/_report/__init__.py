"""report=only: measures a job's first steps, and says whether compression would shorten them.

DDP gets no communication hook, so its results cannot change. timer.py watches its steps from
autograd, trial.py runs each codec on a copy of the gradients between two steps, overlap.py puts
the two together, and advice.py picks the options. reporter.py drives them.
"""

from .reporter import Reporter
from .result import CodecReport, Report

__all__ = ["CodecReport", "Report", "Reporter"]
