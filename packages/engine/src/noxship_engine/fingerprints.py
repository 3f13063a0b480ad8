"""What a step's result depends on, as hashes by name. The names say what changed when it is stale."""

import re
from collections.abc import Mapping
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path

from noxship_core import Project, Receipt, Step
from noxship_core.files import digest
from noxship_core.receipts import Receipts
from noxship_core.snapshot import Snapshot
from noxship_engine.plan import Plan
from noxship_engine.reads import Reads

FILES = "files in "


class Fingerprints:
    """The fingerprints of a plan's steps, for the checkout as it was when first asked."""

    def __init__(self, project: Project, plan: Plan) -> None:
        self._project, self._plan = project, plan
        self._trees: dict[str, dict[str, str]] = {}

    def afresh(self) -> "Fingerprints":
        return Fingerprints(self._project.afresh(), self._plan)

    @cached_property
    def snapshot(self) -> Snapshot:
        return Snapshot(self._project)

    @cached_property
    def reads(self) -> Reads:
        return Reads(self.snapshot)

    def changes(self, step: Step, receipt: Receipt, *, local: bool = False) -> list[str]:
        """What differs from the run that left this receipt. `local` takes in the files that git ignores."""
        changed = differences(receipt.tree, self.tree(step))
        if changed and (then := Receipts(self._project).files(step.key)) is not None:
            files = differences(then, self.files(step))
            patterns = {FILES + pattern for pattern in step.inputs} if files else ()
            changed = [*files, *(name for name in changed if name not in patterns)]
        return list(dict.fromkeys([*changed, *self.reads.changes(receipt.observed, local=local)]))

    def tree(self, step: Step) -> dict[str, str]:
        """The part that is the same on every machine."""
        if step.key not in self._trees:
            self._trees[step.key] = {
                **{FILES + pattern: self.snapshot.digest(pattern, step.without) for pattern in step.inputs},
                **{name: digest(fact) for name, fact in step.facts().items()},
                **{need: digest([*map(self.tree, self._plan.by_name[need])]) for need in step.needs},
                "its configuration": digest(step.settings),
                "noxship": _own_source(
                    getattr(step.action, "func", step.action).__module__.partition(".")[0]
                ),
            }
        return self._trees[step.key]

    def files(self, step: Step) -> dict[str, str]:
        listings = (self.snapshot.files(pattern, step.without) for pattern in step.inputs)
        return {path: entry for listing in listings for path, entry in listing.items()}

    def stamps(self, step: Step) -> dict[str, int]:
        listings = (self.snapshot.stamps(pattern, step.without) for pattern in step.inputs)
        return {path: stamp for listing in listings for path, stamp in listing.items()}


def machine(project: Project, step: Step, needs: Mapping[str, Receipt]) -> dict[str, str]:
    """The part that decides whether a result can be reused here."""
    outputs = {
        f"the output of {name}": repr(receipt.result.outputs).replace(str(project.root), "")
        for name, receipt in needs.items()
    }
    return {name: digest(value) for name, value in {**step.machine(), **outputs}.items()}


def parts(tree: Mapping[str, str]) -> tuple[str, str, str, str]:
    """For a tag, hashes of: the whole, the declared files, the step's configuration, and noxship."""
    files = {name: value for name, value in tree.items() if name.startswith(FILES)}
    return digest(tree), digest(files), tree["its configuration"], tree["noxship"]


def differences(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))


@cache
def _own_source(package: str) -> str:
    """The code behind a step: the sessions, the engine, its own package, and all that those two import.

    Subjects never import each other, so a change in one leaves the others' receipts good.
    """
    hashes, waiting = {"noxship": _source("noxship")[0]}, {__package__, package}
    while waiting := {name for name in waiting if name.startswith("noxship") and name not in hashes}:
        hashes[name], imported = _source(name := waiting.pop())
        waiting |= imported
    return digest(hashes)


@cache
def _source(package: str) -> tuple[str, set[str]]:
    """A package's hash, and those of ours that it imports."""
    folders = (spec := find_spec(package)) and spec.submodule_search_locations
    files = sorted(path for folder in folders or () for path in Path(folder).rglob("*.py"))
    text = b"\0".join(path.read_bytes() for path in files).replace(b"\r\n", b"\n")
    return digest(text), {f"noxship_{name.decode()}" for name in re.findall(rb" noxship_(\w+)", text)}
