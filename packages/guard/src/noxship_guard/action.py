"""What the step `guard` does."""

import gc
from collections.abc import Iterator, Sized
from contextlib import contextmanager

from noxship_core import Result, Run
from noxship_core.templates import Placeholders
from noxship_core.wording import counted
from noxship_guard import baseline, config, frozen, pins, weaker
from noxship_guard.revisions import Commit, WorkingTree


def guard(run: Run, placeholders: Placeholders) -> Result:
    project = run.project
    since = dict(zip(run.arguments[::2], run.arguments[1::2], strict=True)).get("--since")
    findings = list(pins.check(project, placeholders))
    parts = []
    if declared := config.pins(project):
        parts.append(_count(findings, "wrong pin") if findings else f"{_count(declared, 'pin')} in order")
    if not (base := baseline.chosen(project, since)):
        return Result(", ".join(["no release yet, so nothing to compare", *parts]), findings)

    old, new = Commit(project.git, base.commit), WorkingTree(project)
    if edited := list(frozen.check(project, base, old, new)):
        parts.append(f"{_count(edited, 'frozen file')} changed")
    with _no_collection():
        weakened = list(weaker.check(project, base, old, new))
    summary = ", ".join([f"{_count(weakened, 'weaker check')} since {base.name}", *parts])
    return Result(summary, [*findings, *edited, *weakened], evidence={"compared with": base.commit})


@contextmanager
def _no_collection() -> Iterator[None]:
    """Syntax trees are a million live objects, and the collector would spend half the time on them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _count(things: Sized, noun: str) -> str:
    return counted(len(things), noun) if things else f"no {noun}"
