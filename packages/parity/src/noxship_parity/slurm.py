"""Jobs on a Slurm cluster whose nodes see the checkout at the same path."""

import math
import os
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from noxship_core import Run
from noxship_core.processes import pause
from noxship_parity import config
from noxship_parity.jobs import WORKER, Job, variables_of

POLL_SECONDS = 2.0
JOBS = 8
LOST_POLLS = 15
"""How often in a row the controller may fail to answer, as it does while it restarts."""


class Slurm:
    def __init__(self, check: config.Check, device: config.Device, run: Run) -> None:
        self._check, self._device, self._run = check, device, run
        self._table = check.slurm or config.Slurm()
        self._environment = run.environment(check.envs[device])
        # Cancelling by name also finds a job whose sbatch was interrupted before it gave the id.
        self._name = f"noxship-{os.urandom(6).hex()}"

    @contextmanager
    def opened(self) -> Iterator["Slurm"]:
        try:
            yield self
        except BaseException:
            self._cancel()
            raise

    @property
    def description(self) -> str:
        backend = "" if self._check.command else "NCCL, " if self._device == "cuda" else "gloo, "
        return f"{self._device} ({backend}Slurm)"

    def run(self, jobs: Sequence[Job]) -> Iterator[Job]:
        waiting, submitted = list(jobs), dict[str, Job]()
        while waiting or submitted:
            while waiting and len(submitted) < (self._check.jobs or JOBS):
                job = waiting.pop(0)
                submitted[self._submit(job)] = job
            queued = self._queued()
            for number in [number for number in submitted if number not in queued]:
                yield submitted.pop(number)

    def _submit(self, job: Job) -> str:
        ranks, python, log = job.layout.ranks, self._environment.python, self._run.log
        per_node = max(n for n in range(1, self._table.ranks_per_node + 1) if ranks % n == 0)
        nodes = ranks // per_node
        job.write(job.launch(self._command(job, nodes, per_node)))
        script = job.folder / "job.sbatch"
        script.write_text(
            f"#!/bin/sh\nexec {shlex.join([python, WORKER, 'batch', str(job.file)])}\n", "utf-8"
        )
        by_srun = self._table.launch == "srun"
        command = [
            "sbatch",
            # The supervisor ends the job on time. This limit is for the scheduler's planning.
            f"--time={math.ceil(self._check.timeout / 60) + 1}",
            *([f"--gpus-per-node={per_node}"] if self._device == "cuda" else []),
            *([] if by_srun else [f"--cpus-per-task={per_node}"]),
            *self._table.options,
            f"--nodes={nodes}",
            f"--ntasks-per-node={per_node if by_srun else 1}",
            f"--job-name={self._name}",
            f"--chdir={self._run.project.root}",
            f"--output={str(job.folder / 'job.log').replace('%', '%%')}",
            *("--open-mode=append", "--export=ALL", "--no-requeue", "--parsable"),
            str(script),
        ]
        done = log.run(command, env=self._environment.environ(variables_of(self._check)), capture=True)
        if done.returncode or not done.stdout.strip():
            raise log.error(
                "sbatch", f"refused {job.layout}", "Check `slurm.options` and `slurm.ranks-per-node`."
            )
        number = done.stdout.split()[-1].partition(";")[0]
        log.progress(f"{job.layout} is Slurm job {number}")
        return number

    def _command(self, job: Job, nodes: int, per_node: int) -> list[str]:
        python = self._environment.python
        if self._check.command:
            return job.user_command(nodes)
        srun = ["srun", "--export=ALL", "--kill-on-bad-exit=1"]
        if self._table.launch == "srun":
            return [*srun, *job.rank_command(python)]
        return [*srun, python, WORKER, "torchrun", str(job.file), str(nodes), str(per_node)]

    def _queued(self) -> set[str]:
        for _ in range(LOST_POLLS):
            pause(POLL_SECONDS)
            command = ["squeue", "--noheader", "--all", f"--name={self._name}", "--format=%i"]
            if (done := self._run.log.run(command, capture=True)).returncode == 0:
                return set(done.stdout.split())
        raise self._run.log.error("squeue", "keeps failing", "Check that the Slurm controller is up.")

    def _cancel(self) -> None:
        # Not through the log, which starts no process once the session is being interrupted.
        with suppress(OSError, subprocess.TimeoutExpired):
            command = ["scancel", f"--name={self._name}"]
            subprocess.run(command, capture_output=True, timeout=30, start_new_session=True)
