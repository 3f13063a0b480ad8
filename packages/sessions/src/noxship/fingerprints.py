"""What a step's result depends on, as hashes by name. The names say what changed when it is stale."""

import sys
from collections.abc import Mapping
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path

from noxship.plan import Plan
from noxship_core import Project, Receipt, Step
from noxship_core.files import digest
from noxship_core.snapshot import Snapshot

FILES = "files in "


class Fingerprints:
    """The fingerprints of a plan's steps, for the checkout as it was when first asked."""

    def __init__(self, project: Project, plan: Plan) -> None:
        self._project, self._plan = project, plan
        self._trees: dict[str, dict[str, str]] = {}

    @cached_property
    def snapshot(self) -> Snapshot:
        return Snapshot(self._project)

    def tree(self, step: Step) -> dict[str, str]:
        """The part that is the same on every machine."""
        if step.key not in self._trees:
            self._trees[step.key] = {
                **{FILES + pattern: self.snapshot.digest(pattern, step.without) for pattern in step.inputs},
                **{name: digest(fact) for name, fact in step.facts().items()},
                **{need: digest([*map(self.tree, self._plan.by_name[need])]) for need in step.needs},
                "its configuration": digest(step.settings),
                "noxship": digest([*map(_source, ("noxship", "noxship_core", _package_of(step)))]),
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


def differences(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))


def _package_of(step: Step) -> str:
    """Step packages never import each other, so a change in one leaves the others' receipts good."""
    function = getattr(step.action, "func", step.action)
    package = function.__module__.partition(".")[0]
    return package if package.startswith("noxship") and package in sys.modules else "noxship"


@cache
def _source(package: str) -> str:
    folder = Path(import_module(package).__path__[0])
    files = sorted(folder.rglob("*.py"))
    return digest(b"\0".join(path.read_bytes().replace(b"\r\n", b"\n") for path in files))
