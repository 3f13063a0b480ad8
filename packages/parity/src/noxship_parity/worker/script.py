"""One rank of the user's script, as torchrun would run it."""

import os
import runpy
import sys
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from .capture import record
from .imports import enter_folder_of
from .records import JobSpec
from .startup import share_gpus


def run_script(job: JobSpec, folder: Path) -> None:
    """It ends the process, or raises what the script raised."""
    if job.one_machine:
        _meet_in_a_file(folder / "store")
        os.environ.update(GROUP_RANK="0", LOCAL_WORLD_SIZE=str(job.ranks))
    for name, same in {"ROLE_RANK": "RANK", "ROLE_WORLD_SIZE": "WORLD_SIZE"}.items():
        os.environ[name] = os.environ[same]
    os.environ.setdefault("TORCHELASTIC_RUN_ID", "none")
    share_gpus(job)
    enter_folder_of(job.script)
    recorder = record(job)
    try:
        if job.script[0] == "-m":
            sys.argv = list(job.script[1:])
            runpy.run_module(job.script[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = list(job.script)
            runpy.run_path(job.script[0], run_name="__main__")
    except SystemExit as leaving:
        if leaving.code:
            raise
    recorder.give_up(recorder.ended())


def _meet_in_a_file(store: Path) -> None:
    """No port is opened, so layouts run side by side even if the script insists on one port."""

    def meet(url: str, timeout: timedelta = timedelta(minutes=30), **_: object) -> Iterator[object]:
        file = dist.FileStore(str(store), -1)
        file.set_timeout(timeout)
        yield file, int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

    sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers["env"] = meet
