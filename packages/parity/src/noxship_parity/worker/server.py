"""Import torch and the workload once, then fork a supervisor for each chain of jobs.

Standard input brings the file of each chain's first job, one a line. Whenever a job is over, standard
output returns that file and whether the chain goes on.
The end of the input, which also comes when noxship is killed, stops everything.
"""

import gc
import json
import os
import select
import signal
import sys
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from . import supervisor


def serve(workload: str, device: str = "", *script: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What an import prints belongs in the log, not among the replies.
    supervisor.adopt_orphans()
    if workload or script:
        preload(workload, device, script)
    print("ready", file=replies)
    supervisor.exit_on_sigterm()

    def reply(first: str, goes_on: bool) -> None:
        replies.write(json.dumps([first, goes_on]) + "\n")

    running: dict[int, str] = {}
    unread = b""
    try:
        while True:
            if select.select([0], [], [], supervisor.POLL_SECONDS)[0]:
                if not (received := os.read(0, 1 << 16)):
                    return
                *lines, unread = (unread + received).split(b"\n")
                for first in map(json.loads, lines):
                    chain = supervisor.JobChain(Path(first), on_next=partial(reply, first, True))
                    running[supervisor.fork(supervisor.supervise, chain)] = first
            for pid in list(running):
                if os.waitpid(pid, os.WNOHANG)[0]:
                    reply(running.pop(pid), False)
    except Exception:
        traceback.print_exc()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for pid in running:
            os.kill(pid, signal.SIGTERM)
        for pid in running:
            os.waitpid(pid, 0)
        supervisor.kill_descendants()
        os._exit(0)  # Tearing torch down takes a second and serves nobody.


def preload(workload: str, device: str, script: Sequence[str]) -> None:
    gc.disable()
    import torch

    from . import capture, imports
    from .rank import load_workload

    capture.prepare_megatron(device)
    if script:
        imports.enter_folder_of(script)
        imports.import_ahead(script)
    else:
        load_workload(workload)
    if torch.cuda.is_initialized():
        sys.exit(
            f"Importing {workload or 'a library'} initialises CUDA, which a forked rank cannot use. "
            "Move that call into a function, or set `fork = false`."
        )
    gc.freeze()  # A collection in a rank would otherwise copy every page that the imports filled.
    gc.enable()
