"""Batch jobs on a Slurm cluster whose nodes see the checkout at the same path."""

import math
import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from noxship_core.processes import Log, pause

POLL_SECONDS = 2.0
AT_ONCE = 8
LOST_POLLS = 15
"""How often in a row the controller may fail to answer, as it does while it restarts."""


class Batch(Struct, frozen=True):
    name: str
    command: Sequence[str]
    """Runs on the first node, and must end itself after `seconds`."""
    folder: Path
    """For its script and `job.log`."""
    seconds: float
    nodes: int = 1
    tasks_per_node: int = 1
    cpus_per_task: int = 0
    gpus_per_node: int = 0


class Queue(AbstractContextManager[Any]):
    """An error or an interrupt within its `with` cancels all that was submitted."""

    def __init__(self, log: Log, cwd: Path, variables: Mapping[str, str], options: Sequence[str]) -> None:
        self._log, self._cwd, self._variables, self._options = log, cwd, variables, options
        # Cancelling by name also finds a job whose sbatch was interrupted before it gave the id.
        self._name = f"noxship-{os.urandom(6).hex()}"

    def __exit__(self, error: object, *_: object) -> None:
        if error:  # Not through the log, which starts no process once the session is being interrupted.
            with suppress(OSError, subprocess.TimeoutExpired):
                command = ["scancel", f"--name={self._name}"]
                subprocess.run(command, capture_output=True, timeout=30, start_new_session=True)

    def submit(self, batches: Sequence[Batch], at_once: int | None = None) -> Iterator[int]:
        """Yields the index of each as it leaves the queue, however it ended."""
        waiting, submitted = list(enumerate(batches)), dict[str, int]()
        while waiting or submitted:
            while waiting and len(submitted) < (at_once or AT_ONCE):
                index, batch = waiting.pop(0)
                submitted[self._sbatch(batch)] = index
            queued = self._queued()
            yield from [submitted.pop(number) for number in list(submitted) if number not in queued]

    def _sbatch(self, batch: Batch) -> str:
        script = batch.folder / "job.sbatch"
        script.write_text(f"#!/bin/sh\nexec {shlex.join(batch.command)}\n", "utf-8")
        wishes = {"gpus-per-node": batch.gpus_per_node, "cpus-per-task": batch.cpus_per_task}
        command = [
            "sbatch",
            f"--time={math.ceil(batch.seconds / 60) + 1}",  # For the scheduler's planning.
            *(f"--{option}={count}" for option, count in wishes.items() if count),
            *self._options,
            *(f"--nodes={batch.nodes}", f"--ntasks-per-node={batch.tasks_per_node}"),
            *(f"--job-name={self._name}", f"--chdir={self._cwd}"),
            f"--output={str(batch.folder / 'job.log').replace('%', '%%')}",
            *("--open-mode=append", "--export=ALL", "--no-requeue", "--parsable", str(script)),
        ]
        done = self._log.run(command, env=self._variables, capture=True)
        if done.returncode or not done.stdout.strip():
            raise self._log.error("sbatch", f"refused {batch.name}", "Check the keys under `slurm`.")
        number = done.stdout.split()[-1].partition(";")[0]
        self._log.progress(f"{batch.name} is Slurm job {number}")
        return number

    def _queued(self) -> set[str]:
        for _ in range(LOST_POLLS):
            pause(POLL_SECONDS)
            command = ["squeue", "--noheader", "--all", f"--name={self._name}", "--format=%i"]
            if (done := self._log.run(command, capture=True)).returncode == 0:
                return set(done.stdout.split())
        raise self._log.error("squeue", "keeps failing", "Check that the Slurm controller is up.")
