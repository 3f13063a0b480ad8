"""The startup hook that lists each file that a build's Python processes open, in the environment too."""

from __future__ import annotations

import os
import sys

_LIST = os.environ.get("NOXSHIP_BUILD_READS", "")
_seen = {os.fsencode(_LIST)}


def _note(event: str, arguments: tuple[object, ...]) -> None:
    given = arguments[0] if event == "open" else arguments[1] if event == "import" else None
    if not isinstance(given, (str, bytes, os.PathLike)):
        return
    if (path := os.fsencode(os.path.abspath(given))) not in _seen:  # noqa: PTH100
        _seen.add(path)
        # Opened for each path, since a build may close descriptors that it does not know.
        with open(_LIST, "ab") as file:  # noqa: PTH123
            file.write(path + b"\0")


if __name__ == "_noxship_build":
    sys.addaudithook(_note)
