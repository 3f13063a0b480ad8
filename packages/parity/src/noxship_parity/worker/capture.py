"""Record a trainer that knows nothing of noxship, from inside one of its processes."""

import atexit
import contextlib
import functools
import importlib
import inspect
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from .adapters import pytorch
from .adapters.protocol import Model, Obstacle
from .imports import on_import
from .recorder import Recorder
from .records import FINISHED, JobSpec, Report, write

PATIENCE = 10
"""An optimizer is given up on when another has made this many times the steps that are wanted."""


class TrainerRecorder(Recorder):
    """It writes the rank's report after the last step, and holds the trainer there until the job ends."""

    def __init__(self, job: JobSpec) -> None:
        super().__init__(job, job.cases[0])
        self._job, self._folder = job, Path(job.cases[0].folder)
        self._rank: int | None = None
        self._pid = os.getpid()

    @contextlib.contextmanager
    def step(self, model: Model, number: int | None = None) -> Iterator[None]:
        if self.reported or self.stepping:
            yield
            return
        with self.obstacles():
            if self._rank is None:
                self._join()
            with super().step(model, number):
                yield
        counts = self.counts.values()
        if min(counts) >= self.steps:
            self._finish(self.report())
        elif max(counts) >= PATIENCE * self.steps:
            behind = min(self.counts, key=self.counts.__getitem__)
            self.give_up(
                f"the optimizer of {behind} made {min(counts)} steps while another made {max(counts)}"
            )

    def records(self, step: int) -> bool:
        return step <= self.steps

    def watch(self, model: Model, *, seed: bool = True) -> None:
        with self.obstacles():
            super().watch(model, seed=seed)

    @contextlib.contextmanager
    def obstacles(self) -> Iterator[None]:
        """The trainer must not see an obstacle: it might catch it and go on."""
        try:
            yield
        except Obstacle as obstacle:
            self.give_up(str(obstacle))

    def give_up(self, obstacle: str) -> None:
        """Speak for the peers too, which would wait for this rank until time ran out."""
        for rank in range(self._job.ranks):
            write(self._file(rank), Report(obstacle=obstacle))
        self._finish(None)

    def ended(self) -> str:
        done = min(self.counts.values(), default=0)
        rank = os.environ.get("RANK", 0) if self._rank is None else self._rank
        how_far = f"after {done} of {self.steps} optimizer steps" if done else "before any optimizer step"
        return f"rank {rank} ended {how_far}"

    def at_exit(self) -> None:
        """A launcher's rank that ends early. Whether it crashed is for the launcher's status to say."""
        if not self.reported and self._rank is not None and os.getpid() == self._pid:
            write(self._file(self._rank), Report(obstacle=self.ended()))

    def _join(self) -> None:
        """Ray tells a process its rank long after it starts, so ask at the first step."""
        joined = dist.is_available() and dist.is_initialized()
        self._rank, ranks = (dist.get_rank(), dist.get_world_size()) if joined else (0, 1)
        self._pid = os.getpid()
        if ranks != self._job.ranks:
            group = (
                f"the trainer's process group has {ranks}" if joined else "the trainer made no process group"
            )
            raise Obstacle(f"the layout has {self._job.ranks} rank{'s' * (self._job.ranks > 1)}, but {group}")
        if loaded := sys.modules.get("megatron.core"):
            found = PathFinder.find_spec("megatron.core", list(sys.modules["megatron"].__path__))
            if self._job.script and found and found.origin != loaded.__file__:
                raise Obstacle(
                    f"the script changes sys.path to import {found.origin}, after noxship has imported "
                    f"{loaded.__file__} for it; set `fork = false`"
                )
        try:
            (self._folder / f"rank-{self._rank}.taken").touch(exist_ok=False)
        except FileExistsError:
            raise Obstacle(
                f"two processes train as rank {self._rank}, and only one job can be compared"
            ) from None

    def _finish(self, report: Report | None) -> None:
        self.reported = True
        if report and self._rank is not None and not self._file(self._rank).exists():
            write(self._file(self._rank), report)
        if report and self._job.runs_to_end:
            return
        sys.stdout.flush()
        sys.stderr.flush()
        deadline = time.monotonic() + self._job.timeout
        while time.monotonic() < deadline:  # A peer may still be reading from this rank.
            if all(self._file(rank).exists() for rank in range(self._job.ranks)):
                (self._folder / FINISHED).touch()
                # A launcher would go on to its next command, or start the rank again. It is stopped whole.
                time.sleep(self._job.timeout if self._job.capture else 0)
                break
            time.sleep(0.005)
        os._exit(0)

    def _file(self, rank: int) -> Path:
        return self._folder / f"rank-{rank}.json"


def record(job: JobSpec) -> TrainerRecorder:
    recorder = TrainerRecorder(job)
    if job.weights == "seeded":  # For buffers and data, in a trainer that sets no seed.
        random.seed(0)
        torch.default_generator.manual_seed(0)
    if job.device == "cpu" and dist.is_available():
        dist.init_process_group = dist.distributed_c10d.init_process_group = _on_gloo(dist.init_process_group)
        dist.new_group = dist.distributed_c10d.new_group = _on_gloo(dist.new_group)
    pytorch.attach(recorder)
    prepare_megatron(job.device)
    on_import("megatron.core", after=lambda: _megatron().attach(recorder))
    atexit.register(recorder.at_exit)
    return recorder


def _on_gloo(create: Callable[..., Any]) -> Callable[..., Any]:
    """Trainers ask for NCCL without looking for a GPU."""

    @functools.wraps(create)
    def create_on_gloo(*arguments: Any, **named: Any) -> Any:
        call = inspect.signature(create).bind(*arguments, **named).arguments
        if "nccl" in str(call.get("backend")).lower():
            call["backend"] = "gloo"
        return create(**{key: value for key, value in call.items() if key not in ("pg_options", "device_id")})

    return create_on_gloo


@functools.cache  # A forked rank inherits it.
def prepare_megatron(device: str) -> None:
    on_import("megatron.core", before=lambda: _megatron().prepare(device))


def _megatron() -> Any:
    return importlib.import_module(".adapters.megatron", __package__)
