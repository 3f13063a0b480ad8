"""Ends noxship's children when noxship cannot, as after `kill -9`.

It runs as a program of its own, and reads `+TARGET` and `-TARGET` until noxship's end closes the pipe.
A target is what `kill` takes: a process, or the negative number of a group.
"""

import os
import signal
import sys
import time

GRACE_SECONDS = 10
"""How long a child has, after SIGTERM, to end its own children and jobs."""


def send(target: int, number: int) -> bool:
    """Whether there was anyone to take the signal."""
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def main() -> None:
    targets: set[int] = set()
    for line in sys.stdin:
        (targets.add if line[0] == "+" else targets.discard)(int(line[1:]))
    left = [target for target in targets if send(target, signal.SIGTERM)]
    deadline = time.monotonic() + GRACE_SECONDS
    while left and time.monotonic() < deadline:
        time.sleep(0.05)
        left = [target for target in left if send(target, 0)]
    for target in left:
        send(target, signal.SIGKILL)


if __name__ == "__main__":
    main()
