"""Decides what each of a job's first steps is used for, and delivers the report."""

import atexit
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy
import torch

from .._context import Context
from .._errors import FileError
from . import advice, steps
from .estimate import Estimate
from .job import Job
from .result import Report
from .sample import Sample
from .trial import Results, Trial

# Steps count from 1. DDP lays out its buckets anew in the second. A step that copies its gradients
# for a trial is not timed, and nor is the one after, which finds the caches cold.
_WARM_UP = 2
_TRIALS = 4, 12, 20
_LAST_CHANCE = 100  # for a trial that had to wait for finite gradients

# The trials take over the job's context-wide keys, but for these.
_NOT_INHERITED = "report", "report_file", "trace", "summary", "max_names", "max_state"
# A trial is a codec's first step, and should be like its later ones.
_STEADY = {"dgc": "dgc, warmup=0"}

_files: set[Path] = set()  # begun by this process; a further model adds a line


def _begin_file(path: Path) -> None:
    try:
        path.open("a" if path in _files else "w").close()
    except OSError as error:
        raise FileError(f"cannot write the report_file: {error}") from None
    _files.add(path)


def _candidates(rules: str, job: Job) -> dict[str, str]:
    """Every codec, and the job's own options if they say more than a codec's name."""
    options = {codec: _STEADY.get(codec, codec) for codec in advice.CODECS}
    if job.scatters:
        del options["dgc"]  # its momentum does not work under FSDP2
    if rules and rules.removeprefix("codec=") not in options:
        options[rules] = rules
    return options


class Reporter:
    """Collective. `context` sums exactly, so the trials open another on its ranks, from options."""

    def __init__(
        self, job: Job, context: Context, open_context: Callable[[str], Context]
    ) -> None:
        stats = json.loads(context.stats_json())
        settings = stats["settings"]
        self._job = job
        self._speaks = context.rank == 0
        path = settings["report_file"]
        self._path = Path(path).absolute() if path and self._speaks else None
        with context._checking():
            job.check()
            if self._path:
                _begin_file(self._path)
        context.forget()  # any collective call would do, to hear of another rank's refusal
        inherited = (f"{k}={v}" for k, v in settings.items() if k not in _NOT_INHERITED)
        self._context = open_context(", ".join(["env=off", *inherited]))
        for name, alias in job.aliases:
            self._context.add_alias(name, alias)
        self._options = _candidates(stats["rules"], job)
        self._notes = job.notes.copy()
        if settings["trace"] or settings["summary"] == "on":
            self._notes.append("PyTorch did the sums, so trace and summary are empty.")
        self._optimizer = advice.Optimizer(None, is_sgd=False)
        self._number, self._untimed_until = 0, _WARM_UP
        self._steps: list[steps.Step] = []
        self._trials: list[Results] = []
        self._final: Report | None = None
        self._sample: Sample | None = None
        job.attach(self._on_step)
        self._process = os.getpid()
        atexit.register(self._at_exit)

    @staticmethod
    def is_wanted(context: Context) -> bool:
        return bool(json.loads(context.stats_json())["settings"]["report"] == "only")

    def report(self) -> Report | None:
        """Of the steps so far. Local."""
        if self._final or not self._trials:
            return self._final
        estimate = Estimate(steps.typical(self._steps), self._trials)
        return estimate.report(self._context.size, self._optimizer, self._notes)

    def _on_step(self, own: steps.LocalStep) -> None:
        if obstacle := self._job.obstacle():
            self._stop(obstacle)
            return
        self._number += 1
        if self._sample is not None:
            self._try_codecs(self._sample)
        elif self._number <= self._untimed_until:
            steps.wait_for_all(self._context)  # so that the next step starts together
        else:
            barrier = steps.wait_for_all(self._context)
            self._steps.append(
                steps.share(self._context, own, barrier, self._job.traffic)
            )
        if len(self._trials) == len(_TRIALS) or self._number == _LAST_CHANCE:
            self._context.close()
            self._stop(f"the gradients had Inf or NaN in all of {self._number} steps")
        elif self._number + 1 >= _TRIALS[len(self._trials)]:
            self._sample = self._job.sample()

    def _try_codecs(self, gradients: Sample) -> None:
        gradients.detach()
        self._sample = None
        self._untimed_until = self._number + 1
        with torch.no_grad():
            trial = Trial(self._context, self._job.group, gradients, self._job.scatters)
            if not trial.is_usable():
                return
            self._trials.append(trial.run(self._options, self._job.names))
        if len(self._trials) == 1:
            self._find_optimizer()

    def _find_optimizer(self) -> None:
        """The ranks may hold different ones, as under ZeroRedundancyOptimizer."""
        own = advice.find_optimizer(self._job.parameters())
        others = numpy.array(not own.is_sgd, numpy.float32)
        self._context.allreduce(None, others)
        self._optimizer = own._replace(is_sgd=not others)

    def _at_exit(self) -> None:
        """It needs no other rank, so the process group may be gone."""
        if os.getpid() == self._process:
            self._stop(
                f"it needs {_TRIALS[0]} steps, the last with finite gradients, "
                f"and saw {self._number}"
            )

    def _stop(self, excuse: str) -> None:
        """Leaves nothing behind in the model. The excuse is for the case that there is no report."""
        atexit.unregister(self._at_exit)
        self._job.detach()
        if self._sample is not None:
            self._sample.detach()
            self._sample = None
        self._final = report = self.report()
        if self._speaks:
            text = report or f"gradsqueeze: report=only has no report: {excuse}"
            print(text, file=sys.stderr, flush=True)
        if self._path and report:
            self._write(self._path, report)

    @staticmethod
    def _write(path: Path, report: Report) -> None:
        try:
            with path.open("a") as file:
                print(report.to_json(), file=file)
        except OSError as error:  # no reason to end the training
            print(
                f"gradsqueeze: cannot write the report_file: {error}", file=sys.stderr
            )
