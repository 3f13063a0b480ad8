"""What recording patch coverage adds to a parallel check of this repository.

.nox/runner/bin/python scripts/bench_coverage.py [NAME] [--rounds N]
"""

import argparse
import resource
import sys
from collections import Counter
from functools import partial
from pathlib import Path

from timing import compare, nox, run

ROOT = Path(__file__).parent.parent
NOX = "from nox.__main__ import main; main()"
NO_HOOK = "from noxship_engine.reads import Observation; Observation.count_lines = lambda *_, **__: None; "


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="qwen3")
    parser.add_argument("--rounds", type=int, default=3)
    options, seconds = parser.parse_args(), Counter()

    def check(side, code):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        run(sys.executable, "-c", code, "-s", "parallel", "--", options.name, "--rerun", cwd=ROOT)
        seconds[side] += sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    nox(ROOT, "-s", "env", "--", "cpu")
    # The side that measures comes last, so that the receipt which stays has its lines.
    sides = {"without coverage": NO_HOOK + NOX, "with coverage": NOX}
    calls = {side: partial(check, side, code) for side, code in sides.items()}
    compare(f"The parallel check {options.name}", calls, options.rounds, warm_up=False)
    print(f"  processor time: {seconds['with coverage'] / seconds['without coverage']:.2f} x")


if __name__ == "__main__":
    main()
